/* One rank's side of a checked round: its buffers, its calls, and the reference between them. */
#ifndef UB_EXPERIMENTS_EXERCISE_H
#define UB_EXPERIMENTS_EXERCISE_H

#include "backends/group.h"
#include "experiments/reference.h"

typedef struct {
    ub_member *member;
    const ub_reference *reference;
    ub_call call;
    char *rows;
    float *weights;
    uint16_t *results;
    ub_mapping memory;
} ub_exercise;

/* A reference of the plan's shape, with no routing yet. */
ub_reference ub_reference_for(const ub_plan *plan);

/* The outputs have room for the worst case, and cost memory only for the rows that come. */
bool ub_exercise_open(ub_exercise *exercise, ub_member *member, ub_error *error);
void ub_exercise_close(ub_exercise *exercise);

/* Makes the inputs of a new round. `reference` must last until the round's final check. */
void ub_exercise_begin(ub_exercise *exercise, const ub_reference *reference);

bool ub_exercise_call(ub_exercise *exercise, int first_step, int last_step, ub_timing *timing,
                      ub_error *error);

/* After dispatch. */
bool ub_exercise_check_rows(const ub_exercise *exercise, ub_error *error);
/* After that check, when this round is the next to be combined. */
void ub_exercise_run_experts(const ub_exercise *exercise);
/* After combine. */
bool ub_exercise_check_sums(const ub_exercise *exercise, ub_error *error);

#endif
