/* A replay's CSV: a row for each call (docs/reference/outputs.md). */
#ifndef UB_CLI_REPLAY_CSV_H
#define UB_CLI_REPLAY_CSV_H

#include <sys/types.h>

#include "experiments/replay/combinations.h"
#include "report/record.h"

/* The columns are those that any replay of `all` has. The caller frees the row. */
ub_data_row ub_call_row(const ub_combinations *all, const ub_replay *replay,
                        const ub_protocol_result *protocol, const ub_round_result *round);

/* Reads back the rows that an interrupted run left. Fills each replay's `saved`, and says where the
 * last whole line ends. A row counts only if this replay would write the same, given its times. A
 * missing file has no rows. A spreadsheet's copy is first written again as the replay wrote it. */
bool ub_csv_resume(ub_combinations *all, const char *path, off_t *whole_bytes, ub_error *error);

/* With no `round`, the heading. */
static inline bool ub_print_call(FILE *out, const ub_combinations *all, const ub_replay *replay,
                                 const ub_protocol_result *protocol, const ub_round_result *round,
                                 ub_error *error)
{
    ub_data_row row = ub_call_row(all, replay, protocol, round ? round : &(ub_round_result){0});
    bool ok = (round ? ub_print_csv_line : ub_print_csv_heading)(out, &row);
    ub_data_row_free(&row);
    return ok || ub_failed(error, "out of memory");
}

#endif
