/* What the tool assumed on the user's behalf, one sentence each. */
#ifndef UB_SUPPORT_NOTES_H
#define UB_SUPPORT_NOTES_H

#include "support/error.h"

/* Starts zeroed. */
typedef struct {
    char **lines;
    int count;
} ub_notes;

/* Adds a note, unless the same one is there. */
void ub_note(ub_notes *notes, const char *format, ...) UB_PRINTF(2, 3);
void ub_notes_free(ub_notes *notes);

static inline const char *ub_plural(long long count)
{
    return count == 1 ? "" : "s";
}

#endif
