/* A sweep's report: the answer, and a row for each combination. */
#include "cli/replay/sweep_report.h"

#include <math.h>

#include "cli/replay/report.h"
#include "cli/replay/setting.h"
#include "cli/replay/sweep_view.h"
#include "experiments/replay/validity.h"

enum { LAYOUTS = 2 };

static bool is_finished(const ub_combination *item)
{
    return item->replay && item->replay->protocols[item->replay->protocol_count - 1].verified;
}

static void add_to_view(ub_sweep_view *view, const ub_protocol_result *protocol)
{
    for (int i = 0; i < view->protocol_count; i++)
        if (strcmp(view->protocols[i], protocol->name) == 0)
            return;
    view->protocols[view->protocol_count++] = protocol->name;
}

/* Returns how many layouts the finished combinations have. */
static int find_views(const ub_combinations *all, ub_sweep_view views[LAYOUTS])
{
    int count = 0;
    for (const ub_combination *item = all->items; item < all->items + all->count; item++)
        for (int i = 0; is_finished(item) && i < item->replay->protocol_count; i++) {
            const ub_protocol_result *protocol = item->replay->protocols + i;
            int place = count && views->layout != ub_layout_of(protocol);
            if (place == count)
                views[count++] = (ub_sweep_view){all, ub_layout_of(protocol), .in_layout = ""};
            add_to_view(views + place, protocol);
        }
    for (int i = 0; count == LAYOUTS && i < count; i++)
        views[i].in_layout = views[i].layout == UB_LAYOUT_RANK ? " by rank" : " by expert";
    return count;
}

/* Its place in the view, or -1 if the combination has no result there. */
static int fastest_protocol(const ub_sweep_view *view, const ub_combination *item)
{
    int fastest = -1;
    double least_us = INFINITY;
    for (int protocol = 0; is_finished(item) && protocol < view->protocol_count; protocol++) {
        const ub_protocol_result *result = ub_view_result(view, item, protocol);
        if (result && ub_total_us(result) < least_us) {
            least_us = ub_total_us(result);
            fastest = protocol;
        }
    }
    return fastest;
}

static const ub_protocol_result *fastest_result(const ub_sweep_view *view,
                                                const ub_combination *item)
{
    int protocol = fastest_protocol(view, item);
    return protocol < 0 ? NULL : ub_view_result(view, item, protocol);
}

static double least_us(const ub_sweep_view *view, const ub_combination *item)
{
    const ub_protocol_result *fastest = fastest_result(view, item);
    return fastest ? ub_total_us(fastest) : NAN;
}

/* ---- The answer */

/* Such as "auto in 5 of 6 cases, ubep in 1". It uses `wins` up. */
static void append_wins(ub_document *doc, int *wins, const char *const *names, int count,
                        const char *noun)
{
    int total = 0;
    for (int i = 0; i < count; i++)
        total += wins[i];
    for (int left = total; left;) {
        int best = 0;
        for (int i = 1; i < count; i++)
            best = wins[i] > wins[best] ? i : best;
        if (left == total)
            ub_doc_append(doc, "%s in %d of %d %s%s", names[best], wins[best], total, noun,
                          ub_plural(total));
        else
            ub_doc_append(doc, ", %s in %d", names[best], wins[best]);
        left -= wins[best];
        wins[best] = 0;
    }
}

static void add_fastest_protocol(ub_document *doc, const ub_sweep_view *view)
{
    const ub_combinations *all = view->all;
    const ub_combination *shortest = NULL, *longest = NULL;
    int wins[UB_MAX_PROTOCOLS + 1] = {0};
    for (const ub_combination *item = all->items; item < all->items + all->count; item++) {
        int fastest = fastest_protocol(view, item);
        if (fastest < 0)
            continue;
        wins[fastest]++;
        shortest = !shortest || least_us(view, item) < least_us(view, shortest) ? item : shortest;
        longest = !longest || least_us(view, item) > least_us(view, longest) ? item : longest;
    }
    if (!shortest || !longest)
        return;
    if (view->protocol_count > 1) {
        ub_doc_paragraph(doc, "Fastest%s: ", view->in_layout);
        append_wins(doc, wins, view->protocols, view->protocol_count, "combination");
        ub_doc_append(doc, ". The fastest");
    } else {
        ub_doc_paragraph(doc, "Result%s: %s", view->in_layout, view->protocols[0]);
    }
    ub_doc_append(doc, " takes %.1f us (%s)", least_us(view, shortest), shortest->label.text);
    if (longest != shortest)
        ub_doc_append(doc, " to %.1f us (%s)", least_us(view, longest), longest->label.text);
    ub_doc_append(doc, " for dispatch and combine.");
}

/* Among the combinations that differ from each other on one axis only, if there are several. */
typedef struct {
    bool leads; /* it is the first of the fastest */
    bool wins;  /* and the only one */
} sweep_standing;

static sweep_standing standing_of(const ub_sweep_view *view, const ub_combination *item, int axis)
{
    const ub_combinations *all = view->all;
    double own_us = least_us(view, item);
    bool has_rival = false, has_tie = false;
    for (const ub_combination *other = all->items; other < all->items + all->count; other++) {
        if (ub_shared_axes(item, other) != (UB_ALL_AXES & ~(1 << axis)))
            continue;
        double other_us = least_us(view, other);
        if (isnan(own_us) || other_us < own_us || (other_us == own_us && other < item))
            return (sweep_standing){false, false};
        has_rival |= !isnan(other_us);
        has_tie |= other_us == own_us;
    }
    return (sweep_standing){has_rival, has_rival && !has_tie};
}

static void add_fastest_on_axis(ub_document *doc, const ub_sweep_view *view, int axis)
{
    const ub_combinations *all = view->all;
    int wins[UB_MAX_COMBINATIONS + 1] = {0}, length = ub_axis_length(all, axis), cases = 0;
    for (const ub_combination *item = all->items; item < all->items + all->count; item++) {
        sweep_standing standing = standing_of(view, item, axis);
        cases += standing.leads;
        wins[standing.wins ? item->at[axis] : length] += standing.leads;
    }
    if (!cases)
        return;
    const char *names[UB_MAX_COMBINATIONS + 1] = {0};
    for (int place = 0; place <= length; place++)
        names[place] = place < length ? ub_name_on_axis(all, axis, place) : "a tie";
    ub_doc_aside(doc, "Fastest %s%s, all else equal: ", ub_axis_names[axis], view->in_layout);
    append_wins(doc, wins, names, length + 1, "case");
    ub_doc_append(doc, ".");
}

/* ---- The setting */

static bool is_same_machine(const ub_combination *a, const ub_combination *b)
{
    return a->replay && b->replay && a->at[UB_AXIS_SYSTEM] == b->at[UB_AXIS_SYSTEM] &&
           a->replay->machine.lanes == b->replay->machine.lanes;
}

/* Each machine at its most ranks, where most is to be said of it. */
static void add_machines(ub_document *doc, const ub_combinations *all)
{
    const ub_combination *end = all->items + all->count;
    for (const ub_combination *item = all->items; item < end; item++) {
        const ub_combination *later = item + 1;
        while (later < end && !is_same_machine(item, later))
            later++;
        if (item->replay && later == end)
            ub_report_machine(doc, item->replay);
    }
}

static void add_setting(ub_document *doc, const ub_combinations *all)
{
    const ub_replay *replay = all->replays;
    const ub_workload *work = &replay->workload;
    int left_out = all->count - all->replay_count;
    add_machines(doc, all);
    ub_doc_aside(doc, "Top-%d of %d experts, hidden %d, %s; %d layer%s", work->topk, work->experts,
                 work->hidden, ub_dtype_names[replay->dtype], work->layer_count,
                 ub_plural(work->layer_count));
    if (!replay->options.workload.trace)
        ub_doc_append(doc, " of %s routing", ub_routing_of(&replay->options.workload));
    ub_doc_append(doc, ".");
    if (replay->has_faults)
        ub_report_faults(doc, replay);
    if (left_out)
        ub_doc_aside(doc, "Left out: %d of %d combinations. The notes say why.", left_out,
                     all->count);
}

/* ---- The table */

/* The ranks and tokens are always shown, since their defaults may follow the system or the trace.
 */
static bool has_column(const ub_combinations *all, int axis)
{
    return axis == UB_AXIS_RANKS || axis == UB_AXIS_TOKENS || ub_is_swept(all, axis);
}

static void begin_table(ub_document *doc, const ub_sweep_view *view)
{
    const ub_combinations *all = view->all;
    ub_doc_table(doc, "");
    for (int axis = 0; axis < UB_AXES; axis++)
        if (has_column(all, axis))
            ub_doc_column(doc, all->axes[axis].names.count ? "<%s" : "%s", ub_axis_names[axis]);
    if (!all->replays->machine.backend->is_simulated)
        ub_doc_column(doc, "lanes");
    ub_doc_column(doc, "steps");
    for (int protocol = 0; protocol < view->protocol_count; protocol++)
        ub_doc_column(doc, "%s", view->protocols[protocol]);
    ub_doc_span(doc, view->protocol_count, "total us%s", view->in_layout);
    if (view->protocol_count > 1) {
        ub_doc_column(doc, "<fastest");
        ub_doc_column(doc, "gain");
    }
    if (all->replays->machine.backend->is_simulated)
        ub_doc_column(doc, "band");
}

static void begin_row(ub_document *doc, const ub_combinations *all, const ub_combination *item)
{
    const ub_workload *work = &item->replay->workload;
    if (ub_is_swept(all, UB_AXIS_SYSTEM)) {
        ub_doc_row(doc, "%s", ub_name_on_axis(all, UB_AXIS_SYSTEM, item->at[UB_AXIS_SYSTEM]));
        ub_doc_cell(doc, "%d", work->ranks);
    } else {
        ub_doc_row(doc, "%d", work->ranks);
    }
    ub_doc_cell(doc, "%s%d", work->is_ragged ? "up to " : "", work->tokens);
    if (ub_is_swept(all, UB_AXIS_PLACEMENT))
        ub_doc_cell(doc, "%s", item->replay->options.workload.placement);
    if (!item->replay->machine.backend->is_simulated)
        ub_doc_cell(doc, "%d", item->replay->machine.lanes);
    ub_doc_cell(doc, "%d", work->steps);
}

/* Returns whether any protocol streamed. */
static bool add_row(ub_document *doc, const ub_sweep_view *view, const ub_combination *item)
{
    const ub_protocol_result *fastest = fastest_result(view, item);
    bool has_streamed = false;
    if (!fastest)
        return false;
    begin_row(doc, view->all, item);
    for (int protocol = 0; protocol < view->protocol_count; protocol++) {
        const ub_protocol_result *result = ub_view_result(view, item, protocol);
        if (result)
            ub_doc_cell(doc, "%s%.1f", ub_streams(result) ? "(s) " : "", ub_total_us(result));
        else
            ub_doc_cell(doc, "-");
        has_streamed |= result && ub_streams(result);
    }
    if (view->protocol_count > 1) {
        ub_doc_cell(doc, "%s", fastest->name);
        ub_add_change(doc, !ub_is_baseline(item->replay, fastest),
                      ub_replay_gain(item->replay, fastest, UB_OPERATIONS));
    }
    if (item->replay->machine.backend->is_simulated)
        ub_add_band(doc, ub_replay_band(item->replay, fastest, UB_OPERATIONS));
    return has_streamed;
}

static void add_tables(ub_document *doc, const ub_sweep_view *views, int count)
{
    bool has_streamed = false, has_gains = false;
    for (const ub_sweep_view *view = views; view < views + count; view++) {
        begin_table(doc, view);
        for (int i = 0; i < view->all->count; i++)
            has_streamed |= add_row(doc, view, view->all->items + i);
        has_gains |= view->protocol_count > 1;
    }
    ub_doc_aside(doc,
                 "total = dispatch + combine, as a mean over the calls, which were all verified");
    if (has_gains)
        ub_doc_aside(doc, "gain = the first protocol's total / the fastest's - 1");
    if (has_streamed)
        ub_doc_aside(doc, "(s) Streamed, to fit its window (see --max-window-mib).");
}

/* ---- The whole */

static const char *basis_of(const ub_combinations *all)
{
    const char *basis = ub_basis_of(&all->replays->machine);
    for (int i = 1; i < all->replay_count; i++)
        if (strcmp(basis, ub_basis_of(&all->replays[i].machine)) != 0)
            return "simulated";
    return basis;
}

void ub_report_sweep(ub_document *doc, const ub_combinations *all)
{
    const ub_replay *first = all->replays;
    ub_sweep_view views[LAYOUTS];
    int count = find_views(all, views);
    ub_report_title(doc, first, basis_of(all), "Sweep");
    for (int i = 0; i < count && !first->machine.gpus.is_emulated; i++) {
        add_fastest_protocol(doc, views + i);
        add_fastest_on_axis(doc, views + i, UB_AXIS_SYSTEM);
        add_fastest_on_axis(doc, views + i, UB_AXIS_PLACEMENT);
    }
    add_setting(doc, all);
    doc->visibility = UB_SHOW_ON_PAGE;
    for (int i = 0; i < count; i++)
        ub_draw_sweep(doc, views + i);
    ub_report_page_heading(doc, "Combinations");
    add_tables(doc, views, count);
    ub_report_layouts_apart(doc, first);
    if (first->machine.backend->is_simulated)
        ub_report_bands(doc, all->replays, all->replay_count);
}

void ub_report_unfinished_sweep(ub_document *doc, const ub_combinations *all)
{
    ub_sweep_view views[LAYOUTS];
    int count = find_views(all, views);
    if (!count)
        return;
    add_setting(doc, all);
    add_tables(doc, views, count);
}
