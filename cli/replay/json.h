/* A replay, a sweep or a benchmark as JSON, and its explanation as a timeline. */
#ifndef UB_CLI_REPLAY_JSON_H
#define UB_CLI_REPLAY_JSON_H

#include "experiments/replay/combinations.h"
#include "report/json.h"

/* `failure` is why the replay stopped early, or NULL. */
json_t *ub_replay_json(const ub_replay *replay, const char *failure);
json_t *ub_sweep_json(const ub_combinations *all, const char *failure);

/* A ub_file_writer, for a replay that has its explanation. */
bool ub_write_timeline(FILE *out, const void *replay, ub_error *error);

#endif
