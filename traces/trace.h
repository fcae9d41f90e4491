/* Recorded routing: the experts that each token chose in each layer. */
#ifndef UB_TRACES_TRACE_H
#define UB_TRACES_TRACE_H

#include <stddef.h>
#include <stdint.h>

#include "support/error.h"
#include "support/notes.h"
#include "traces/bounds.h"

typedef struct {
    int tokens, layers, topk;
    int32_t *ids; /* [tokens][layers][topk]; -1 for no expert */
    int largest_id;
    int moe_layers;                     /* at least 1 */
    bool dense[UB_WORKLOAD_MAX_LAYERS]; /* layers that record no routing */
} ub_trace;

/* Tells the form from the content. Errors name the file. */
bool ub_trace_read(ub_trace *trace, const char *path, ub_notes *notes, ub_error *error);
void ub_trace_free(ub_trace *trace);

static inline int32_t *ub_trace_route(const ub_trace *trace, int token, int layer)
{
    return trace->ids + ((size_t)token * trace->layers + layer) * trace->topk;
}

#endif
