/* A replay's report: the answer, the tables behind it, and what was assumed. */
#include "cli/replay/report.h"

#include <math.h>
#include <string.h>

#include "cli/replay/explain.h"
#include "cli/replay/serving.h"
#include "cli/replay/setting.h"
#include "experiments/replay/controls.h"
#include "experiments/replay/validity.h"

void ub_add_change(ub_document *doc, bool applies, double share)
{
    if (applies) /* adding 0 turns -0 into +0 */
        ub_doc_cell(doc, "%+.1f%%", round(1000 * share) / 10 + 0.0);
    else
        ub_doc_cell(doc, "-");
}

static void begin_row(ub_document *doc, const ub_replay *replay, const ub_protocol_result *protocol)
{
    ub_divide_layouts(doc, replay, protocol);
    ub_doc_row(doc, "%s", protocol->name);
}

static int count_like(const ub_replay *replay, int baseline)
{
    int count = 0;
    for (int i = 0; i < replay->protocol_count; i++)
        count += replay->protocols[i].baseline == baseline;
    return count;
}

/* ---- The times */

/* A line for each layout. */
static void add_answer(ub_document *doc, const ub_replay *replay)
{
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *first = replay->protocols + i;
        if (!ub_is_baseline(replay, first))
            continue;
        const ub_protocol_result *fastest = replay->protocols + ub_fastest_like(replay, i);
        (i == 0 ? ub_doc_paragraph
                : ub_doc_aside)(doc, "%s%s: %s, with %.1f us for dispatch and combine",
                                count_like(replay, i) > 1 ? "Fastest" : "Result",
                                ub_in_layout(replay, first), fastest->name, ub_total_us(fastest));
        if (fastest != first)
            ub_doc_append(doc, ", where %s takes %.1f us", first->name, ub_total_us(first));
        ub_doc_append(doc, ".");
    }
}

void ub_add_band(ub_document *doc, ub_band band)
{
    if (isnan(band.width))
        ub_doc_cell(doc, "-");
    else
        ub_doc_cell(doc, "±%.0f%%%s", 100 * band.width, band.is_beyond ? "*" : "");
}

static void add_times(ub_document *doc, const ub_replay *replay)
{
    bool is_simulated = replay->machine.backend->is_simulated;
    ub_doc_table(doc, "<protocol");
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        ub_doc_column(doc, "mean");
        ub_doc_column(doc, "%s", ub_tail_name(replay));
        ub_doc_column(doc, "floor");
        ub_doc_span(doc, 3, "%s, us", ub_operation_names[operation]);
    }
    ub_doc_column(doc, "total us");
    if (is_simulated)
        ub_doc_column(doc, "band");
    ub_doc_column(doc, "gain");
    ub_doc_column(doc, "<check");
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        if (!protocol->verified)
            continue;
        begin_row(doc, replay, protocol);
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            const ub_summary *summary = protocol->operations + operation;
            ub_doc_cell(doc, "%.1f", summary->mean);
            ub_doc_cell(doc, "%.1f", ub_tail_us(replay, summary));
            if (is_simulated)
                ub_doc_cell(doc, "%.1f", summary->floor_us);
            else
                ub_doc_cell(doc, "-");
        }
        ub_doc_cell(doc, "%.1f", ub_total_us(protocol));
        if (is_simulated)
            ub_add_band(doc, ub_replay_band(replay, protocol, UB_OPERATIONS));
        ub_add_change(doc, !ub_is_baseline(replay, protocol),
                      ub_replay_gain(replay, protocol, UB_OPERATIONS));
        ub_doc_cell(doc, "verified");
    }
    for (int i = 0; i < replay->protocol_count; i++)
        if (count_like(replay, i) > 1)
            ub_doc_aside(doc, "gain%s = %s's total / this total - 1",
                         ub_in_layout(replay, replay->protocols + i), replay->protocols[i].name);
    ub_report_layouts_apart(doc, replay);
}

static void add_phases(ub_document *doc, const ub_replay *replay)
{
    ub_doc_table(doc, "<slowest lane, us|<");
    for (int phase = 0; phase < UB_PHASES; phase++)
        ub_doc_column(doc, "%s", ub_phase_names[phase]);
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        for (int i = 0; i < replay->protocol_count; i++) {
            const ub_protocol_result *protocol = ub_replay_listed(replay, i);
            ub_divide_layouts(doc, replay, protocol);
            ub_doc_row(doc, "%s",
                       ub_is_baseline(replay, protocol) ? ub_operation_names[operation] : "");
            ub_doc_cell(doc, "%s", protocol->name);
            for (int phase = 0; phase < UB_PHASES; phase++)
                ub_doc_cell(doc, "%.1f", protocol->operations[operation].phase_us[phase]);
        }
}

/* ---- Faults */

static void add_tail_changes(ub_document *doc, const ub_replay *replay)
{
    ub_doc_table(doc, "<faults");
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        ub_doc_column(doc, "without");
        ub_doc_column(doc, "with");
        ub_doc_column(doc, "change");
        ub_doc_span(doc, 3, "%s %s, us", ub_operation_names[operation], ub_tail_name(replay));
    }
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        begin_row(doc, replay, protocol);
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            double without_us = ub_tail_us(replay, protocol->healthy + operation);
            double with_us = ub_tail_us(replay, protocol->operations + operation);
            ub_doc_cell(doc, "%.1f", without_us);
            ub_doc_cell(doc, "%.1f", with_us);
            ub_add_change(doc, true, ub_excess(with_us, without_us));
        }
    }
}

static void add_timeouts(ub_document *doc, const ub_replay *replay)
{
    ub_doc_table(doc, "<protocol|dispatch|combine");
    ub_doc_span(doc, 2, "%s without, us", ub_tail_name(replay));
    ub_doc_column(doc, "gave up");
    ub_doc_column(doc, "after, s");
    ub_doc_column(doc, "<named");
    ub_doc_column(doc, "<in");
    ub_doc_span(doc, 4, "with faults, and a timeout of %d s", replay->faulty.timeout_ms / 1000);
    ub_doc_column(doc, "<check");
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        const ub_timeouts *timeouts = &protocol->timeouts;
        if (!protocol->verified)
            continue;
        ub_timeout_words words = ub_say_timeouts(replay, timeouts);
        begin_row(doc, replay, protocol);
        for (int operation = 0; operation < UB_OPERATIONS; operation++)
            ub_doc_cell(doc, "%.1f", ub_tail_us(replay, protocol->healthy + operation));
        ub_doc_cell(doc, "%d of %d", timeouts->gave_up, timeouts->survivors);
        ub_doc_cell(doc, "%.6f", timeouts->longest_us / 1e6);
        ub_doc_cell(doc, "%s", words.named);
        ub_doc_cell(doc, "%s", words.steps);
        ub_doc_cell(doc, "verified");
    }
}

/* ---- Controls */

static const char *fastest_in_control(const ub_replay *replay, int baseline, int control)
{
    const ub_protocol_result *best = replay->protocols + baseline;
    for (const ub_protocol_result *p = best; p < replay->protocols + replay->protocol_count; p++)
        if (p->baseline == baseline &&
            p->controls[control][UB_OPERATIONS].mean < best->controls[control][UB_OPERATIONS].mean)
            best = p;
    return best->name;
}

static void add_controls(ub_document *doc, const ub_replay *replay)
{
    ub_doc_heading(doc, "Controls");
    for (int i = 0; i < replay->protocol_count; i++)
        if (count_like(replay, i) > 1)
            ub_doc_aside(doc,
                         "The fastest%s is %s on the trace, %s when shuffled and %s when uniform.",
                         ub_in_layout(replay, replay->protocols + i),
                         fastest_in_control(replay, i, UB_CONTROL_NONE),
                         fastest_in_control(replay, i, UB_CONTROL_SHUFFLED),
                         fastest_in_control(replay, i, UB_CONTROL_UNIFORM));
    ub_doc_table(doc, "<mean, us|<|dispatch|combine|total|gain|trace takes");
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        ub_divide_layouts(doc, replay, protocol);
        for (int control = UB_CONTROL_NONE; control < UB_CONTROL_KINDS; control++) {
            ub_doc_row(doc, "%s", control ? "" : protocol->name);
            ub_doc_cell(doc, "%s", ub_control_names[control]);
            for (int operation = 0; operation <= UB_OPERATIONS; operation++)
                ub_doc_cell(doc, "%.1f", protocol->controls[control][operation].mean);
            ub_add_change(doc, !ub_is_baseline(replay, protocol),
                          ub_control_gain(replay, protocol, control));
            ub_add_change(doc, control, ub_control_excess(protocol, control));
        }
    }
    ub_doc_aside(doc,
                 "shuffled: each expert keeps its load in each batch, but other tokens pick it");
    ub_doc_aside(doc, "uniform: batches of the same size, with all experts equally likely");
    ub_doc_aside(doc, "trace takes = the trace's total / this total - 1");
}

/* ---- How far to trust it */

void ub_report_bands(ub_document *doc, const ub_replay *replays, int count)
{
    bool has_band = false, lacks_band = false, is_beyond = false;
    for (const ub_replay *replay = replays; replay < replays + count; replay++)
        for (int i = 0; i < replay->protocol_count; i++) {
            ub_band band = ub_replay_band(replay, replay->protocols + i, UB_OPERATIONS);
            *(isnan(band.width) ? &lacks_band : &has_band) = true;
            is_beyond |= band.is_beyond;
        }
    if (has_band)
        ub_doc_aside(
            doc,
            "band = the error of %.0f%% of held-out measurements this far from the fitted ones",
            100 * UB_BAND_COVERAGE);
    if (is_beyond)
        ub_doc_aside(doc, "(*) None lies quite this far out, so the band is stretched.");
    if (lacks_band)
        ub_doc_aside(doc, "No measurement is like %s, so their error is unknown.",
                     has_band ? "the times without a band" : "these times");
}

static void add_errors(ub_document *doc, const ub_replay *replay)
{
    const ub_calibration *range = &replay->machine.system.calibration;
    ub_doc_heading(doc, "Errors");
    ub_doc_table(doc, "<protocol|<call|band|distance|<unlike the measured calls in");
    for (int i = 0; i < replay->protocol_count; i++)
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            const ub_protocol_result *protocol = ub_replay_listed(replay, i);
            ub_band band = ub_replay_band(replay, protocol, operation);
            ub_doc_row(doc, "%s", operation ? "" : protocol->name);
            ub_doc_cell(doc, "%s", ub_operation_names[operation]);
            ub_add_band(doc, band);
            if (isnan(band.distance))
                ub_doc_cell(doc, "-");
            else
                ub_doc_cell(doc, "%.1f", band.distance);
            ub_doc_cell(doc, "%s", ub_validity_of(replay, protocol, operation).outside);
        }
    ub_doc_aside(doc, "distance = doublings from the nearest fitted call");
    if (range->test_rows)
        ub_doc_aside(
            doc, "On %d held-out measurements, the error is %.1f%% on average and %.1f%% at worst.",
            range->test_rows, range->test_error, range->test_worst);
    if (range->fit_rows)
        ub_doc_aside(doc,
                     "On the %d that were fitted, it is %.1f%% on average and %.1f%% at worst.",
                     range->fit_rows, range->fit_error, range->fit_worst);
}

static void add_switches(ub_document *doc, const ub_replay *replay)
{
    ub_doc_heading(doc, "Switches");
    ub_doc_table(doc, "<protocol");
    for (int column = 0; column < UB_SWITCH_COUNT; column++)
        ub_doc_column(doc, "<%s", ub_switch_table[column].flag);
    for (int i = 0; i < replay->protocol_count; i++) {
        const ub_protocol_result *protocol = ub_replay_listed(replay, i);
        char text[UB_SWITCH_TEXT_BYTES];
        ub_doc_row(doc, "%s", protocol->name);
        for (int column = 0; column < UB_SWITCH_COUNT; column++)
            ub_doc_cell(doc, "%s",
                        ub_switch_spell(ub_timed_layout(protocol)->switches,
                                        ub_switch_table + column, text));
    }
}

/* ---- The whole */

void ub_report_title(ub_document *doc, const ub_replay *replay, const char *badge, const char *noun)
{
    const char *routing = ub_routing_of(&replay->options.workload), *slash = strrchr(routing, '/');
    ub_doc_title(doc, badge, "%s of %s%s", noun, slash && slash[1] ? slash + 1 : routing,
                 replay->options.workload.trace ? "" : " routing");
}

static void add_results(ub_document *doc, const ub_replay *replay)
{
    if (!replay->machine.gpus.is_emulated)
        add_answer(doc, replay);
    ub_report_setting(doc, replay);
    ub_report_page_heading(doc, "Protocols");
    add_times(doc, replay);
    if (replay->machine.backend->is_simulated)
        ub_report_bands(doc, replay, 1);
    if (replay->has_faults)
        add_tail_changes(doc, replay);
    doc->visibility = UB_SHOW_IN_TEXT; /* a page draws them */
    if (replay->machine.backend->has_phases)
        add_phases(doc, replay);
    doc->visibility = UB_SHOW_ALWAYS;
    if (replay->explanation)
        ub_report_explanation(doc, replay);
    if (replay->has_controls)
        add_controls(doc, replay);
    doc->visibility = UB_SHOW_VERBOSE;
    if (ub_has_measured_error(&replay->machine))
        add_errors(doc, replay);
}

void ub_report_replay(ub_document *doc, const ub_replay *replay, int argc, char *const *argv)
{
    ub_report_title(doc, replay, ub_basis_of(&replay->machine), "Replay");
    if (replay->faults.serves_on) {
        ub_report_serving(doc, replay);
        if (replay->machine.backend->is_simulated)
            ub_report_bands(doc, replay, 1);
    } else if (ub_has_dead_rank(replay)) {
        ub_doc_paragraph(doc, "Under each protocol, every survivor timed out%s.",
                         replay->faults.death_ns ? "" : " and named each dead rank");
        ub_report_setting(doc, replay);
        add_timeouts(doc, replay);
    } else {
        add_results(doc, replay);
    }
    doc->visibility = UB_SHOW_VERBOSE;
    add_switches(doc, replay);
    doc->visibility = UB_SHOW_ON_PAGE;
    ub_doc_heading(doc, "What was assumed");
    ub_doc_paragraph(doc, "All times are %s. The routing is %s.", ub_basis_of(&replay->machine),
                     ub_routing_of(&replay->options.workload));
    ub_doc_notes(doc, &replay->notes);
    ub_doc_heading(doc, "To repeat it");
    ub_doc_command(doc, argc, argv);
}

void ub_report_unfinished(ub_document *doc, const ub_replay *replay)
{
    if (!replay->protocols[0].verified)
        return;
    if (replay->faults.serves_on) {
        ub_report_serving(doc, replay);
        return;
    }
    ub_report_setting(doc, replay);
    (ub_has_dead_rank(replay) ? add_timeouts : add_times)(doc, replay);
}
