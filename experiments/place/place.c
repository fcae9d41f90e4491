#include "experiments/place/place.h"

#include <math.h>
#include <stdlib.h>

#include "io/input.h"
#include "scheduler/placement/packing.h"
#include "traces/workload/placing.h"
#include "traces/workload/shape.h"

enum { DEFAULT_RANKS = 64 };

static const char default_system[] = "cm384";

/* The policies that are judged, ahead of the compared placement. */
static const int judged_policies[UB_COMPARED] = {
    [UB_CONTIGUOUS] = UB_PLACE_CONTIGUOUS, [UB_EPLB] = UB_PLACE_EPLB, [UB_OURS] = UB_PLACE_UBEP};

const char *ub_judged_name(int who)
{
    return who == UB_COMPARED ? "compared" : ub_policy_table[judged_policies[who]].name;
}

/* ---- scores ---- */

/* Far above rounding, and far below a row. */
#define EQUAL_WITHIN 1e-9

static double busiest_group(const ub_packing *p, const ub_grouping *grouping)
{
    double most = 0;
    for (int first = 0; first < p->ranks; first += grouping->ranks) {
        int size = ub_group_size(grouping, first / grouping->ranks, p->ranks);
        double load = 0;
        for (int rank = first; rank < first + size; rank++)
            load += p->rank_load[rank];
        most = fmax(most, load / size);
    }
    return most;
}

static double rows_staying(const ub_packing *p, const ub_grouping *grouping)
{
    double rows = 0;
    for (int slot = 0; slot < p->slots; slot++) {
        int expert = p->slot_expert[slot], group = slot / p->slots_per_rank / grouping->ranks;
        size_t first = (size_t)group * grouping->ranks;
        for (int i = 0; expert >= 0 && i < ub_group_size(grouping, group, p->ranks); i++)
            rows += p->demand->from[(first + i) * p->demand->experts + expert] / p->copies[expert];
    }
    return rows;
}

/* False if out of memory. */
static bool weigh(ub_place_score *score, const ub_demand *demand, const ub_hops *hops,
                  const int32_t *slot_expert, int slots_per_rank)
{
    ub_packing p;
    bool ok = ub_packing_open(&p, demand, slots_per_rank);
    if (ok)
        ub_packing_set(&p, slot_expert);
    double total = ub_demand_total(demand);
    for (int i = 0; ok && i < hops->count; i++) {
        const ub_grouping *grouping = &hops->groupings[i];
        score->busiest[i] = total > 0 ? busiest_group(&p, grouping) * p.ranks / total : NAN;
        score->leaving[i] =
            total > 0 && demand->from ? 1 - rows_staying(&p, grouping) / total : NAN;
    }
    ub_packing_close(&p);
    return ok;
}

ub_place_score ub_place_mean(const ub_place *place, int part, int who)
{
    ub_place_score mean = {0};
    int layers = 0;
    for (int row = 0; row < place->use.layer_count; row++) {
        const ub_place_score *score = &place->layers[row].scores[part][who];
        if (isnan(score->busiest[0]))
            continue;
        layers++;
        for (int i = 0; i < place->hops.count; i++) {
            mean.busiest[i] += score->busiest[i];
            mean.leaving[i] += score->leaving[i];
        }
    }
    for (int i = 0; i < place->hops.count; i++) {
        mean.busiest[i] = layers ? mean.busiest[i] / layers : NAN;
        mean.leaving[i] = layers ? mean.leaving[i] / layers : NAN;
    }
    return mean;
}

double ub_place_worst(const ub_place *place, int part, int who)
{
    double worst = NAN;
    for (int row = 0; row < place->use.layer_count; row++)
        worst = fmax(worst, place->layers[row].scores[part][who].busiest[0]);
    return worst;
}

ub_place_comparison ub_place_against_eplb(const ub_place *place, int part, int who)
{
    ub_place_comparison comparison = {0};
    double sum = 0, squares = 0;
    for (int row = 0; row < place->use.layer_count; row++) {
        const ub_place_score *scores = place->layers[row].scores[part];
        double excess = scores[who].busiest[0] - scores[UB_EPLB].busiest[0];
        if (isnan(excess))
            continue;
        excess = fabs(excess) > EQUAL_WITHIN ? excess : 0;
        comparison.lighter += excess < 0;
        comparison.equal += excess == 0;
        comparison.heavier += excess > 0;
        sum += excess;
        squares += excess * excess;
    }
    double layers = comparison.lighter + comparison.equal + comparison.heavier;
    double eplb = ub_place_mean(place, part, UB_EPLB).busiest[0];
    comparison.change = layers > 0 ? sum / layers / eplb : NAN;
    comparison.standard_error =
        layers > 1 ? sqrt(fmax(0, squares - sum * sum / layers) / (layers - 1) / layers) / eplb
                   : NAN;
    return comparison;
}

const char *ub_place_verdict(const ub_place_comparison *comparison)
{
    if (!comparison->lighter && !comparison->heavier)
        return "ties with";
    if (fabs(comparison->change) <= 2 * comparison->standard_error)
        return "cannot be told from";
    return comparison->change < 0 ? "beats" : "loses to";
}

/* ---- the inputs, the ranks and the slots ---- */

static bool blame_compared(const ub_place *place, ub_error *error)
{
    ub_error_prefix(error, "--compare %s", place->options.compare);
    return false;
}

/* If both the experts and the layers' numbers are open, one message asks for both. */
static bool read_trace(ub_place *place, ub_error *error)
{
    const ub_workload_options *work = &place->options.workload;
    bool is_read = ub_shape_read(&place->shape, &place->trace, work, &place->notes, error);
    bool lacks_experts = place->trace.experts_assumed || place->trace.may_count_slots;
    ub_error numbering;
    if (!place->file.path || (!is_read && !lacks_experts) ||
        ub_engine_number_layers(&place->file, &place->shape, &place->trace,
                                work->hints.model_layers, &numbering))
        return is_read;
    ub_error_prefix(&numbering, "%s%s--output", is_read ? "" : error->text,
                    is_read ? "" : ". And for ");
    *error = numbering;
    return false;
}

static bool read_inputs(ub_place *place, ub_error *error)
{
    const ub_place_options *options = &place->options;
    if (!ub_system_load(&place->system, options->system ? options->system : default_system,
                        options->settings, options->setting_count, error))
        return false;
    if (!options->system)
        ub_assume(&place->notes, "No --system: assumed %s.", default_system);
    if (options->compare && !ub_placement_map_load(&place->compared, options->compare, error))
        return blame_compared(place, error);
    return read_trace(place, error) &&
           ub_part_parse(&place->part, options->workload.fit, &place->trace, error);
}

static int assume_ranks(ub_place *place, int sources)
{
    int ranks = place->compared.ranks ? place->compared.ranks : sources;
    if (ranks) {
        ub_assume(&place->notes, "No --ranks: took the %d of the %s.", ranks,
                  place->compared.ranks ? "compared placement" : "trace");
        return ranks;
    }
    ranks = place->system.max_ranks < DEFAULT_RANKS ? place->system.max_ranks : DEFAULT_RANKS;
    ranks = place->shape.experts < ranks ? place->shape.experts : ranks;
    ub_assume(&place->notes, "No --ranks: assumed %d.", ranks);
    return ranks;
}

static bool choose_ranks(ub_place *place, ub_error *error)
{
    int given = place->options.workload.ranks, sources = ub_trace_ranks(&place->trace);
    if (!given && !sources && place->options.compare && !place->compared.ranks)
        return ub_bad_input(error,
                            "--compare %s: it does not say how many ranks it is for; give --ranks",
                            place->options.compare);
    place->ranks = given ? given : assume_ranks(place, sources);
    if (!ub_system_check_ranks(&place->system, place->ranks, error))
        return false;
    place->by_source = sources == place->ranks;
    if (sources && !place->by_source)
        ub_note(&place->notes,
                "The trace was recorded on %d rank%s, not %d, so its source ranks are not used.",
                sources, ub_plural(sources), place->ranks);
    place->hops = ub_hops_of(&place->system, place->ranks);
    if (!place->hops.count)
        place->hops = (ub_hops){1, {{.name = "rank", .ranks = 1}}};
    return true;
}

static bool list_layers(ub_place *place, ub_error *error)
{
    ub_map_use *use = &place->use;
    *use = (ub_map_use){&place->shape,  &place->trace,
                        place->numbers, 0,
                        place->ranks,   place->options.workload.hints.model_layers};
    place->layers = calloc((size_t)place->trace.layers, sizeof *place->layers);
    if (!place->layers)
        return ub_failed(error, "out of memory");
    for (int layer = 0; layer < place->trace.layers; layer++) {
        if (place->trace.dense[layer])
            continue;
        place->ours.row_of_layer[layer] = use->layer_count;
        place->layers[use->layer_count].layer = layer;
        place->numbers[use->layer_count++] = layer;
    }
    return !place->options.compare ||
           ub_placement_map_match(&place->compared, use, &place->notes, error) ||
           blame_compared(place, error);
}

/* The slots of a layer that the compared placement fills, rounded up to as many on each rank. */
static int slots_compared(const ub_place *place, int layer)
{
    const int32_t *slot_expert = ub_placement_map_row(&place->compared, layer);
    int filled = 0;
    for (int slot = 0; slot < place->compared.slots; slot++)
        filled += slot_expert[slot] >= 0;
    return (filled + place->ranks - 1) / place->ranks * place->ranks;
}

/* For a fair comparison each layer gets the compared placement's slots, unless --slots or an
 * engine's format asks for one number. */
static bool choose_slots(ub_place *place, ub_error *error)
{
    const ub_place_options *options = &place->options;
    int wanted = options->workload.slots, each, most = 0;
    for (int row = 0; options->compare && row < place->use.layer_count; row++) {
        place->layers[row].slots = slots_compared(place, place->numbers[row]);
        most = place->layers[row].slots > most ? place->layers[row].slots : most;
    }
    if (!ub_placing_divide(wanted ? wanted : most, place->shape.experts, place->ranks, &each,
                           error))
        return false;
    int slots = each * place->ranks, differing = 0;
    bool follows = options->compare && !wanted && !options->output;
    for (int row = 0; row < place->use.layer_count; row++) {
        differing += options->compare && place->layers[row].slots != slots;
        place->layers[row].slots = follows ? place->layers[row].slots : slots;
    }
    place->slots_vary = follows && differing;
    if (differing && !follows)
        ub_note(&place->notes,
                "In %d layer%s the compared placement does not fill %d slots, as the others do, so "
                "the comparison is not an even one.",
                differing, ub_plural(differing), slots);
    if (!wanted && !options->compare)
        ub_assume(&place->notes, "No --slots: assumed %d, the fewest; more would hold replicas.",
                  slots);
    return ub_placement_map_reserve(&place->ours, (uint64_t)place->use.layer_count, (uint64_t)slots,
                                    error) &&
           (!options->output ||
            ub_engine_check_slots(options->format, place->shape.experts, each, error));
}

/* ---- fitting and judging ---- */

/* Ours keeps each rank's experts in order. */
static bool has_duplicates(const int32_t *slot_expert, int slots, int slots_per_rank)
{
    for (int slot = 1; slot < slots; slot++)
        if (slot % slots_per_rank && slot_expert[slot] == slot_expert[slot - 1])
            return true;
    return false;
}

/* `scratch` has room for the layer's slots. Only our placement is kept. */
static bool fit_and_weigh(ub_place *place, ub_place_layer *layer, const ub_demand *demands,
                          int32_t *scratch)
{
    ub_placement_task task = {.demand = &demands[UB_FITTED],
                              .hops = &place->hops,
                              .slots_per_rank = layer->slots / place->ranks,
                              .forbids_duplicates = place->options.format == UB_FOR_VLLM_ASCEND};
    int32_t *ours = ub_placement_map_row(&place->ours, layer->layer);
    for (int who = 0; who < place->judged; who++) {
        int32_t *slot_expert = who == UB_OURS ? ours : scratch;
        int slots_per_rank = task.slots_per_rank;
        if (who == UB_COMPARED) {
            slot_expert = ub_placement_map_row(&place->compared, layer->layer);
            slots_per_rank = place->compared.slots / place->ranks;
        } else if (!ub_policy_table[judged_policies[who]].place(&task, slot_expert)) {
            return false;
        }
        for (int part = 0; part < place->parts; part++)
            if (!weigh(&layer->scores[part][who], &demands[part], &place->hops, slot_expert,
                       slots_per_rank))
                return false;
    }
    place->duplicate_layers += has_duplicates(ours, layer->slots, task.slots_per_rank);
    return true;
}

static bool place_layer(ub_place *place, ub_place_layer *layer)
{
    ub_demand demands[UB_PARTS];
    int32_t *scratch = calloc((size_t)layer->slots, sizeof *scratch);
    bool ok = scratch != NULL;
    for (int i = 0; i < UB_PARTS; i++) {
        ub_part part = {place->part.first, place->part.end, i == UB_HELD_OUT};
        demands[i] = (ub_demand){.experts = place->shape.experts, .ranks = place->ranks};
        ok =
            ok && ub_demand_count(&demands[i], &place->trace, part, layer->layer, place->by_source);
    }
    ok = ok && fit_and_weigh(place, layer, demands, scratch);
    for (int i = 0; i < UB_PARTS; i++)
        ub_demand_free(&demands[i]);
    free(scratch);
    return ok;
}

static bool check_traffic(ub_place *place, ub_error *error)
{
    for (int part = 0; part < place->parts; part++) {
        const char *name = part == UB_FITTED ? "fitted" : "held-out";
        int idle = 0;
        for (int row = 0; row < place->use.layer_count; row++)
            idle += isnan(place->layers[row].scores[part][UB_OURS].busiest[0]) != 0;
        if (idle == place->use.layer_count)
            return ub_bad_input(error, "%s: the %s part has no traffic; choose another --fit",
                                ub_input_name(place->options.workload.trace), name);
        if (idle)
            ub_note(&place->notes,
                    "The %s part has no traffic in %d layer%s, which its figures leave out.", name,
                    idle, ub_plural(idle));
    }
    return true;
}

static void note_results(ub_place *place)
{
    int duplicates = place->duplicate_layers,
        over = ub_place_against_eplb(place, UB_FITTED, UB_OURS).heavier;
    if (duplicates)
        ub_note(&place->notes,
                "In %d layer%s a rank holds an expert twice, as under EPLB; --format vllm-ascend "
                "rules that out.",
                duplicates, ub_plural(duplicates));
    if (over)
        ub_note(&place->notes,
                "In %d layer%s the busiest rank carries more than under EPLB, which there puts an "
                "expert twice on a rank. vllm-ascend cannot load that, so the bound gives way.",
                over, ub_plural(over));
    if (place->options.output && place->parts > 1)
        ub_note(&place->notes, "The placement written is fitted to one part; without --fit it "
                               "would use the whole trace.");
}

bool ub_place_run(ub_place *place, const ub_place_options *options, ub_error *error)
{
    *place = (ub_place){.options = *options,
                        .file = {.engine = options->format, .path = options->output},
                        .parts = options->workload.fit ? UB_PARTS : 1,
                        .judged = options->compare ? UB_MOST_JUDGED : UB_COMPARED};
    if (options->output && !ub_engine_check_name(options->format, options->output, error))
        return false;
    if (!read_inputs(place, error) || !choose_ranks(place, error) || !list_layers(place, error) ||
        !choose_slots(place, error))
        return false;
    for (int row = 0; row < place->use.layer_count; row++)
        if (!place_layer(place, &place->layers[row]))
            return ub_failed(error, "out of memory while placing layer %d", place->numbers[row]);
    if (!check_traffic(place, error))
        return false;
    if (options->output &&
        !ub_placement_map_write(&place->ours, &place->use, &place->file, &place->notes, error))
        return false;
    note_results(place);
    return true;
}

void ub_place_row(const ub_place *place, int layer, int32_t *slot_expert)
{
    const ub_placement_map *map = &place->ours;
    if (place->trace.dense[layer]) {
        ub_placement_plain_row(slot_expert, map->slots, place->shape.experts);
        return;
    }
    const int32_t *filled = ub_placement_map_row(map, layer);
    int each = map->slots / place->ranks;
    int used = place->layers[map->row_of_layer[layer]].slots / place->ranks;
    for (int slot = 0; slot < map->slots; slot++)
        slot_expert[slot] = slot % each < used ? *filled++ : -1;
}

void ub_place_close(ub_place *place)
{
    ub_notes_free(&place->notes);
    ub_trace_free(&place->trace);
    ub_placement_map_free(&place->ours);
    ub_placement_map_free(&place->compared);
    free(place->layers);
}
