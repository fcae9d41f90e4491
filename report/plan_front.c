/* The axes that both plots of the Pareto front share. */
#include <math.h>

#include "report/plan_page.h"

static double for_a_chip(const ub_candidate *candidate)
{
    return candidate->tokens_per_s * ub_ranks_per_chip(candidate);
}

ub_front_frame ub_front_frame_of(const ub_sizing *sizing)
{
    ub_front_frame frame = {INFINITY, 0, 0};
    for (uint32_t i = 0; i < sizing->candidates.count; i++) {
        const ub_candidate *each = sizing->candidates.items + i;
        if (!each->on_front)
            continue;
        frame.least_x = fmin(frame.least_x, 1e3 / each->forecast.step.tpot_ms / 1.05);
        frame.most_x = fmax(frame.most_x, 1e3 / each->forecast.step.tpot_ms * 1.05);
        frame.most_y = fmax(frame.most_y, for_a_chip(each));
    }
    return frame;
}

double ub_front_across(const ub_front_frame *frame, double tpot_ms)
{
    return log(1e3 / tpot_ms / frame->least_x) / log(frame->most_x / frame->least_x);
}

double ub_front_up(const ub_front_frame *frame, const ub_candidate *candidate)
{
    return for_a_chip(candidate) / frame->most_y;
}
