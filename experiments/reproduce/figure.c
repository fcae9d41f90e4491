#include "experiments/reproduce/figure.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

ub_figure_label ub_label_of(const char *format, ...)
{
    ub_figure_label label;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(label.text, sizeof label.text, format, arguments);
    va_end(arguments);
    return label;
}

static int take_place(int *count, int most)
{
    if (*count == most)
        abort();
    return (*count)++;
}

ub_panel *ub_add_panel(ub_figure *figure, ub_panel_style style)
{
    ub_panel *panel = figure->panels + take_place(&figure->panel_count, UB_MOST_PANELS);
    *panel = (ub_panel){.style = style};
    for (int series = 0; series < UB_MOST_SERIES; series++)
        for (int x = 0; x < UB_MOST_POINTS; x++)
            panel->points[series][x] = (ub_point){{.value = NAN, .band = NAN}, NAN, NAN};
    return panel;
}

void ub_add_claim(ub_figure *figure, const char *name, bool is_met, const char *format, ...)
{
    ub_claim *claim = figure->claims + take_place(&figure->claim_count, UB_MOST_CLAIMS);
    *claim = (ub_claim){.name = name, .is_met = is_met};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(claim->text, sizeof claim->text, format, arguments);
    va_end(arguments);
}

static int place_of(ub_figure_label *labels, int *count, int most, const char *text)
{
    for (int i = 0; i < *count; i++)
        if (strcmp(labels[i].text, text) == 0)
            return i;
    int place = take_place(count, most);
    labels[place] = ub_label_of("%s", text);
    return place;
}

ub_point *ub_point_at(ub_panel *panel, const char *series, const char *x)
{
    int row = place_of(panel->series, &panel->series_count, UB_MOST_SERIES, series);
    return &panel->points[row][place_of(panel->xs, &panel->x_count, UB_MOST_POINTS, x)];
}

void ub_publish(ub_point *point, double value)
{
    point->published_low = point->published_high = value;
}

static void merge(ub_validity *validity, const ub_validity *other)
{
    validity->is_inside &= other->is_inside;
    for (const char *list = other->outside; *list; list += strspn(list, ", ")) {
        int length = (int)strcspn(list, ",");
        ub_figure_label aspect = ub_label_of("%.*s", length, list);
        size_t used = strlen(validity->outside);
        if (!strstr(validity->outside, aspect.text))
            snprintf(validity->outside + used, sizeof validity->outside - used, "%s%s",
                     used ? ", " : "", aspect.text);
        list += length;
    }
}

static ub_simulated derived(double value, double band, ub_simulated first, ub_simulated second)
{
    merge(&first.validity, &second.validity);
    return (ub_simulated){value, band, first.validity};
}

ub_simulated ub_less(ub_simulated first, ub_simulated second)
{
    return derived(first.value - second.value, hypot(first.band, second.band), first, second);
}

ub_simulated ub_over(ub_simulated first, ub_simulated second)
{
    double ratio = first.value / second.value;
    return derived(ratio, hypot(first.band, ratio * second.band) / fabs(second.value), first,
                   second);
}

ub_simulated ub_scaled(ub_simulated number, double factor)
{
    return (ub_simulated){number.value * factor, number.band * fabs(factor), number.validity};
}

ub_simulated ub_mean_of(const ub_point *points, int count)
{
    ub_simulated sum = points->ours;
    for (const ub_point *each = points + 1; each < points + count; each++)
        sum = derived(sum.value + each->ours.value, sum.band + each->ours.band, sum, each->ours);
    return ub_scaled(sum, 1.0 / count);
}

ub_simulated ub_gain_of(ub_simulated baseline, ub_simulated other)
{
    ub_simulated gain = ub_scaled(ub_over(baseline, other), 100);
    gain.value -= 100;
    return gain;
}

double ub_difference(const ub_panel *panel, const ub_point *point)
{
    double ours = point->ours.value;
    if (isnan(ours) || isnan(point->published_low))
        return NAN;
    double nearest = fmin(fmax(ours, point->published_low), point->published_high);
    return panel->style.is_relative ? 100 * (ours / nearest - 1) : ours - nearest;
}
