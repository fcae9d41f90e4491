#include "experiments/calibrate/predict.h"

#include <string.h>

#include "experiments/cluster/sweep.h"

static bool is_generated(const char *routing)
{
    return strcmp(routing, "uniform") == 0 || strcmp(routing, "balanced") == 0 ||
           strncmp(routing, "zipf:", 5) == 0 || strncmp(routing, "hot:", 4) == 0 ||
           strncmp(routing, "imbalance:", 10) == 0;
}

static ub_replay_options options_of(const ub_case *what)
{
    bool generated = is_generated(what->routing);
    return (ub_replay_options){
        .machine = {.providers = &ub_tool_providers,
                    .backend = UB_ON_SIM,
                    .ranks = what->ranks,
                    .lanes = what->lanes,
                    .system = what->system->name,
                    .settings = what->system->settings,
                    .setting_count = what->system->setting_count,
                    .network = UB_UNSET,
                    .payload = UB_UNSET},
        .workload = {.trace = generated ? NULL : what->routing,
                     .routing = generated ? what->routing : NULL,
                     .hidden = what->hidden,
                     .experts = what->experts,
                     .topk = what->topk,
                     .tokens = what->tokens,
                     .steps = generated ? what->steps : 1,
                     .seed = 1},
        .dtype = what->dtype,
        .protocols = what->protocol,
        .switches = what->switches,
        .jobs = 1,
        .is_prequantised = what->is_prequantised,
    };
}

static bool ignore(void *context, const ub_protocol_result *protocol, const ub_round_result *round,
                   ub_error *error)
{
    (void)context, (void)protocol, (void)round, (void)error;
    return true;
}

/* Without `prediction`, it stops short of simulating. `layout` may be NULL too. */
static bool replay_case(const ub_case *what, ub_group_layout *layout, ub_prediction *prediction,
                        ub_error *error)
{
    ub_replay_options options = options_of(what);
    ub_replay replay;
    bool ok = ub_replay_open(&replay, &options, error) &&
              (!prediction || ub_replay_run(&replay, ignore, NULL, error));
    if (ok && layout)
        *layout = replay.protocols->design.layout;
    for (int operation = 0; ok && prediction && operation < UB_OPERATIONS; operation++) {
        prediction->operations[operation] = replay.protocols->operations[operation];
        prediction->validity[operation] = ub_validity_of(&replay, replay.protocols, operation);
        prediction->bands[operation] = ub_replay_band(&replay, replay.protocols, operation);
    }
    ub_replay_close(&replay);
    return ok;
}

bool ub_case_check(const ub_case *what, ub_error *error)
{
    return replay_case(what, NULL, NULL, error);
}

bool ub_case_layout(const ub_case *what, ub_group_layout *layout, ub_error *error)
{
    return replay_case(what, layout, NULL, error);
}

typedef struct {
    const ub_predictor *predictor;
    const ub_case *cases;
    int count;
    ub_prediction *predictions; /* shared */
} batch;

static bool run_case(void *context, int task, ub_error *error)
{
    const batch *self = context;
    const ub_case *what = self->cases + task;
    if (replay_case(what, NULL, self->predictions + task, error))
        return true;
    ub_error_prefix(error, "%s at %d ranks and %d tokens", what->protocol, what->ranks,
                    what->tokens);
    return false;
}

static bool tell(void *context, int task, ub_error *error)
{
    const batch *self = context;
    (void)error;
    if (self->predictor->tell)
        self->predictor->tell(self->predictor->context, task + 1, self->count);
    return true;
}

/* Payloads are tagged, so the rows' width hardly counts. */
static double rows_of(const ub_case *what)
{
    return (double)what->ranks * what->tokens * what->topk;
}

/* Opening a case builds its fabric, so only the largest is asked for its memory. If that is bad
 * input, its own run will say so. */
static int jobs_for(const ub_predictor *predictor, const ub_case *cases, int count)
{
    if (predictor->jobs == 1 || count == 1)
        return 1;
    const ub_case *largest = cases;
    for (int i = 1; i < count; i++)
        if (rows_of(cases + i) > rows_of(largest))
            largest = cases + i;
    ub_replay_options options = options_of(largest);
    ub_replay replay;
    ub_error refusal;
    int jobs = ub_replay_open(&replay, &options, &refusal)
                   ? ub_jobs_for(predictor->jobs, replay.job_bytes, ub_available_bytes())
                   : 1;
    ub_replay_close(&replay);
    return jobs;
}

bool ub_predict(const ub_predictor *predictor, const ub_case *cases, int count,
                ub_prediction *predictions, ub_error *error)
{
    ub_mapping shared;
    if (count == 0)
        return true;
    if (!ub_map(&shared, (uint64_t)count, sizeof *predictions, UB_SHARED, "predictions", error))
        return false;
    batch self = {predictor, cases, count, (ub_prediction *)shared.base};
    int jobs = jobs_for(predictor, cases, count);
    bool ok = ub_pool_run(&(ub_pool){"case", count, jobs, run_case, tell, &self, 0}, error);
    memcpy(predictions, self.predictions, (size_t)count * sizeof *predictions);
    ub_unmap(&shared);
    return ok;
}
