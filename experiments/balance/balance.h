/* `ubep balance`: walks a trace in order under several ways of balancing, and says which would pay
 * (docs/design/balancing.md). */
#ifndef UB_EXPERIMENTS_BALANCE_BALANCE_H
#define UB_EXPERIMENTS_BALANCE_BALANCE_H

#include "experiments/plan/deployment.h"

/* Each field is the flag of the same name. Those not given are NULL, 0 or UB_UNSET. */
typedef struct {
    ub_workload_options workload;
    ub_system_choice system;
    const char *engine, *engines;
    int protocol, weights;
    int isl, osl;
    int interval, window, samples;
} ub_balance_options;

/* Where the experts are. A lean placing uses no more slots of a rank than the experts need. */
enum {
    UB_IN_ORDER, /* with no replicas */
    UB_STATIC,   /* by EPLB, from the first half */
    UB_STATIC_LEAN,
    UB_PERIODIC,   /* by EPLB, from the last window */
    UB_REBALANCED, /* from the static one, by ub_rebalance */
    UB_REBALANCED_LEAN,
    UB_KNOWING, /* from the batch itself */
    UB_KNOWING_LEAN,
    UB_PLACING_KINDS
};

static inline bool ub_is_lean(int placing)
{
    return placing == UB_STATIC_LEAN || placing == UB_REBALANCED_LEAN || placing == UB_KNOWING_LEAN;
}

typedef struct {
    const char *name;
    int placing;
    int rule; /* of scheduler/replicas.h */
} ub_balancing;

/* The simplest first. The last three are no policies, but give the bound. */
enum { UB_STATIC_EPLB = 2, UB_POLICIES = 12, UB_BALANCINGS = UB_POLICIES + 3 };
extern const ub_balancing ub_balancings[UB_BALANCINGS];

/* Means over the layers and batches of one window, or of the whole second half. */
typedef struct {
    double imbalance;    /* the busiest rank's rows over the mean */
    double busiest_rows; /* as they are */
    ub_layer layer;      /* as the planner has it */
    double experts_us, dispatch_us, combine_us, copying_us; /* what a layer takes in a step */
    double tpot_ms;
} ub_balance_score;

static inline double ub_layer_us(const ub_balance_score *score)
{
    return score->experts_us + score->dispatch_us + score->combine_us + score->copying_us;
}

/* Of a window's scores, or the whole's. Whoever knew the batch could take the evenest or the
 * quickest of them all. */
ub_balance_score ub_bound_of(const ub_balance_score *scores);

/* Of all layers. */
typedef struct {
    double experts, bytes, us;
} ub_copying;

typedef struct {
    int first_batch, batches;
    ub_copying copying[UB_PLACING_KINDS]; /* before its first batch */
    ub_balance_score scores[UB_BALANCINGS];
} ub_balance_window;

/* One batch of one layer, kept to be simulated under each balancing. */
typedef struct {
    int32_t *ids;
    int32_t *placements; /* [UB_PLACING_KINDS][slots] */
    double busiest_rows[UB_BALANCINGS];
    ub_layer layers[UB_BALANCINGS];
    double off_line_us[UB_BALANCINGS]; /* dispatch and combine, less what their lines give */
} ub_balance_sample;

typedef struct {
    int policy;
    int best_static;               /* the fastest policy that never moves an expert */
    int best_moving;               /* and one of those that did, or -1 */
    double gain_us, gain_error_us; /* of the latter over the former; the error may be NAN */
    double break_even_steps;       /* for which that gain repays the copying; NAN if it has none */
    bool is_worth_it;              /* that gain, if it is real */
    bool is_too_short;
} ub_balance_advice;

typedef struct {
    ub_balance_options options;
    ub_notes notes;
    ub_served_model served;
    ub_site site;
    ub_deployment what;
    ub_workload workload;
    int interval; /* the steps that a window stands for */
    int window_batches, window_count, sample_count;
    ub_balance_window *windows;
    ub_balance_sample *samples;

    ub_balance_score scores[UB_BALANCINGS], bound;
    ub_copying copying[UB_PLACING_KINDS];
    int rebalances[UB_PLACING_KINDS]; /* the windows before which any expert moved */
    ub_balance_advice advice;
} ub_balance;

/* It checks all input. Close the balance whatever the result. */
bool ub_balance_open(ub_balance *self, const ub_balance_options *options, ub_error *error);
bool ub_balance_run(ub_balance *self, const ub_predictor *predictor, ub_error *error);
void ub_balance_close(ub_balance *self);

/* The steps of a run, in walk.c, timing.c and advice.c. */
bool ub_balance_walk(ub_balance *self, ub_error *error);
bool ub_balance_time(ub_balance *self, const ub_predictor *predictor, ub_error *error);
void ub_balance_advise(ub_balance *self);

static inline int ub_judged_batches(const ub_balance *self)
{
    return self->workload.steps - self->workload.steps / 2;
}

static inline size_t ub_balance_slots(const ub_balance *self)
{
    return (size_t)self->what.ranks * (size_t)self->what.slots_per_rank;
}

#endif
