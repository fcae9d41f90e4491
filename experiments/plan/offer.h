/* What one system would take to meet a demand: its pools, and the nodes or racks that hold them
 * (docs/design/planner.md#the-service). */
#ifndef UB_EXPERIMENTS_PLAN_OFFER_H
#define UB_EXPERIMENTS_PLAN_OFFER_H

#include "experiments/plan/candidate.h"

typedef struct {
    bool is_feasible;
    ub_candidate pools[UB_POOLS]; /* the batch is 0 in one that is not planned */
    ub_candidate at_load;         /* decode, at the batch that the load gives it */
    double ttft_ms, ttft_p99_ms;

    /* Without a load, these are 0. */
    double chips, units, chips_bought;
    double cost_an_hour, kw; /* of those bought; 0 without a price, or a chip's power */

    /* For output tokens, or for those of prompts if prefill is planned alone. */
    double chip_hours_a_million, cost_a_million;
} ub_offer;

/* One setting of a deployment, made otherwise. */
typedef struct {
    enum {
        UB_CHANGES_NOTHING,
        UB_CHANGES_PROTOCOL,
        UB_CHANGES_MICROBATCHES,
        UB_CHANGES_DRAFTS,
        UB_CHANGES_WEIGHTS,
        UB_CHANGES_KV,
    } setting;
    int value;
    bool keeps_kv; /* which otherwise follows the weights */
} ub_change;

void ub_apply_change(ub_change change, ub_deployment *what);

/* A slightly looser limit that saves far more than its share. */
typedef struct {
    int phase;       /* whose limit it is */
    double limit_ms; /* 0 if there is no such limit */
    double saving;   /* as a share of the chips; 1 if the limit as given cannot be met */
} ub_cliff;

/* Of the pools that `offer` has. */
bool ub_complete_offer(const ub_evaluator *by, ub_offer *offer);

/* The fewest nodes or racks for a whole service, and then the fewest chips. If none is feasible,
 * each pool is the one that comes closest. */
bool ub_best_offer(const ub_evaluator *by, ub_change change, ub_offer *best);

/* NULL if the offer is feasible. */
static inline const ub_candidate *ub_failing_pool(const ub_offer *offer)
{
    const ub_candidate *decode = offer->pools + UB_DECODE;
    return offer->is_feasible                                       ? NULL
           : decode->forecast.what.batch && !ub_is_feasible(decode) ? decode
                                                                    : offer->pools + UB_PREFILL;
}

/* The chips bought or, without a load, those for a million tokens an hour. */
static inline double ub_chips_of(const ub_offer *offer)
{
    return offer->chips > 0 ? offer->chips_bought : offer->chip_hours_a_million;
}

/* Negative if `a` is the better of two candidates of one system and phase. */
int ub_compare_candidates(const ub_candidate *a, const ub_candidate *b);

#endif
