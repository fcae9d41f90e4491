#include "backends/host/rank.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>

#include "backends/host/lane.h"
#include "core/protocol.h"

typedef struct host_rank host_rank;

typedef struct {
    _Alignas(UB_LINE_BYTES) ub_lane lane;
    host_rank *owner;
    pthread_t thread;
    sem_t start;
} worker;

struct host_rank {
    ub_member member;
    ub_host_seat *seat;
    ub_mapping workers, scratch;
    int threads; /* started; lane 0 is the caller's */
    ub_gate gate;
    sem_t finished;
    const ub_call *call; /* NULL ends the threads */
    int64_t start_ns;
};

static worker *worker_at(const host_rank *rank, int lane)
{
    return (worker *)rank->workers.base + lane;
}

static void take(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

static void run_lane(const host_rank *rank, ub_lane *lane)
{
    memset(lane->phase_ns, 0, sizeof lane->phase_ns);
    lane->phase = UB_PHASE_FIXED;
    lane->phase_since_ns = rank->start_ns;
    lane_release(lane); /* a peer that sees a store of this launch sees all earlier launches */
    ub_run(lane, rank->call);
    host_book(lane, lane->phase);
}

static void *serve(void *argument)
{
    worker *self = argument;
    for (take(&self->start); self->owner->call; take(&self->start)) {
        run_lane(self->owner, &self->lane);
        sem_post(&self->owner->finished);
    }
    return NULL;
}

static void launch(ub_member *member, const ub_call *call, ub_timing *timing)
{
    host_rank *rank = (host_rank *)member;
    rank->call = call;
    rank->start_ns = ub_now_ns();
    for (int lane = 1; lane <= rank->threads; lane++)
        sem_post(&worker_at(rank, lane)->start);
    ub_lane *last = &worker_at(rank, 0)->lane;
    run_lane(rank, last);
    for (int lane = 1; lane <= rank->threads; lane++)
        take(&rank->finished); /* bounded, since every wait of a lane is */

    for (int lane = 1; lane <= rank->threads; lane++)
        if (worker_at(rank, lane)->lane.phase_since_ns > last->phase_since_ns)
            last = &worker_at(rank, lane)->lane;
    host_book(last, UB_PHASE_FIXED);
    timing->start_ps = 1000 * (rank->start_ns - rank->seat->origin_ns);
    timing->end_ps = 1000 * (last->phase_since_ns - rank->seat->origin_ns);
    for (int phase = 0; phase < UB_PHASES; phase++)
        timing->phase_ps[phase] = 1000 * last->phase_ns[phase];
}

static bool meet(ub_member *member)
{
    ub_host_seat *seat = ((host_rank *)member)->seat;
    /* A rank that has waited long is napping. At the second gate all are awake. */
    for (int gate = 0; gate < 2; gate++)
        if (!ub_pass_gate(seat->gate, member->rank.plan.shape.ranks, &seat->patience))
            return false;
    return true;
}

static void pause_for(ub_member *member, int64_t ns)
{
    (void)member;
    ub_sleep_ns(ns);
}

static bool start_lanes(host_rank *rank, ub_error *error)
{
    const ub_plan *plan = &rank->member.rank.plan;
    ub_host_seat *seat = rank->seat;
    uint64_t lanes = (uint64_t)plan->shape.lanes, bytes = plan->scratch.bytes + plan->table_bytes;
    if (!ub_map(&rank->workers, lanes, sizeof(worker), UB_PRIVATE, "lanes", error) ||
        !ub_map(&rank->scratch, lanes, bytes, UB_PRIVATE, "the lanes' scratch", error))
        return false;
    for (int index = 0; index < plan->shape.lanes; index++) {
        worker *self = worker_at(rank, index);
        char *scratch = rank->scratch.base + (uint64_t)index * bytes;
        self->owner = rank;
        self->lane = (ub_lane){
            .rank = &rank->member.rank,
            .index = index,
            .scratch = scratch,
            .table = (int32_t *)(scratch + plan->scratch.bytes),
            .windows = seat->windows,
            .window_stride = seat->window_stride,
            .vector = seat->vector,
            .patience = &seat->patience,
            .gate = &rank->gate,
        };
        sem_init(&self->start, 0, 0);
        int failure = index ? pthread_create(&self->thread, NULL, serve, self) : 0;
        if (failure)
            return ub_failed(error, "cannot start a thread for lane %d: %s", index,
                             strerror(failure));
        rank->threads = index;
    }
    return true;
}

bool ub_host_rank_run(ub_host_seat *seat, const ub_group *group, ub_program *program, void *context,
                      ub_error *error)
{
    static const ub_member_ops ops = {launch, meet, pause_for};
    host_rank rank = {.seat = seat};
    sem_init(&rank.finished, 0, 0);
    char *window = seat->windows + (uint64_t)seat->rank * seat->window_stride;
    bool ok = ub_member_open(&rank.member, group, seat->rank, window, &ops, error) &&
              start_lanes(&rank, error) && program(&rank.member, context, error) &&
              ub_member_meet(&rank.member, error);

    rank.call = NULL;
    for (int lane = 1; lane <= rank.threads; lane++) {
        sem_post(&worker_at(&rank, lane)->start);
        pthread_join(worker_at(&rank, lane)->thread, NULL);
    }
    ub_unmap(&rank.workers);
    ub_unmap(&rank.scratch);
    ub_member_close(&rank.member);
    return ok;
}
