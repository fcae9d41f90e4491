/* Figs. 7, 8, 12 and 13: what the paper's protocol gains over its baseline. */
#include "experiments/reproduce/makers.h"

enum { RANKS = 128, TOKENS = 64 };

/* Points of gain, between ours and the paper's. */
static const double tolerance = 10;

static ub_panel *add_gains(ub_figure *figure, const char *x_name)
{
    return ub_add_panel(figure,
                        (ub_panel_style){"Gain (bsp / ubep - 1)", "%", x_name, .has_bars = true});
}

static ub_panel *add_times(ub_figure *figure, const char *x_name)
{
    return ub_add_panel(figure, (ub_panel_style){"Dispatch time", "µs", .x_name = x_name});
}

/* `what` is a case of `ubep`; the baseline gets its workload. */
static ub_simulated baseline_us(ub_study *study, ub_case what)
{
    what.protocol = "bsp";
    what.switches = UB_NO_SWITCHES;
    return ub_dispatch_us(study, what);
}

static ub_point *add_gain(ub_study *study, ub_panel *gains, const char *series, int x, ub_case what)
{
    ub_point *gain = ub_point_at(gains, series, ub_label_of("%d", x).text);
    gain->ours = ub_gain_of(baseline_us(study, what), ub_dispatch_us(study, what));
    return gain;
}

static void add_both_times(ub_study *study, ub_panel *times, int x, ub_case what)
{
    ub_figure_label label = ub_label_of("%d", x);
    ub_point_at(times, "bsp", label.text)->ours = baseline_us(study, what);
    ub_point_at(times, "ubep", label.text)->ours = ub_dispatch_us(study, what);
}

static void publish_range(ub_point *gain, double least, double most)
{
    gain->published_low = least;
    gain->published_high = most;
}

/* Over the gains that have a published value, in the figure's first `panels` panels. */
static void claim_nearness(ub_figure *figure, int panels)
{
    int all = 0, near = 0;
    double worst = 0;
    for (const ub_panel *panel = figure->panels; panel < figure->panels + panels; panel++)
        for (int series = 0; series < panel->series_count; series++)
            for (int x = 0; x < panel->x_count; x++) {
                double miss = fabs(ub_difference(panel, &panel->points[series][x]));
                all += !isnan(miss);
                near += miss <= tolerance;
                worst = fmax(worst, miss);
            }
    ub_add_claim(
        figure, "near", near == all,
        "each gain is within %g points of the paper's: %d of %d are, and the farthest is %.1f away",
        tolerance, near, all, worst);
}

/* The paper names the count lanes of two points. */
static ub_case fig7_case(const ub_study *study, int ranks, int tokens)
{
    ub_case what = ub_paper_case(study, "ubep", ranks, tokens);
    if (tokens == 128)
        what.switches.count_lanes = 1;
    if (ranks == 256)
        what.switches.count_lanes = 12;
    return what;
}

/* Adds the mean of the first `count` gains, which the paper has above the last gain. */
static void add_mean(ub_figure *figure, ub_panel *gains, int count, const char *name,
                     double published, const char *claim)
{
    const ub_point *last = &gains->points[0][gains->x_count - 1];
    const char *last_name = gains->xs[gains->x_count - 1].text;
    ub_point *mean = ub_point_at(gains, "ubep", name);
    mean->ours = ub_mean_of(gains->points[0], count);
    ub_publish(mean, published);
    ub_add_claim(figure, claim, last->ours.value < mean->ours.value,
                 "the gain at %s %s is below the %s: %.1f%% against %.1f%%", last_name,
                 gains->style.x_name, name, last->ours.value, mean->ours.value);
}

void ub_make_fig7(ub_study *study, ub_figure *figure)
{
    figure->setting =
        "128 ranks or 64 tokens, top-8, one expert a rank unless named. One count lane "
        "at 128 tokens, 12 at 256 ranks, and else the automatic split. The built-in "
        "cm384 is fitted to these gains.";
    ub_panel *batches = add_gains(figure, "tokens"), *sizes = add_gains(figure, "ranks");
    ub_panel *experts = add_gains(figure, "ranks"), *times = add_times(figure, "tokens");
    for (int tokens = 8; tokens <= 128; tokens *= 2) {
        add_gain(study, batches, "ubep", tokens, fig7_case(study, RANKS, tokens));
        add_both_times(study, times, tokens, fig7_case(study, RANKS, tokens));
    }
    ub_publish(ub_point_at(batches, "ubep", "128"), 35.9);
    add_mean(figure, batches, batches->x_count - 1, "mean 8-64", 46.4, "falls_with_batch");

    for (int ranks = 64; ranks <= 256; ranks *= 2) {
        ub_case what = fig7_case(study, ranks, TOKENS);
        add_gain(study, sizes, "ubep", ranks, what);
        for (what.experts = ranks < 128 ? 128 : ranks; what.experts <= 256; what.experts *= 2)
            publish_range(
                add_gain(study, experts, ub_label_of("%d experts", what.experts).text, ranks, what),
                38.6, 41.9);
    }
    ub_publish(ub_point_at(sizes, "ubep", "256"), 35.1);
    add_mean(figure, sizes, sizes->x_count, "mean", 43.9, "falls_with_ranks");
    claim_nearness(figure, 3);
}

void ub_make_fig8(ub_study *study, ub_figure *figure)
{
    figure->setting = "64 ranks, top-8, one expert a rank. We know only the range of the paper's "
                      "gains, so a difference is to its nearer end.";
    ub_panel *gains = add_gains(figure, "tokens"), *times = add_times(figure, "tokens");
    for (int tokens = 32; tokens <= 128; tokens *= 2) {
        ub_case what = ub_paper_case(study, "ubep", 64, tokens);
        publish_range(add_gain(study, gains, "ubep", tokens, what), 34.7, 52.4);
        add_both_times(study, times, tokens, what);
    }
    claim_nearness(figure, 1);
}

void ub_make_fig12(ub_study *study, ub_figure *figure)
{
    figure->setting =
        "Top-8, one expert a rank. We know only the range of the paper's gains in each "
        "sweep. Our choice: 128 ranks for the tokens, and 64 tokens for the ranks.";
    ub_panel *batches = add_gains(figure, "tokens"), *sizes = add_gains(figure, "ranks");
    for (int tokens = 8; tokens <= 128; tokens *= 2)
        publish_range(
            add_gain(study, batches, "ubep", tokens, ub_paper_case(study, "ubep", RANKS, tokens)),
            35, 54);
    for (int ranks = 64; ranks <= 256; ranks *= 2)
        publish_range(
            add_gain(study, sizes, "ubep", ranks, ub_paper_case(study, "ubep", ranks, TOKENS)), 30,
            42);
    claim_nearness(figure, 2);
}

void ub_make_fig13(ub_study *study, ub_figure *figure)
{
    static const double published[] = {29, 31, 34};
    figure->setting = "128 ranks, 64 tokens, one expert a rank.";
    ub_panel *panel = add_gains(figure, "top-k"), *times = add_times(figure, "top-k");
    double gains[UB_COUNT_OF(published)];
    for (int i = 0; i < UB_COUNT_OF(published); i++) {
        ub_case what = ub_paper_case(study, "ubep", RANKS, TOKENS);
        what.topk = 2 << i;
        ub_point *gain = add_gain(study, panel, "ubep", what.topk, what);
        add_both_times(study, times, what.topk, what);
        ub_publish(gain, published[i]);
        gains[i] = gain->ours.value;
    }
    claim_nearness(figure, 1);
    ub_add_claim(figure, "rises_with_topk", gains[0] < gains[1] && gains[1] < gains[2],
                 "the gain rises with top-k: %.1f%%, %.1f%%, %.1f%%", gains[0], gains[1], gains[2]);
}
