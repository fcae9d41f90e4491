/* The simulations that a plan has finished, as CSV in the file that will hold its candidates. Each
 * is known by a digest of its inputs, so a row of another plan is merely of no use. */
#ifndef UB_EXPERIMENTS_PLAN_JOURNAL_H
#define UB_EXPERIMENTS_PLAN_JOURNAL_H

#include <stdio.h>
#include <sys/types.h>

#include "experiments/plan/deployment.h"
#include "support/list.h"

typedef struct {
    uint64_t inputs;
    ub_layer layer;
} ub_journal_row;

/* Starts zeroed, but for `path`. The file is untouched until there is a row to write. */
typedef struct {
    const char *path; /* NULL for none */
    FILE *file;
    off_t kept_bytes;
    UB_LIST(ub_journal_row) saved;
    int found; /* of those, so far */
} ub_journal;

/* Takes the rows that are there. A missing file, or a finished plan's, has none. */
bool ub_journal_resume(ub_journal *journal, ub_error *error);

bool ub_journal_find(ub_journal *journal, uint64_t inputs, ub_layer *layer);
bool ub_journal_add(ub_journal *journal, const ub_deployment *what, const ub_journal_row *row,
                    ub_error *error);
void ub_journal_close(ub_journal *journal);

#endif
