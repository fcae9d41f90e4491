#include "experiments/plan/offer.h"

#include <math.h>

#include "experiments/plan/hardware.h"

typedef UB_LIST(ub_candidate) pool_list;

static int compare(double a, double b)
{
    return (a > b) - (a < b);
}

/* Of those that fail, one that is too slow comes closer than one that does not fit. */
int ub_compare_candidates(const ub_candidate *a, const ub_candidate *b)
{
    const ub_forecast *of_a = &a->forecast, *of_b = &b->forecast;
    return a->fits != b->fits ? b->fits - a->fits
           : !a->fits         ? compare(of_a->memory.total_gb / of_a->what.site->system.memory_gb,
                                        of_b->memory.total_gb / of_b->what.site->system.memory_gb)
           : a->meets != b->meets     ? b->meets - a->meets
           : !a->meets                ? compare(ub_latency_ms(a, false), ub_latency_ms(b, false))
           : a->demerit != b->demerit ? compare(a->demerit, b->demerit)
                                      : compare(b->tokens_per_s, a->tokens_per_s);
}

void ub_apply_change(ub_change change, ub_deployment *what)
{
    switch (change.setting) {
    case UB_CHANGES_PROTOCOL:
        if (!ub_nic_of(&what->site->system, what->ranks))
            what->protocol = change.value;
        break;
    case UB_CHANGES_MICROBATCHES:
        what->microbatches = change.value;
        break;
    case UB_CHANGES_DRAFTS:
        what->drafts = what->is_prefill ? 0 : change.value;
        break;
    case UB_CHANGES_WEIGHTS:
        what->weights = change.value;
        what->kv = change.keeps_kv ? what->kv : ub_published_kv(what);
        break;
    case UB_CHANGES_KV:
        what->kv = change.value;
        break;
    case UB_CHANGES_NOTHING:
        break;
    }
}

/* ---- one offer ---- */

static bool is_planned(const ub_candidate *pool)
{
    return pool->forecast.what.batch > 0;
}

static ub_group_set groups_of(const ub_candidate *pool)
{
    return (ub_group_set){pool->groups, pool->forecast.what.ranks};
}

static void count_hardware(const ub_evaluator *by, ub_offer *offer)
{
    const ub_candidate *decode = offer->pools + UB_DECODE, *prefill = offer->pools + UB_PREFILL;
    const ub_candidate *leading = is_planned(decode) ? decode : prefill;
    const ub_system *system = &leading->forecast.what.site->system;
    double tokens_per_s = by->demand.tokens_per_s[ub_is_prefill(leading)];
    offer->is_feasible = (!is_planned(decode) || ub_is_feasible(decode)) &&
                         (!is_planned(prefill) || ub_is_feasible(prefill));
    offer->ttft_ms = prefill->delay.mean_ms + decode->delay.mean_ms;
    offer->ttft_p99_ms = prefill->delay.p99_ms + decode->delay.p99_ms;
    offer->chips = (decode->groups * decode->forecast.what.ranks +
                    prefill->groups * prefill->forecast.what.ranks) /
                   system->ranks_per_chip;
    offer->units = ub_units_for(system, groups_of(decode), groups_of(prefill));
    offer->chips_bought = offer->units * ub_unit_of(system)->ranks / system->ranks_per_chip;
    offer->cost_an_hour = offer->chips_bought * by->choices->price;
    offer->kw = offer->chips_bought * system->watts_per_chip / 1e3;
    double chips_a_token = tokens_per_s > 0 ? offer->chips_bought / tokens_per_s
                                            : 1 / (leading->tokens_per_s * system->ranks_per_chip);
    offer->chip_hours_a_million = 1e6 * chips_a_token / 3600;
    offer->cost_a_million = offer->chip_hours_a_million * by->choices->price;
}

/* By Little's law, the batch settles where the pool decodes as many tokens as it is asked for. */
static bool find_batch_at_load(const ub_evaluator *by, ub_offer *offer)
{
    const ub_candidate *full = offer->pools + UB_DECODE;
    const ub_deployment *what = &full->forecast.what;
    offer->at_load = *full;
    if (by->demand.phase != UB_BOTH_PHASES)
        return true;
    for (int few = what->microbatches - 1, enough = what->batch; enough - few > 1;) {
        int batch = (few + enough) / 2;
        ub_candidate tried;
        if (!ub_evaluate(by, *what, batch, &tried))
            return false;
        if (tried.tokens_per_s < full->use * full->tokens_per_s) {
            few = batch;
        } else {
            enough = batch;
            offer->at_load = tried;
        }
    }
    return true;
}

bool ub_complete_offer(const ub_evaluator *by, ub_offer *offer)
{
    count_hardware(by, offer);
    return find_batch_at_load(by, offer);
}

/* ---- the best one ---- */

static bool add_pool(const ub_evaluator *by, const ub_candidate *pool, pool_list *pools)
{
    if (!UB_LIST_RESERVE(*pools, 1))
        return ub_failed(by->error, "out of memory");
    pools->items[pools->count++] = *pool;
    return true;
}

/* At each batch given or else at the largest allowed or, if none is allowed, at the smallest. */
static bool add_family(const ub_evaluator *by, ub_deployment what, pool_list *pools)
{
    const ub_numbers *batches = by->demand.batches + what.is_prefill;
    ub_candidate made;
    UB_EACH (batch, *batches)
        if (*batch >= what.microbatches &&
            (!ub_evaluate(by, what, *batch, &made) || !add_pool(by, &made, pools)))
            return false;
    return batches->count ||
           (ub_largest_batch(by, what, UB_MIND_BOTH, &made) &&
            (is_planned(&made) ? ub_settle_for_simulated(by, &made)
                               : ub_evaluate(by, what, what.microbatches, &made)) &&
            add_pool(by, &made, pools));
}

static bool is_better(const ub_offer *a, const ub_offer *b)
{
    const double differences[] = {a->units - b->units, a->chips - b->chips,
                                  a->pools[UB_DECODE].use - b->pools[UB_DECODE].use,
                                  a->ttft_ms - b->ttft_ms};
    for (size_t i = 0; i < sizeof differences / sizeof *differences; i++)
        if (differences[i] != 0)
            return differences[i] < 0;
    return false;
}

/* Prefill gets the time to first token that the wait for decode leaves. */
static void pair_pools(const ub_evaluator *by, const pool_list *pools, ub_offer *best)
{
    UB_EACH (decode, pools[UB_DECODE]) {
        double wait_ms = by->demand.is_p99 ? decode->delay.p99_ms : decode->delay.mean_ms;
        UB_EACH (prefill, pools[UB_PREFILL]) {
            if (!ub_is_feasible(decode) || !ub_is_feasible(prefill))
                continue;
            ub_offer tried = {.pools = {[UB_DECODE] = *decode, [UB_PREFILL] = *prefill}};
            if (wait_ms > 0)
                ub_size_pool(by, by->demand.ttft_ms - wait_ms, tried.pools + UB_PREFILL);
            count_hardware(by, &tried);
            if (!best->is_feasible || (tried.is_feasible && is_better(&tried, best)))
                *best = tried;
        }
    }
}

bool ub_best_offer(const ub_evaluator *by, ub_change change, ub_offer *best)
{
    pool_list pools[UB_POOLS] = {{0}};
    bool ok = true;
    *best = (ub_offer){0};
    for (int phase = 0; phase < UB_POOLS; phase++) {
        UB_EACH (family, by->choices->families[phase]) {
            ub_deployment what = *family;
            ub_apply_change(change, &what);
            ok = ok && add_family(by, what, pools + phase);
        }
        UB_EACH (pool, pools[phase])
            if (!is_planned(best->pools + phase) ||
                ub_compare_candidates(pool, best->pools + phase) < 0)
                best->pools[phase] = *pool;
    }
    pair_pools(by, pools, best);
    free(pools[UB_DECODE].items);
    free(pools[UB_PREFILL].items);
    return ok && ub_complete_offer(by, best);
}
