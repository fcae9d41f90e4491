/* What is asked of a workload, and the sizes that it comes to. Its parts fill those in. */
#ifndef UB_TRACES_WORKLOAD_OPTIONS_H
#define UB_TRACES_WORKLOAD_OPTIONS_H

#include <stdint.h>

#include "scheduler/placement/hops.h"
#include "support/error.h"
#include "support/notes.h"
#include "traces/trace.h"

enum { UB_DEFAULT_TOKENS = 128 };

/* Whether a trace's own steps and source ranks make the batches. */
enum { UB_BATCHES_AUTO, UB_BATCHES_RECORDED, UB_BATCHES_FULL };

/* What is left of the routing: all, each expert's load in the batch, or only the batch's size. */
typedef enum {
    UB_CONTROL_NONE,
    UB_CONTROL_SHUFFLED,
    UB_CONTROL_UNIFORM,
    UB_CONTROL_KINDS
} ub_control;

/* A model and a trace that are read once, for workloads that differ only in their ranks, tokens and
 * placement. It outlives them. */
typedef struct {
    ub_model shape;
    ub_trace trace;
    ub_trace rest; /* without the part that --fit names, once a workload has taken that out */
    ub_notes notes;
} ub_reading;

/* Each field is the flag of the same name. NULL and 0 stand for a flag that was not given. */
typedef struct {
    const char *trace;
    ub_trace_hints hints; /* its axes, fields and keep_repeats */
    const char *routing;
    const char *model;
    const char *layers;
    const char *placement;
    const char *fit;
    ub_hops hops; /* of the machine, for --placement ubep */
    int hidden, experts, topk;
    int ranks;  /* required */
    int tokens; /* per rank */
    int steps;
    int batches;
    int slots; /* over all ranks */
    uint64_t seed;
    bool hides_future;     /* no batch depends on a later one; not a flag */
    ub_notes *batch_notes; /* if set, it takes those on batches and placement; not a flag */
    ub_reading *reading;   /* if set, the files are not read again; not a flag */
} ub_workload_options;

/* The trace, or the kind of generated routing. */
static inline const char *ub_routing_of(const ub_workload_options *options)
{
    return options->trace ? options->trace : options->routing ? options->routing : "uniform";
}

typedef struct ub_workload_source ub_workload_source;

typedef struct {
    int hidden, experts, topk;
    int ranks, tokens;
    bool is_ragged;   /* some ranks have fewer tokens in some steps */
    bool has_weights; /* recorded ones */
    bool is_from_counts;
    ub_control control; /* none, until the caller sets it */
    int slots_per_rank;
    int steps; /* batches per layer */
    int layer_count;
    int *layers; /* the chosen layers, numbered as the trace numbers them */
    ub_workload_source *source;
} ub_workload;

#endif
