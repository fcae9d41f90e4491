/* One way to run a phase of a model, and the time and memory that it takes
 * (docs/design/planner.md). Every rank runs attention for its own requests, and holds a share of
 * the routed experts. */
#ifndef UB_EXPERIMENTS_PLAN_DEPLOYMENT_H
#define UB_EXPERIMENTS_PLAN_DEPLOYMENT_H

#include "experiments/calibrate/predict.h"
#include "experiments/plan/engines.h"
#include "experiments/plan/sample.h"
#include "traces/model/model.h"

enum { UB_MOST_BATCH = 4096, UB_MOST_DRAFTS = 7 };
enum { UB_LEAST_CHUNK = 16, UB_USUAL_CHUNK = 1 << 14, UB_MOST_CHUNK = 1 << 16 };
enum { UB_MOST_LENGTH = 1 << 24, UB_MOST_REDUNDANT = 1 << 14 };

typedef struct {
    ub_model model;
    ub_model_sizes sizes;
    ub_key_list unknown_keys;
    bool is_uniform; /* its routing */
    ub_sample sample;
} ub_served_model;

/* Where, and by what engine. */
typedef struct {
    ub_system_choice choice;
    ub_system system; /* as that loads */
    ub_fault_options faults;
    ub_serving_engine engine;
    bool exchanges_for_free; /* dispatch and combine take no time */
} ub_site;

typedef struct {
    ub_served_model *served;
    const ub_site *site;
    bool is_prefill;
    int isl, osl;
    double acceptance; /* the chance that a draft is kept if those before it were */
    int ranks, slots_per_rank;
    int batch; /* of a rank in a step: requests in decode, and in prefill tokens (the chunk) */
    int drafts, microbatches;
    int weights, kv; /* of ub_format_names; the first is that of the routed experts */
    int protocol;    /* a row of ub_preset_table */
    int replicas;    /* a rule of scheduler/replicas.h */
} ub_deployment;

static inline int ub_tokens_of(const ub_deployment *what) /* in a micro-batch */
{
    return (what->batch * (1 + what->drafts) + what->microbatches - 1) / what->microbatches;
}

static inline int ub_context_of(const ub_deployment *what) /* in decode, on average */
{
    return what->isl + what->osl / 2;
}

/* From the end of the slowest rank's attention to the end of the last rank's combine, for one
 * micro-batch in one layer. The first three add up to that. */
typedef struct {
    double dispatch_us, combine_us;
    double busiest_us;   /* the experts of the rank where they take longest, by the roofline */
    double mean_us;      /* and of the average rank */
    double deviation_us; /* of `busiest_us` from batch to batch */
} ub_layer;

#endif
