/* Sets of layers, written as in "0,3-5". */
#ifndef UB_TRACES_LAYERS_H
#define UB_TRACES_LAYERS_H

#include <stddef.h>

#include "support/error.h"
#include "traces/trace.h"

/* Sets chosen[layer] for each layer in `list`. */
bool ub_layers_parse(const char *list, bool chosen[UB_WORKLOAD_MAX_LAYERS], ub_error *error);

/* Lists the layers of --layers, which must be MoE layers of the trace; by default, all of those.
 * `trace` is NULL for generated routing, whose default is layer 0. */
bool ub_layers_choose(const ub_trace *trace, const char *list, int *layers, int *count,
                      ub_error *error);

/* Writes the layers whose flag equals `wanted`. */
void ub_layers_spell(const bool *flags, int layers, bool wanted, char *text, size_t size);

#endif
