#include "cli/replay/csv.h"

#include <math.h>

#include "cli/replay/serving.h"
#include "cli/replay/setting.h"
#include "experiments/replay/validity.h"

enum { CSV_SCHEMA = 1, DECIMALS = 6 };
enum {
    EARLY_SWITCHES = 6,
    RELEASED_SWITCHES = 8
}; /* the others came later, and stand where no column had to move */

typedef struct {
    char text[48];
} column_name;

static column_name name_of(int operation, const char *part, const char *unit)
{
    column_name name;
    snprintf(name.text, sizeof name.text, "%s_%s%s", ub_operation_names[operation], part, unit);
    return name;
}

static void put_if(ub_data_row *row, const char *name, bool is_known, double value, int decimals)
{
    ub_put_fixed(row, name, is_known ? value : NAN, decimals);
}

static void put_call(ub_data_row *row, const ub_replay *replay, const ub_protocol_result *protocol,
                     const ub_round_result *round)
{
    const ub_machine *machine = &replay->machine;
    const ub_workload *workload = &replay->workload;
    ub_put_whole(row, "schema", CSV_SCHEMA);
    ub_put_word(row, "protocol", protocol->name);
    ub_put_word(row, "backend", machine->backend->name);
    ub_put_text(row, "system", machine->system.name);
    ub_put_text(row, "basis", ub_basis_of(machine));
    ub_put_whole(row, "ranks", workload->ranks);
    ub_put_whole(row, "tokens", workload->tokens);
    ub_put_whole(row, "hidden", workload->hidden);
    ub_put_whole(row, "topk", workload->topk);
    ub_put_whole(row, "experts", workload->experts);
    ub_put_word(row, "dtype", ub_dtype_names[replay->dtype]);
    ub_put_whole(row, "layer", round->layer);
    ub_put_whole(row, "step", round->step);
    ub_put_bool(row, "verified", true); /* a call that fails its check ends the replay */
}

static void put_times(ub_data_row *row, const ub_replay *replay, const ub_round_result *round)
{
    const ub_backend *backend = replay->machine.backend;
    bool is_timed =
        replay->faults.serves_on ? round->stage != UB_DURING : !ub_has_dead_rank(replay);
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        const ub_measure *measure = round->operations + operation;
        put_if(row, name_of(operation, "us", "").text, is_timed, measure->time_us, DECIMALS);
        put_if(row, name_of(operation, "floor", "_us").text, is_timed && backend->is_simulated,
               measure->floor_us, DECIMALS);
        put_if(row, name_of(operation, "slowest_rank", "").text, is_timed, measure->slowest_rank,
               0);
        for (int phase = 0; phase < UB_PHASES; phase++)
            put_if(row, name_of(operation, ub_phase_names[phase], "_us").text,
                   is_timed && backend->has_phases, measure->phase_us[phase], DECIMALS);
    }
}

static void put_switches(ub_data_row *row, ub_switches switches, int first, int end)
{
    char text[UB_SWITCH_TEXT_BYTES];
    for (int i = first; i < end; i++)
        ub_put_word(row, ub_switch_table[i].name,
                    ub_switch_spell(switches, ub_switch_table + i, text));
}

/* What tells the rows of a sweep apart. */
static void put_setup(ub_data_row *row, const ub_replay *replay, const ub_group_layout *layout)
{
    const ub_machine_options *machine = &replay->options.machine;
    const ub_workload_options *work = &replay->options.workload;
    bool is_simulated = replay->machine.backend->is_simulated;
    put_switches(row, layout->switches, 0, EARLY_SWITCHES);
    ub_put_whole(row, "lanes", layout->shape.lanes);
    ub_put_whole(row, "slots", (long long)layout->shape.ranks * layout->shape.slots_per_rank);
    ub_put_whole(row, "seed", (long long)work->seed);
    ub_put_word(row, "network", is_simulated ? ub_network_names[replay->machine.network] : NULL);
    ub_put_text(row, "set", "");
    for (int i = 0; is_simulated && i < machine->setting_count; i++)
        ub_put_more(row, "%s%s", i ? " " : "", machine->settings[i]);
    ub_put_text(row, "routing", ub_routing_of(work));
    ub_put_text(row, "placement", work->placement ? work->placement : "contiguous");
    put_switches(row, layout->switches, EARLY_SWITCHES, RELEASED_SWITCHES);
    if (replay->options.switches.replicas != UB_UNSET) /* else older files could not be resumed */
        put_switches(row, layout->switches, RELEASED_SWITCHES, UB_SWITCH_COUNT);
}

static void put_validity(ub_data_row *row, const ub_replay *replay,
                         const ub_protocol_result *protocol)
{
    const ub_calibration *range = &replay->machine.system.calibration;
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        column_name name = name_of(operation, "range", "");
        if (!replay->machine.backend->is_simulated) {
            ub_put_null(row, name.text);
            continue;
        }
        ub_validity validity = ub_validity_of(replay, protocol, operation);
        ub_put_text(row, name.text, validity.is_inside ? "inside" : "outside: ");
        ub_put_more(row, "%s", validity.outside);
    }
    bool is_tested = ub_has_measured_error(&replay->machine) && range->test_rows;
    ub_put_real(row, "test_error", is_tested ? range->test_error / 100 : NAN, 6);
}

static bool any_replay(const ub_combinations *all, bool (*holds)(const ub_replay *replay))
{
    for (int i = 0; i < all->replay_count; i++)
        if (holds(all->replays + i))
            return true;
    return false;
}

static bool has_bands(const ub_replay *replay)
{
    return replay->machine.evidence && replay->machine.evidence->basis.count;
}

static void put_bands(ub_data_row *row, const ub_replay *replay, const ub_protocol_result *protocol)
{
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        ub_put_fixed(row, name_of(operation, "band", "").text,
                     has_bands(replay) ? ub_replay_band(replay, protocol, operation).width : NAN,
                     3);
}

/* A file without the window's columns cannot be resumed where it does. */
static bool cap_has_bearing(const ub_replay *replay)
{
    bool has_bearing = replay->options.max_window_mib != 0;
    for (int i = 0; i < replay->protocol_count; i++)
        has_bearing |= ub_streams(replay->protocols + i);
    return has_bearing;
}

static void put_window(ub_data_row *row, const ub_replay *replay,
                       const ub_protocol_result *protocol)
{
    int64_t mib = replay->options.max_window_mib;
    if (mib > 0)
        ub_put_whole(row, "max_window_mib", mib);
    else
        ub_put_word(row, "max_window_mib", mib ? "unbounded" : "default");
    put_if(row, "streams_above_tokens", ub_streams(protocol),
           ub_timed_layout(protocol)->shape.window_tokens, 0);
}

static void put_faults(ub_data_row *row, const ub_replay *replay,
                       const ub_protocol_result *protocol, const ub_round_result *round)
{
    const ub_fault_options *given = &replay->options.faults;
    const char *before = "";
    ub_put_text(row, "faults", "");
    for (int flag = 0; flag < UB_FAULT_FLAGS; flag++)
        for (int i = 0; i < given->counts[flag]; i++, before = " ")
            ub_put_more(row, "%s%s=%s", before, ub_fault_flag_names[flag], given->values[flag][i]);
    if (given->die_at)
        ub_put_more(row, " die-at=%s", given->die_at);
    if (given->serves_on)
        ub_put_more(row, " serve-on");
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        ub_put_fixed(row, name_of(operation, "without_faults", "_us").text,
                     round->healthy_us[operation], DECIMALS);

    /* Only a protocol's first call meets the dead rank. */
    bool timed_out = ub_has_dead_rank(replay) && protocol->calls <= 1;
    const ub_timeouts *timeouts = &protocol->timeouts;
    ub_timeout_words words = ub_say_timeouts(replay, timeouts);
    int timeout_s = replay->faulty.timeout_ms / 1000;
    put_if(row, "survivors", timed_out, timeouts->survivors, 0);
    put_if(row, "gave_up", timed_out, timeouts->gave_up, 0);
    ub_put_text(row, "named", timed_out ? words.named : NULL);
    ub_put_text(row, "gave_up_in", timed_out ? words.steps : NULL);
    put_if(row, "timeout_s", timed_out, timeout_s, 0);
    put_if(row, "gave_up_after_us", timed_out, timeouts->longest_us, DECIMALS);
    if (given->serves_on)
        ub_put_word(row, "stage", ub_stage_names[round->stage]);
}

ub_data_row ub_call_row(const ub_combinations *all, const ub_replay *replay,
                        const ub_protocol_result *protocol, const ub_round_result *round)
{
    ub_data_row row = {0};
    char inputs[24]; /* The x keeps a spreadsheet from taking it for a number. */
    snprintf(inputs, sizeof inputs, "x%016llx", (unsigned long long)round->inputs);
    put_call(&row, replay, protocol, round);
    put_times(&row, replay, round);
    put_setup(&row, replay, ub_timed_layout(protocol));
    put_validity(&row, replay, protocol);
    ub_put_word(&row, "inputs", round->inputs ? inputs : NULL);
    if (any_replay(all, cap_has_bearing))
        put_window(&row, replay, protocol);
    if (replay->has_faults)
        put_faults(&row, replay, protocol, round);
    if (any_replay(all, has_bands))
        put_bands(&row, replay, protocol);
    if (all->systems_share_name)
        ub_put_text(&row, "system_file", replay->options.machine.system);
    return row;
}
