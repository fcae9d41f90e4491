/* Chooses a policy: the simplest that is as fast as any, and one that moves experts only if that
 * gains beyond doubt. */
#include <gsl/gsl_cdf.h>
#include <math.h>

#include "experiments/balance/balance.h"

/* Of a layer's time: a smaller gain is not worth a more complex policy. */
static const double least_gain = 0.01;
static const double confidence = 0.95;

/* With fewer batches to judge, one stretch of text decides. */
enum { ENOUGH_BATCHES = 8 };

static bool moves_experts(const ub_balance *self, int policy)
{
    return self->rebalances[ub_balancings[policy].placing] > 0;
}

static double time_of(const ub_balance *self, int policy)
{
    return ub_layer_us(self->scores + policy);
}

/* Of those that move experts, or of the others; -1 if there is none. */
static int fastest(const ub_balance *self, bool moves)
{
    int best = -1;
    for (int i = 0; i < UB_POLICIES; i++)
        if (moves_experts(self, i) == moves && (best < 0 || time_of(self, i) < time_of(self, best)))
            best = i;
    return best;
}

/* The simplest of its kind that is nearly as fast as `policy`, and takes at most `most_us`. */
static int simplify(const ub_balance *self, int policy, double most_us)
{
    for (int i = 0; i < policy; i++)
        if (moves_experts(self, i) == moves_experts(self, policy) &&
            time_of(self, i) <= fmin(most_us, (1 + least_gain) * time_of(self, policy)))
            return i;
    return policy;
}

/* The standard error of the gain, from its spread over the windows and over the samples. */
static double error_of_gain(const ub_balance *self, const ub_balance_advice *advice)
{
    double windows = self->window_count, samples = self->sample_count, variance = 0;
    if (windows < 2)
        return NAN;
    for (int i = 0; i < windows; i++) {
        const ub_balance_score *scores = self->windows[i].scores;
        double off = ub_layer_us(scores + advice->best_static) -
                     ub_layer_us(scores + advice->best_moving) - advice->gain_us;
        variance += off * off / windows / (windows - 1);
    }
    for (int i = 0; i < samples && samples > 1; i++) {
        const double *us = self->samples[i].off_line_us;
        double off = us[advice->best_static] - us[advice->best_moving];
        variance += off * off / samples / (samples - 1);
    }
    return sqrt(variance);
}

void ub_balance_advise(ub_balance *self)
{
    ub_balance_advice *advice = &self->advice;
    *advice = (ub_balance_advice){.best_static = fastest(self, false),
                                  .best_moving = fastest(self, true),
                                  .gain_error_us = NAN,
                                  .break_even_steps = NAN,
                                  .is_too_short = ub_judged_batches(self) < ENOUGH_BATCHES};
    advice->policy = simplify(self, advice->best_static, INFINITY);
    if (advice->best_moving < 0)
        return;
    double static_us = time_of(self, advice->best_static), worth_us = (1 - least_gain) * static_us;
    advice->best_moving = simplify(self, advice->best_moving, worth_us);
    const ub_balance_score *moving = self->scores + advice->best_moving;
    advice->gain_us = static_us - ub_layer_us(moving);
    advice->gain_error_us = error_of_gain(self, advice);
    if (advice->gain_us + moving->copying_us > 0)
        advice->break_even_steps =
            self->interval * moving->copying_us / (advice->gain_us + moving->copying_us);
    advice->is_worth_it = ub_layer_us(moving) <= worth_us;
    if (!advice->is_worth_it)
        return;
    if (self->window_count > 1 &&
        advice->gain_us >
            gsl_cdf_tdist_Pinv(confidence, self->window_count - 1) * advice->gain_error_us)
        advice->policy = advice->best_moving;
    else
        advice->is_too_short = true;
}
