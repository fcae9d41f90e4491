/* How far a lane has come, and why it stopped. It lies in the window, where peers can read it. */
#ifndef UB_CORE_LANE_STATE_H
#define UB_CORE_LANE_STATE_H

#include <stdbool.h>
#include <stdint.h>

enum { UB_BUFFERS = 2 }; /* of a window, and so rounds in flight */

/* A round is these four steps, in order. Each step takes the oldest round that is due for it. */
enum { UB_DISPATCH_SEND, UB_DISPATCH_RECEIVE, UB_COMBINE_SEND, UB_COMBINE_RECEIVE, UB_STEPS };

typedef enum {
    UB_FAULT_NONE,
    UB_FAULT_BAD_ID,        /* token, id. The pick is skipped and the round goes on */
    UB_FAULT_LOST,          /* token. Its sum is NaN and the round goes on */
    UB_FAULT_BAD_PLACEMENT, /* layer, as ub_placement_flaw. From here on, nothing was done */
    UB_FAULT_ROUTE,         /* one of UB_ROUTE_..., the rows that it needs */
    UB_FAULT_ORDER,         /* step, one of UB_ORDER_... */
    UB_FAULT_BARRIER,       /* from here on, the rank cannot continue */
    UB_FAULT_TIMEOUT,       /* peer, step or one of UB_IN_... */
    UB_FAULT_CAPACITY,      /* rows, capacity */
    UB_FAULT_FULL_SLOT,     /* rows, slot */
    UB_FAULT_PLACEMENT,     /* peer, slot */
    UB_FAULT_HALVES,        /* a peer's batch streams */
    UB_FAULT_OTHER_CALL,    /* peer */
    UB_FAULT_OTHER_MEMBERS, /* peer; 1 if it went on without this rank */
} ub_fault_kind;

enum { UB_ORDER_NOT_DUE, UB_ORDER_OVERTAKES, UB_ORDER_ROW_BUFFER, UB_ORDER_STREAMS };
enum { UB_ROUTE_IS_STALE, UB_ROUTE_OUTPUT_IS_SHORT, UB_ROUTE_LACKS_RESULTS };
enum { UB_IN_QUEUE = UB_STEPS, UB_IN_REGROUP };

typedef struct {
    ub_fault_kind kind;
    int32_t first, second;
} ub_fault;

/* Each lane has its own, so no launch depends on a number that the caller froze or lanes share. */
typedef struct {
    uint64_t epochs[UB_STEPS]; /* rounds that have passed each step */
    int tokens[UB_BUFFERS];
    bool got_rows[UB_BUFFERS];
    bool streams[UB_BUFFERS]; /* the round's rows went through the queue */
    ub_fault fault;           /* of the last launch */
    uint32_t full_slot_capacity;
    int step; /* that the lane fills, in a call that uses the queue */
    /* Of the queue (core/queue.h). A call that uses it adds 1 to `visits` as it starts, and 1 as it
     * ends. */
    uint64_t visits, handshakes, queue_steps;
    uint64_t choices; /* of replicas, that it has begun (core/replica_choice.h) */
    /* Of the last regrouping (core/regroup.h); and, in the first lane, the last that succeeded. */
    uint64_t ballot, agreed_ballot;
} ub_lane_state;

#endif
