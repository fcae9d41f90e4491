/* Where a workload's experts live: --placement, --slots and --fit. */
#ifndef UB_TRACES_WORKLOAD_PLACING_H
#define UB_TRACES_WORKLOAD_PLACING_H

#include "scheduler/placement/demand.h"
#include "support/names.h"
#include "traces/placement/map.h"
#include "traces/workload/options.h"

typedef struct {
    const ub_demand *demand;
    const ub_hops *hops;
    int slots_per_rank;
    bool forbids_duplicates; /* see ub_place_ubep, which alone heeds it */
} ub_placement_task;

typedef struct {
    const char *name; /* after --placement, and in the report of `ubep place` */
    /* Fills slot_expert[ranks][slots_per_rank]. False if out of memory. */
    bool (*place)(const ub_placement_task *task, int32_t *slot_expert);
    bool reads_load;      /* of the demand; otherwise only its sizes */
    bool reads_sources;   /* of the rows, where a trace has them */
    bool follows_batches; /* without --fit it is fitted to the batches as dealt, not the trace */
    bool fills_all_slots; /* even where a rank has more slots than there are experts */
} ub_placement_policy;

enum {
    UB_PLACE_CONTIGUOUS,
    UB_PLACE_BALANCED,
    UB_PLACE_EPLB,
    UB_PLACE_UBEP,
    UB_PLACE_FROM_FILE /* the last row, which has no name and no function */
};
extern const ub_placement_policy ub_policy_table[UB_PLACE_FROM_FILE + 1];

ub_names ub_policy_names(void);

/* Starts zeroed. */
typedef struct {
    int policy; /* a row of ub_policy_table */
    ub_hops hops;
    ub_placement_map map; /* from the file or fitted to the trace; else without rows */
} ub_placing;

/* Sets w->slots_per_rank, once its shape and layers are settled. Takes the part that --fit names
 * out of the trace, which is empty for generated routing. Free the placing even if this fails. */
bool ub_placing_plan(ub_placing *placing, ub_workload *w, const ub_workload_options *options,
                     const ub_model *shape, ub_trace *trace, ub_notes *notes, ub_error *error);
void ub_placing_note(const ub_placing *placing, const ub_workload *w,
                     const ub_workload_options *options, bool routing_follows, ub_notes *notes);
void ub_placing_free(ub_placing *placing);

/* Bad input unless it names a policy, or a file that holds a placement. */
bool ub_placing_check_name(const char *placement, ub_error *error);

/* Whether ub_placing_fill reads `load`: the rows that the run sends to each expert. */
bool ub_placing_needs_load(const ub_placing *placing);

/* Fills slot_expert[ranks][slots_per_rank]. False if out of memory. */
bool ub_placing_fill(const ub_placing *placing, const ub_workload *w, int layer, uint64_t *load,
                     int32_t *slot_expert);

/* Checks --slots, for which 0 is the fewest that hold every expert. */
bool ub_placing_divide(int wanted, int experts, int ranks, int *slots_per_rank, ub_error *error);

#endif
