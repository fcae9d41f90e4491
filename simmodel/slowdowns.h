/* The ranks and links of a system that run slower than its file says. */
#ifndef UB_SIMMODEL_SLOWDOWNS_H
#define UB_SIMMODEL_SLOWDOWNS_H

#include <stddef.h>

enum { UB_MAX_SPANS = 128, UB_NO_TIER = -1 };

/* A value for a run of ranks or, with a tier, for a run of that tier's links. */
typedef struct {
    int tier, first, last;
    double value;
} ub_fault_span;

typedef struct {
    int count;
    ub_fault_span items[UB_MAX_SPANS];
} ub_fault_spans;

/* Each value is how many times slower. Zeroed, it is a healthy system. */
typedef struct {
    ub_fault_spans ranks;
    ub_fault_spans links; /* without a tier, all the links that are a rank's own */
} ub_slowdowns;

static inline const ub_fault_span *ub_fault_span_of(const ub_fault_spans *spans, int tier,
                                                    int index)
{
    for (const ub_fault_span *span = spans->items; span < spans->items + spans->count; span++)
        if (span->tier == tier && span->first <= index && index <= span->last)
            return span;
    return NULL;
}

#endif
