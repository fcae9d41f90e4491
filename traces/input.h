/* What every reader of a user's file shares. Errors here leave it to the caller to name the file.
 */
#ifndef UB_TRACES_INPUT_H
#define UB_TRACES_INPUT_H

#include <jansson.h>
#include <stdint.h>
#include <stdio.h>

#include "support/error.h"

/* Opens a regular file, or returns NULL. */
FILE *ub_input_open(const char *path, uint64_t *size_bytes, ub_error *error);

/* Steps over a UTF-8 byte-order mark at the start of `file`, and refuses wider encodings. */
bool ub_input_start_text(FILE *file, ub_error *error);

/* Parses JSON, with every number as a real. Python's NaN and Infinity become strings. */
json_t *ub_input_parse_json(const char *text, size_t length, json_error_t *cause);

/* Parses a whole file, or returns NULL. */
json_t *ub_input_load_json(const char *path, ub_error *error);

/* Whether `value` is a whole number from `least` to `most`; 12.0 is one. */
bool ub_input_whole(const json_t *value, int least, int most, int *number);

/* Spells a value for a message, cut short if long, and returns `text`. */
const char *ub_input_spell(const json_t *value, char *text, size_t size);

static inline const char *ub_plural(long long count)
{
    return count == 1 ? "" : "s";
}

#endif
