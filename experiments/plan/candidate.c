#include "experiments/plan/candidate.h"

#include <math.h>

#include "experiments/plan/hardware.h"
#include "experiments/plan/queue.h"

const char *const ub_pool_names[] = {"decode", "prefill", "both", NULL};

const double ub_near_enough = 0.01;

/* Of the limit on the time to first token: what the wait for a place in decode may take. */
static const double decode_wait_share = 0.05;

/* A pool may have so many times the groups that its load needs, to shorten that time. */
static const double most_overprovision = 10;

/* ---- a pool of groups under random arrivals ---- */

static double transfer_ms(const ub_deployment *what)
{
    return ub_request_bytes(what, what->isl) / (1e6 * ub_transfer_gb_per_s(&what->site->system));
}

static int passes_a_prompt(const ub_deployment *what)
{
    return (what->isl + what->batch - 1) / what->batch;
}

/* How long a request keeps its place. A rank can take no more than its network card carries. */
static double held_ms(const ub_evaluator *by, const ub_forecast *forecast)
{
    const ub_deployment *what = &forecast->what;
    double own_ms = forecast->step.tpot_ms * (what->is_prefill ? passes_a_prompt(what) : what->osl);
    return by->demand.phase == UB_DECODE ? own_ms
                                         : fmax(own_ms, ub_requests_of(what) * transfer_ms(what));
}

/* The ranks of a group run their passes together, so a prompt also waits for the one under way to
 * end. Without a load, there always is one. */
static ub_delay delay_of(const ub_evaluator *by, const ub_forecast *forecast, double groups)
{
    const ub_deployment *what = &forecast->what;
    double held = held_ms(by, forecast), places = groups * what->ranks * ub_requests_of(what);
    ub_queueing queueing = {.share = 0, .mean_ms = 1};
    ub_passing passing = {1, what->is_prefill ? held / passes_a_prompt(what) : 0};
    if (groups > 0) {
        queueing = ub_queueing_of(by->demand.requests_per_s, places, held);
        passing.share = ub_working_share(by->demand.requests_per_s / groups, held);
    }
    ub_delay made = {.queue_ms = ub_mean_wait_ms(queueing, passing)};
    if (what->is_prefill) {
        made.prefill_ms = forecast->step.tpot_ms * passes_a_prompt(what);
        made.transfer_ms = transfer_ms(what);
    }
    made.mean_ms = made.queue_ms + made.prefill_ms + made.transfer_ms;
    made.p99_ms = ub_wait_p99_ms(queueing, passing) + made.prefill_ms + made.transfer_ms;
    return made;
}

static bool is_quick_enough(const ub_evaluator *by, const ub_forecast *forecast, double groups,
                            double allowed_ms)
{
    ub_delay delay = delay_of(by, forecast, groups);
    return (by->demand.is_p99 ? delay.p99_ms : delay.mean_ms) <= allowed_ms;
}

/* The fewest from `least` on or, if none will do, the most that anyone would buy. */
static double groups_within(const ub_evaluator *by, const ub_forecast *forecast, double least,
                            double allowed_ms)
{
    if (by->demand.ttft_ms == 0 || is_quick_enough(by, forecast, least, allowed_ms))
        return least;
    double too_few = least, enough = most_overprovision * least;
    if (!is_quick_enough(by, forecast, enough, allowed_ms))
        return enough;
    while (enough - too_few > 1 && enough < 1e15) {
        double middle = floor((too_few + enough) / 2);
        *(is_quick_enough(by, forecast, middle, allowed_ms) ? &enough : &too_few) = middle;
    }
    return enough;
}

void ub_size_pool(const ub_evaluator *by, double allowed_ms, ub_candidate *pool)
{
    const ub_service_demand *demand = &by->demand;
    const ub_deployment *what = &pool->forecast.what;
    double rank_price = by->choices->price / ub_ranks_per_chip(pool);
    double needed = demand->tokens_per_s[what->is_prefill] / (what->ranks * pool->tokens_per_s);
    pool->cost_a_million = 1e6 * rank_price / (3600 * pool->tokens_per_s);
    pool->demerit = demand->has_prices ? pool->cost_a_million : 1 / pool->tokens_per_s;
    if (needed > 0) {
        pool->groups =
            groups_within(by, &pool->forecast, ceil(needed / demand->most_use), allowed_ms);
        pool->use = needed / pool->groups;
        pool->pods = ceil(pool->groups / ub_groups_per_pod(pool));
        pool->cost_an_hour = pool->groups * what->ranks * rank_price;
        pool->demerit = demand->has_prices ? pool->cost_an_hour : pool->groups * what->ranks;
    }
    if (demand->phase != UB_DECODE)
        pool->delay = delay_of(by, &pool->forecast, pool->groups);
    if (what->is_prefill)
        pool->meets = demand->ttft_ms == 0 || ub_latency_ms(pool, demand->is_p99) <= allowed_ms;
}

/* ---- candidates ---- */

bool ub_evaluate(const ub_evaluator *by, ub_deployment what, int batch, ub_candidate *candidate)
{
    const ub_service_demand *demand = &by->demand;
    ub_step *step = &candidate->forecast.step;
    *candidate = (ub_candidate){.system = by->system};
    what.batch = batch;
    if (!ub_forecast_of(by->forecaster, &what, &candidate->forecast, by->error))
        return false;
    step->tpot_ms *= 1 + by->misjudged[what.is_prefill];
    step->p99_ms *= 1 + by->misjudged[what.is_prefill];
    candidate->fits = candidate->forecast.memory.total_gb <= what.site->system.memory_gb;
    candidate->meets =
        demand->tpot_ms == 0 || ub_latency_ms(candidate, demand->is_p99) <= demand->tpot_ms;
    candidate->tokens_per_s = 1e3 * ub_requests_of(&what) *
                              (what.is_prefill ? what.isl : what.osl) /
                              held_ms(by, &candidate->forecast);
    ub_size_pool(by, demand->ttft_ms * (what.is_prefill ? 1 : decode_wait_share), candidate);
    return true;
}

/* UB_BY_NOTHING if it is within the limits in `mind`. */
static ub_bound bound_passed(const ub_candidate *tried, int mind)
{
    return mind & UB_MIND_MEMORY && !tried->fits     ? UB_BY_MEMORY
           : mind & UB_MIND_LATENCY && !tried->meets ? UB_BY_LATENCY
                                                     : UB_BY_NOTHING;
}

static bool best_chunk(const ub_evaluator *by, ub_deployment what, int mind, ub_candidate *best)
{
    bool follows_best = false;
    UB_EACH (chunk, by->demand.batches[UB_PREFILL]) {
        ub_candidate tried;
        if (!ub_evaluate(by, what, *chunk, &tried))
            return false;
        ub_bound bound = bound_passed(&tried, mind);
        if (follows_best)
            best->bound = bound;
        follows_best = !bound && (best->tokens_per_s == 0 || tried.demerit <= best->demerit);
        if (follows_best)
            *best = tried;
    }
    return true;
}

bool ub_largest_batch(const ub_evaluator *by, ub_deployment what, int mind, ub_candidate *largest)
{
    ub_bound bound = UB_BY_MOST_BATCH;
    *largest = (ub_candidate){0};
    if (what.is_prefill)
        return best_chunk(by, what, mind, largest);
    for (int good = what.microbatches - 1, bad = UB_MOST_BATCH + 1; bad - good > 1;) {
        int batch = (good + bad) / 2;
        ub_candidate tried;
        if (!ub_evaluate(by, what, batch, &tried))
            return false;
        if (bound_passed(&tried, mind)) {
            bad = batch;
            bound = bound_passed(&tried, mind);
        } else {
            good = batch;
            *largest = tried;
        }
    }
    largest->bound = bound;
    return true;
}

bool ub_settle_for_simulated(const ub_evaluator *by, ub_candidate *best)
{
    ub_deployment what = best->forecast.what;
    for (double least = (1 - ub_near_enough) * what.batch; what.batch > 0 && what.batch >= least;
         what.batch--) {
        ub_candidate tried;
        if (!ub_forecaster_find(by->forecaster, &what))
            continue;
        if (!ub_evaluate(by, what, what.batch, &tried))
            return false;
        if (ub_is_feasible(&tried)) {
            tried.bound = best->bound;
            *best = tried;
            break;
        }
    }
    return true;
}
