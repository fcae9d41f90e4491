/* The links and routes of a system's SimGrid platform, as plain data. */
#ifndef UB_SIMMODEL_FABRIC_H
#define UB_SIMMODEL_FABRIC_H

#include <stdint.h>

#include "simmodel/system.h"

typedef struct ub_fabric ub_fabric;

/* Covers the system's first `ranks` ranks. SimGrid runs in a child process, so a caller may make
 * any number of fabrics; one made before a fork also works after it. NULL on error. */
ub_fabric *ub_fabric_create(const ub_system *system, int ranks, ub_error *error);
void ub_fabric_destroy(ub_fabric *fabric);

/* The least time in which any protocol could move bytes[from][to]: the largest, over links that
 * carry bytes, of bytes / nominal rate + the shortest latency of a loaded route on that link. */
bool ub_fabric_floor_ns(const ub_fabric *fabric, const uint64_t *bytes, double *floor_ns,
                        ub_error *error);

#endif
