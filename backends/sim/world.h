/* Simulated time: tasks that sleep and wake, and stores that take time to land.
 *
 * A task has a clock of its own, which may run ahead of the world's. It lets the world catch up
 * only before it uses something that others compete for.
 *
 * A lane's code runs further ahead still. It moves bytes at once, and puts what they cost on its
 * *agenda*, which the world works off with no need of the lane's stack. The protocol allows a lane
 * to be so fast, and the times are those of a lane that stopped for each item. That would take most
 * of the simulator's time, as the stacks of 20,000 lanes fit in no cache.
 */
#ifndef UB_BACKENDS_SIM_WORLD_H
#define UB_BACKENDS_SIM_WORLD_H

#include "backends/cpu/vector.h"
#include "backends/cpu/workgroups.h"
#include "backends/team.h"
#include "simmodel/network.h"
#include "support/fiber.h"
#include "support/list.h"
#include "support/memory.h"

typedef struct sim_world sim_world;
typedef struct sim_rank sim_rank;

/* Why a task is off the event queue. */
typedef enum {
    SIM_RUNS,
    SIM_IDLE,    /* until it is given work */
    SIM_WATCHES, /* a range of its rank's window */
    SIM_DRAINS,  /* until one of its own transfers lands */
    SIM_QUEUES,  /* for one of its rank's places for a transfer */
    SIM_GATHERS, /* at a barrier */
    SIM_MEETS,   /* with its workgroup */
} sim_state;

typedef struct {
    ub_fiber fiber;
    int64_t now_ps;
    sim_state state;
    int rows_in_flight, words_in_flight;
} sim_task;

typedef enum {
    SIM_NOTHING,
    SIM_STORE_WORDS,
    SIM_STORE_HERE, /* a row, in the rank's own window */
    SIM_MOVE_ROW,   /* to or from a peer */
    SIM_START_ROW,  /* that has its places */
    SIM_DRAIN,      /* until all of the lane's transfers have landed */
} sim_action;

/* The bytes that pass the lane, its workgroup's port and the rank's memory. */
typedef struct {
    float lane, port, memory;
} sim_moves;

/* On an agenda: some time, some moves, a poll and an action, in that order. */
typedef struct {
    int64_t spent_ps;
    sim_moves moves;
    uint32_t ticket, bytes; /* of a transfer */
    uint16_t from, to;
    uint8_t action, phase, waits_in;
    bool has_moves : 1, polls : 1;
    bool streams : 1;                         /* its row leaves during its moves */
    bool starts_loads : 1, follows_loads : 1; /* whose time runs beside that of the moves */
} sim_item;

enum { SIM_AGENDA_ITEMS = 16 };

/* What the world uses comes first. */
struct ub_lane { /* NOLINT(clang-analyzer-optin.performance.Padding) */
    _Alignas(UB_LINE_BYTES) sim_task task;
    sim_world *world;
    sim_rank *home;
    uint8_t done, listed; /* items of the agenda */
    uint8_t sleeps_in;    /* the phase */
    uint8_t cause_kind;
    ub_event_log *log; /* NULL unless the call is recorded */
    int64_t phase_ps[UB_PHASES];
    struct ub_lane *next_in_queue;
    int64_t loads_from_ps, waits_since_ps;
    int64_t port_free_ps; /* the workgroup's, in its first lane */
    ub_cause cause;

    const ub_rank *rank;
    int index;
    ub_lane_place place;
    ub_meeting meeting; /* the workgroup's, in its first lane */
    char *scratch, *shared;
    ub_phase phase;
    int room;            /* on the agenda */
    bool looks_in_time;  /* a load then waits for the agenda */
    int thread_accesses; /* since one was charged */
    /* Not yet on the agenda: time; bytes that the lane moves, and those of them in the rank's
     * memory; and what only its workgroup's port has to do, as the bytes that would take as long.
     */
    int64_t owed_ps;
    uint64_t owed_lane_bytes, owed_memory_bytes, owed_port_bytes;
    bool follows_loads;
    /* As a look began. Only one that succeeds is charged. */
    int64_t owed_before_look_ps;
    int accesses_before_look;
    bool has_slept; /* in this wait */
    sim_item agenda[SIM_AGENDA_ITEMS];
};

typedef struct {
    uint64_t from, to;
    struct ub_lane *lane;
} sim_watch;

struct sim_rank { /* NOLINT(clang-analyzer-optin.performance.Padding): ordered for the cache */
    ubep_group group;
    ub_player player;
    sim_task task; /* runs the program */
    sim_world *world;
    struct ub_lane *lanes;
    int32_t *table;
    bool table_filled;
    /* What each event uses, close together. */
    _Alignas(UB_LINE_BYTES) char *window;
    sim_watch *watches;
    int watch_count;
    int rows_in_flight;
    int64_t memory_free_ps;
    struct ub_lane *first_in_queue, *last_in_queue;
    ub_system_costs costs; /* its own, as it may be slow */
    int64_t poll_ps, fence_ps, barrier_ps, step_ps;
    int64_t alarm_ps; /* when its waits are next checked against the timeout */
    bool gave_up;     /* once one of its waits has, all do */
    int64_t dies_ps;  /* or UB_NEVER_PS */
    bool is_dead;     /* its lanes never run again, and none of their stores lands */
    int gathered;
    int64_t gathered_ps;

    const ub_call *call;
    int running;
    const struct ub_lane *last;
};

enum { SIM_INLINE_BYTES = 64 };

/* A store on its way or, with no bytes, a load. Millions may be under way. */
typedef struct {
    uint64_t at : 47, is_row : 1, target : 16;
    uint32_t bytes : 30, is_stored : 1,
        has_landed : 1; /* a stored row, before its acknowledgement */
    uint32_t owner;     /* the lane's place in the world's */
    union {
        char bytes[SIM_INLINE_BYTES];
        char *spilled;
        uint32_t next_free; /* ticket + 1 */
    } data;
} sim_transfer;

struct sim_world {
    int64_t timeout_ps; /* 0 for none */
    const ub_vector *vector;
    const ub_system *system;
    ub_network *network;
    int64_t now_ps;
    ub_fiber scheduler;

    int rank_count, lanes_per_rank;
    sim_rank *ranks;
    struct ub_lane *lanes;
    ub_mapping transfer_memory;
    sim_transfer *transfers;
    uint32_t transfer_count, first_free; /* the last is a ticket + 1 */

    UB_LIST(ub_cause) starts; /* of the transfers, by ticket, while recording */

    bool stuck; /* nothing can happen any more */
    bool has_dead;
    bool out_of_memory;
    ub_calendar events;
};

/* Never less than the exact time, so that nothing beats a rate by rounding. */
static inline int64_t sim_ps(double ns)
{
    double ps = ns * 1000;
    int64_t whole = (int64_t)ps;
    return whole + (ps - (double)whole > 1e-6);
}

static inline int64_t sim_later(int64_t a_ps, int64_t b_ps)
{
    return a_ps > b_ps ? a_ps : b_ps;
}

/* Queues a task that is not running, for `at_ps` or its own time, whichever is later. */
void sim_wake_lane(struct ub_lane *lane, int64_t at_ps);
void sim_wake_program(sim_rank *rank, int64_t at_ps);

/* Leaves the calling task until it is woken; the world's clock then has the time. */
void sim_suspend(sim_world *world, sim_task *task, sim_state why);

/* For a lane that is about to sleep on its window: sees to it that the timeout wakes it. */
void sim_set_alarm(struct ub_lane *lane);

/* Ends all waits of the rank's lanes, now and from now on. */
void sim_give_up(sim_rank *rank);

/* At that time the rank dies, and any call that its program is in returns. */
void sim_schedule_death(sim_rank *rank, int64_t at_ps);

/* Gives the item a transfer to the window of `item->to`, and returns where to write its bytes. That
 * is valid until the next is made, and NULL when out of memory. */
char *sim_transfer_make(struct ub_lane *lane, sim_item *item, uint64_t at, uint32_t bytes);

/* At the lane's time or, if it has been leaving while the lane moved it, `lead_ps` before. */
void sim_transfer_start(struct ub_lane *lane, const sim_item *item, int64_t lead_ps);

/* Frees those of a dead rank that never started. */
void sim_drop_agendas(sim_world *world);

/* Works off the lane's agenda. False if the lane must sleep first. */
bool sim_work_off(struct ub_lane *lane);

/* Runs until no event is left. */
void sim_run_events(sim_world *world);

/* The body of a lane's task: the core, once for each launch. */
void sim_lane_main(void *argument);

/* ---- the event log: each is called only for a lane that has one, and changes no time ---- */

/* The lane's time up to now went to `phase`, and ended for the cause last given, if any. */
void sim_record(struct ub_lane *lane, ub_phase phase);

void sim_record_start(struct ub_lane *lane, uint32_t ticket, int from, int to, uint32_t bytes);

/* These give the cause for a lane that is being woken. */
void sim_record_landing(struct ub_lane *woken, uint32_t ticket);
void sim_record_barrier(sim_rank *home);
/* A lane goes on because `last` has come to a meeting. */
void sim_record_meeting(struct ub_lane *lane, const struct ub_lane *last);

static inline void sim_spend(struct ub_lane *lane, ub_phase phase, int64_t ps)
{
    lane->phase_ps[phase] += ps;
    lane->task.now_ps += ps;
    if (lane->log)
        sim_record(lane, phase);
}

#endif
