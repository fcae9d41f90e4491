/* What the tool assumed on the user's behalf, one sentence each. */
#ifndef UB_SUPPORT_NOTES_H
#define UB_SUPPORT_NOTES_H

#include "support/error.h"

/* Starts zeroed. */
typedef struct {
    char **lines;
    bool *is_assumption; /* of each line */
    int count;
} ub_notes;

/* Adds a note, unless the same one is there. Users always see it. */
void ub_note(ub_notes *notes, const char *format, ...) UB_PRINTF(2, 3);
/* The same for a default or a routine step, which a terminal shows only with --verbose. */
void ub_assume(ub_notes *notes, const char *format, ...) UB_PRINTF(2, 3);
void ub_notes_add_all(ub_notes *notes, const ub_notes *more);
void ub_notes_free(ub_notes *notes);

static inline const char *ub_plural(long long count)
{
    return count == 1 ? "" : "s";
}

#endif
