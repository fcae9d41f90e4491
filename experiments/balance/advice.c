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

/* -1 if there is no such policy. */
static int simplest_of_the_fastest(const ub_balance *self, bool moves)
{
    double least_us = INFINITY;
    for (int i = 0; i < UB_POLICIES; i++)
        if (moves_experts(self, i) == moves)
            least_us = fmin(least_us, ub_layer_us(self->scores + i));
    for (int i = 0; i < UB_POLICIES; i++)
        if (moves_experts(self, i) == moves &&
            ub_layer_us(self->scores + i) <= (1 + least_gain) * least_us)
            return i;
    return -1;
}

/* The standard error of the gain, from its spread over the windows. */
static double error_of_gain(const ub_balance *self, const ub_balance_advice *advice)
{
    double squares = 0;
    for (int i = 0; i < self->window_count; i++) {
        const ub_balance_score *scores = self->windows[i].scores;
        double off = ub_layer_us(scores + advice->best_static) -
                     ub_layer_us(scores + advice->best_moving) - advice->gain_us;
        squares += off * off;
    }
    return self->window_count > 1 ? sqrt(squares / self->window_count / (self->window_count - 1))
                                  : NAN;
}

void ub_balance_advise(ub_balance *self)
{
    ub_balance_advice *advice = &self->advice;
    *advice = (ub_balance_advice){.best_static = simplest_of_the_fastest(self, false),
                                  .best_moving = simplest_of_the_fastest(self, true),
                                  .gain_error_us = NAN,
                                  .break_even_steps = NAN,
                                  .is_too_short = ub_judged_batches(self) < ENOUGH_BATCHES};
    advice->policy = advice->best_static;
    if (advice->best_moving < 0)
        return;
    const ub_balance_score *moving = self->scores + advice->best_moving;
    double static_us = ub_layer_us(self->scores + advice->best_static);
    advice->gain_us = static_us - ub_layer_us(moving);
    advice->gain_error_us = error_of_gain(self, advice);
    if (advice->gain_us + moving->copying_us > 0)
        advice->break_even_steps =
            self->interval * moving->copying_us / (advice->gain_us + moving->copying_us);
    if (advice->gain_us <= least_gain * static_us)
        return;
    if (self->window_count > 1 &&
        advice->gain_us >
            gsl_cdf_tdist_Pinv(confidence, self->window_count - 1) * advice->gain_error_us)
        advice->policy = advice->best_moving;
    else
        advice->is_too_short = true;
}
