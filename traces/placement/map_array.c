/* Placements in .npy: expert ids [layer][slot], or omni-infer's 0/1 [rank][layer][expert]. */
#include <math.h>

#include "traces/array.h"
#include "traces/placement/map.h"

static bool take_ids(ub_placement_map *map, const ub_array *array, ub_error *error)
{
    map->form = "an array of expert ids by layer and slot";
    if (!ub_placement_map_reserve(map, array->axes == 1 ? 1 : array->shape[0],
                                  array->shape[array->axes - 1], error))
        return false;
    for (uint64_t i = 0; i < array->count; i++) {
        double id = ub_array_at(array, i);
        if (!(id >= -1 && id < UB_WORKLOAD_MAX_EXPERTS) || id != floor(id))
            return ub_bad_input(error,
                                "row %d, slot %d holds %g; give an expert id, or -1 for none",
                                (int)(i / map->slots), (int)(i % map->slots), id);
        map->slot_expert[i] = (int32_t)id;
    }
    return true;
}

static bool count_fullest(const ub_array *array, uint64_t *fullest, ub_error *error)
{
    *fullest = 0;
    for (uint64_t i = 0, held = 0; i < array->count; i++) {
        double mark = ub_array_at(array, i);
        char index[96];
        if (mark != 0 && mark != 1)
            return ub_bad_input(error,
                                "%s holds %g, but a placement with three axes is 0 or 1 by "
                                "[rank][layer][expert]; is this a trace?",
                                ub_array_spell_index(array, i, index, sizeof index), mark);
        held = (i % array->shape[2] ? held : 0) + (mark == 1);
        *fullest = held > *fullest ? held : *fullest;
    }
    return true;
}

/* Layers and ranks may differ in how many experts they hold; the rest of their slots stay empty. */
static bool take_marks(ub_placement_map *map, const ub_array *array, ub_error *error)
{
    map->form = "omni-infer's marks by rank, layer and expert";
    uint64_t ranks = array->shape[0], experts = array->shape[2], each;
    if (experts > UB_WORKLOAD_MAX_EXPERTS)
        return ub_bad_input(error, "its shape is %s, and the last axis is over %d experts",
                            array->shape_text, UB_WORKLOAD_MAX_EXPERTS);
    if (!count_fullest(array, &each, error) ||
        !ub_placement_map_reserve(map, array->shape[1], ranks * each, error))
        return false;
    map->ranks = (int)ranks;
    for (uint64_t rank = 0, at = 0; rank < ranks; rank++) {
        for (int row = 0; row < map->rows; row++) {
            int32_t *slot = map->slot_expert + (size_t)row * map->slots + rank * each;
            for (uint64_t expert = 0; expert < experts; expert++)
                if (ub_array_at(array, at++) == 1)
                    *slot++ = (int32_t)expert;
        }
    }
    return true;
}

bool ub_placement_map_read_array(ub_placement_map *map, FILE *file, ub_error *error)
{
    ub_array array;
    bool ok = ub_array_read(&array, file, error);
    if (ok && (array.axes < 1 || array.axes > 3))
        ok = ub_bad_input(error,
                          "its shape is %s; a placement is expert ids by [layer][slot], or 0 and 1 "
                          "by [rank][layer][expert]",
                          array.shape_text);
    ok = ok && (array.axes == 3 ? take_marks(map, &array, error) : take_ids(map, &array, error));
    ub_array_free(&array);
    return ok;
}
