#include "traces/placement/document.h"

#include <ctype.h>
#include <string.h>

#define BLANKS " \t\r\n"

/* jansson keeps no lines, so the brackets are counted here and matched to its nodes afterwards. */
static bool mark_brackets(ub_document *document, const char *text, size_t length, ub_error *error)
{
    bool in_string = false, escaped = false;
    int line = 1, depth = 0;
    for (size_t i = 0; i < length; i++) {
        line += text[i] == '\n';
        in_string ^= text[i] == '"' && !escaped;
        escaped = text[i] == '\\' && !escaped;
        depth -= !in_string && (text[i] == ']' || text[i] == '}');
        if (in_string || (text[i] != '[' && text[i] != '{'))
            continue;
        if (++depth > UB_DOCUMENT_MAX_DEPTH)
            return ub_bad_input(error, UB_TOO_DEEP, line, UB_DOCUMENT_MAX_DEPTH);
        if (!UB_LIST_RESERVE(document->marks, 1))
            return ub_failed(error, "out of memory");
        document->marks.items[document->marks.count++] = (ub_document_mark){NULL, line};
    }
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): the depth was checked. */
static void match_marks(ub_document *document, json_t *node, uint32_t *next)
{
    if ((!json_is_array(node) && !json_is_object(node)) || *next >= document->marks.count)
        return;
    document->marks.items[(*next)++].node = node;
    for (size_t i = 0; i < json_array_size(node); i++)
        match_marks(document, json_array_get(node, i), next);
    for (void *at = json_object_iter(node); at; at = json_object_iter_next(node, at))
        match_marks(document, json_object_iter_value(at), next);
}

static bool parse_json(ub_document *document, const char *text, size_t length, ub_error *error)
{
    if (!mark_brackets(document, text, length, error))
        return false;
    json_error_t cause;
    document->root = ub_input_parse_json(text, length, &cause);
    if (!document->root)
        return ub_bad_input(error, "line %d: not valid JSON: %s", cause.line, cause.text);
    uint32_t next = 0;
    match_marks(document, document->root, &next);
    return true;
}

/* YAML may open with a brace too, but leaves its keys bare. */
static bool is_json(const char *start)
{
    if (*start == '{')
        return !isalpha((unsigned char)start[1 + strspn(start + 1, BLANKS)]);
    return *start == '[';
}

bool ub_document_read(ub_document *document, FILE *file, ub_error *error)
{
    *document = (ub_document){0};
    size_t length;
    char *text = ub_input_start_text(file, error)
                     ? ub_input_read_all(file, UB_DOCUMENT_MAX_MIB, &length, error)
                     : NULL;
    if (!text)
        return false;
    size_t blanks = strspn(text, BLANKS);
    bool ok = blanks < length || ub_bad_input(error, "the file is empty");
    ok = ok && (is_json(text + blanks) ? parse_json(document, text, length, error)
                                       : ub_document_parse_yaml(document, text, length, error));
    free(text);
    return ok;
}

void ub_document_free(ub_document *document)
{
    json_decref(document->root);
    free(document->marks.items);
}

int ub_document_line(const ub_document *document, const json_t *node)
{
    for (uint32_t i = 0; i < document->marks.count; i++)
        if (document->marks.items[i].node == node)
            return document->marks.items[i].line;
    return 1;
}
