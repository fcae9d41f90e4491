/* Table 4, and its workload where the paper did not go. */
#include <string.h>

#include "experiments/reproduce/makers.h"

enum { TOKENS = 128, EXPERTS = 256 };
/* As many as `ubep calibrate` judges a row by, so that the two commands give the same times. */
enum { TOKENS_IN_ALL = 65536 };

static const double most_error = 5; /* per cent */

static ub_simulated time_of(ub_study *study, const ub_system_choice *system, const char *protocol,
                            int ranks)
{
    ub_case what = ub_paper_case(study, protocol, ranks, TOKENS);
    what.system = system;
    if (strcmp(protocol, "deepep") == 0)
        what.dtype = UB_DTYPE_FP8;
    what.steps = ub_steps_for(ranks, TOKENS, TOKENS_IN_ALL);
    /* Replicas would load the ranks unevenly, and hide the effect of size. */
    what.experts = ranks > EXPERTS ? ranks : EXPERTS;
    return ub_dispatch_us(study, what);
}

static double published_us(const ub_measurements *rows, const char *source, const char *protocol,
                           int ranks)
{
    UB_EACH (row, *rows)
        if (strncmp(row->source, source, strlen(source)) == 0 && row->operation == UB_DISPATCH &&
            strcmp(row->protocol, protocol) == 0 && row->ranks == ranks)
            return row->measured;
    return NAN;
}

static ub_panel *add_times(ub_figure *figure, const char *x_name, bool has_bars)
{
    return ub_add_panel(
        figure, (ub_panel_style){"Dispatch time", "µs", x_name, has_bars, .is_relative = true});
}

static ub_panel *add_gains(ub_figure *figure, const char *x_name, bool has_bars)
{
    return ub_add_panel(
        figure, (ub_panel_style){"Gain (bsp / protocol - 1)", "%", x_name, .has_bars = has_bars});
}

static void claim_error(ub_figure *figure, const char *name, const ub_panel *times,
                        const char *whose)
{
    double sum = 0, worst = 0;
    for (int series = 0; series < times->series_count; series++)
        for (int x = 0; x < times->x_count; x++) {
            double miss = fabs(ub_difference(times, &times->points[series][x]));
            sum += miss;
            worst = fmax(worst, miss);
        }
    ub_add_claim(figure, name, worst <= most_error,
                 "each time of %s is within %g%%: the mean error is %.1f%%, and the worst %.1f%%",
                 whose, most_error, sum / (times->series_count * times->x_count), worst);
}

void ub_make_table4(ub_study *study, ub_figure *figure)
{
    static const char *const protocols[] = {"bsp", "ubep"};
    static const ub_system_choice h800 = {.name = "h800-ib"};
    figure->setting =
        "128 tokens, top-8 of 256 experts, int8, uniform routing. The built-in cm384 "
        "is fitted to the times at 16, 64 and 256 ranks. DeepEP's column is in fp8 on "
        "h800-ib, which is fitted to none of it.";
    ub_measurements rows;
    study->has_stopped = !ub_measurements_load(&rows, NULL, NULL, study->error);
    ub_panel *times = add_times(figure, "ranks", false), *gains = add_gains(figure, "ranks", false);
    ub_panel *deepep = add_times(figure, "ranks", false);
    deepep->style.title = "Dispatch time on h800-ib";
    for (int ranks = 16; ranks <= 256; ranks *= 2) {
        ub_figure_label x = ub_label_of("%d", ranks);
        ub_point *pair[2];
        for (int i = 0; i < 2; i++) {
            pair[i] = ub_point_at(times, protocols[i], x.text);
            pair[i]->ours = time_of(study, study->choice, protocols[i], ranks);
            ub_publish(pair[i],
                       published_us(&rows, "arXiv 2607.06202 Table 4", protocols[i], ranks));
        }
        ub_point *gain = ub_point_at(gains, "ubep", x.text),
                 *rival = ub_point_at(deepep, "deepep", x.text);
        gain->ours = ub_gain_of(pair[0]->ours, pair[1]->ours);
        ub_publish(gain, 100 * (pair[0]->published_low / pair[1]->published_low - 1));
        rival->ours = time_of(study, &h800, "deepep", ranks);
        ub_publish(rival, published_us(&rows, "DeepEP docs", "deepep", ranks));
    }
    free(rows.items);
    claim_error(figure, "error", times, "bsp and ubep");
    claim_error(figure, "deepep_error", deepep, "DeepEP");
}

void ub_make_beyond(ub_study *study, ub_figure *figure)
{
    static const ub_system_choice nvl72 = {.name = "nvl72"}, nvl576 = {.name = "nvl576"};
    static const char *const protocols[] = {"bsp", "ubep", "auto"};
    const struct {
        const ub_system_choice *system;
        int ranks;
    } places[] = {{study->choice, 64},  {study->choice, 256}, {study->choice, 384},
                  {study->choice, 768}, {&nvl72, 64},         {&nvl576, 384},
                  {&nvl576, 576}};
    figure->setting = "Predictions. Table 4's workload, with one expert a rank above 256 ranks. "
                      "The upper tier of nvl576 is assumed, so its results are extrapolated.";
    ub_panel *times = add_times(figure, "system and ranks", true);
    ub_panel *gains = add_gains(figure, "system and ranks", true);
    for (int i = 0; i < UB_COUNT_OF(places); i++) {
        const ub_system_choice *system = places[i].system;
        /* The user's system may have a built-in one's name, and still needs a column of its own. */
        const char *name = system != study->choice              ? system->name
                           : strcmp(system->name, "cm384") == 0 ? system->name
                                                                : "given";
        ub_figure_label x = ub_label_of("%s %d", name, places[i].ranks);
        for (int p = 0; p < UB_COUNT_OF(protocols); p++) {
            ub_simulated time = time_of(study, system, protocols[p], places[i].ranks);
            ub_point_at(times, protocols[p], x.text)->ours = time;
            if (p > 0)
                ub_point_at(gains, protocols[p], x.text)->ours =
                    ub_gain_of(ub_point_at(times, protocols[0], x.text)->ours, time);
        }
    }
}
