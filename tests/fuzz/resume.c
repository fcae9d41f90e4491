/* The reader behind --resume. A short writer stands in for the replay's, which would bring the
 * simulator along. */
#include "tests/fuzz/resume.h"

#include <stdlib.h>

#include "cli/replay/csv.h"

ub_data_row ub_call_row(const ub_combinations *all, const ub_replay *replay,
                        const ub_protocol_result *protocol, const ub_round_result *round)
{
    (void)all;
    ub_data_row row = {0};
    ub_put_text(&row, "protocol", "p,");
    ub_put_more(&row, "%d", (int)(protocol - replay->protocols));
    ub_put_whole(&row, "layer", round->layer);
    ub_put_whole(&row, "step", round->step);
    ub_put_real(&row, "dispatch_us", round->operations[0].time_us, 6);
    ub_put_whole(&row, "combine_slowest_rank", round->operations[1].slowest_rank);
    ub_put_whole(&row, "inputs", (int)round->inputs);
    return row;
}

bool ub_digest_call(const ub_replay *replay, const ub_protocol_result *protocol, int layer,
                    int step, uint64_t *digest, ub_error *error)
{
    (void)replay, (void)protocol, (void)error;
    *digest = (uint64_t)layer + (uint64_t)step;
    return true;
}

bool ub_fuzz_resume(const char *path, size_t size, ub_error *error)
{
    static ub_replay replay;
    replay = (ub_replay){.workload = {.steps = 2, .layers = (int[]){3}},
                         .machine.ranks = 4,
                         .calls = 2,
                         .protocol_count = 2};
    ub_combinations all = {.replays = &replay, .replay_count = 1, .calls = 4};
    off_t whole_bytes;
    bool ok = ub_csv_resume(&all, path, &whole_bytes, error);
    free(replay.saved);
    if ((size_t)whole_bytes > size || replay.saved_count > replay.calls * replay.protocol_count)
        abort();
    return ok;
}
