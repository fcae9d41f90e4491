/* How an offer would move: if the steps were off by their bands, if a limit were a little looser,
 * and under the one change that helps most. Each is a whole new search. */
#include <math.h>

#include "experiments/plan/sizing.h"

static const ub_change no_change = {0};

/* A limit is loosened in so many steps, by up to a quarter or 5 ms. It is on a cliff if that saves
 * a third of the chips, and more than twice what a proportion would. */
enum { LOOSENINGS = 5 };
static const double loosest_share = 0.25, loosest_ms = 5, cliff_saving = 1.0 / 3;

/* A change must save so much of the chips to be worth the name. */
static const double least_saving = 0.02;

static bool offer_if_off(ub_evaluator by, const ub_offer *offer, double sign, ub_offer *made)
{
    for (int phase = 0; phase < UB_POOLS; phase++) {
        const ub_candidate *pool = offer->pools + phase;
        double band = pool->forecast.what.batch ? ub_band_of_candidate(pool) : 0;
        by.misjudged[phase] = isnan(band) ? 0 : fmax(sign * band, -0.9);
    }
    return ub_best_offer(&by, no_change, made);
}

static double saving_of(const ub_offer *changed, const ub_offer *offer)
{
    return !changed->is_feasible ? 0
           : !offer->is_feasible ? 1
                                 : 1 - ub_chips_of(changed) / ub_chips_of(offer);
}

/* From the loosest inwards, for as long as nearly all of the saving stays. */
static bool find_cliff(ub_evaluator by, const ub_offer *offer, int phase, ub_cliff *cliff)
{
    double *limit = phase == UB_DECODE ? &by.demand.tpot_ms : &by.demand.ttft_ms, given = *limit;
    double step_ms = fmax(loosest_share * given, loosest_ms) / LOOSENINGS, most = 0;
    for (int steps = LOOSENINGS; steps > 0 && given > 0; steps--) {
        ub_offer looser;
        *limit = given + round(steps * step_ms);
        if (!ub_best_offer(&by, no_change, &looser))
            return false;
        double saving = saving_of(&looser, offer);
        most = fmax(most, saving);
        if (saving < cliff_saving || saving < 0.9 * most)
            break;
        if (1 - saving < pow(given / *limit, 2) &&
            (saving > cliff->saving || (cliff->limit_ms > 0 && cliff->phase == phase)))
            *cliff = (ub_cliff){phase, *limit, saving};
    }
    return true;
}

/* It saves so much of what is bought or, for the same purchase, of the chips in use. */
static bool is_leaner(const ub_offer *changed, const ub_offer *offer, double share)
{
    double saving = saving_of(changed, offer);
    return saving != 0 ? saving > 0 && (saving > share || offer->chips > 0)
                       : changed->is_feasible && changed->chips < (1 - share) * offer->chips;
}

static bool find_best_change(ub_sizing *self, ub_error *error)
{
    const ub_sized_system *sized = self->systems + self->leader;
    ub_evaluator by = ub_evaluator_of(self, self->leader, error);
    for (int i = 0; i < sized->sensitivity_count; i++) {
        const ub_sensitivity *sensitivity = sized->sensitivities + i;
        ub_offer changed;
        if (sensitivity->change.setting == UB_CHANGES_NOTHING)
            continue;
        if (!ub_best_offer(&by, sensitivity->change, &changed))
            return false;
        if (is_leaner(&changed, &sized->offer, least_saving) &&
            (!self->best_change || is_leaner(&changed, &self->offer_if_changed, 0))) {
            self->best_change = sensitivity;
            self->offer_if_changed = changed;
        }
    }
    return true;
}

bool ub_find_margins(ub_sizing *self, ub_error *error)
{
    for (int system = 0; system < self->system_count; system++) {
        ub_sized_system *sized = self->systems + system;
        ub_evaluator by = ub_evaluator_of(self, system, error);
        if (!offer_if_off(by, &sized->offer, -1, &sized->offer_if_faster) ||
            !offer_if_off(by, &sized->offer, 1, &sized->offer_if_slower) ||
            !find_cliff(by, &sized->offer, UB_DECODE, &sized->cliff) ||
            !find_cliff(by, &sized->offer, UB_PREFILL, &sized->cliff))
            return false;
    }
    return find_best_change(self, error);
}
