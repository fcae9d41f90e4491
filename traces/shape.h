/* Settles a shape from the flags, the model and the trace, for every command that reads one. */
#ifndef UB_TRACES_SHAPE_H
#define UB_TRACES_SHAPE_H

#include "traces/model.h"
#include "traces/trace.h"
#include "traces/workload.h"

/* Reads options->trace, if there is one, with what --model, --experts and --topk tell of it, and
 * checks them against it. Of the other options only `hints` and `hidden` count.
 *
 * `shape` is the model under those flags. With a trace it has experts, and top-k too unless the
 * file has only counts; what nothing gave is 0. Its groups are 0 unless they limit a token's
 * choice. Free the trace whatever the result. */
bool ub_shape_read(ub_model *shape, ub_trace *trace, const ub_workload_options *options,
                   ub_notes *notes, ub_error *error);

/* Assumes what is still 0 of experts, top-k and, if it is needed, the hidden size. */
bool ub_shape_complete(ub_model *shape, bool needs_hidden, ub_notes *notes, ub_error *error);

/* The model's number for the trace's layer 0: above 0 if the trace numbers only the MoE layers. */
int ub_shape_first_layer(const ub_model *shape, const ub_trace *trace);

#endif
