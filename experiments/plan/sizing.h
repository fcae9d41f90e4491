/* `ubep plan`: searches the deployments of each system for the best that meets the limits.
 *
 * The whole answer is worked out from the forecaster, several times over. Each pass notes the
 * simulations that it lacks, which then run as independent jobs; the last pass lacks none. So the
 * jobs depend only on the options and on the results of earlier jobs.
 */
#ifndef UB_EXPERIMENTS_PLAN_SIZING_H
#define UB_EXPERIMENTS_PLAN_SIZING_H

#include "experiments/plan/offer.h"

enum { UB_MOST_SYSTEMS = 16, UB_MOST_SENSITIVITIES = 20, UB_MOST_STAGES = 64 };

/* Each field is the flag of the same name. Those not given are NULL, 0 or UB_UNSET. */
typedef struct {
    ub_workload_options workload; /* the model, the trace or routing, its layers and the seed */
    int isl, osl;
    int phase;
    const char *tpot_ms, *ttft_ms, *load, *rps, *max_use, *price, *acceptance;
    bool p99;

    const char *systems, *engine, *engines;
    const char *ranks, *batch, *redundant, *drafts, *microbatches, *weights, *protocols;
    const char *prefill_ranks, *chunk;
    int kv;

    const char *const *settings;
    int setting_count;
    const char *link_rate, *latency, *oversubscription;
    ub_fault_options faults;

    const char *finalists;
    int most_rows;
} ub_sizing_options;

/* One change to a system's best candidate, under the same routing. */
typedef struct {
    char name[UB_NAME_BYTES]; /* the flag that makes it, if there is one */
    ub_change change;
    ub_candidate same_batch;
    ub_candidate best_batch; /* the largest that it allows; its batch is 0 if there is none */
    double tpot_change, p99_change, throughput_change; /* as shares; the last is of best batches */
} ub_sensitivity;

/* The settings that a site's system points to. */
typedef struct {
    ub_site site;
    char settings[4 * UB_MAX_TIERS][2 * UB_NAME_BYTES];
    int setting_count;
} ub_site_room;

typedef struct {
    const char *name; /* as given */
    bool has_what_ifs;
    ub_site_room given, plain, faster, unhindered; /* without what-ifs; links x2; no exchange */
    ub_choices choices;

    ub_offer offer; /* what to buy or, if it fails a limit, the closest */
    ub_offer offer_if_faster, offer_if_slower; /* if all steps were off by their bands */
    ub_cliff cliff;

    /* The rest is of the leading phase: prefill if that is planned alone, and else decode. */
    const ub_candidate *best;        /* or, if it fails a limit, the closest */
    int latency_batch, memory_batch; /* the largest that each limit alone allows it */
    /* The same candidate if all steps were off by its band, at the batch that would then meet the
     * limit. Their batch is 0 if there is none. */
    ub_candidate if_faster, if_slower;
    int sensitivity_count;
    ub_sensitivity sensitivities[UB_MOST_SENSITIVITIES];
} ub_sized_system;

/* The system that leads while groups may have up to so many chips, until the next stage. */
typedef struct {
    double chips;
    int system;
} ub_stage;

typedef struct {
    ub_sizing_options options;
    ub_notes notes;
    ub_served_model served;
    int isl, osl;
    double acceptance;
    ub_service_demand demand;
    int finalists; /* to simulate for each system */
    char *system_names;
    int system_count;
    ub_sized_system *systems;

    ub_forecaster forecaster;
    UB_LIST(ub_candidate) candidates; /* the best first, and those that fail a limit last */
    const ub_candidate *recommended;  /* NULL if all fail */
    int leader;                       /* the system of that, or of the closest */
    /* Of the leader's sensitivities, the one that improves its offer most, or NULL. */
    const ub_sensitivity *best_change;
    ub_offer offer_if_changed;
    int stage_count;
    ub_stage stages[UB_MOST_STAGES];
} ub_sizing;

/* In question.c. It checks all input. Close the sizing whatever the result. */
bool ub_sizing_open(ub_sizing *self, const ub_sizing_options *options, ub_error *error);
void ub_sizing_close(ub_sizing *self);

/* Its two larger steps, in sites.c and families.c. */
bool ub_open_sites(ub_sizing *self, ub_error *error);
bool ub_list_families(ub_sizing *self, ub_error *error);

/* In search.c. */
bool ub_sizing_run(ub_sizing *self, const ub_predictor *predictor, ub_error *error);

/* In sensitivity.c. With `asks`, it only notes the simulations that they need. */
bool ub_find_sensitivities(ub_sizing *self, int system, bool asks, ub_error *error);

/* In margins.c: the offers under errors, under looser limits and under the best change. */
bool ub_find_margins(ub_sizing *self, ub_error *error);

static inline ub_evaluator ub_evaluator_of(const ub_sizing *self, int system, ub_error *error)
{
    return (ub_evaluator){.demand = self->demand,
                          .choices = &self->systems[system].choices,
                          .forecaster = &self->forecaster,
                          .system = system,
                          .error = error};
}

#endif
