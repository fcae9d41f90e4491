/* Figs. 3b, 9 and 10, which each time one mechanism rather than a whole call. */
#include "experiments/reproduce/makers.h"

static ub_simulated less_fixed_cost(ub_study *study, ub_case what)
{
    ub_simulated time = ub_dispatch_us(study, what);
    time.value -= study->system->costs.dispatch_ns / 1e3;
    return time;
}

/* `onesided` copies nothing out, so what more tokens add to its dispatch is the sending alone. */
static ub_simulated sending_gb_per_s(ub_study *study, int lanes)
{
    ub_case small = ub_paper_case(study, "onesided", 128, 64);
    small.routing = "balanced";
    small.switches.schedule = UB_SCHEDULE_BALANCED; /* the paper's lanes send row by row */
    small.lanes = lanes;
    ub_case large = small;
    large.tokens *= 2;
    ub_simulated before = ub_dispatch_us(study, small), after = ub_dispatch_us(study, large);
    double bytes = (double)small.tokens * small.topk * small.hidden;
    return ub_over((ub_simulated){bytes / 1e3, .validity.is_inside = true}, ub_less(after, before));
}

void ub_make_fig3b(ub_study *study, ub_figure *figure)
{
    static const int lanes[] = {8, 16, 24, 32, 48};
    static const double published[] = {100, 77, 58, 46, 31};
    const double nearly = 0.9;
    figure->setting =
        "Our choice: the rate at which onesided sends 64 more tokens row by row, at 128 ranks "
        "with balanced routing. Efficiency is the rate of a lane over that with 8.";
    ub_panel *shares =
        ub_add_panel(figure, (ub_panel_style){"Sending efficiency", "%", .x_name = "lanes"});
    ub_panel *rates = ub_add_panel(
        figure, (ub_panel_style){"Payload that a rank sends", "GB/s", .x_name = "lanes"});
    ub_simulated first = sending_gb_per_s(study, lanes[0]);
    for (int i = 0; i < UB_COUNT_OF(lanes); i++) {
        ub_figure_label x = ub_label_of("%d", lanes[i]);
        ub_simulated rate = sending_gb_per_s(study, lanes[i]);
        ub_point_at(rates, "rate", x.text)->ours = rate;
        ub_point *share = ub_point_at(shares, "efficiency", x.text);
        share->ours = ub_scaled(ub_over(rate, first), 100.0 * lanes[0] / lanes[i]);
        ub_publish(share, published[i]);
    }
    double half = sending_gb_per_s(study, 24).value / sending_gb_per_s(study, 48).value;
    ub_add_claim(figure, "half_suffice", half >= nearly,
                 "24 lanes reach at least %g%% of the rate of 48: they reach %.0f%%", 100 * nearly,
                 100 * half);
}

void ub_make_fig9(ub_study *study, ub_figure *figure)
{
    static const double published[] = {[UB_SCHEDULE_EXPERT] = 62.2,
                                       [UB_SCHEDULE_BALANCED] = 48.1,
                                       [UB_SCHEDULE_HIERARCHICAL] = 43.5};
    static const struct {
        const char *routing, *claim;
    } skews[] = {{"hot:8", "order"}, {"zipf:0.5", "order_with_mild_skew"}};
    /* A smaller step could be the luck of the routing. The paper's are 23% and 10%. */
    const double least_step = 0.01;
    figure->setting = "64 ranks, 256 experts, ubep with only its schedule changed. Our choice: 64 "
                      "tokens; hot:8 (all picks on 8 experts), and zipf:0.5 for a mild skew.";
    for (int i = 0; i < UB_COUNT_OF(skews); i++) {
        ub_panel *panel = ub_add_panel(figure, (ub_panel_style){"The slowest lane's sending time",
                                                                "µs", "schedule", .has_bars = true,
                                                                .is_relative = true});
        ub_case what = ub_paper_case(study, "ubep", 64, 64);
        what.experts = 256;
        what.routing = skews[i].routing;
        double us[UB_COUNT_OF(published)];
        bool is_ordered = true;
        for (int schedule = 0; schedule < UB_COUNT_OF(published); schedule++) {
            what.switches.schedule = schedule;
            ub_point *point = ub_point_at(panel, what.routing, ub_schedule_names[schedule]);
            point->ours = ub_longest_send_us(study, what);
            ub_publish(point, published[schedule]);
            us[schedule] = point->ours.value;
            is_ordered &= schedule == 0 || us[schedule] <= (1 - least_step) * us[schedule - 1];
        }
        ub_add_claim(figure, skews[i].claim, is_ordered,
                     "expert, balanced and hierarchical each save %g%% or more on the one before, "
                     "with %s: %.1f, %.1f, %.1f µs",
                     100 * least_step, what.routing, us[0], us[1], us[2]);
    }
}

static ub_simulated one_row_us(ub_study *study, int sync, int bytes)
{
    ub_case what = ub_paper_case(study, "ubep", 16, 1);
    what.routing = "balanced";
    what.topk = what.steps = 1;
    what.hidden = bytes;
    what.is_prequantised = true;
    what.switches.sync = sync;
    what.switches.count_lanes = 0;
    return less_fixed_cost(study, what);
}

void ub_make_fig10(ub_study *study, ub_figure *figure)
{
    static const int sizes[] = {512, 1024, 2048, 4096, 10240};
    enum { SIZES = UB_COUNT_OF(sizes) };
    figure->setting = "Our choice: 16 ranks each send one row, with no count lanes. Stop-and-wait "
                      "is sync barrier, and the paper's small data is 512 bytes.";
    ub_panel *savings = ub_add_panel(
        figure, (ub_panel_style){"Time saved on stop-and-wait", "µs", "bytes", .has_bars = true});
    ub_panel *times = ub_add_panel(
        figure, (ub_panel_style){"Dispatch time, less the fixed cost", "µs", .x_name = "bytes"});
    double us[SIZES][UB_SYNC_SENTINEL + 1];
    int sentinel_wins = 0;
    for (int i = 0; i < SIZES; i++) {
        ub_figure_label x = ub_label_of("%d", sizes[i]);
        ub_simulated waiting = one_row_us(study, UB_SYNC_BARRIER, sizes[i]);
        for (int sync = 0; sync <= UB_SYNC_SENTINEL; sync++) {
            ub_simulated time = one_row_us(study, sync, sizes[i]);
            ub_point_at(times, ub_sync_names[sync], x.text)->ours = time;
            us[i][sync] = time.value;
            if (sync < UB_SYNC_FUSED)
                continue;
            ub_point *saving = ub_point_at(savings, ub_sync_names[sync], x.text);
            saving->ours = ub_less(waiting, time);
            if (i == 0)
                *saving = (ub_point){saving->ours, 3.7, 4.6};
            if (i == SIZES - 1)
                ub_publish(saving, 1);
        }
        sentinel_wins +=
            us[i][UB_SYNC_SENTINEL] <= fmin(us[i][UB_SYNC_FUSED], us[i][UB_SYNC_CHECKSUM]);
    }
    const double *small = us[0], *large = us[SIZES - 1];
    double first = small[UB_SYNC_BARRIER] - small[UB_SYNC_SENTINEL];
    double last = large[UB_SYNC_BARRIER] - large[UB_SYNC_SENTINEL];
    ub_add_claim(figure, "saving_shrinks", first > 0 && last <= first / 2,
                 "sentinel's saving at least halves from 512 bytes to 10 KB: %.1f to %.1f µs",
                 first, last);
    ub_add_claim(figure, "sentinel_best", 2 * sentinel_wins > SIZES,
                 "sentinel is the fastest at most sizes: it is at %d of %d", sentinel_wins, SIZES);
    double next = fmax(small[UB_SYNC_FUSED], small[UB_SYNC_SENTINEL]);
    ub_add_claim(figure, "checksum_worst", small[UB_SYNC_CHECKSUM] > next,
                 "checksum is the slowest of the three on small data: %.2f µs against %.2f",
                 small[UB_SYNC_CHECKSUM], next);
}
