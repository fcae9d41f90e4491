/* How a simulated result differs from the measured calls, and what error to expect of it. */
#ifndef UB_EXPERIMENTS_REPLAY_VALIDITY_H
#define UB_EXPERIMENTS_REPLAY_VALIDITY_H

#include "experiments/replay/replay.h"

typedef struct {
    bool is_inside;
    char outside[UB_TEXT_BYTES]; /* what is not, such as "protocol, ranks" */
} ub_validity;

/* Of one operation of a simulated replay. A band may also be of UB_OPERATIONS, for both together.
 */
ub_band ub_replay_band(const ub_replay *replay, const ub_protocol_result *protocol, int operation);
ub_validity ub_validity_of(const ub_replay *replay, const ub_protocol_result *protocol,
                           int operation);

/* Without its sizes. A NULL routing is a trace. */
ub_call_shape ub_call_of(const char *protocol, int operation, int dtype, const char *routing);

typedef struct {
    int least_ranks, most_ranks, least_tokens, most_tokens;
} ub_sizes_measured;

/* Adds a measured call to the lists of the range. One that does not fit there stays outside it. */
void ub_calibration_add(ub_calibration *range, const char *protocol, int operation, int dtype,
                        const ub_sizes_measured *sizes, const char *routing);

#endif
