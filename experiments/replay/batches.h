/* Runs, checks and times a few batches of one layer, on one group of ranks. */
#ifndef UB_EXPERIMENTS_REPLAY_BATCHES_H
#define UB_EXPERIMENTS_REPLAY_BATCHES_H

#include "experiments/harness/run_buffer.h"
#include "experiments/replay/dead_rank.h"
#include "experiments/replay/machine.h"

typedef struct {
    double time_us;  /* from a common start until the slowest rank is done */
    double floor_us; /* 0 on a real back end */
    int slowest_rank;
    double phase_us[UB_PHASES]; /* of that rank's last lane; they add up to the time */
    double longest_send_us;     /* of any lane of any rank */
} ub_measure;

/* Where a round stands to a death. One during it, which all survivors finished, has no times. */
enum { UB_BEFORE, UB_DURING, UB_AFTER, UB_STAGES };

/* One dispatch and its combine. */
typedef struct {
    int layer, step;
    int stage;
    ub_measure operations[UB_OPERATIONS];
    double healthy_us[UB_OPERATIONS]; /* in a replay with faults: the same calls without them */
    uint64_t inputs;                  /* a digest, where the replay marks its calls */
} ub_round_result;

typedef struct {
    const ub_machine *machine;
    const ub_workload *workload;
    const ub_design *design;
    ub_implementation implementation;
    int layer, first_step, steps;
    uint64_t seed;
    const ub_faults *faults; /* or NULL. Their slowdowns are in the machine already */
    ub_recovery *recovery;   /* if a rank dies. There are results too only if the others serve on */
    /* These may be NULL. The event logs, of dispatch and of combine, keep the last step; the reader
     * sees the run buffer once all has run. */
    const ub_recording *recordings;
    void (*reader)(void *context, const ub_run_buffer *buffer);
    void *reader_context;
} ub_batches;

/* About the most memory that ub_batches_run will touch. */
double ub_batches_memory_bytes(const ub_batches *batches);

/* Refuses batches for which ub_batches_run would reserve more than the process may. */
bool ub_batches_check_address_space(const ub_batches *batches, ub_error *error);

/* Fills results[steps]. Fails if any row or sum is wrong. */
bool ub_batches_run(const ub_batches *batches, ub_round_result *results, ub_error *error);

#endif
