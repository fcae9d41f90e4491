/* Finds which axis of an array of ids counts the layers. */
#include <math.h>

#include "traces/axes.h"

enum {
    USUAL_AXIS = 1, /* of [tokens][layers][top-k], and of [steps][layers][batch][top-k] */
    NO_AXIS = -1,
    USUAL_LAYERS = 128, /* no public model has more */
    TOY_LENGTH = 8,
    MAX_DENSE_LAYERS = 4,
    SAMPLED_PAIRS = 8192,
    SURE_DEVIATIONS = 6,
    DOUBTING_DEVIATIONS = 4,
};

typedef struct {
    double share, variance; /* of a route's ids that another route along the axis names too */
    bool known;
} likeness;

/* The share of the ids at `a` that are at `b` too, or -1 if either route is blank. */
static double shared_ids(const ub_array *array, uint64_t a, uint64_t b, uint64_t topk)
{
    double named = 0, shared = 0, a_most = 0, b_most = 0;
    for (uint64_t i = 0; i < topk; i++) {
        double id = ub_array_at(array, a + i);
        bool found = false;
        for (uint64_t j = 0; j < topk; j++)
            found |= ub_array_at(array, b + j) == id;
        named += id >= 0;
        shared += id >= 0 && found;
        a_most = fmax(a_most, id);
        b_most = fmax(b_most, ub_array_at(array, b + i));
    }
    return a_most > 0 && b_most > 0 ? shared / named : -1;
}

static likeness likeness_along(const ub_array *array, int axis, bool neighbours)
{
    uint64_t topk = array->shape[array->axes - 1], routes = array->count / topk;
    uint64_t length = array->shape[axis], stride = 1;
    for (int inner = axis + 1; inner < array->axes - 1; inner++)
        stride *= array->shape[inner];
    double pairs = 0, sum = 0, squares = 0;
    for (uint64_t route = 0; length > 1 && route < routes; route += routes / SAMPLED_PAIRS | 1) {
        uint64_t here = route / stride % length;
        uint64_t skipped = neighbours ? 0 : (route * 0x9e3779b1 >> 8) % (length - 1);
        uint64_t there = (here + 1 + skipped) % length;
        uint64_t other = route - here * stride + there * stride;
        double share = shared_ids(array, route * topk, other * topk, topk);
        pairs += share >= 0;
        sum += fmax(share, 0);
        squares += share > 0 ? share * share : 0;
    }
    if (pairs < TOY_LENGTH * TOY_LENGTH)
        return (likeness){0};
    double mean = sum / pairs;
    return (likeness){mean, fmax(squares / pairs - mean * mean, 0) / pairs, true};
}

/* Each layer has its own popular experts, so routes agree along every axis but that of the layers.
 * Routes that are simply copies come from no router, and say nothing. */
static int by_content(const ub_array *array, bool neighbours)
{
    likeness along[UB_ARRAY_MAX_AXES] = {{0}};
    int least = NO_AXIS, others = 0;
    for (int axis = 0; axis < array->axes - 1; axis++) {
        along[axis] = likeness_along(array, axis, neighbours);
        if (along[axis].known && (least == NO_AXIS || along[axis].share < along[least].share))
            least = axis;
    }
    for (int axis = 0; least != NO_AXIS && axis < array->axes - 1; axis++) {
        if (axis == least || !along[axis].known)
            continue;
        double margin = (neighbours ? DOUBTING_DEVIATIONS : SURE_DEVIATIONS) *
                        sqrt(along[axis].variance + along[least].variance);
        if (along[axis].share - along[least].share <= margin || along[axis].share > 0.95)
            return NO_AXIS;
        others++;
    }
    return others && array->shape[least] <= USUAL_LAYERS ? least : NO_AXIS;
}

/* The usual axis if its length is in the range, or else the only one whose length is. */
static int by_length(const ub_array *array, int least, int most, bool prefer_usual)
{
    int found = NO_AXIS, count = 0;
    for (int axis = 0; axis < array->axes - 1; axis++) {
        if ((int64_t)array->shape[axis] < least || (int64_t)array->shape[axis] > most)
            continue;
        if (axis == USUAL_AXIS && prefer_usual)
            return axis;
        found = axis;
        count++;
    }
    return count == 1 ? found : NO_AXIS;
}

/* A recorder may leave out the dense layers, or add a draft layer. */
int ub_axes_match_model(const ub_array *array, int layers)
{
    if (!layers || array->shape[USUAL_AXIS] == 1)
        return NO_AXIS;
    return by_length(array, layers - MAX_DENSE_LAYERS, layers + 1, true);
}

static int by_shape(const ub_array *array)
{
    uint64_t first = array->shape[0], usual = array->shape[USUAL_AXIS];
    if (usual > USUAL_LAYERS) {
        int axis = by_length(array, 2, USUAL_LAYERS, false);
        axis = axis != NO_AXIS ? axis : by_length(array, 1, USUAL_LAYERS, false);
        return axis != NO_AXIS ? axis : by_length(array, 1, UB_WORKLOAD_MAX_LAYERS, false);
    }
    if (array->axes > 3 || first == 1 || usual < TOY_LENGTH)
        return USUAL_AXIS;
    /* A well-balanced model has no popular experts, but its neighbouring tokens still choose alike.
     * Made-up patterns can look the same, so this only casts doubt. */
    return first < usual || by_content(array, true) == 0 ? NO_AXIS : USUAL_AXIS;
}

bool ub_axes_infer_layers(ub_axes *axes, const ub_array *array, const ub_trace_hints *hints,
                          ub_error *error)
{
    *axes = (ub_axes){.count = array->axes, .basis = "by which routes resemble each other"};
    int layer_axis = by_content(array, false);
    if (layer_axis == NO_AXIS) {
        layer_axis = ub_axes_match_model(array, hints->layers);
        axes->basis = "by the number of layers";
    }
    if (layer_axis == NO_AXIS) {
        layer_axis = by_shape(array);
        axes->basis = "by its shape";
    }
    if (layer_axis == NO_AXIS)
        return ub_bad_input(error,
                            "cannot tell which axis of shape %s counts the layers (at most %d); "
                            "give --model, or name the axes, as in --axes %s",
                            array->shape_text, UB_WORKLOAD_MAX_LAYERS,
                            array->axes == 3 ? "token,layer,topk or --axes layer,token,topk"
                                             : "step,layer,token,topk");
    for (int axis = 0; axis < array->axes; axis++)
        axes->roles[axis] = axis == layer_axis ? UB_AXIS_LAYER : UB_AXIS_TOKEN;
    if (array->axes == 4 && layer_axis > 0 && array->shape[0] > 1)
        axes->roles[0] = UB_AXIS_STEP;
    axes->roles[array->axes - 1] = UB_AXIS_TOPK;
    return true;
}
