#include "traces/placement_map.h"

#include <stdlib.h>
#include <string.h>

#include "traces/input.h"

#define MAP_KEY "physical_to_logical_map"

static bool take_row(ub_placement_map *map, const json_t *list, int row, ub_error *error)
{
    if (json_array_size(list) != (size_t)map->slots)
        return ub_bad_input(error, "row %d has %zu slots, but row 0 has %d; pad it with -1", row,
                            json_array_size(list), map->slots);
    for (int slot = 0; slot < map->slots; slot++) {
        const json_t *value = json_array_get(list, (size_t)slot);
        int expert;
        char text[48];
        if (!ub_input_whole(value, -1, UB_WORKLOAD_MAX_EXPERTS - 1, &expert))
            return ub_bad_input(error,
                                "row %d, slot %d holds %s; give an expert id, or -1 for none", row,
                                slot, ub_input_spell(value, text, sizeof text));
        map->slot_expert[(size_t)row * map->slots + slot] = expert;
    }
    return true;
}

static bool take_rows(ub_placement_map *map, const json_t *document, ub_error *error)
{
    const json_t *table = json_object_get(document, MAP_KEY);
    bool flat = json_is_number(json_array_get(table, 0));
    size_t rows = flat ? 1 : json_array_size(table);
    size_t slots = json_array_size(flat ? table : json_array_get(table, 0));
    if (rows == 0 || slots == 0)
        return ub_bad_input(error, "this is not a supported form of placement; supported is JSON "
                                   "of the form {\"" MAP_KEY "\": [layer][slot]}");
    if (rows > UB_WORKLOAD_MAX_LAYERS || slots > UB_WORKLOAD_MAX_SLOTS)
        return ub_bad_input(error, "it has %zu rows of %zu slots; the limit is %d rows of %d", rows,
                            slots, UB_WORKLOAD_MAX_LAYERS, UB_WORKLOAD_MAX_SLOTS);
    map->rows = (int)rows;
    map->slots = (int)slots;
    map->slot_expert = calloc(rows * slots, sizeof *map->slot_expert);
    if (!map->slot_expert)
        return ub_failed(error, "out of memory");
    for (int row = 0; row < map->rows; row++)
        if (!take_row(map, flat ? table : json_array_get(table, (size_t)row), row, error))
            return false;
    return true;
}

/* Some tools number all layers and some only the MoE layers; the number of rows tells which. */
static bool match_layers(ub_placement_map *map, const ub_workload *workload, const ub_trace *trace,
                         ub_notes *notes, ub_error *error)
{
    if (map->rows == 1) {
        if (workload->layer_count > 1)
            ub_note(notes, "The placement's one row serves every layer.");
        return true;
    }
    if (trace && map->rows != trace->layers && map->rows != trace->moe_layers)
        return ub_bad_input(error,
                            "it has %d rows, but the trace has %d layers, %d of them MoE; give a "
                            "row per layer, a row per MoE layer, or one row for all",
                            map->rows, trace->layers, trace->moe_layers);
    int last_layer = workload->layers[workload->layer_count - 1];
    if (!trace && last_layer >= map->rows)
        return ub_bad_input(error, "it has no row for layer %d; choose --layers from 0-%d",
                            last_layer, map->rows - 1);
    bool moe_only = trace && map->rows != trace->layers;
    if (moe_only)
        ub_note(notes, "Took the placement's %d rows for the trace's MoE layers, in order.",
                map->rows);
    for (int layer = 0, row = 0; layer <= last_layer; layer++)
        if (!moe_only || !trace->dense[layer])
            map->row_of_layer[layer] = row++;
    return true;
}

static bool check_row(const ub_placement_map *map, int layer, int experts, bool *placed,
                      ub_error *error)
{
    const int32_t *slot_expert = ub_placement_map_row(map, layer);
    int row = map->row_of_layer[layer];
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

static bool check_rows(const ub_placement_map *map, const ub_workload *workload, ub_error *error)
{
    bool *placed = calloc((size_t)workload->experts, sizeof *placed);
    bool ok = placed || ub_failed(error, "out of memory");
    for (int i = 0; ok && i < workload->layer_count; i++)
        ok = check_row(map, workload->layers[i], workload->experts, placed, error);
    free(placed);
    return ok;
}

bool ub_placement_map_read(ub_placement_map *map, const char *path, const ub_workload *workload,
                           const ub_trace *trace, ub_notes *notes, ub_error *error)
{
    *map = (ub_placement_map){0};
    json_t *document = ub_input_load_json(path, error);
    bool ok = document && take_rows(map, document, error) &&
              match_layers(map, workload, trace, notes, error) && check_rows(map, workload, error);
    json_decref(document);
    if (!ok)
        ub_error_prefix(error, "--placement %s", path);
    return ok;
}

void ub_placement_map_free(ub_placement_map *map)
{
    free(map->slot_expert);
    map->slot_expert = NULL;
}
