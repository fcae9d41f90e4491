/* One rank's state behind the public API, the same on every back end. */
#ifndef UB_BACKENDS_GROUP_H
#define UB_BACKENDS_GROUP_H

#include <sys/types.h>

#include "backends/recording.h"
#include "core/call.h"
#include "support/memory.h"
#include "ubep/ubep.h"

/* A group to be made: what the caller asked for, and the layout that follows from it. */
typedef struct {
    ubep_config config;
    ub_group_layout layout;
    const uint8_t *hop_classes; /* [from][to], larger is farther; NULL if all are alike */
} ub_design;

/* On a clock that all ranks share. The phases are those of the lane that finished last. */
typedef struct {
    uint64_t start_ps, end_ps;
    int64_t phase_ps[UB_PHASES];
    int64_t longest_send_ps; /* of any lane; only the simulator knows it */
} ub_timing;

/* How a peer finds a rank's window. Only the back end reads it. */
typedef struct {
    uint64_t words[16];
} ub_address;

typedef enum { UB_WRITE_TABLES, UB_READ_TABLES, UB_READ_COUNTERS, UB_CLEAR_COUNTERS } ub_transfer;

/* For a back end whose lanes run later, in memory of their own. */
typedef struct {
    bool (*enqueue)(ubep_group *group, const ub_call *call, ub_error *error);
    /* As ub_group_outcome, for the calls that have run so far. */
    bool (*poll)(ubep_group *group, ub_error *error);
    /* Returns when all queued calls have run. A transfer needs that first, unless it only reads
     * the counters. */
    bool (*drain)(ubep_group *group, ub_error *error);
    /* After a drain: later launches, as of a graph, only invalidate their outputs. */
    bool (*halt)(ubep_group *group, ub_error *error);
    /* After a failure: queues ub_invalidate_outputs for a call, if it can. */
    void (*invalidate)(ubep_group *group, const ub_call *call);
    bool (*transfer)(ubep_group *group, ub_transfer what, ub_error *error);
    void (*set_stream)(ubep_group *group, void *stream);
} ub_queue_ops;

/* A back end's slow path. It has either `launch` or `queue`. */
typedef struct {
    /* Runs ub_run on all lanes, and returns when they and their stores are done. */
    void (*launch)(ubep_group *group, const ub_call *call);
    const ub_queue_ops *queue;
    /* Reads the window for the caller, where its address does not hold its bytes. May be NULL. */
    void (*read_window)(ubep_group *group, void *to, uint64_t at, uint64_t bytes);
    /* Between launches: forgets that the lanes gave up, so that they wait and meet again. */
    bool (*revive)(ubep_group *group, ub_error *error);
    /* These are NULL where a group is attached from the start, and is not the caller's to end.
     * map_peer replaces any window that the peer had, and attach follows the last of those. */
    bool (*map_peer)(ubep_group *group, int peer, const ub_address *address, ub_error *error);
    bool (*attach)(ubep_group *group, ub_error *error);
    /* Whether the last group that was mapped for a peer is known to exist still, and is not the one
     * at `address`. NULL if that cannot be told. */
    bool (*has_other_alive)(const ubep_group *group, int peer, const ub_address *address);
    void (*disconnect)(ubep_group *group); /* NULL if peers need nothing of it */
    void (*destroy)(ubep_group *group);
} ub_group_ops;

struct ubep_group {
    ub_rank rank;
    const ub_group_ops *ops;
    ub_address address;
    char *window;  /* its own, as its lanes address it; NULL until attached */
    char *windows; /* base + rank * stride + offset, where the host can reach them */
    uint64_t window_stride;
    const char *all_states; /* every rank's lane states, `states_stride` apart */
    uint64_t states_stride;
    uint64_t placement_hash;
    pid_t process;                     /* that made it */
    uint64_t identity;                 /* that no other group has, for its routes */
    uint64_t routes_made, regroupings; /* so far */
    bool has_routes, is_loopback, is_disconnected;
    bool broken;
    /* The lanes of a broken group have stopped, so calls invalidate their outputs, and the caller's
     * rounds are counted here. A GPU that could not be told to stop gets no more calls. */
    bool has_stopped;
    ub_lane_state rounds;
    ub_timing timing;               /* of the last launch */
    const ub_recording *recording;  /* for the next launch, on sim and host; or NULL */
    _Atomic uint64_t *peer_wait_ns; /* [ranks] */
    uint8_t *missing;               /* [ranks] */
    uint8_t *is_absent;             /* [ranks]: its window is not mapped */
    uint64_t *window_names;         /* [ranks]: a hash of the address that is mapped */
    /* [layers][layout.table.entries]; and the same as the lanes reach it, which may be a copy. */
    int32_t *tables, *lane_tables;
    bool lanes_have_placed;
    int sent_layers[UB_BUFFERS];
    ub_mapping memory;
};

extern const char *const ub_step_names[UB_STEPS];

/* What ub_group_open maps. */
uint64_t ub_group_bytes(const ub_group_layout *layout);

/* The tables start group->memory. The counters follow, from rank.totals on. */
uint64_t ub_group_table_bytes(const ubep_group *group);
uint64_t ub_group_counter_bytes(const ubep_group *group);

/* A group that failed to open may be closed. */
bool ub_group_open(ubep_group *group, const ub_design *design, int index, const ub_group_ops *ops,
                   ub_error *error);
void ub_group_attach(ubep_group *group, char *windows, uint64_t window_stride);
void ub_group_close(ubep_group *group);

/* For all layers: slot_expert[ranks][slots_per_rank], or NULL for the experts in order. A bad one
 * changes nothing. */
bool ub_group_place(ubep_group *group, const int32_t *slot_expert, ub_error *error);
const int32_t *ub_group_placement(const ubep_group *group, int layer);

/* Waits for queued calls, and brings the host's copy of the tables up to date. */
bool ub_group_fetch_tables(ubep_group *group, ub_error *error);
/* After a change of membership. */
void ub_group_refill_tables(ubep_group *group);

/* Counts a call's steps, as the lanes will. One that they would refuse leaves `state` as it was. */
ub_fault ub_count_call(ub_lane_state *state, const ub_shape *shape, const ub_call *call);

/* After a launch: turns the lanes' faults into an error, and breaks the group if it cannot go on.
 */
bool ub_group_outcome(ubep_group *group, ub_error *error);

#endif
