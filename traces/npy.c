/* NumPy's .npy, versions 1 to 3: magic, version, header length, a Python dict, then the values. */
#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/readers.h"

enum { MAX_HEADER_BYTES = 1 << 16, MAX_AXES = 64, CHUNK_BYTES = 1 << 16 };

typedef struct {
    char kind; /* 'i', 'u' or 'f' */
    int value_bytes;
    bool big_endian, fortran_order;
    int axes;
    uint64_t shape[MAX_AXES];
    char shape_text[128];
    uint64_t data_offset_bytes;
} npy_header;

static const char *skip_space(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

static bool is_quote(char c)
{
    return c == '\'' || c == '"';
}

/* The text after `'key':`, or NULL. */
static const char *value_of(const char *dict, const char *key)
{
    for (const char *at = strstr(dict, key); at; at = strstr(at + 1, key)) {
        const char *end = at + strlen(key);
        if (at > dict && is_quote(at[-1]) && is_quote(*end) && *skip_space(end + 1) == ':')
            return skip_space(skip_space(end + 1) + 1);
    }
    return NULL;
}

static bool damaged(const char *key, ub_error *error)
{
    return ub_bad_input(error, "the .npy header has no readable '%s'; save the array again", key);
}

static bool parse_type(const char *text, npy_header *header, ub_error *error)
{
    if (text && *text == '[')
        return ub_bad_input(error, "a structured array" UB_UNSUPPORTED);
    if (!text || !is_quote(*text))
        return damaged("descr", error);
    text++;
    header->big_endian = *text == '>';
    if (*text && strchr("<>|=", *text))
        text++;
    header->kind = *text;
    if (header->kind == 'O')
        return ub_bad_input(error, "an object array (pickled Python values)" UB_UNSUPPORTED);
    if (header->kind == 'b')
        return ub_bad_input(error, "an array of booleans" UB_UNSUPPORTED);
    if (header->kind == 'U' || header->kind == 'S')
        return ub_bad_input(error, "an array of strings" UB_UNSUPPORTED);
    if (!isalpha((unsigned char)header->kind))
        return damaged("descr", error);

    char *end;
    long bytes = strtol(text + 1, &end, 10);
    bool integer = header->kind == 'i' || header->kind == 'u';
    bool wide = bytes == 2 || bytes == 4 || bytes == 8;
    if (!is_quote(*end) || !(integer ? wide || bytes == 1 : wide && header->kind == 'f'))
        return ub_bad_input(error, "an array of type %c%ld" UB_UNSUPPORTED, header->kind, bytes);
    header->value_bytes = (int)bytes;
    return true;
}

static bool parse_shape(const char *text, npy_header *header, ub_error *error)
{
    if (!text || *text != '(')
        return damaged("shape", error);
    const char *at = skip_space(text + 1);
    while (*at != ')') {
        if (!isdigit((unsigned char)*at) || header->axes == MAX_AXES)
            return damaged("shape", error);
        char *end;
        header->shape[header->axes++] = strtoull(at, &end, 10);
        at = skip_space(end + (*end == 'L')); /* Python 2 wrote 48L. */
        if (*at != ',' && *at != ')')
            return damaged("shape", error);
        at = skip_space(at + (*at == ','));
    }
    snprintf(header->shape_text, sizeof header->shape_text, "%.*s", (int)(at + 1 - text), text);
    return true;
}

static bool parse_dict(const char *dict, npy_header *header, ub_error *error)
{
    if (!parse_type(value_of(dict, "descr"), header, error))
        return false;
    const char *order = value_of(dict, "fortran_order");
    header->fortran_order = order && !strncmp(order, "True", 4);
    if (!header->fortran_order && !(order && !strncmp(order, "False", 5)))
        return damaged("fortran_order", error);
    return parse_shape(value_of(dict, "shape"), header, error);
}

static uint64_t load_bits(const unsigned char *bytes, int count, bool big_endian)
{
    uint64_t bits = 0;
    for (int i = 0; i < count; i++)
        bits = bits << 8 | bytes[big_endian ? i : count - 1 - i];
    return bits;
}

static bool header_cut(uint64_t size_bytes, ub_error *error)
{
    return ub_bad_input(error,
                        "the file is truncated: it ends inside the .npy header, after %" PRIu64
                        " byte%s; copy or save it again",
                        size_bytes, ub_plural((long long)size_bytes));
}

static bool read_header(FILE *file, uint64_t size_bytes, npy_header *header, ub_error *error)
{
    unsigned char lead[12];
    if (fread(lead, 1, 8, file) != 8)
        return header_cut(size_bytes, error);
    if (lead[6] < 1 || lead[6] > 3)
        return ub_bad_input(error, ".npy version %d.%d is unknown; save it as version 1, 2 or 3",
                            lead[6], lead[7]);
    int length_bytes = lead[6] == 1 ? 2 : 4;
    if (fread(lead + 8, (size_t)length_bytes, 1, file) != 1)
        return header_cut(size_bytes, error);
    uint64_t dict_bytes = load_bits(lead + 8, length_bytes, false);
    if (dict_bytes > MAX_HEADER_BYTES)
        return ub_bad_input(error,
                            "the .npy header claims %" PRIu64 " bytes, over the limit of %d; save "
                            "the array again",
                            dict_bytes, MAX_HEADER_BYTES);
    char dict[MAX_HEADER_BYTES + 1];
    if (fread(dict, 1, dict_bytes, file) != dict_bytes)
        return header_cut(size_bytes, error);
    dict[dict_bytes] = '\0';
    header->data_offset_bytes = 8 + length_bytes + dict_bytes;
    return parse_dict(dict, header, error);
}

static bool take_shape(ub_trace *trace, const npy_header *header, ub_error *error)
{
    const char *shape = header->shape_text;
    if (header->axes != 2 && header->axes != 3)
        return ub_bad_input(error, "an array of shape %s" UB_UNSUPPORTED, shape);
    uint64_t tokens = header->shape[0], topk = header->shape[header->axes - 1];
    uint64_t layers = header->axes == 3 ? header->shape[1] : 1;
    if (tokens == 0 || layers == 0 || topk == 0)
        return ub_bad_input(error, "the array has shape %s, so it holds no routing", shape);
    if (topk > UB_WORKLOAD_MAX_TOPK)
        return ub_bad_input(error,
                            "shape %s would mean top-%" PRIu64 ", and the limit is %d. An array "
                            "with a column per expert (a placement, load counts or router "
                            "logits)" UB_UNSUPPORTED,
                            shape, topk, UB_WORKLOAD_MAX_TOPK);
    if (layers > UB_WORKLOAD_MAX_LAYERS)
        return ub_bad_input(error,
                            "shape %s would mean %" PRIu64 " layers, and the limit is %d; if it is "
                            "[layers][tokens][top-k], save array.swapaxes(0, 1)",
                            shape, layers, UB_WORKLOAD_MAX_LAYERS);
    if (tokens > INT32_MAX)
        return ub_bad_input(error, "shape %s is over the limit of %d tokens; is the file damaged?",
                            shape, INT32_MAX);
    trace->tokens = (int)tokens;
    trace->layers = (int)layers;
    trace->topk = (int)topk;
    return true;
}

static size_t id_count(const ub_trace *trace)
{
    return (size_t)trace->tokens * trace->layers * trace->topk;
}

static bool check_size(const ub_trace *trace, const npy_header *header, uint64_t size_bytes,
                       ub_error *error)
{
    uint64_t needed_bytes = header->data_offset_bytes + id_count(trace) * header->value_bytes;
    if (size_bytes < needed_bytes)
        return ub_bad_input(error,
                            "the file is truncated: shape %s needs %" PRIu64 " bytes and it has "
                            "%" PRIu64 "; copy or save it again",
                            header->shape_text, needed_bytes, size_bytes);
    if (size_bytes > needed_bytes)
        return ub_bad_input(error,
                            "the file has trailing bytes: shape %s needs %" PRIu64 " bytes and it "
                            "has %" PRIu64 "; if it holds several arrays, concatenate them",
                            header->shape_text, needed_bytes, size_bytes);
    return true;
}

static double from_half(uint64_t bits)
{
    int exponent = (int)(bits >> 10 & 31), fraction = (int)(bits & 1023);
    double size = exponent == 0 ? ldexp(fraction, -24) : ldexp(1024 + fraction, exponent - 25);
    if (exponent == 31)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

/* A double holds every valid id exactly, and any other value well enough to name it. */
static double decode(const unsigned char *bytes, const npy_header *header)
{
    uint64_t bits = load_bits(bytes, header->value_bytes, header->big_endian);
    if (header->kind == 'u')
        return (double)bits;
    if (header->kind == 'i') {
        uint64_t sign = UINT64_C(1) << (8 * header->value_bytes - 1);
        return (double)(int64_t)((bits ^ sign) - sign);
    }
    if (header->value_bytes == 2)
        return from_half(bits);
    if (header->value_bytes == 4) {
        uint32_t narrow_bits = (uint32_t)bits;
        float narrow;
        memcpy(&narrow, &narrow_bits, sizeof narrow);
        return narrow;
    }
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    return wide;
}

/* In Fortran order the token varies fastest and the choice slowest. */
static size_t from_fortran_order(const ub_trace *trace, size_t index)
{
    size_t token = index % trace->tokens, column = index / trace->tokens;
    return (token * trace->layers + column % trace->layers) * trace->topk + column / trace->layers;
}

static bool read_ids(ub_trace *trace, FILE *file, const npy_header *header, ub_error *error)
{
    unsigned char chunk[CHUNK_BYTES];
    size_t value_bytes = (size_t)header->value_bytes, total = id_count(trace);
    for (size_t done = 0; done < total;) {
        size_t count = CHUNK_BYTES / value_bytes;
        if (count > total - done)
            count = total - done;
        if (fread(chunk, value_bytes, count, file) != count)
            return ub_bad_input(error, "cannot read it to the end; is it still being written?");
        for (size_t i = 0; i < count; i++, done++) {
            double id = decode(chunk + i * value_bytes, header);
            size_t at = header->fortran_order ? from_fortran_order(trace, done) : done;
            if (!(id >= -1 && id < UB_WORKLOAD_MAX_EXPERTS) || id != (int32_t)id)
                return ub_bad_input(error, "token %zu, layer %zu holds %.10g, but " UB_ID_RULE,
                                    at / trace->topk / trace->layers,
                                    at / trace->topk % trace->layers, id);
            trace->ids[at] = (int32_t)id;
        }
    }
    return true;
}

bool ub_read_npy(ub_trace *trace, FILE *file, uint64_t size_bytes, ub_notes *notes, ub_error *error)
{
    npy_header header = {0};
    if (!read_header(file, size_bytes, &header, error) || !take_shape(trace, &header, error) ||
        !check_size(trace, &header, size_bytes, error) ||
        !ub_trace_reserve(trace, (uint64_t)trace->tokens, error) ||
        !read_ids(trace, file, &header, error))
        return false;
    ub_note(notes, "Read the trace as %d token%s, %d layer%s, top-%d.", trace->tokens,
            ub_plural(trace->tokens), trace->layers, ub_plural(trace->layers), trace->topk);
    return true;
}
