/* Some tools number all layers and some only the MoE layers. This tells which, or refuses. */
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/placement/map.h"
#include "traces/shape.h"

enum { NO_ROW = -1 };

static void match_moe_layers(ub_placement_map *map, const ub_trace *trace)
{
    for (int layer = 0, row = 0; layer < trace->layers && row < map->rows; layer++)
        if (!trace->dense[layer])
            map->row_of_layer[layer] = row++;
}

/* `first` is the map's number for layer 0. */
static void match_numbers(ub_placement_map *map, int first)
{
    for (int row = 0; row < map->rows; row++) {
        int layer = (map->kind == UB_ROWS_NUMBERED ? map->number[row] : row) - first;
        if (layer >= 0)
            map->row_of_layer[layer] = row;
    }
}

/* Whether the numbers are those of the trace's MoE layers, moved by `shift`. */
static bool is_shifted(const ub_placement_map *map, const ub_trace *trace, int *shift)
{
    for (int layer = 0, row = 0; map->rows == trace->moe_layers && layer < trace->layers; layer++) {
        if (trace->dense[layer])
            continue;
        if (row == 0)
            *shift = map->number[0] - layer;
        if (map->number[row++] != layer + *shift)
            return false;
    }
    return map->rows == trace->moe_layers;
}

static bool match_numbered(ub_placement_map *map, const ub_map_use *use, ub_notes *notes,
                           ub_error *error)
{
    const ub_trace *trace = use->trace;
    int first = ub_shape_first_layer(use->shape, trace);
    int least = map->number[0], most = map->number[map->rows - 1];
    bool counts_all =
        trace->dense[0] || (use->shape->layers && first + trace->layers >= use->shape->layers);
    int shift = first;
    /* With the model's numbers known, only a count from 0 can be another numbering. */
    bool shifted = is_shifted(map, trace, &shift) && (!counts_all || least == 0);
    if (!shifted && !counts_all)
        return ub_bad_input(error,
                            "it has %d layer%s, numbered %d to %d, and the trace has %d; give the "
                            "--model, which tells how they match",
                            map->rows, ub_plural(map->rows), least, most, trace->layers);
    shift = shifted ? shift : first;
    match_numbers(map, shift);
    if (shift)
        ub_note(notes, "Took the placement's layer %d for the trace's layer %d, and so on.",
                use->layers[0] + shift, use->layers[0]);
    else
        ub_note(notes, "Took the placement's layer numbers for the trace's own.");
    return true;
}

static bool match_by_count(ub_placement_map *map, const ub_map_use *use, ub_notes *notes,
                           ub_error *error)
{
    const ub_trace *trace = use->trace;
    int first = ub_shape_first_layer(use->shape, trace), model_layers = use->shape->layers;
    bool moe_only = map->kind == UB_ROWS_OF_MOE_LAYERS;
    bool has_draft_row = moe_only && map->rows == trace->moe_layers + 1;
    bool lacks_draft_row = map->rows == model_layers && first + trace->layers == model_layers + 1;
    if (!moe_only && (map->rows == first + trace->layers || lacks_draft_row)) {
        match_numbers(map, first);
        ub_note(notes, "Took the placement's %d rows for all layers%s.", map->rows,
                first || trace->moe_layers < trace->layers ? ", dense ones included" : "");
        return true;
    }
    if (map->rows != trace->moe_layers && !has_draft_row)
        return ub_bad_input(error,
                            "it has %d rows, but the trace has %d layers, %d of them MoE; give %s"
                            "a row per MoE layer, or one row for all%s",
                            map->rows, trace->layers, trace->moe_layers,
                            moe_only ? "" : "a row per layer, ",
                            moe_only || model_layers ? ""
                                                     : ". If the trace leaves dense layers out, "
                                                       "give its --model");
    match_moe_layers(map, trace);
    ub_note(notes, "Took the placement's %d rows for the trace's MoE layers, in order%s.",
            map->rows, has_draft_row ? ", and one draft layer after them" : "");
    return true;
}

static bool match_layers(ub_placement_map *map, const ub_map_use *use, ub_notes *notes,
                         ub_error *error)
{
    bool serves_all = map->rows == 1 && map->kind != UB_ROWS_NUMBERED;
    for (int layer = 0; layer < UB_WORKLOAD_MAX_LAYERS; layer++)
        map->row_of_layer[layer] = serves_all ? 0 : NO_ROW;
    if (serves_all && use->layer_count > 1)
        ub_note(notes, "The placement's one row serves every layer.");
    if (serves_all)
        return true;
    if (!use->trace) {
        match_numbers(map, 0);
        return true;
    }
    return map->kind == UB_ROWS_NUMBERED ? match_numbered(map, use, notes, error)
                                         : match_by_count(map, use, notes, error);
}

static bool check_row(const ub_placement_map *map, int row, int experts, bool *placed,
                      ub_error *error)
{
    const int32_t *slot_expert = map->slot_expert + (size_t)row * map->slots;
    memset(placed, 0, experts * sizeof *placed);
    for (int slot = 0; slot < map->slots; slot++) {
        if (slot_expert[slot] >= experts)
            return ub_bad_input(error,
                                "row %d, slot %d holds expert %d, but the experts are 0 to %d; "
                                "check --model or --experts",
                                row, slot, slot_expert[slot], experts - 1);
        if (slot_expert[slot] >= 0)
            placed[slot_expert[slot]] = true;
    }
    for (int expert = 0; expert < experts; expert++)
        if (!placed[expert])
            return ub_bad_input(error, "row %d has no slot for expert %d; each of the %d needs one",
                                row, expert, experts);
    return true;
}

static bool check_layer(const ub_placement_map *map, int layer, int experts, bool *placed,
                        ub_error *error)
{
    int row = map->row_of_layer[layer];
    bool numbered = map->kind == UB_ROWS_NUMBERED;
    if (row == NO_ROW)
        return ub_bad_input(error,
                            "it has no row for layer %d; its own run from %d to %d, so choose "
                            "--layers that it has",
                            layer, numbered ? map->number[0] : 0,
                            numbered ? map->number[map->rows - 1] : map->rows - 1);
    return check_row(map, row, experts, placed, error) || ub_placement_map_blame(map, row, error);
}

static bool check_ranks(const ub_placement_map *map, int ranks, ub_error *error)
{
    if (map->ranks && map->ranks != ranks)
        return ub_bad_input(error, "it is for %d rank%s, not %d; give --ranks %d", map->ranks,
                            ub_plural(map->ranks), ranks, map->ranks);
    if (map->slots % ranks)
        return ub_bad_input(error,
                            "its %d slots do not divide among %d ranks; give the --ranks that it "
                            "was made for",
                            map->slots, ranks);
    return true;
}

bool ub_placement_map_match(ub_placement_map *map, const ub_map_use *use, ub_notes *notes,
                            ub_error *error)
{
    ub_note(notes, "Read the placement as %s: %d row%s of %d slots.", map->form, map->rows,
            ub_plural(map->rows), map->slots);
    int experts = use->shape->experts;
    bool *placed = calloc((size_t)experts, sizeof *placed);
    bool ok = (placed || ub_failed(error, "out of memory")) && match_layers(map, use, notes, error);
    for (int i = 0; ok && i < use->layer_count; i++)
        ok = check_layer(map, use->layers[i], experts, placed, error);
    free(placed);
    return ok && check_ranks(map, use->ranks, error);
}
