/* From an array to a trace. */
#include "traces/input.h"
#include "traces/readers.h"

bool ub_trace_of_array(ub_trace *trace, ub_array *array, const ub_trace_hints *hints,
                       ub_notes *notes, ub_error *error)
{
    (void)hints;
    if (array->axes != 2 && array->axes != 3)
        return ub_bad_input(error, "an array of shape %s" UB_UNSUPPORTED, array->shape_text);
    uint64_t tokens = array->shape[0], topk = array->shape[array->axes - 1];
    uint64_t layers = array->axes == 3 ? array->shape[1] : 1;
    if (!array->count || topk > UB_WORKLOAD_MAX_TOPK || layers > UB_WORKLOAD_MAX_LAYERS ||
        tokens > INT32_MAX)
        return ub_bad_input(error, "an array of shape %s" UB_UNSUPPORTED, array->shape_text);
    for (uint64_t i = 0; i < array->count; i++) {
        double id = ub_array_at(array, i);
        if (!(id >= -1 && id < UB_WORKLOAD_MAX_EXPERTS) || id != (int32_t)id)
            return ub_bad_input(error, "token %d, layer %d holds %.10g, but " UB_ID_RULE,
                                (int)(i / topk / layers), (int)(i / topk % layers), id);
    }
    *trace = (ub_trace){
        .tokens = (int)tokens, .layers = (int)layers, .topk = (int)topk, .ids = array->values};
    array->values = NULL;
    ub_note(notes, "Read the trace as %d token%s, %d layer%s, top-%d.", trace->tokens,
            ub_plural(trace->tokens), trace->layers, ub_plural(trace->layers), trace->topk);
    return true;
}

bool ub_read_npy(ub_trace *trace, FILE *file, const ub_trace_hints *hints, ub_notes *notes,
                 ub_error *error)
{
    ub_array array;
    bool ok =
        ub_array_read(&array, file, error) && ub_trace_of_array(trace, &array, hints, notes, error);
    ub_array_free(&array);
    return ok;
}
