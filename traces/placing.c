#include "traces/placing.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "scheduler/placement.h"
#include "traces/input.h"

static bool choose_policy(ub_placing *placing, const ub_workload *w, const char *placement,
                          const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    if (!placement || !strcasecmp(placement, "contiguous")) {
        placing->policy = UB_PLACE_CONTIGUOUS;
        return true;
    }
    if (!strcasecmp(placement, "balanced")) {
        placing->policy = UB_PLACE_BALANCED;
        return true;
    }
    if (access(placement, F_OK) != 0)
        return ub_bad_input(error,
                            "unknown placement \"%s\", and no such file; give contiguous, balanced "
                            "or the path of a JSON map",
                            placement);
    placing->policy = UB_PLACE_FROM_FILE;
    return ub_placement_map_read(&placing->map, placement, w, trace, notes, error);
}

static bool count_slots(const ub_placing *placing, ub_workload *w,
                        const ub_workload_options *options, ub_error *error)
{
    int64_t fewest = ((int64_t)w->experts + w->ranks - 1) / w->ranks * w->ranks;
    int64_t slots = options->slots ? options->slots : fewest;
    if (placing->policy == UB_PLACE_FROM_FILE) {
        slots = placing->map.slots;
        if (options->slots && options->slots != slots)
            return ub_bad_input(error, "--slots is %d, but %s has %" PRId64 "; leave --slots out",
                                options->slots, options->placement, slots);
        if (slots % w->ranks)
            return ub_bad_input(error,
                                "--placement %s: its %" PRId64 " slots do not divide among %d "
                                "ranks; give the --ranks that it was made for",
                                options->placement, slots, w->ranks);
    }
    if (slots < w->experts)
        return ub_bad_input(error,
                            "--slots %" PRId64 " cannot hold %d experts; it counts the slots of "
                            "all ranks, so give %" PRId64 " or more",
                            slots, w->experts, fewest);
    if (slots % w->ranks)
        return ub_bad_input(error,
                            "--slots %" PRId64 " does not divide among %d ranks; give a multiple, "
                            "such as %" PRId64,
                            slots, w->ranks, (slots / w->ranks + 1) * w->ranks);
    if (slots > UB_WORKLOAD_MAX_SLOTS || slots / w->ranks > UB_WORKLOAD_MAX_SLOTS_PER_RANK)
        return ub_bad_input(error,
                            "%" PRId64 " slots on %d rank%s are over the limit of %d in all and %d "
                            "a rank; lower --slots, --experts or --ranks",
                            slots, w->ranks, ub_plural(w->ranks), UB_WORKLOAD_MAX_SLOTS,
                            UB_WORKLOAD_MAX_SLOTS_PER_RANK);
    w->slots_per_rank = (int)(slots / w->ranks);
    return true;
}

static bool has_replicas(const ub_placing *placing, const ub_workload *w)
{
    if (placing->policy != UB_PLACE_FROM_FILE)
        return w->ranks > 1 && w->ranks * w->slots_per_rank > w->experts;
    for (int i = 0; i < w->layer_count; i++) {
        const int32_t *slot_expert = ub_placement_map_row(&placing->map, w->layers[i]);
        int filled = 0;
        for (int slot = 0; slot < placing->map.slots; slot++)
            filled += slot_expert[slot] >= 0;
        if (filled > w->experts)
            return true;
    }
    return false;
}

void ub_placing_note(const ub_placing *placing, const ub_workload *w,
                     const ub_workload_options *options, bool routing_follows, ub_notes *notes)
{
    ub_placement_policy policy = placing->policy;
    int usable = w->slots_per_rank < w->experts ? w->slots_per_rank : w->experts;
    int spare = w->ranks * usable - w->experts;
    if (!options->placement)
        ub_note(notes, "Placed the experts in order, %d a rank; --placement changes that.", usable);
    if (policy == UB_PLACE_BALANCED && routing_follows)
        ub_note(notes,
                "The placement is fitted to equal loads, since balanced routing follows it.");
    else if (policy == UB_PLACE_BALANCED)
        ub_note(notes, "The placement is fitted to the very tokens replayed, which flatters it.");
    if (policy != UB_PLACE_FROM_FILE && spare > 0)
        ub_note(notes, "Filled %d spare slot%s with replicas of %s.", spare, ub_plural(spare),
                policy == UB_PLACE_BALANCED ? "the busiest experts"
                                            : "the experts in order, regardless of load");
    if (policy != UB_PLACE_FROM_FILE && usable < w->slots_per_rank)
        ub_note(notes, "Each rank holds every expert once and leaves %d slot%s empty.",
                w->slots_per_rank - usable, ub_plural(w->slots_per_rank - usable));
    if (has_replicas(placing, w))
        ub_note(notes,
                "A token picks among an expert's copies by (source rank + token) mod copies.");
}

bool ub_placing_plan(ub_placing *placing, ub_workload *w, const ub_workload_options *options,
                     const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    return choose_policy(placing, w, options->placement, trace, notes, error) &&
           count_slots(placing, w, options, error);
}

bool ub_placing_needs_load(const ub_placing *placing)
{
    return placing->policy == UB_PLACE_BALANCED;
}

bool ub_placing_fill(const ub_placing *placing, const ub_workload *w, int layer,
                     const uint64_t *load, int32_t *slot_expert)
{
    const ub_placement_map *map = &placing->map;
    if (placing->policy == UB_PLACE_BALANCED)
        return ub_place_balanced(load, w->experts, w->ranks, w->slots_per_rank, slot_expert);
    if (placing->policy == UB_PLACE_FROM_FILE)
        memcpy(slot_expert, ub_placement_map_row(map, layer), map->slots * sizeof *slot_expert);
    else
        ub_place_contiguous(w->experts, w->ranks, w->slots_per_rank, slot_expert);
    return true;
}

void ub_placing_free(ub_placing *placing)
{
    ub_placement_map_free(&placing->map);
}
