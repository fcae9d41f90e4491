/* Ranks a plan's candidates, asks for the simulations that settle the best, and explains it. */
#include "experiments/plan/sizing.h"

#include <limits.h>
#include <math.h>

/* After so many passes, whatever is best is reported, though it may still be an estimate. */
enum { MOST_PASSES = 8 };

static int leading_phase(const ub_sizing *self)
{
    return self->demand.phase == UB_PREFILL ? UB_PREFILL : UB_DECODE;
}

/* ---- the candidates of the leading phase ---- */

static bool add(ub_sizing *self, ub_candidate candidate, ub_error *error)
{
    if (!UB_LIST_RESERVE(self->candidates, 1))
        return ub_failed(error, "out of memory");
    candidate.order = (int)self->candidates.count;
    self->candidates.items[self->candidates.count++] = candidate;
    return true;
}

static bool add_batch(ub_sizing *self, const ub_evaluator *by, ub_deployment what, int batch)
{
    ub_candidate made;
    return ub_evaluate(by, what, batch, &made) && add(self, made, by->error);
}

/* The best batch, the powers of two that fit, and the largest that was measured. */
static bool add_searched_batches(ub_sizing *self, const ub_evaluator *by, ub_deployment what)
{
    ub_candidate best, fullest;
    if (!ub_largest_batch(by, what, UB_MIND_BOTH, &best) || !ub_settle_for_simulated(by, &best) ||
        !ub_largest_batch(by, what, UB_MIND_MEMORY, &fullest))
        return false;
    int chosen = best.forecast.what.batch, most = fullest.forecast.what.batch;
    if (most == 0)
        return add_batch(self, by, what, what.microbatches);
    bool ok = (chosen == 0 || add(self, best, by->error)) &&
              (fullest.meets || add(self, fullest, by->error));
    for (int batch = what.microbatches; ok && batch < most; batch *= 2)
        if (batch < chosen || batch > chosen / (1 - ub_near_enough))
            ok = add_batch(self, by, what, batch);
    int measured = what.site->engine.most[UB_BY_BATCH];
    bool is_new = measured > what.microbatches && measured < chosen && measured & (measured - 1);
    return ok && (!is_new || add_batch(self, by, what, measured));
}

static bool add_family(ub_sizing *self, const ub_evaluator *by, ub_deployment what)
{
    const ub_numbers *batches = self->demand.batches + what.is_prefill;
    UB_EACH (batch, *batches)
        if (*batch >= what.microbatches && !add_batch(self, by, what, *batch))
            return false;
    return batches->count || add_searched_batches(self, by, what);
}

static int better_first(const void *left, const void *right)
{
    const ub_candidate *a = left, *b = right;
    int order = ub_compare_candidates(a, b);
    return order ? order : a->order - b->order;
}

/* Two candidates are rivals for one line of the report if only what was searched differs. */
static int by_line(const void *left, const void *right, void *context)
{
    const ub_sizing *self = context;
    const ub_candidate *a = *(ub_candidate *const *)left, *b = *(ub_candidate *const *)right;
    const ub_deployment *x = &a->forecast.what, *y = &b->forecast.what;
    const int differences[] = {
        a->system - b->system,
        x->ranks - y->ranks,
        (x->is_prefill ? self->options.chunk : self->options.batch) ? x->batch - y->batch : 0,
        self->options.redundant ? x->slots_per_rank - y->slots_per_rank : 0,
        x->protocol - y->protocol,
        x->weights - y->weights,
        x->drafts - y->drafts,
        self->options.microbatches ? x->microbatches - y->microbatches : 0,
    };
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++)
        if (differences[i])
            return differences[i];
    return 0;
}

static int by_line_then_merit(const void *left, const void *right, void *context)
{
    int order = by_line(left, right, context);
    return order ? order
                 : better_first(*(ub_candidate *const *)left, *(ub_candidate *const *)right);
}

static int fastest_first(const void *left, const void *right)
{
    const ub_candidate *a = *(ub_candidate *const *)left, *b = *(ub_candidate *const *)right;
    double later_ms = ub_latency_ms(a, false) - ub_latency_ms(b, false);
    return later_ms > 0 ? 1 : later_ms < 0 ? -1 : a->order - b->order;
}

static bool mark(ub_sizing *self, ub_error *error)
{
    size_t count = self->candidates.count;
    ub_candidate **all = calloc(count + 1, sizeof(ub_candidate *));
    double most[UB_MOST_SYSTEMS] = {0};
    if (!all)
        return ub_failed(error, "out of memory");
    for (size_t i = 0; i < count; i++)
        all[i] = self->candidates.items + i;
    qsort_r(all, count, sizeof(ub_candidate *), by_line_then_merit, self);
    for (size_t i = 0; i < count; i++)
        all[i]->leads = i == 0 || by_line(all + i - 1, all + i, self) != 0;
    qsort(all, count, sizeof(ub_candidate *), fastest_first);
    for (size_t i = 0; i < count; i++) {
        all[i]->on_front = all[i]->fits && all[i]->tokens_per_s > most[all[i]->system];
        if (all[i]->on_front)
            most[all[i]->system] = all[i]->tokens_per_s;
    }
    free(all);
    return true;
}

static bool rank_candidates(ub_sizing *self, ub_error *error)
{
    self->candidates.count = 0;
    for (int system = 0; system < self->system_count; system++) {
        ub_evaluator by = ub_evaluator_of(self, system, error);
        UB_EACH (family, by.choices->families[leading_phase(self)])
            if (!add_family(self, &by, *family))
                return false;
    }
    qsort(self->candidates.items, self->candidates.count, sizeof(ub_candidate), better_first);
    for (uint32_t i = self->candidates.count; i-- > 0;)
        self->systems[self->candidates.items[i].system].best = self->candidates.items + i;
    return mark(self, error);
}

/* ---- which simulations to run ---- */

/* First the finalists; then whatever has come to be best; and once that is simulated, its
 * sensitivities. */
static bool ask_for_candidates(ub_sizing *self, int system, int pass, ub_error *error)
{
    ub_sized_system *sized = self->systems + system;
    if (self->finalists == 0 || !sized->best->fits)
        return true;
    int wanted = pass == 0 || self->finalists == INT_MAX ? self->finalists : 1;
    bool is_settled = ub_forecaster_find(&self->forecaster, &sized->best->forecast.what);
    for (uint32_t i = 0; i < self->candidates.count && wanted > 0; i++) {
        const ub_candidate *each = self->candidates.items + i;
        if (each->system != system || !each->leads || !each->fits)
            continue;
        wanted--;
        if (!ub_forecaster_ask(&self->forecaster, &each->forecast.what, error))
            return false;
    }
    return !is_settled || ub_find_sensitivities(self, system, true, error);
}

/* A service's pools, until the best ones no longer change. */
static bool ask_for_pools(ub_sizing *self, int system, ub_error *error)
{
    const ub_candidate *pools = self->systems[system].offer.pools;
    for (const ub_candidate *pool = pools; pool < pools + UB_POOLS; pool++)
        if (self->finalists > 0 && pool->fits &&
            !ub_forecaster_ask(&self->forecaster, &pool->forecast.what, error))
            return false;
    return true;
}

static bool search_once(ub_sizing *self, int pass, ub_error *error)
{
    bool is_service = self->demand.phase == UB_BOTH_PHASES;
    if (!is_service && !rank_candidates(self, error))
        return false;
    for (int system = 0; system < self->system_count; system++) {
        ub_evaluator by = ub_evaluator_of(self, system, error);
        if (is_service && !ub_best_offer(&by, (ub_change){0}, &self->systems[system].offer))
            return false;
        if (pass < MOST_PASSES && !(is_service ? ask_for_pools(self, system, error)
                                               : ask_for_candidates(self, system, pass, error)))
            return false;
    }
    return true;
}

/* ---- the answer ---- */

static const ub_candidate *best_within(const ub_sizing *self, double chips)
{
    const ub_candidate *best = NULL;
    for (uint32_t i = 0; i < self->candidates.count; i++) {
        const ub_candidate *each = self->candidates.items + i;
        if (each->leads && ub_is_feasible(each) &&
            each->forecast.what.ranks <= chips * ub_ranks_per_chip(each) &&
            (!best || ub_burden_of(&self->demand, each) < ub_burden_of(&self->demand, best)))
            best = each;
    }
    return best;
}

/* The next size of group above `chips`, or infinity. */
static double next_size(const ub_sizing *self, double chips)
{
    double next = INFINITY;
    for (uint32_t i = 0; i < self->candidates.count; i++) {
        const ub_candidate *each = self->candidates.items + i;
        double size = ceil((double)each->forecast.what.ranks / ub_ranks_per_chip(each));
        next = size > chips ? fmin(next, size) : next;
    }
    return next;
}

static void find_stages(ub_sizing *self)
{
    for (int chips = 0; next_size(self, chips) < INFINITY && self->stage_count < UB_MOST_STAGES;) {
        chips = (int)next_size(self, chips);
        const ub_candidate *leader = best_within(self, chips);
        if (leader &&
            (!self->stage_count || self->stages[self->stage_count - 1].system != leader->system))
            self->stages[self->stage_count++] = (ub_stage){chips, leader->system};
    }
}

static bool misjudge(ub_evaluator by, const ub_deployment *what, double share, ub_candidate *made)
{
    by.misjudged[what->is_prefill] = fmax(share, -0.9);
    return by.demand.batches[what->is_prefill].count
               ? ub_evaluate(&by, *what, what->batch, made)
               : ub_largest_batch(&by, *what, UB_MIND_BOTH, made);
}

static bool explain(ub_sizing *self, int system, ub_error *error)
{
    ub_sized_system *sized = self->systems + system;
    const ub_deployment *what = &sized->best->forecast.what;
    ub_forecaster anchored = self->forecaster;
    anchored.anchor = ub_forecaster_find(&anchored, what);
    ub_evaluator by = ub_evaluator_of(self, system, error);
    by.forecaster = &anchored;
    ub_candidate by_latency, by_memory;
    if (!ub_largest_batch(&by, *what, UB_MIND_LATENCY, &by_latency) ||
        !ub_largest_batch(&by, *what, UB_MIND_MEMORY, &by_memory))
        return false;
    sized->latency_batch =
        sized->best->bound == UB_BY_LATENCY ? what->batch : by_latency.forecast.what.batch;
    sized->memory_batch = by_memory.forecast.what.batch;
    double band = ub_band_of_candidate(sized->best);
    return (isnan(band) || (misjudge(by, what, -band, &sized->if_faster) &&
                            misjudge(by, what, band, &sized->if_slower))) &&
           ub_find_sensitivities(self, system, false, error);
}

/* By what must be bought. Of offers that fail, the one whose failing pool comes closest. */
static bool is_better_offer(const ub_sizing *self, const ub_offer *a, const ub_offer *b)
{
    if (a->is_feasible != b->is_feasible)
        return a->is_feasible;
    if (!a->is_feasible) {
        int phase = ub_is_feasible(a->pools + UB_DECODE) && ub_is_feasible(b->pools + UB_DECODE);
        return ub_compare_candidates(a->pools + phase, b->pools + phase) < 0;
    }
    double more = self->demand.has_prices ? a->cost_an_hour - b->cost_an_hour
                                          : a->chips_bought - b->chips_bought;
    return more < 0 || (more == 0 && a->chips < b->chips);
}

/* Of one phase, by its candidates or, with a load, by what they take to buy. */
static bool recommend_phase(ub_sizing *self, ub_error *error)
{
    self->recommended = best_within(self, INFINITY);
    self->leader = (self->recommended ? self->recommended : self->candidates.items)->system;
    for (int system = 0; system < self->system_count; system++) {
        ub_sized_system *sized = self->systems + system;
        ub_evaluator by = ub_evaluator_of(self, system, error);
        sized->offer.pools[leading_phase(self)] = *sized->best;
        if (!ub_complete_offer(&by, &sized->offer))
            return false;
    }
    for (int i = 0; i < self->system_count && self->demand.requests_per_s > 0; i++)
        if (self->systems[i].offer.is_feasible &&
            is_better_offer(self, &self->systems[i].offer, &self->systems[self->leader].offer)) {
            self->leader = i;
            self->recommended = self->systems[i].best;
        }
    return true;
}

/* For time, only the leader's sensitivities are simulated. */
static bool recommend_service(ub_sizing *self, const ub_predictor *predictor, ub_error *error)
{
    if (!rank_candidates(self, error))
        return false;
    for (int system = 0; system < self->system_count; system++) {
        ub_sized_system *sized = self->systems + system;
        sized->best = sized->offer.pools + UB_DECODE;
        if (is_better_offer(self, &sized->offer, &self->systems[self->leader].offer))
            self->leader = system;
    }
    const ub_sized_system *leader = self->systems + self->leader;
    self->recommended = leader->offer.is_feasible ? leader->best : NULL;
    return self->finalists == 0 || !leader->best->fits ||
           (ub_find_sensitivities(self, self->leader, true, error) &&
            ub_forecaster_run(&self->forecaster, predictor, error));
}

bool ub_sizing_run(ub_sizing *self, const ub_predictor *predictor, ub_error *error)
{
    for (int pass = 0;; pass++) {
        if (!search_once(self, pass, error))
            return false;
        if (self->forecaster.done == self->forecaster.runs.count)
            break;
        if (!ub_forecaster_run(&self->forecaster, predictor, error))
            return false;
    }
    if (!(self->demand.phase == UB_BOTH_PHASES ? recommend_service(self, predictor, error)
                                               : recommend_phase(self, error)))
        return false;
    find_stages(self);
    for (int system = 0; system < self->system_count; system++)
        if (!explain(self, system, error))
            return false;
    return ub_find_margins(self, error);
}
