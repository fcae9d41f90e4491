/* JSONL with a line per token. The first line with routing fixes the field and the shape. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/jsonl_field.h"
#include "traces/readers.h"

enum {
    /* Past this many lines without routing, the file is something else. */
    MAX_HEADER_LINES = 100,
    /* The largest token is under 1 MiB of text, and parsing multiplies a line's size. */
    MAX_LINE_BYTES = 16 << 20,
};

typedef struct {
    ub_trace *trace;
    uint64_t capacity_tokens;
    long line_number;
    json_t *first; /* the first line with routing */
    long first_line_number;
    ub_jsonl_field field;
    long skipped, first_skipped;
    bool saw_json;
} reader;

static bool skip_line(reader *r)
{
    if (r->skipped++ == 0)
        r->first_skipped = r->line_number;
    return true;
}

static bool adopt(reader *r, json_t *line, const ub_jsonl_field *field, ub_error *error)
{
    const char *layer_key = ub_jsonl_layer_key(line);
    if (layer_key)
        return ub_bad_input(
            error, "it has a \"%.60s\" field. A line per router call" UB_UNSUPPORTED, layer_key);
    const json_t *rows = ub_jsonl_field_of(line, field);
    size_t layers = json_array_size(rows), topk = json_array_size(json_array_get(rows, 0));
    if (layers > UB_WORKLOAD_MAX_LAYERS)
        return ub_bad_input(error,
                            "its %zu rows are over the limit of %d layers. A line that holds many "
                            "tokens" UB_UNSUPPORTED,
                            layers, UB_WORKLOAD_MAX_LAYERS);
    if (topk == 0)
        return ub_bad_input(error, "layer 0 lists no ids; fill a dense layer with -1");
    if (topk > UB_WORKLOAD_MAX_TOPK)
        return ub_bad_input(error,
                            "rows of %zu are over the limit of top-%d. A row with a value per "
                            "expert" UB_UNSUPPORTED,
                            topk, UB_WORKLOAD_MAX_TOPK);
    r->trace->layers = (int)layers;
    r->trace->topk = (int)topk;
    r->first = json_incref(line);
    r->first_line_number = r->line_number;
    r->field = *field;
    return true;
}

static bool take_route(reader *r, const json_t *row, int layer, ub_error *error)
{
    const ub_trace *trace = r->trace;
    char text[48];
    if (!json_is_array(row))
        return ub_bad_input(error, "layer %d is %s, not a list of %d ids", layer,
                            ub_input_spell(row, text, sizeof text), trace->topk);
    if (json_array_size(row) != (size_t)trace->topk)
        return ub_bad_input(error,
                            "layer %d has %zu id%s, but layer 0 of line %ld has %d; pad short "
                            "lists with -1",
                            layer, json_array_size(row), ub_plural((long long)json_array_size(row)),
                            r->first_line_number, trace->topk);
    int32_t *route = ub_trace_route(trace, trace->tokens, layer);
    for (int k = 0; k < trace->topk; k++) {
        const json_t *value = json_array_get(row, (size_t)k);
        int id;
        if (!ub_input_whole(value, -1, UB_WORKLOAD_MAX_EXPERTS - 1, &id))
            return ub_bad_input(error, "layer %d holds %s, but " UB_ID_RULE, layer,
                                ub_input_spell(value, text, sizeof text));
        route[k] = id;
    }
    return true;
}

static bool take_token(reader *r, const json_t *rows, ub_error *error)
{
    ub_trace *trace = r->trace;
    if (json_array_size(rows) != (size_t)trace->layers)
        return ub_bad_input(error,
                            "it has %zu row%s of ids, but line %ld has %d, and every token needs "
                            "one per layer. A line per router call" UB_UNSUPPORTED,
                            json_array_size(rows), ub_plural((long long)json_array_size(rows)),
                            r->first_line_number, trace->layers);
    if ((uint64_t)trace->tokens == r->capacity_tokens) {
        r->capacity_tokens += r->capacity_tokens / 2 + 64;
        if (!ub_trace_reserve(trace, r->capacity_tokens, error))
            return false;
    }
    for (int layer = 0; layer < trace->layers; layer++)
        if (!take_route(r, json_array_get(rows, (size_t)layer), layer, error))
            return false;
    trace->tokens++;
    return true;
}

/* A summary, or the header of an appended file, has keys of its own; a broken token has not. */
static bool has_own_keys(const reader *r, json_t *line)
{
    for (void *at = json_object_iter(line); at; at = json_object_iter_next(line, at))
        if (!json_object_get(r->first, json_object_iter_key(at)))
            return true;
    return false;
}

static const char *field_name(const reader *r)
{
    return r->field.depth ? r->field.keys[r->field.depth - 1] : "";
}

static bool take_json(reader *r, json_t *line, ub_error *error)
{
    const json_t *rows = r->first ? ub_jsonl_field_of(line, &r->field) : NULL;
    if (json_is_array(rows))
        return take_token(r, rows, error);

    ub_jsonl_field field;
    if (!ub_jsonl_find_field(line, &field, error))
        return false;
    if (!field.found && (!r->first || has_own_keys(r, line)))
        return skip_line(r);
    if (!r->first)
        return adopt(r, line, &field, error) &&
               take_token(r, ub_jsonl_field_of(line, &field), error);
    if (r->field.depth == 0)
        return ub_bad_input(error, "it is not an array, as line %ld is; mend or remove the line",
                            r->first_line_number);
    return ub_bad_input(error,
                        "it has no \"%.60s\" array, as line %ld has; mend or remove the line",
                        field_name(r), r->first_line_number);
}

/* Whether the line is the "{" or "[" with which indented JSON begins. */
static bool opens_document(const char *text)
{
    return text[strspn(text, "{[ \t\r\n")] == '\0';
}

/* A cut inside a number or a word shows as a bad last token, not as an early end. */
static bool is_cut_short(const char *text, size_t length, const json_error_t *cause)
{
    return json_error_code(cause) == json_error_premature_end_of_input ||
           ((size_t)cause->position >= length && !strchr("]}", text[length - 1]));
}

static bool take_line(reader *r, const char *text, size_t length, ub_error *error)
{
    /* Files joined end to end have a byte-order mark at each joint. */
    size_t lead = strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
    lead += strspn(text + lead, " \t\r\n");
    text += lead;
    length -= lead;
    while (length > 0 && (text[length - 1] == '\n' || text[length - 1] == '\r'))
        length--;
    if (length == 0)
        return true;
    if (length > MAX_LINE_BYTES)
        return ub_bad_input(error, "a line of over %d MiB" UB_UNSUPPORTED, MAX_LINE_BYTES >> 20);
    if (!r->first && memchr(text, '\0', length))
        return ub_bad_input(error, "binary data without a .npy header" UB_UNSUPPORTED);
    bool like_json = *text == '{' || *text == '[';
    if (*text == '#' || !strncmp(text, "//", 2) || (!like_json && !r->first))
        return skip_line(r);
    if (!r->first && opens_document(text))
        return ub_bad_input(error, "JSON that spans several lines" UB_UNSUPPORTED);

    json_error_t cause;
    json_t *line = ub_input_parse_json(text, length, &cause);
    if (!line && like_json && is_cut_short(text, length, &cause))
        return ub_bad_input(error,
                            "the line is cut short after %zu bytes (%s); if the file was "
                            "truncated, remove the line",
                            lead + length, cause.text);
    if (!line && memchr(text, '\r', length))
        return ub_bad_input(error, "lines end in a bare carriage return; convert them with "
                                   "`tr '\\r' '\\n'`");
    if (!line)
        return ub_bad_input(error, "not valid JSON at column %zu (%s); mend or remove the line",
                            lead + (size_t)cause.column, cause.text);
    r->saw_json = true;
    bool ok = take_json(r, line, error);
    json_decref(line);
    return ok;
}

static bool take_lines(reader *r, FILE *file, ub_error *error)
{
    char *text = NULL;
    size_t capacity_bytes = 0;
    bool ok = true;
    while (ok && (r->first || r->skipped <= MAX_HEADER_LINES)) {
        ssize_t length = getline(&text, &capacity_bytes, file);
        if (length < 0) {
            if (!feof(file))
                ok = ub_bad_input(error, "cannot read it: %s", strerror(errno));
            break;
        }
        r->line_number++;
        ok = take_line(r, text, (size_t)length, error);
        if (!ok)
            ub_error_prefix(error, "line %ld", r->line_number);
    }
    free(text);
    return ok;
}

static bool finish(const reader *r, ub_notes *notes, ub_error *error)
{
    const ub_trace *trace = r->trace;
    if (!r->first)
        return ub_bad_input(error, "%s" UB_UNSUPPORTED,
                            r->saw_json  ? "JSON with no [layers][top-k] array on a line"
                            : r->skipped ? "CSV or other plain text"
                                         : "a file of blank lines");
    /* Its rows could as well be the tokens of one layer. */
    if (trace->tokens == 1 && trace->layers > 1 && !r->field.usual_name)
        return ub_bad_input(error, "a single JSON array" UB_UNSUPPORTED);
    const char *quote = r->field.depth ? "\"" : "";
    ub_note(notes,
            "Read the trace as %d token%s, %d layer%s, top-%d, a token from each line%s%s%.60s%s.",
            trace->tokens, ub_plural(trace->tokens), trace->layers, ub_plural(trace->layers),
            trace->topk, r->field.depth ? "'s " : "", quote, field_name(r), quote);
    if (r->skipped == 1)
        ub_note(notes, "Skipped line %ld, which holds no routing.", r->first_skipped);
    else if (r->skipped > 1)
        ub_note(notes, "Skipped %ld lines that hold no routing; the first is line %ld.", r->skipped,
                r->first_skipped);
    return true;
}

bool ub_read_text(ub_trace *trace, FILE *file, const ub_trace_hints *hints, ub_notes *notes,
                  ub_error *error)
{
    (void)hints;
    reader r = {.trace = trace};
    bool ok = take_lines(&r, file, error) && finish(&r, notes, error);
    json_decref(r.first);
    return ok;
}
