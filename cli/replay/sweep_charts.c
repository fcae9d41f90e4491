/* A sweep's plot: the time against the swept number, with a line for each other combination. */
#include <math.h>
#include <stdio.h>

#include "cli/replay/sweep_view.h"

enum { COLOURS = 8, MOST_NAMED_TICKS = 12, LOG_FROM_RATIO = 20 };

typedef struct {
    const ub_sweep_view *view;
    int axis; /* along x */
    ub_chart_style style;
    const ub_combination *lines[UB_MAX_COMBINATIONS]; /* the first of each that ran */
    int line_count;
    bool is_one_chart; /* or else each protocol has its own, so that no colour comes twice */
} sweep_plot;

static int other_axes(const sweep_plot *plot)
{
    return UB_ALL_AXES & ~(1 << plot->axis);
}

static void find_lines(sweep_plot *plot)
{
    const ub_combinations *all = plot->view->all;
    for (const ub_combination *item = all->items; item < all->items + all->count; item++) {
        int line = 0;
        while (line < plot->line_count && !ub_agree_on(item, plot->lines[line], other_axes(plot)))
            line++;
        if (item->replay && line == plot->line_count)
            plot->lines[plot->line_count++] = item;
    }
}

/* Values such as 8, 16, 32 stand at even steps on a log scale. */
static ub_chart_axis x_axis(const sweep_plot *plot)
{
    const ub_numbers *values = &plot->view->all->axes[plot->axis].numbers;
    const int *first = values->items, *last = first + values->count - 1;
    return (ub_chart_axis){plot->axis == UB_AXIS_RANKS ? "ranks" : "tokens a rank",
                           .is_log = last[0] - last[-1] >= 2 * (first[1] - first[0]),
                           .is_whole = true};
}

/* One scale for all charts, so that they can be compared by eye. */
static ub_chart_axis y_axis(const ub_sweep_view *view)
{
    const double margin = 1.05;
    double least_us = INFINITY, most_us = 0;
    for (int i = 0; i < view->all->count; i++)
        for (int protocol = 0; protocol < view->protocol_count; protocol++) {
            const ub_protocol_result *result = ub_view_result(view, view->all->items + i, protocol);
            least_us = result ? fmin(least_us, ub_total_us(result)) : least_us;
            most_us = result ? fmax(most_us, ub_total_us(result)) : most_us;
        }
    bool is_log = least_us > 0 && most_us > LOG_FROM_RATIO * least_us;
    return (ub_chart_axis){"dispatch and combine, us", .is_log = is_log,
                           .least = is_log ? least_us / margin : 0, .most = most_us * margin};
}

static void begin_chart(ub_document *doc, const sweep_plot *plot)
{
    const ub_numbers *values = &plot->view->all->axes[plot->axis].numbers;
    ub_doc_chart(doc, plot->style);
    for (uint32_t i = 0; values->count <= MOST_NAMED_TICKS && i < values->count; i++)
        ub_doc_tick(doc, UB_CHART_X, values->items[i], "%d", values->items[i]);
}

static void draw_line(ub_document *doc, const sweep_plot *plot, int protocol, int line)
{
    const ub_sweep_view *view = plot->view;
    const ub_combinations *all = view->all;
    ub_caption others = ub_say_combination(all, plot->lines[line], other_axes(plot));
    char name[sizeof others + 32];
    snprintf(name, sizeof name, "%s%s%s", view->protocols[protocol], *others.text ? ": " : "",
             others.text);
    ub_doc_series(
        doc,
        (ub_series_style){plot->is_one_chart || !*others.text ? name : others.text, UB_MARK_LINE,
                          .group = plot->is_one_chart ? protocol * plot->line_count + line : line});
    for (const ub_combination *item = all->items; item < all->items + all->count; item++) {
        const ub_protocol_result *result = ub_view_result(view, item, protocol);
        if (!result || !ub_agree_on(item, plot->lines[line], other_axes(plot)))
            continue;
        ub_doc_point(doc, all->axes[plot->axis].numbers.items[item->at[plot->axis]],
                     ub_total_us(result));
        ub_doc_tip(doc, "%s, %s: %.1f us", result->name, item->label.text, ub_total_us(result));
    }
}

static void draw_lines(ub_document *doc, const ub_sweep_view *view, int axis)
{
    sweep_plot plot = {.view = view, .axis = axis};
    plot.style = (ub_chart_style){.x = x_axis(&plot), .y = y_axis(view)};
    find_lines(&plot);
    plot.is_one_chart = view->protocol_count * plot.line_count <= COLOURS;
    if (plot.is_one_chart) {
        ub_doc_heading(doc, "Mean time%s", view->in_layout);
        begin_chart(doc, &plot);
    }
    for (int protocol = 0; protocol < view->protocol_count; protocol++)
        for (int line = 0; line < plot.line_count; line++) {
            if (!plot.is_one_chart && line % COLOURS == 0) {
                ub_doc_panel(doc, "Mean time%s: %s", view->in_layout, view->protocols[protocol]);
                begin_chart(doc, &plot);
            }
            draw_line(doc, &plot, protocol, line);
        }
}

static void draw_bars(ub_document *doc, const ub_sweep_view *view)
{
    const ub_combinations *all = view->all;
    ub_doc_heading(doc, "Mean time%s", view->in_layout);
    ub_doc_stacks(doc, "us", UB_OPERATIONS, ub_operation_names, NULL);
    for (const ub_combination *item = all->items; item < all->items + all->count; item++)
        for (int protocol = 0; protocol < view->protocol_count; protocol++) {
            const ub_protocol_result *result = ub_view_result(view, item, protocol);
            if (!result)
                continue;
            double parts_us[] = {result->operations[UB_DISPATCH].mean,
                                 result->operations[UB_COMBINE].mean};
            ub_doc_stack(doc, parts_us, "%s: %s", result->name, item->label.text);
        }
}

void ub_draw_sweep(ub_document *doc, const ub_sweep_view *view)
{
    const ub_combinations *all = view->all;
    int axis = ub_axis_length(all, UB_AXIS_TOKENS) > ub_axis_length(all, UB_AXIS_RANKS)
                   ? UB_AXIS_TOKENS
                   : UB_AXIS_RANKS;
    if (ub_is_swept(all, axis))
        draw_lines(doc, view, axis);
    else
        draw_bars(doc, view);
}
