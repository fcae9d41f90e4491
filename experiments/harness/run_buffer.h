/* A few batches and their timings in one block of memory, and the program that plays them. The
 * block has no pointers that a rank follows, so ranks that another launcher started can map it too.
 */
#ifndef UB_EXPERIMENTS_HARNESS_RUN_BUFFER_H
#define UB_EXPERIMENTS_HARNESS_RUN_BUFFER_H

#include "backends/host/wait.h"
#include "experiments/harness/rank_driver.h"

enum { UB_DISPATCH, UB_COMBINE, UB_OPERATIONS };
extern const char *const ub_operation_names[UB_OPERATIONS];

/* What moves the rows. */
typedef enum { UB_BY_LIBRARY, UB_BY_MPI, UB_BY_NCCL, UB_BY_FLOOR } ub_implementation;

/* What one rank routes in a call: a row for each token and pick. */
static inline uint64_t ub_routed_bytes(const ub_group_layout *layout, int operation)
{
    return (uint64_t)layout->shape.max_tokens * (uint64_t)layout->shape.topk *
           (operation == UB_DISPATCH ? layout->shape.rows.row_bytes : layout->combine.body.bytes);
}

/* Then simulated experts write over their rows, which saves memory. */
static inline bool ub_results_fit_rows(const ub_group_layout *layout)
{
    return layout->combine.body.bytes <= layout->shape.rows.row_bytes;
}

typedef struct {
    uint64_t bytes;
    ub_group_layout layout;
    int first_step, steps;
    uint64_t seed;
    bool is_real; /* timed by the wall clock, after a rehearsal */
    bool is_ragged,
        has_weights; /* whether ub_run_buffer_tokens and ub_run_buffer_weights are filled */

    /* For ranks that are not our children. */
    int timeout_ms;
    bool is_crowded;
    char vector[16];
    ub_gate gate;
    _Atomic int failures;
    ub_error first_failure;
} ub_run_buffer;

uint64_t ub_run_buffer_bytes(const ub_group_layout *layout, int steps);

int32_t *ub_run_buffer_ids(const ub_run_buffer *buffer, int step);
int *ub_run_buffer_tokens(const ub_run_buffer *buffer, int step); /* [ranks] */
float *ub_run_buffer_weights(const ub_run_buffer *buffer, int step);
int32_t *ub_run_buffer_placement(const ub_run_buffer *buffer);
ub_timing *ub_run_buffer_timings(const ub_run_buffer *buffer, int step,
                                 int operation); /* [ranks] */
int64_t *ub_run_buffer_delays_ns(const ub_run_buffer *buffer, int step,
                                 int operation); /* [ranks]; 0 at first */
ub_reference ub_run_buffer_reference(const ub_run_buffer *buffer, int step);

/* What moves the rows, where the library does not. */
typedef struct ub_baseline ub_baseline;
struct ub_baseline {
    /* Untimed hooks, which may be NULL: at the start of a round, and after its dispatch. */
    void (*begin)(ub_baseline *self, ub_reference *reference, ub_driver *driver);
    void (*add_metadata)(ub_baseline *self, ub_driver *driver);
    void (*run[UB_OPERATIONS])(ub_baseline *self, ub_driver *driver);
};

/* Runs, checks and times every batch on one rank. `baseline` is NULL for the library. */
bool ub_run_buffer_play(const ub_run_buffer *buffer, ub_player *player, ub_driver *driver,
                        ub_baseline *baseline, ub_error *error);

/* The same with the library, but it stops after so many steps. */
bool ub_run_buffer_play_first(const ub_run_buffer *buffer, int steps, ub_player *player,
                              ub_driver *driver, ub_error *error);

/* One call of the library after the rank's delay, with no meeting. It is timed even if it fails. */
bool ub_run_buffer_call(const ub_run_buffer *buffer, ub_player *player, ub_driver *driver, int step,
                        int operation, ub_error *error);

#endif
