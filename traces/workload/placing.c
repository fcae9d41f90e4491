#include "traces/workload/placing.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "io/input.h"
#include "scheduler/placement.h"
#include "scheduler/placement/policies.h"
#include "traces/placement/demand.h"

/* ---- the policies ---- */

static bool place_contiguous(const ub_placement_task *task, int32_t *slot_expert)
{
    const ub_demand *demand = task->demand;
    ub_place_contiguous(demand->experts, demand->ranks, task->slots_per_rank, slot_expert);
    return true;
}

static bool place_balanced(const ub_placement_task *task, int32_t *slot_expert)
{
    const ub_demand *demand = task->demand;
    return ub_place_balanced(demand->load, demand->experts, demand->ranks, task->slots_per_rank,
                             slot_expert);
}

static bool place_eplb(const ub_placement_task *task, int32_t *slot_expert)
{
    return ub_place_eplb(task->demand, task->slots_per_rank, slot_expert);
}

static bool place_ubep(const ub_placement_task *task, int32_t *slot_expert)
{
    return ub_place_ubep(task->demand, task->hops, task->slots_per_rank, task->forbids_duplicates,
                         slot_expert);
}

const ub_placement_policy ub_policy_table[] = {
    [UB_PLACE_CONTIGUOUS] = {"contiguous", .place = place_contiguous},
    [UB_PLACE_BALANCED] = {"balanced", place_balanced, .reads_load = true, .follows_batches = true},
    [UB_PLACE_EPLB] = {"eplb", place_eplb, .reads_load = true, .fills_all_slots = true},
    [UB_PLACE_UBEP] = {"ubep", place_ubep, .reads_load = true, .reads_sources = true,
                       .fills_all_slots = true},
    [UB_PLACE_FROM_FILE] = {.fills_all_slots = true},
};

ub_names ub_policy_names(void)
{
    ub_names names = {0};
    for (const ub_placement_policy *policy = ub_policy_table; policy->name; policy++)
        ub_names_add(&names, policy->name);
    return names;
}

/* ---- a workload's placement ---- */

static const ub_placement_policy *policy_of(const ub_placing *placing)
{
    return ub_policy_table + placing->policy;
}

static bool is_fitted(const ub_placing *placing)
{
    return policy_of(placing)->reads_load;
}

static bool blame(const char *placement, ub_error *error)
{
    ub_error_prefix(error, "--placement %s", placement);
    return false;
}

static bool find_policy(ub_placing *placing, const char *placement, ub_error *error)
{
    for (placing->policy = 0; placing->policy < UB_PLACE_FROM_FILE; placing->policy++)
        if (!placement || !strcasecmp(placement, policy_of(placing)->name))
            return true;
    if (!ub_input_is_stdin(placement) && access(placement, F_OK) != 0)
        return ub_bad_input(error,
                            "unknown placement \"%s\", and no such file; give %s or the path of a "
                            "placement",
                            placement, ub_join(ub_policy_names().items, ", ", ", ").text);
    return ub_placement_map_load(&placing->map, placement, error) || blame(placement, error);
}

bool ub_placing_check_name(const char *placement, ub_error *error)
{
    ub_placing placing = {0};
    bool ok = find_policy(&placing, placement, error);
    ub_placing_free(&placing);
    return ok;
}

static bool choose_policy(ub_placing *placing, const char *placement, const ub_map_use *use,
                          ub_notes *notes, ub_error *error)
{
    return find_policy(placing, placement, error) &&
           (placing->policy != UB_PLACE_FROM_FILE ||
            ub_placement_map_match(&placing->map, use, notes, error) || blame(placement, error));
}

bool ub_placing_divide(int wanted, int experts, int ranks, int *slots_per_rank, ub_error *error)
{
    int64_t fewest = ((int64_t)experts + ranks - 1) / ranks * ranks;
    int64_t slots = wanted ? wanted : fewest;
    if (slots < experts)
        return ub_bad_input(error,
                            "--slots %" PRId64 " cannot hold %d experts; it counts the slots of "
                            "all ranks, so give %" PRId64 " or more",
                            slots, experts, fewest);
    if (slots % ranks)
        return ub_bad_input(error,
                            "--slots %" PRId64 " does not divide among %d ranks; give a multiple, "
                            "such as %" PRId64,
                            slots, ranks, (slots / ranks + 1) * ranks);
    if (slots > UB_WORKLOAD_MAX_SLOTS || slots / ranks > UB_WORKLOAD_MAX_SLOTS_PER_RANK)
        return ub_bad_input(error,
                            "%" PRId64 " slots on %d rank%s are over the limit of %d in all and %d "
                            "a rank; lower --slots, --experts or --ranks",
                            slots, ranks, ub_plural(ranks), UB_WORKLOAD_MAX_SLOTS,
                            UB_WORKLOAD_MAX_SLOTS_PER_RANK);
    *slots_per_rank = (int)(slots / ranks);
    return true;
}

static bool count_slots(const ub_placing *placing, ub_workload *w,
                        const ub_workload_options *options, ub_error *error)
{
    int slots = placing->policy == UB_PLACE_FROM_FILE ? placing->map.slots : options->slots;
    if (options->slots && options->slots != slots)
        return ub_bad_input(error, "--slots is %d, but %s has %d; leave --slots out",
                            options->slots, options->placement, slots);
    return ub_placing_divide(slots, w->experts, w->ranks, &w->slots_per_rank, error);
}

static bool fit(const ub_placing *placing, const ub_demand *demand, int slots_per_rank,
                int32_t *slot_expert)
{
    ub_placement_task task = {demand, &placing->hops, slots_per_rank, false};
    return policy_of(placing)->place(&task, slot_expert);
}

static bool fit_to_trace(ub_placing *placing, const ub_workload *w, const ub_trace *trace,
                         ub_part part, ub_error *error)
{
    ub_placement_map *map = &placing->map;
    if (!ub_placement_map_reserve(map, (uint64_t)w->layer_count,
                                  (uint64_t)w->ranks * w->slots_per_rank, error))
        return false;
    bool ok = true,
         by_source = policy_of(placing)->reads_sources && ub_trace_ranks(trace) == w->ranks;
    for (int row = 0; ok && row < w->layer_count; row++) {
        int layer = w->layers[row];
        map->row_of_layer[layer] = row;
        ub_demand demand = {.experts = w->experts, .ranks = w->ranks};
        ok = ub_demand_count(&demand, trace, part, layer, by_source) &&
             fit(placing, &demand, w->slots_per_rank, ub_placement_map_row(map, layer));
        ub_demand_free(&demand);
    }
    return ok || ub_failed(error, "out of memory while fitting the placement");
}

static bool use_trace(ub_placing *placing, const ub_workload *w, const char *fit_text,
                      ub_trace *trace, ub_notes *notes, ub_error *error)
{
    ub_part part;
    if (!ub_part_parse(&part, fit_text, trace, error))
        return false;
    bool fits_now = is_fitted(placing) && (fit_text || !policy_of(placing)->follows_batches);
    if (fits_now && !fit_to_trace(placing, w, trace, part, error))
        return false;
    if (!fit_text)
        return true;
    ub_part_remove(part, trace);
    ub_note(notes, "%s %ss %d-%d; only the other %d are replayed.",
            fits_now ? "The placement is fitted to"
                     : "The placement needs no fitting, so --fit leaves out",
            ub_part_unit(trace), part.first, part.end - 1, ub_part_length(trace));
    return true;
}

bool ub_placing_plan(ub_placing *placing, ub_workload *w, const ub_workload_options *options,
                     const ub_model *shape, ub_trace *trace, ub_notes *notes, ub_error *error)
{
    if (options->fit && !options->trace)
        return ub_bad_input(
            error, "--fit divides a trace, and none was given; 'ubep trace generate' writes one");
    placing->hops = options->hops;
    ub_map_use use = {shape,    options->trace ? trace : NULL, w->layers, w->layer_count,
                      w->ranks, options->hints.model_layers};
    return choose_policy(placing, options->placement, &use, notes, error) &&
           count_slots(placing, w, options, error) &&
           (!options->trace || use_trace(placing, w, options->fit, trace, notes, error));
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
    bool fills_all = policy_of(placing)->fills_all_slots;
    int usable = fills_all || w->slots_per_rank < w->experts ? w->slots_per_rank : w->experts;
    int spare = w->ranks * usable - w->experts;
    if (!options->placement)
        ub_assume(notes, "Placed the experts in order, %d a rank; --placement changes that.",
                  usable);
    if (is_fitted(placing) && routing_follows)
        ub_note(notes,
                "The placement is fitted to equal loads, since balanced routing follows it.");
    else if (is_fitted(placing) && !options->fit)
        ub_note(notes, "The placement is fitted to the very tokens replayed, which flatters it%s.",
                options->trace ? "; --fit keeps them apart" : "");
    if (placing->policy != UB_PLACE_FROM_FILE && spare > 0)
        ub_assume(notes, "Filled %d spare slot%s with replicas of %s.", spare, ub_plural(spare),
                  is_fitted(placing) ? "the busiest experts"
                                     : "the experts in order, regardless of load");
    if (usable < w->slots_per_rank)
        ub_note(notes, "Each rank holds every expert once and leaves %d slot%s empty.",
                w->slots_per_rank - usable, ub_plural(w->slots_per_rank - usable));
    if (has_replicas(placing, w))
        ub_assume(notes,
                  "A token picks among an expert's copies by (source rank + token) mod copies.");
}

bool ub_placing_needs_load(const ub_placing *placing)
{
    return is_fitted(placing) && !placing->map.rows;
}

bool ub_placing_fill(const ub_placing *placing, const ub_workload *w, int layer, uint64_t *load,
                     int32_t *slot_expert)
{
    const ub_placement_map *map = &placing->map;
    if (map->rows) {
        memcpy(slot_expert, ub_placement_map_row(map, layer), map->slots * sizeof *slot_expert);
        return true;
    }
    ub_demand demand = {.experts = w->experts, .ranks = w->ranks};
    demand.load = load;
    return fit(placing, &demand, w->slots_per_rank, slot_expert);
}

void ub_placing_free(ub_placing *placing)
{
    ub_placement_map_free(&placing->map);
}
