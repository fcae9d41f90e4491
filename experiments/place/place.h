/* `ubep place`: fits placements to a trace, and weighs them (docs/guide/balancing.md). */
#ifndef UB_EXPERIMENTS_PLACE_PLACE_H
#define UB_EXPERIMENTS_PLACE_PLACE_H

#include "traces/placement/demand.h"
#include "traces/placement/map_write.h"
#include "traces/workload/workload.h"

/* Each field is the flag of the same name. NULL and 0 stand for a flag that was not given. */
typedef struct {
    ub_workload_options workload; /* trace, hints, model, experts, topk, ranks, slots and fit */
    const char *system;
    const char *const *settings;
    int setting_count;
    const char *compare, *output;
    ub_engine format;
} ub_place_options;

/* The placements that are judged. The last is that of --compare. */
enum { UB_CONTIGUOUS, UB_EPLB, UB_OURS, UB_COMPARED, UB_MOST_JUDGED };
const char *ub_judged_name(int who);

enum { UB_FITTED, UB_HELD_OUT, UB_PARTS };

/* One placement on one part of a layer's traffic, by grouping; the first is always of single ranks.
 * NaN stands for what the traffic does not tell. */
typedef struct {
    double busiest[UB_MAX_TIERS + 1]; /* the busiest group's rows a rank, over the mean */
    double leaving[UB_MAX_TIERS + 1]; /* the share of the rows that leave their source's group */
} ub_place_score;

typedef struct {
    int layer, slots;
    ub_place_score scores[UB_PARTS][UB_MOST_JUDGED];
} ub_place_layer;

typedef struct {
    ub_place_options options;
    ub_notes notes;
    ub_model shape;
    ub_trace trace;
    ub_system system;
    ub_hops hops;
    ub_part part;
    int ranks, parts, judged;
    bool by_source;                      /* the trace was recorded on as many ranks */
    bool slots_vary;                     /* by layer, as those of the compared placement do */
    int duplicate_layers;                /* in which ours has two copies of an expert on one rank */
    int numbers[UB_WORKLOAD_MAX_LAYERS]; /* of the MoE layers */
    ub_map_use use;
    ub_engine_file file; /* of --output */
    ub_placement_map ours, compared;
    ub_place_layer *layers; /* [use.layer_count] */
} ub_place;

/* Reads, fits, weighs and, with --output, writes. Close it whatever the result. */
bool ub_place_run(ub_place *place, const ub_place_options *options, ub_error *error);
void ub_place_close(ub_place *place);

/* Fills slot_expert[place->ours.slots] with ours for any layer of the trace. A dense layer has its
 * experts in order. Where a layer has fewer slots than others, each rank's last ones are -1. */
void ub_place_row(const ub_place *place, int layer, int32_t *slot_expert);

/* These leave out layers that have no traffic in the part. */
ub_place_score ub_place_mean(const ub_place *place, int part, int who);
double ub_place_worst(const ub_place *place, int part, int who);

/* A placement's busiest rank against EPLB's, layer by layer. */
typedef struct {
    int lighter, equal, heavier;
    double change, standard_error; /* as shares of EPLB's mean; the latter is NaN for one layer */
} ub_place_comparison;

ub_place_comparison ub_place_against_eplb(const ub_place *place, int part, int who);

/* "beats", "loses to", "ties with", or "cannot be told from" within two standard errors. */
const char *ub_place_verdict(const ub_place_comparison *comparison);

#endif
