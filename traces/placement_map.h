/* A placement from a file: {"physical_to_logical_map": [layer][slot]}, as SGLang and EPLB have it.
 */
#ifndef UB_TRACES_PLACEMENT_MAP_H
#define UB_TRACES_PLACEMENT_MAP_H

#include "traces/trace.h"
#include "traces/workload.h"

typedef struct {
    int rows, slots;
    int32_t *slot_expert; /* [rows][slots] */
    int row_of_layer[UB_WORKLOAD_MAX_LAYERS];
} ub_placement_map;

/* Reads the map, and checks its rows for the workload's layers against the workload's experts.
 * `trace` is NULL for generated routing. Free the map even if this fails. */
bool ub_placement_map_read(ub_placement_map *map, const char *path, const ub_workload *workload,
                           const ub_trace *trace, ub_notes *notes, ub_error *error);
void ub_placement_map_free(ub_placement_map *map);

static inline const int32_t *ub_placement_map_row(const ub_placement_map *map, int layer)
{
    return map->slot_expert + (size_t)map->row_of_layer[layer] * map->slots;
}

#endif
