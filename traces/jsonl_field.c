#include "traces/jsonl_field.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "traces/readers.h"

/* Names are matched in lower case and without punctuation, so topk_ids is also TopKIds. */
static const char *const id_names[] = {
    "routedexperts", "selectedexperts", "topkids",       "topkidx", "topkindices",
    "topkexperts",   "expertids",       "expertindices", "experts", NULL};
static const char *const vague_names[] = {"layers", "routing", "routes",  "route",
                                          "topk",   "ids",     "indices", NULL};
static const char *const weight_words[] = {"weight", "score", "prob", "logit", NULL};
static const char *const layer_names[] = {"layer",      "layerid",   "layeridx",
                                          "layerindex", "layernum",  "layerno",
                                          "moelayer",   "layername", NULL};

typedef struct {
    ub_jsonl_field here, best;
    int best_score;
    const char *rival; /* another key with the best score */
} search;

static bool spelled_as(const char *key, const char *name)
{
    for (; *key; key++)
        if (isalnum((unsigned char)*key) && tolower((unsigned char)*key) != *name++)
            return false;
    return *name == '\0';
}

static bool is_among(const char *key, const char *const *names)
{
    for (; *names; names++)
        if (spelled_as(key, *names))
            return true;
    return false;
}

static bool names_weights(const char *key)
{
    for (const char *const *word = weight_words; *word; word++)
        if (strcasestr(key, *word))
            return true;
    return false;
}

/* 0 for a value that cannot be the routing. A broken array under a usual name still beats a sound
 * one under another name: it should be reported, not passed over. */
static int score(const char *key, const json_t *value)
{
    size_t rows = 0, numbers = 0, fractions = 0;
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *row = json_array_get(value, i);
        rows += json_is_array(row);
        for (size_t k = 0; k < json_array_size(row); k++) {
            double number = json_number_value(json_array_get(row, k));
            numbers += json_is_number(json_array_get(row, k));
            fractions += number != floor(number);
        }
    }
    if (rows == 0 || names_weights(key))
        return 0;
    int for_name = is_among(key, id_names) ? 6 : is_among(key, vague_names) ? 3 : 0;
    /* Mostly fractions are weights, whatever their name. */
    if (2 * fractions > numbers)
        return 1;
    return for_name + (numbers == 0 ? 0 : fractions == 0 ? 2 : 1);
}

static void visit(search *state, const char *key, json_t *value)
{
    int points = score(key, value);
    if (points > state->best_score) {
        state->best = state->here;
        state->best.found = true;
        state->best.usual_name = is_among(key, id_names) || is_among(key, vague_names);
        state->best_score = points;
        state->rival = NULL;
    } else if (points > 0 && points == state->best_score && !state->rival) {
        state->rival = key;
    }
    if (state->here.depth == UB_FIELD_MAX_DEPTH)
        return;
    for (void *at = json_object_iter(value); at; at = json_object_iter_next(value, at)) {
        state->here.keys[state->here.depth++] = json_object_iter_key(at);
        visit(state, json_object_iter_key(at), json_object_iter_value(at));
        state->here.depth--;
    }
}

bool ub_jsonl_find_field(json_t *line, ub_jsonl_field *field, ub_error *error)
{
    search state = {0};
    visit(&state, "", line);
    *field = state.best;
    if (field->depth == 0)
        return true;
    const char *key = field->keys[field->depth - 1];
    if (key[0] && isdigit((unsigned char)key[strlen(key) - 1]) && !field->usual_name &&
        (state.rival || isdigit((unsigned char)key[0])))
        return ub_bad_input(error, "JSON with a key per layer" UB_UNSUPPORTED);
    if (spelled_as(key, "physicaltologicalmap"))
        return ub_bad_input(error, "this is a placement, not a trace; give it to --placement");
    if (strcasestr(key, "count"))
        return ub_bad_input(error, "a table of load counts (\"%.60s\")" UB_UNSUPPORTED, key);
    if (state.rival)
        return ub_bad_input(error,
                            "both \"%.60s\" and \"%.60s\" could be the routing; keep one, or name "
                            "it alone \"routed_experts\"",
                            key, state.rival);
    return true;
}

json_t *ub_jsonl_field_of(json_t *line, const ub_jsonl_field *field)
{
    for (int i = 0; i < field->depth; i++)
        line = json_object_get(line, field->keys[i]);
    return line;
}

const char *ub_jsonl_layer_key(json_t *line)
{
    for (void *at = json_object_iter(line); at; at = json_object_iter_next(line, at)) {
        const json_t *value = json_object_iter_value(at);
        if ((json_is_number(value) || json_is_string(value)) &&
            is_among(json_object_iter_key(at), layer_names))
            return json_object_iter_key(at);
    }
    return NULL;
}
