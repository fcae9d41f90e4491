/* Fig. 14, and how the split that the library chooses fares in it. */
#include <string.h>

#include "experiments/calibrate/table.h"
#include "experiments/reproduce/makers.h"
#include "scheduler/split.h"

enum { SIZES = 3, BATCHES = 5, MOST_COUNT_LANES = 16, NEAR_US = 3, CASES_NEEDED = 12 };
static const int sizes[SIZES] = {64, 128, 256}, batches[BATCHES] = {8, 16, 32, 64, 128};

/* Microseconds above the best split; NaN for a cell that could not be read off the plot. */
typedef struct {
    double extra_us[SIZES][BATCHES][MOST_COUNT_LANES + 1];
} published_figure;

static const ub_table_column columns[] = {
    {"ranks", UB_WHOLE_COLUMN, NULL},
    {"tokens", UB_WHOLE_COLUMN, NULL},
    {"count_lanes", UB_WHOLE_COLUMN, NULL},
    {"extra_us", UB_REAL_COLUMN, "us"},
    {0},
};

static bool read_row(void *context, const char *const *cells, int line, ub_error *error)
{
    published_figure *paper = context;
    int ranks, tokens, lanes;
    double extra_us;
    (void)line;
    if (!ub_cell_whole(columns[0].name, cells[0], 1, INT32_MAX, &ranks, error) ||
        !ub_cell_whole(columns[1].name, cells[1], 1, INT32_MAX, &tokens, error) ||
        !ub_cell_whole(columns[2].name, cells[2], 1, MOST_COUNT_LANES, &lanes, error) ||
        !ub_cell_number(columns[3].name, cells[3], 0, 1e9, &extra_us, error))
        return false;
    for (int size = 0; size < SIZES; size++)
        for (int batch = 0; batch < BATCHES; batch++)
            if (sizes[size] == ranks && batches[batch] == tokens)
                paper->extra_us[size][batch][lanes] = extra_us;
    return true;
}

static void load(ub_study *study, published_figure *paper)
{
    for (int size = 0; size < SIZES; size++)
        for (int batch = 0; batch < BATCHES; batch++)
            for (int lanes = 0; lanes <= MOST_COUNT_LANES; lanes++)
                paper->extra_us[size][batch][lanes] = NAN;
    ub_table_reader reader = {columns, UB_COUNT_OF(columns) - 1, read_row, paper, NULL, NULL};
    study->has_stopped = !ub_table_parse(&reader, ub_published_count_lanes,
                                         strlen(ub_published_count_lanes), study->error);
}

/* Adds one curve, and returns its best number of count lanes. */
static int add_curve(ub_study *study, ub_panel *panel, int ranks, int tokens,
                     const double *published)
{
    /* All sixteen would take most of the command's time. */
    static const int tried[] = {1, 2, 4, 8, 12, 16};
    ub_case what = ub_paper_case(study, "ubep", ranks, tokens);
    what.steps = 1;
    ub_simulated times[UB_COUNT_OF(tried)];
    int best = 0;
    for (int i = 0; i < UB_COUNT_OF(tried); i++) {
        what.switches.count_lanes = tried[i];
        times[i] = ub_dispatch_us(study, what);
        best = times[i].value < times[best].value ? i : best;
    }
    for (int i = 0; i < UB_COUNT_OF(tried); i++) {
        ub_figure_label series = ub_label_of("%d tokens", tokens), x = ub_label_of("%d", tried[i]);
        ub_point *point = ub_point_at(panel, series.text, x.text);
        point->ours = ub_less(times[i], times[best]);
        ub_publish(point, published[tried[i]]);
    }
    return tried[best];
}

void ub_make_fig14(ub_study *study, ub_figure *figure)
{
    static const char *const titles[SIZES] = {"Time above the best split, 64 ranks",
                                              "Time above the best split, 128 ranks",
                                              "Time above the best split, 256 ranks"};
    figure->setting = "ubep, top-8, one expert a rank. Ours is above the best of the six splits "
                      "shown, and the paper's above the best of sixteen.";
    published_figure paper;
    load(study, &paper);
    double by_size[SIZES] = {0}, by_batch[BATCHES] = {0};
    for (int size = 0; size < SIZES; size++) {
        ub_panel *panel =
            ub_add_panel(figure, (ub_panel_style){titles[size], "µs", .x_name = "count lanes"});
        for (int batch = 0; batch < BATCHES; batch++) {
            double best =
                add_curve(study, panel, sizes[size], batches[batch], paper.extra_us[size][batch]);
            by_size[size] += best / BATCHES;
            by_batch[batch] += best / SIZES;
        }
    }
    ub_add_claim(figure, "falls_with_batch", by_batch[BATCHES - 1] < by_batch[0],
                 "the best number falls with the batch: on average %.1f at %d tokens, %.1f at %d",
                 by_batch[0], batches[0], by_batch[BATCHES - 1], batches[BATCHES - 1]);
    ub_add_claim(figure, "rises_with_ranks", by_size[SIZES - 1] > by_size[0],
                 "the best number rises with the ranks: on average %.1f at %d ranks, %.1f at %d",
                 by_size[0], sizes[0], by_size[SIZES - 1], sizes[SIZES - 1]);
}

static int chosen_count_lanes(ub_study *study, int ranks, int tokens)
{
    ub_case what = ub_paper_case(study, "ubep", ranks, tokens);
    ub_group_layout layout;
    what.switches.count_lanes = MOST_COUNT_LANES; /* so that too few lanes are refused */
    study->has_stopped = study->has_stopped || !ub_case_layout(&what, &layout, study->error);
    if (study->has_stopped)
        return 1;
    return ub_best_count_lanes(layout.split, layout.shape.lanes, MOST_COUNT_LANES,
                               ranks * layout.shape.slots_per_rank, tokens * layout.shape.topk);
}

static int best_constant_score(const published_figure *paper)
{
    int best = 0;
    for (int lanes = 1; lanes <= MOST_COUNT_LANES; lanes++) {
        int score = 0;
        for (int size = 0; size < SIZES; size++)
            for (int batch = 0; batch < BATCHES; batch++)
                score += paper->extra_us[size][batch][lanes] <= NEAR_US;
        best = score > best ? score : best;
    }
    return best;
}

void ub_make_split(ub_study *study, ub_figure *figure)
{
    figure->setting = "The count lanes that ubep works out from the system's costs, held to at "
                      "most 16; top-8, one expert a rank. A cell that Fig. 14 lacks is a miss.";
    published_figure paper;
    load(study, &paper);
    ub_panel *choices =
        ub_add_panel(figure, (ub_panel_style){"Our choice, and the paper's best", "count lanes",
                                              "tokens", .has_bars = true, .is_whole = true});
    ub_panel *prices = ub_add_panel(
        figure, (ub_panel_style){"What our choice loses in Fig. 14", "µs", .x_name = "tokens"});
    int score = 0;
    for (int size = 0; size < SIZES; size++)
        for (int batch = 0; batch < BATCHES; batch++) {
            const double *extra_us = paper.extra_us[size][batch];
            int chosen = chosen_count_lanes(study, sizes[size], batches[batch]), best = 1;
            for (int lanes = 2; lanes <= MOST_COUNT_LANES; lanes++)
                best = extra_us[lanes] < extra_us[best] ? lanes : best;
            ub_figure_label series = ub_label_of("%d ranks", sizes[size]);
            ub_figure_label x = ub_label_of("%d", batches[batch]);
            ub_point *choice = ub_point_at(choices, series.text, x.text);
            /* No measurement that costs are fitted to varies the split. */
            choice->ours = (ub_simulated){chosen, NAN, {false, "protocol"}};
            ub_publish(choice, best);
            ub_publish(ub_point_at(prices, series.text, x.text), extra_us[chosen]);
            score += extra_us[chosen] <= NEAR_US;
        }
    ub_add_claim(figure, "near_best", score >= CASES_NEEDED,
                 "the split is within %d µs of the best in at least %d of %d cases: it is in %d, "
                 "and the best constant in %d",
                 NEAR_US, CASES_NEEDED, SIZES * BATCHES, score, best_constant_score(&paper));
}
