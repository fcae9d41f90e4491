/* Sets of layers, written as in "0,3-5". */
#ifndef UB_TRACES_LAYERS_H
#define UB_TRACES_LAYERS_H

#include <stddef.h>

#include "support/error.h"
#include "traces/bounds.h"

/* Sets chosen[layer] for each layer in `list`. */
bool ub_layers_parse(const char *list, bool chosen[UB_WORKLOAD_MAX_LAYERS], ub_error *error);

/* Writes the layers whose flag equals `wanted`. */
void ub_layers_spell(const bool *flags, int layers, bool wanted, char *text, size_t size);

#endif
