/* What one layer's traffic asks of its experts. */
#ifndef UB_TRACES_PLACEMENT_DEMAND_H
#define UB_TRACES_PLACEMENT_DEMAND_H

#include "traces/placement/part.h"

typedef struct {
    int experts, ranks;
    uint64_t *load; /* [experts], in rows */
    double *from;   /* [ranks][experts]: the load by source rank; NULL if unknown or too large */
} ub_demand;

/* The ranks that the trace was recorded on, or 0 if it does not say. */
int ub_demand_sources(const ub_trace *trace);

/* Fills in `load` and, if `by_source`, `from`, for the demand's experts and ranks. False if out of
 * memory; free it either way. */
bool ub_demand_count(ub_demand *demand, const ub_trace *trace, ub_part part, int layer,
                     bool by_source);

double ub_demand_total(const ub_demand *demand);
void ub_demand_free(ub_demand *demand);

#endif
