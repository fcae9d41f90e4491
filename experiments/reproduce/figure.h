/* A figure's numbers, ours beside the published ones, apart from how they are printed or drawn. */
#ifndef UB_EXPERIMENTS_REPRODUCE_FIGURE_H
#define UB_EXPERIMENTS_REPRODUCE_FIGURE_H

#include <math.h>

#include "experiments/replay/validity.h"

enum { UB_MOST_PANELS = 4, UB_MOST_SERIES = 6, UB_MOST_POINTS = 12, UB_MOST_CLAIMS = 6 };

/* A number that comes from simulations. */
typedef struct {
    double value;
    double band; /* either way, in the value's unit; NaN if no measurement gives one */
    ub_validity validity;
} ub_simulated;

/* Each number is NaN where there is none. The paper gives some only as a range. */
typedef struct {
    ub_simulated ours;
    double published_low, published_high;
} ub_point;

typedef struct {
    char text[UB_NAME_BYTES];
} ub_figure_label;

typedef struct {
    const char *title, *unit, *x_name;
    bool has_bars;    /* in place of lines */
    bool is_relative; /* differences are in per cent of the published value, not in its unit */
    bool is_whole;
} ub_panel_style;

typedef struct {
    ub_panel_style style;
    int series_count, x_count;
    ub_figure_label series[UB_MOST_SERIES], xs[UB_MOST_POINTS];
    ub_point points[UB_MOST_SERIES][UB_MOST_POINTS];
} ub_panel;

/* Something that the paper shows, and whether the simulator shows it too. */
typedef struct {
    const char *name;
    bool is_met;
    char text[UB_TEXT_BYTES];
} ub_claim;

typedef struct {
    const char *name, *title, *setting;
    int panel_count, claim_count;
    ub_panel panels[UB_MOST_PANELS];
    ub_claim claims[UB_MOST_CLAIMS];
} ub_figure;

ub_figure_label ub_label_of(const char *format, ...) UB_PRINTF(1, 2);

/* The figures are the program's own, so to pass one of the limits above is a bug, and aborts. */
ub_panel *ub_add_panel(ub_figure *figure, ub_panel_style style);
void ub_add_claim(ub_figure *figure, const char *name, bool is_met, const char *format, ...)
    UB_PRINTF(4, 5);

/* Series and x values are added as they are first named. */
ub_point *ub_point_at(ub_panel *panel, const char *series, const char *x);
void ub_publish(ub_point *point, double value);

/* These take the errors of their two terms to be independent. */
ub_simulated ub_less(ub_simulated first, ub_simulated second);
ub_simulated ub_over(ub_simulated first, ub_simulated second);

ub_simulated ub_scaled(ub_simulated number, double factor);

/* Of numbers from one system, whose errors go together. */
ub_simulated ub_mean_of(const ub_point *points, int count);

/* baseline / other - 1 in per cent, as the paper has it. */
ub_simulated ub_gain_of(ub_simulated baseline, ub_simulated other);

/* Ours less the nearest published value; NaN unless there are both. */
double ub_difference(const ub_panel *panel, const ub_point *point);

#endif
