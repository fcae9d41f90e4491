/* A group of ranks, the same on every back end: each rank runs one program against its member. */
#ifndef UB_BACKENDS_GROUP_H
#define UB_BACKENDS_GROUP_H

#include "core/call.h"
#include "support/memory.h"

typedef struct {
    ub_plan plan;
    const uint8_t *hop_classes; /* [from][to], larger is farther; NULL if all are alike */
} ub_group;

/* On one clock for the whole group. The phases are those of the lane that finished last. */
typedef struct {
    int64_t start_ps, end_ps;
    int64_t phase_ps[UB_PHASES];
} ub_timing;

typedef struct ub_member ub_member;

/* A back end's slow path. */
typedef struct {
    /* Runs ub_run on all lanes, and returns when they and their stores are done. */
    void (*launch)(ub_member *member, const ub_call *call, ub_timing *timing);
    bool (*meet)(ub_member *member);
    void (*pause)(ub_member *member, int64_t ns);
} ub_member_ops;

struct ub_member {
    ub_rank rank;
    const ub_member_ops *ops;
    char *window;
    bool placed, broken;
    ub_mapping tables, ledgers;
};

/* Ranks may be processes: `context` is read-only, but for memory that was mapped UB_SHARED. */
typedef bool ub_program(ub_member *member, void *context, ub_error *error);

/* For programs. */

/* slot_expert[ranks][slots_per_rank]. It holds from this rank's next dispatch on. */
bool ub_member_place(ub_member *member, const int32_t *slot_expert, ub_error *error);
/* `timing` may be NULL. */
bool ub_member_call(ub_member *member, const ub_call *call, ub_timing *timing, ub_error *error);
/* With shape.result_rows: where to write the results for the next combine send. */
void *ub_member_results(const ub_member *member);
/* Waits for all ranks, outside the protocol, to give them a common start. */
bool ub_member_meet(ub_member *member, ub_error *error);
/* Lets time pass, so that ranks enter a call at different times. */
void ub_member_pause(ub_member *member, int64_t ns);

/* For back ends. A member that failed to open may be closed. */
bool ub_member_open(ub_member *member, const ub_group *group, int index, char *window,
                    const ub_member_ops *ops, ub_error *error);
void ub_member_close(ub_member *member);

#endif
