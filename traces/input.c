#include "traces/input.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_JSON_MIB = 256 };

FILE *ub_input_open(const char *path, uint64_t *size_bytes, ub_error *error)
{
    /* Asked first, because opening a named pipe would wait for its writer. */
    struct stat status;
    bool exists = stat(path, &status) == 0;
    if (exists && !S_ISREG(status.st_mode)) {
        ub_error_set(error, UB_BAD_INPUT, "%s",
                     S_ISDIR(status.st_mode) ? "this is a folder; name a file in it"
                                             : "this is a pipe or a device; save it to a file");
        return NULL;
    }
    FILE *file = exists ? fopen(path, "rb") : NULL;
    if (!file) {
        ub_error_set(error, UB_BAD_INPUT, "cannot open it: %s", strerror(errno));
        return NULL;
    }
    *size_bytes = (uint64_t)status.st_size;
    return file;
}

bool ub_input_start_text(FILE *file, ub_error *error)
{
    char start[3] = {1, 1, 1};
    size_t length = fread(start, 1, sizeof start, file);
    if (!memcmp(start, "\xff\xfe", 2) || !memcmp(start, "\xfe\xff", 2) ||
        !memcmp(start, "{\0", 2) || !memcmp(start, "\0{", 2))
        return ub_bad_input(error, "the text is UTF-16; save it as UTF-8, for example with "
                                   "`iconv -f UTF-16 -t UTF-8`");
    bool marked = length == 3 && !memcmp(start, "\xef\xbb\xbf", 3);
    if (fseek(file, marked ? 3 : 0, SEEK_SET) != 0)
        return ub_bad_input(error, "cannot read it: %s", strerror(errno));
    return true;
}

/* The length of the NaN or infinity at `text`, as Python writes them, or 0. */
static size_t non_finite_length(const char *text, size_t length)
{
    static const char *const words[] = {"NaN", "Infinity", "-Infinity"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++)
        if (length >= strlen(words[i]) && !memcmp(text, words[i], strlen(words[i])))
            return strlen(words[i]);
    return 0;
}

/* Quotes NaN and infinities, and masks bytes that may be in a legacy encoding. Both occur in
 * fields that nobody reads; in one that is read, the string is refused. Returns the new length. */
static size_t mend(const char *text, size_t length, char *mended)
{
    size_t used = 0;
    bool in_string = false, escaped = false;
    for (size_t i = 0; i < length; i++) {
        size_t word = in_string ? 0 : non_finite_length(text + i, length - i);
        if (word) {
            used += (size_t)snprintf(mended + used, word + 3, "\"%.*s\"", (int)word, text + i);
            i += word - 1;
            continue;
        }
        mended[used++] = (char)((unsigned char)text[i] < 0x80 ? text[i] : '?');
        in_string ^= text[i] == '"' && !escaped;
        escaped = text[i] == '\\' && !escaped;
    }
    return used;
}

json_t *ub_input_parse_json(const char *text, size_t length, json_error_t *cause)
{
    /* As reals, 64-bit hashes in fields that nobody reads cannot overflow. */
    const size_t flags =
        JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES;
    json_t *value = json_loadb(text, length, flags, cause);
    char *mended = value ? NULL : malloc(2 * length + 1);
    if (!mended)
        return value;
    size_t mended_length = mend(text, length, mended);
    value = json_loadb(mended, mended_length, flags, cause);
    free(mended);
    if ((size_t)cause->position >= mended_length)
        cause->position = (int)length;
    return value;
}

static json_t *load_json(FILE *file, uint64_t size_bytes, ub_error *error)
{
    if (size_bytes > (uint64_t)MAX_JSON_MIB << 20) {
        ub_error_set(error, UB_BAD_INPUT, "it is over %d MiB; is this the right file?",
                     MAX_JSON_MIB);
        return NULL;
    }
    if (!ub_input_start_text(file, error))
        return NULL;
    char *text = malloc(size_bytes + 1);
    if (!text) {
        ub_error_set(error, UB_FAILED, "out of memory");
        return NULL;
    }
    json_error_t cause;
    json_t *value = ub_input_parse_json(text, fread(text, 1, size_bytes, file), &cause);
    free(text);
    if (!value && size_bytes == 0)
        ub_error_set(error, UB_BAD_INPUT, "the file is empty; it should hold JSON");
    else if (!value)
        ub_error_set(error, UB_BAD_INPUT, "line %d: not valid JSON: %s", cause.line, cause.text);
    return value;
}

json_t *ub_input_load_json(const char *path, ub_error *error)
{
    uint64_t size_bytes;
    FILE *file = ub_input_open(path, &size_bytes, error);
    if (!file)
        return NULL;
    json_t *value = load_json(file, size_bytes, error);
    fclose(file);
    return value;
}

bool ub_input_whole(const json_t *value, int least, int most, int *number)
{
    double real = json_number_value(value);
    if (!json_is_number(value) || real < least || real > most || real != (int)real)
        return false;
    *number = (int)real;
    return true;
}

const char *ub_input_spell(const json_t *value, char *text, size_t size)
{
    if (json_is_number(value)) {
        snprintf(text, size, "%.15g", json_number_value(value));
    } else if (json_is_array(value) || json_is_object(value)) {
        snprintf(text, size, "%s", json_is_array(value) ? "a list" : "an object");
    } else {
        char *whole = json_dumps(value, JSON_ENCODE_ANY | JSON_ENSURE_ASCII);
        snprintf(text, size, "%s", whole ? whole : "missing");
        free(whole);
    }
    return text;
}
