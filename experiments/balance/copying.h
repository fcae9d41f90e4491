/* Copying experts' weights from one placement to the next, on the simulated fabric. */
#ifndef UB_EXPERIMENTS_BALANCE_COPYING_H
#define UB_EXPERIMENTS_BALANCE_COPYING_H

#include "experiments/balance/balance.h"
#include "simmodel/fabric.h"

typedef struct {
    int ranks, slots_per_rank;
    double expert_bytes;
    ub_fabric *fabric;
    uint32_t *copies; /* [from][to]: the experts that are to go */
    uint32_t *sent;   /* [from]: their sum */
} ub_copier;

/* Close it whatever the result. */
bool ub_copier_open(ub_copier *self, const ub_deployment *what, ub_error *error);
void ub_copier_close(ub_copier *self);

/* Notes what one layer needs. An expert that a rank has already, in any slot, costs nothing; any
 * other comes from its holder with the least to send so far. */
void ub_copier_add(ub_copier *self, const int32_t *before, const int32_t *after);

/* Copies all that has been noted, at once, and forgets it. */
bool ub_copier_run(ub_copier *self, ub_copying *copying, ub_error *error);

/* The time of one expert between the farthest ranks. Nothing may be noted. */
bool ub_copier_time_one(ub_copier *self, double *ns, ub_error *error);

#endif
