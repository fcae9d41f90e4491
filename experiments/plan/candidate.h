/* A forecast held against the question's limits, load and prices. */
#ifndef UB_EXPERIMENTS_PLAN_CANDIDATE_H
#define UB_EXPERIMENTS_PLAN_CANDIDATE_H

#include "experiments/plan/forecast.h"
#include "experiments/plan/lists.h"

enum { UB_DECODE, UB_PREFILL, UB_POOLS, UB_BOTH_PHASES = UB_POOLS };
extern const char *const ub_pool_names[]; /* NULL ends them */

/* What the user asks of any system. */
typedef struct {
    int phase;
    double tpot_ms, ttft_ms; /* the limits, or 0 */
    bool is_p99;             /* they are on p99, and not on the mean */
    double requests_per_s;   /* or 0 */
    double tokens_per_s[UB_POOLS];
    double most_use; /* of a pool's capacity */
    bool has_prices;
    ub_numbers batches[UB_POOLS]; /* to try; none in decode if they are searched */
} ub_service_demand;

/* What one system has to choose from. */
typedef struct {
    double price;                              /* of a chip for an hour, or 0 */
    UB_LIST(ub_deployment) families[UB_POOLS]; /* each is tried at many batches */
} ub_choices;

/* Why a candidate's batch is not larger. */
typedef enum { UB_BY_NOTHING, UB_BY_LATENCY, UB_BY_MEMORY, UB_BY_MOST_BATCH } ub_bound;

/* What a pool adds to a request's time to first token. */
typedef struct {
    double queue_ms; /* for a place, and in prefill for the next pass to start */
    double prefill_ms, transfer_ms;
    double mean_ms, p99_ms; /* of all three together */
} ub_delay;

typedef struct {
    ub_forecast forecast;
    int system;       /* an index into the sizing's `systems` */
    int order;        /* in which it was made, which settles ties */
    bool fits, meets; /* in memory; the limit on latency */
    ub_bound bound;
    bool leads;          /* it is the best of its group size, and of any batch or protocol given */
    bool on_front;       /* no other of its system that fits is both faster and more productive */
    double tokens_per_s; /* of a rank: output tokens, or in prefill those of prompts */
    double groups, pods; /* for the load, or 0 */
    double use;          /* of those groups' capacity */
    double cost_an_hour; /* of those groups, or 0 */
    double cost_a_million;
    ub_delay delay;
    double demerit; /* what the search minimises */
} ub_candidate;

typedef struct {
    ub_service_demand demand;
    const ub_choices *choices;
    const ub_forecaster *forecaster;
    int system;
    ub_error *error;
    double misjudged[UB_POOLS]; /* the share by which times are taken to be longer than forecast */
} ub_evaluator;

enum { UB_MIND_LATENCY = 1, UB_MIND_MEMORY = 2, UB_MIND_BOTH = 3 };

bool ub_evaluate(const ub_evaluator *by, ub_deployment what, int batch, ub_candidate *candidate);

/* The candidate of the largest batch within the limits in `mind`, or in prefill of the best chunk.
 * Its batch is 0 if there is none. */
bool ub_largest_batch(const ub_evaluator *by, ub_deployment what, int mind, ub_candidate *largest);

/* Gives up a little of a decode batch for one that has been simulated. */
bool ub_settle_for_simulated(const ub_evaluator *by, ub_candidate *best);
extern const double ub_near_enough; /* that little, as a share */

/* Finds the groups again, for a pool that may add so much to the time to first token. */
void ub_size_pool(const ub_evaluator *by, double allowed_ms, ub_candidate *pool);

static inline bool ub_is_feasible(const ub_candidate *candidate)
{
    return candidate->fits && candidate->meets;
}

static inline bool ub_is_prefill(const ub_candidate *candidate)
{
    return candidate->forecast.what.is_prefill;
}

/* TPOT, or in prefill the time to first token. */
static inline double ub_latency_ms(const ub_candidate *candidate, bool is_p99)
{
    if (ub_is_prefill(candidate))
        return is_p99 ? candidate->delay.p99_ms : candidate->delay.mean_ms;
    return is_p99 ? candidate->forecast.step.p99_ms : candidate->forecast.step.tpot_ms;
}

/* The requests that a rank works on at once. */
static inline int ub_requests_of(const ub_deployment *what)
{
    return !what->is_prefill ? what->batch : what->batch > what->isl ? what->batch / what->isl : 1;
}

static inline double ub_band_of_candidate(const ub_candidate *candidate)
{
    return ub_step_band(&candidate->forecast.what, &candidate->forecast.step);
}

static inline int ub_ranks_per_chip(const ub_candidate *candidate)
{
    return candidate->forecast.what.site->system.ranks_per_chip;
}

static inline int ub_groups_per_pod(const ub_candidate *candidate)
{
    return candidate->forecast.what.site->system.max_ranks / candidate->forecast.what.ranks;
}

/* What is least for the better of two systems' candidates: their cost, or else their chips. */
static inline double ub_burden_of(const ub_service_demand *demand, const ub_candidate *candidate)
{
    return candidate->demerit / (demand->has_prices ? 1 : ub_ranks_per_chip(candidate));
}

#endif
