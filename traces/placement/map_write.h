/* A placement in the form that a serving engine loads. None of the forms has room for a version:
 * the engines refuse keys that they do not know. */
#ifndef UB_TRACES_PLACEMENT_MAP_WRITE_H
#define UB_TRACES_PLACEMENT_MAP_WRITE_H

#include "traces/placement/map.h"

typedef enum { UB_FOR_SGLANG, UB_FOR_VLLM_ASCEND, UB_FOR_TENSORRT_LLM } ub_engine;
extern const char *const ub_engine_names[]; /* ends in NULL */

/* Bad input if the engine could not load a placement for this use, which has a trace and all its
 * MoE layers. Notes how the layers are numbered. */
bool ub_placement_map_can_write(const ub_map_use *use, ub_engine engine, int slots_per_rank,
                                ub_notes *notes, ub_error *error);

/* `map` has no empty slot. */
bool ub_placement_map_write(const ub_placement_map *map, const ub_map_use *use, ub_engine engine,
                            const char *path, ub_error *error);

#endif
