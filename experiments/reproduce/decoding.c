/* Fig. 11: what the paper's protocol takes off a whole decode step. */
#include <string.h>

#include "experiments/reproduce/makers.h"

enum { BATCH = 32, LENGTH = 1024 };

static const double published_cut = 11.1, tolerance = 3;

static ub_forecast step_under(ub_study *study, const char *model, int ranks, int preset)
{
    ub_deployment what = {
        .isl = LENGTH, .osl = LENGTH, .ranks = ranks, .batch = BATCH, .microbatches = 1};
    what.protocol = preset;
    return ub_ask_step(study, model, what);
}

static ub_simulated p99_of(const ub_forecast *forecast)
{
    return (ub_simulated){forecast->step.p99_ms, NAN, ub_deployment_validity(&forecast->what)};
}

/* The same simulated layer in a step that has no overheads. */
static ub_simulated bare_p99_of(const ub_forecast *forecast)
{
    ub_forecast bare = *forecast;
    ub_site site = *forecast->what.site;
    site.engine.overheads = (ub_overheads){0};
    site.engine.serial_share = 0;
    bare.what.site = &site;
    bare.step = ub_step_of(&bare.what, &bare.layer, 1);
    return p99_of(&bare);
}

static ub_simulated cut_of(ub_simulated before, ub_simulated after)
{
    return ub_scaled(ub_over(ub_less(before, after), before), 100);
}

void ub_make_fig11(ub_study *study, ub_figure *figure)
{
    static const struct {
        const char *model, *label;
        int ranks;
    } cases[] = {{"qwen3-30b-a3b", "Qwen3 16", 16},
                 {"glm-4.7", "GLM 128", 128},
                 {"glm-4.7", "GLM 160", 160},
                 {"deepseek-r1", "R1 128", 128},
                 {"deepseek-v3.2", "V3.2 128", 128}};
    figure->setting =
        "The paper's models and ranks. Our choices: a batch of 32, 1,024 tokens in and "
        "out, int8, no drafts or overlap, uniform routing, and the overheads of "
        "cloudmatrix-infer. Both protocols get the same tokens.";
    ub_panel *cuts = ub_add_panel(figure, (ub_panel_style){"Cut in p99 time (1 - ubep / bsp)", "%",
                                                           "model and ranks", .has_bars = true});
    ub_panel *times = ub_add_panel(figure, (ub_panel_style){"p99 time per output token", "ms",
                                                            "model and ranks", .has_bars = true});
    ub_simulated largest = {.value = -INFINITY};
    double least = INFINITY;
    for (int i = 0; i < UB_COUNT_OF(cases); i++) {
        ub_forecast before = step_under(study, cases[i].model, cases[i].ranks, UB_PRESET_BSP);
        ub_forecast after = step_under(study, cases[i].model, cases[i].ranks, UB_PRESET_UBEP);
        if (study->has_stopped)
            return;
        ub_simulated cut = cut_of(p99_of(&before), p99_of(&after));
        ub_point_at(times, "bsp", cases[i].label)->ours = p99_of(&before);
        ub_point_at(times, "ubep", cases[i].label)->ours = p99_of(&after);
        ub_point_at(cuts, "ubep", cases[i].label)->ours = cut;
        ub_point_at(cuts, "bare roofline", cases[i].label)->ours =
            cut_of(bare_p99_of(&before), bare_p99_of(&after));
        largest = cut.value > largest.value ? cut : largest;
        least = fmin(least, cut.value);
    }
    ub_point *top = ub_point_at(cuts, "ubep", "largest");
    top->ours = largest;
    ub_publish(top, published_cut);
    ub_add_claim(figure, "always_falls", least > 0,
                 "p99 falls for every model: by %.1f%% to %.1f%%", least, largest.value);
    ub_add_claim(figure, "largest_cut", fabs(largest.value - published_cut) <= tolerance,
                 "the largest cut is within %g points of %g%%: it is %.1f%%", tolerance,
                 published_cut, largest.value);
}
