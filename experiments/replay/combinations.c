#include "experiments/replay/combinations.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "io/input.h"
#include "traces/workload/placing.h"
#include "traces/workload/workload.h"

enum { MAX_CALLS = 10000000 };

const char *const ub_axis_names[UB_AXES] = {"system", "ranks", "tokens", "placement"};

/* ---- Names */

const char *ub_name_on_axis(const ub_combinations *all, int axis, int place)
{
    return axis == UB_AXIS_SYSTEM && !all->systems_share_name ? all->systems.items[place].text
                                                              : all->axes[axis].names.items[place];
}

ub_caption ub_say_combination(const ub_combinations *all, const ub_combination *item, int axes)
{
    static const char *const nouns[UB_AXES] = {"", "rank", "token", " placement"};
    ub_caption label = {""};
    for (int axis = 0; axis < UB_AXES; axis++) {
        if (!(axes >> axis & 1) || !ub_is_swept(all, axis))
            continue;
        const int *numbers = all->axes[axis].numbers.items;
        size_t used = strlen(label.text), room = sizeof label.text - used;
        const char *before = used ? ", " : "";
        int place = item->at[axis];
        if (numbers)
            snprintf(label.text + used, room, "%s%d %s%s", before, numbers[place], nouns[axis],
                     ub_plural(numbers[place]));
        else
            snprintf(label.text + used, room, "%s%.200s%s", before,
                     ub_name_on_axis(all, axis, place), nouns[axis]);
    }
    return label;
}

/* ---- Notes */

static bool says(const ub_combination *item, const char *text, bool is_refusal)
{
    if (!item->replay)
        return is_refusal && strcmp(item->refusal.text, text) == 0;
    for (int i = 0; !is_refusal && i < item->replay->notes.count; i++)
        if (strcmp(item->replay->notes.lines[i], text) == 0)
            return true;
    return false;
}

/* The fewest axes such that every combination with `item`'s values on them says the same. A plain
 * note has no bearing on those that were left out. */
static int axes_of_note(const ub_combinations *all, const ub_combination *item, const char *text)
{
    bool is_refusal = !item->replay, is_too_wide[UB_ALL_AXES + 1] = {false};
    for (const ub_combination *other = all->items; other < all->items + all->count; other++) {
        if (says(other, text, is_refusal) || (!is_refusal && !other->replay))
            continue;
        for (int axes = 0, shared = ub_shared_axes(item, other); axes < UB_ALL_AXES; axes++)
            is_too_wide[axes] |= (shared & axes) == axes;
    }
    int fewest = UB_ALL_AXES;
    for (int axes = 0; axes < UB_ALL_AXES; axes++)
        if (!is_too_wide[axes] && __builtin_popcount(axes) < __builtin_popcount(fewest))
            fewest = axes;
    return fewest;
}

static void gather_notes(ub_combinations *all, const ub_combination *item)
{
    if (!item->replay) {
        const char *text = item->refusal.text;
        ub_note(&all->notes, "Left out %s: %s.",
                ub_say_combination(all, item, axes_of_note(all, item, text)).text, text);
        return;
    }
    const ub_notes *notes = &item->replay->notes;
    for (int i = 0; i < notes->count; i++) {
        ub_caption where = ub_say_combination(all, item, axes_of_note(all, item, notes->lines[i]));
        (notes->is_assumption[i] ? ub_assume : ub_note)(&all->notes, "%s%s%s", where.text,
                                                        *where.text ? ": " : "", notes->lines[i]);
    }
}

/* ---- What is wrong whatever the combination, and so must not be merely left out */

static bool check_rereadable(const ub_combinations *all, int axis, ub_error *error)
{
    UB_EACH (name, all->axes[axis].names) {
        struct stat status;
        if (ub_input_is_stdin(*name) || (stat(*name, &status) == 0 && S_ISFIFO(status.st_mode)))
            return ub_bad_input(error,
                                "a sweep reads --%s for each combination; give a file, not a pipe",
                                ub_axis_names[axis]);
    }
    return true;
}

static bool check_systems(ub_combinations *all, const ub_machine_options *machine, ub_error *error)
{
    const ub_backend *backend = ub_backend_table + machine->backend;
    const ub_axis_values *given = all->axes + UB_AXIS_SYSTEM;
    if (!backend->is_simulated && !backend->is_on_gpus)
        return !ub_is_swept(all, UB_AXIS_SYSTEM) ||
               ub_bad_input(error, "--system has no effect on %s, so it takes no list there",
                            backend->place);
    if (!UB_LIST_RESERVE(all->systems, given->names.count))
        return ub_failed(error, "out of memory");
    UB_EACH (name, given->names) {
        ub_system system;
        if (!machine->providers->load_system(&system, *name, machine->settings,
                                             machine->setting_count, error))
            return false;
        UB_EACH (earlier, all->systems)
            all->systems_share_name |= strcmp(earlier->text, system.name) == 0;
        ub_caption *own = all->systems.items + all->systems.count++;
        snprintf(own->text, sizeof own->text, "%s", system.name);
    }
    return true;
}

static bool check_shared_input(ub_combinations *all, const ub_replay_options *options,
                               ub_error *error)
{
    if (!check_rereadable(all, UB_AXIS_SYSTEM, error) ||
        !check_rereadable(all, UB_AXIS_PLACEMENT, error) ||
        !check_systems(all, &options->machine, error))
        return false;
    UB_EACH (name, all->axes[UB_AXIS_PLACEMENT].names)
        if (!ub_placing_check_name(*name, error))
            return false;
    return ub_reading_open(&all->reading, &options->workload, error);
}

/* ---- The replays */

static bool list_combinations(ub_combinations *all, ub_error *error)
{
    double count = 1;
    for (int axis = 0; axis < UB_AXES; axis++)
        count *= ub_axis_length(all, axis);
    if (count > UB_MAX_COMBINATIONS)
        return ub_bad_input(error, "the lists make %.0f combinations; the most is %d", count,
                            UB_MAX_COMBINATIONS);
    all->items = calloc((size_t)count, sizeof *all->items);
    all->replays = calloc((size_t)count, sizeof *all->replays);
    if (!all->items || !all->replays)
        return ub_failed(error, "out of memory");
    all->count = (int)count;
    for (int i = 0; i < all->count; i++)
        for (int axis = UB_AXES - 1, rest = i; axis >= 0; rest /= ub_axis_length(all, axis--))
            all->items[i].at[axis] = rest % ub_axis_length(all, axis);
    return true;
}

static int number_of(const ub_combinations *all, const ub_combination *item, int axis)
{
    return all->axes[axis].numbers.count ? all->axes[axis].numbers.items[item->at[axis]] : 0;
}

static const char *name_of(const ub_combinations *all, const ub_combination *item, int axis)
{
    return all->axes[axis].names.count ? all->axes[axis].names.items[item->at[axis]] : NULL;
}

/* Fails only for another cause than bad input. */
static bool settle(ub_combinations *all, ub_combination *item, ub_replay_options options,
                   ub_error *error)
{
    options.machine.system = name_of(all, item, UB_AXIS_SYSTEM);
    options.machine.ranks = number_of(all, item, UB_AXIS_RANKS);
    options.workload.tokens = number_of(all, item, UB_AXIS_TOKENS);
    options.workload.placement = name_of(all, item, UB_AXIS_PLACEMENT);
    if (ub_is_sweep(all)) {
        item->label = ub_say_combination(all, item, UB_ALL_AXES);
        options.label = item->label.text;
        options.workload.reading = &all->reading;
    }
    ub_replay *replay = all->replays + all->replay_count;
    if (ub_replay_settle(replay, &options, &item->refusal)) {
        item->replay = replay;
        all->replay_count++;
        return true;
    }
    ub_replay_close(replay);
    *error = item->refusal;
    return error->status == UB_BAD_INPUT;
}

static bool refuse_all(const ub_combinations *all, ub_error *error)
{
    const ub_combination *first = all->items;
    *error = first->refusal;
    if (axes_of_note(all, first, first->refusal.text))
        ub_error_prefix(error, "no combination can run; %s", first->label.text);
    return false;
}

/* A want of memory leaves nothing out, since the rows would then depend on the host. */
static bool fit_in_memory(ub_combinations *all, ub_error *error)
{
    for (ub_replay *replay = all->replays; replay < all->replays + all->replay_count; replay++) {
        all->calls += ub_total_calls(replay);
        if (ub_is_sweep(all) && all->calls > MAX_CALLS)
            return ub_bad_input(error,
                                "the sweep makes over %d calls; give shorter lists, or fewer "
                                "--layers or --steps",
                                MAX_CALLS);
        if (ub_replay_fit_in_memory(replay, error))
            continue;
        if (replay->options.label)
            ub_error_prefix(error, "%s", replay->options.label);
        return false;
    }
    return true;
}

bool ub_combinations_open(ub_combinations *all, const ub_replay_options *options, ub_error *error)
{
    if (!list_combinations(all, error) ||
        (ub_is_sweep(all) && !check_shared_input(all, options, error)))
        return false;
    for (int i = 0; i < all->count; i++)
        if (!settle(all, all->items + i, *options, error))
            return false;
    if (!all->replay_count)
        return refuse_all(all, error);
    if (!fit_in_memory(all, error))
        return false;
    for (int i = 0; ub_is_sweep(all) && i < all->count; i++)
        gather_notes(all, all->items + i);
    return true;
}

void ub_combinations_close(ub_combinations *all)
{
    for (int i = 0; i < all->replay_count; i++)
        ub_replay_close(all->replays + i);
    for (ub_axis_values *axis = all->axes; axis < all->axes + UB_AXES; axis++) {
        UB_EACH (name, axis->names)
            free(*name);
        free(axis->names.items);
        free(axis->numbers.items);
    }
    ub_reading_close(&all->reading);
    ub_notes_free(&all->notes);
    free(all->systems.items);
    free(all->replays);
    free(all->items);
}
