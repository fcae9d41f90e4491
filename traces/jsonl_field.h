/* Finds the routing in a line of home-made JSONL, whatever its writer called it. */
#ifndef UB_TRACES_JSONL_FIELD_H
#define UB_TRACES_JSONL_FIELD_H

#include <jansson.h>

#include "support/error.h"

enum { UB_FIELD_MAX_DEPTH = 4 };

typedef struct {
    bool found;
    bool usual_name;
    int depth;                            /* 0 where the line is the array itself */
    const char *keys[UB_FIELD_MAX_DEPTH]; /* these belong to the line that was searched */
} ub_jsonl_field;

/* Looks for a list of lists of numbers. Finding none is no error; finding two as likely is. */
bool ub_jsonl_find_field(json_t *line, ub_jsonl_field *field, ub_error *error);

/* The same field in another line, or NULL. */
json_t *ub_jsonl_field_of(json_t *line, const ub_jsonl_field *field);

/* The key under which a line says which layer it is about, or NULL. */
const char *ub_jsonl_layer_key(json_t *line);

#endif
