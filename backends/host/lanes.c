#include "backends/host/lanes.h"

#include <errno.h>

#include "backends/host/lane.h"
#include "backends/host/system.h"
#include "core/protocol.h"

/* Waking a sleeping thread takes about this long, so a lane first waits that long awake. */
enum { AWAKE_NS = 50000 };

typedef struct {
    _Alignas(UB_LINE_BYTES) ub_lane lane;
    ub_host_lanes *owner;
    pthread_t thread;
    sem_t start;
} worker;

static uint64_t lane_bytes(const ub_group_layout *layout)
{
    return layout->scratch.bytes + layout->table_bytes + layout->shared.bytes;
}

uint64_t ub_host_lanes_bytes(const ub_group_layout *layout)
{
    return (uint64_t)layout->shape.lanes * (sizeof(worker) + lane_bytes(layout));
}

static worker *worker_at(const ub_host_lanes *lanes, int index)
{
    return (worker *)lanes->workers.base + index;
}

static void take(const ub_host_lanes *lanes, sem_t *semaphore)
{
    for (int64_t until_ns = ub_now_ns() + AWAKE_NS;
         !lanes->patience.crowded && ub_now_ns() < until_ns;)
        if (sem_trywait(semaphore) == 0)
            return;
    while (sem_wait(semaphore) != 0 && errno == EINTR)
        continue;
}

/* With a sanitizer's checks, GCC takes over 10 GB to compile the protocol as one function. */
#ifdef UB_SANITIZED
#define FLATTEN
#else
#define FLATTEN __attribute__((flatten))
#endif

/* With copies that nothing else can reach, the compiler knows that no store changes them, and takes
 * their arithmetic out of the loops over picks. */
static FLATTEN void run_by_token(ub_lane *lane, const ub_call *given)
{
    const ub_group_layout layout = *lane->layout;
    const ub_call call = *given;
    ub_lane copy = *lane;
    copy.layout = &layout;
    ub_run(&copy, &call, true);
    memcpy(lane->phase_ns, copy.phase_ns, sizeof copy.phase_ns);
    lane->phase = copy.phase;
    lane->phase_since_ns = copy.phase_since_ns;
}

static void run_lane(const ub_host_lanes *lanes, ub_lane *lane)
{
    memset(lane->phase_ns, 0, sizeof lane->phase_ns);
    lane->phase = UB_PHASE_FIXED;
    lane->phase_since_ns = lanes->start_ns;
    lane->log = ub_log_begin(lanes->group->recording, lane->rank->index, lane->index,
                             ub_clock_ps(lanes->start_ns));
    lane->windows = lanes->group->windows;
    lane->window_stride = lanes->group->window_stride;
    if (lane->layout->by_token)
        run_by_token(lane, lanes->call);
    else
        ub_run(lane, lanes->call, false);
    host_book(lane, lane->phase);
}

static void *serve(void *argument)
{
    worker *self = argument;
    for (take(self->owner, &self->start); self->owner->call; take(self->owner, &self->start)) {
        run_lane(self->owner, &self->lane);
        sem_post(&self->owner->finished);
    }
    return NULL;
}

void ub_host_lanes_launch(ub_host_lanes *lanes, const ub_call *call)
{
    lanes->call = call;
    lanes->start_ns = ub_now_ns();
    for (int index = 1; index <= lanes->threads; index++)
        sem_post(&worker_at(lanes, index)->start);
    ub_lane *last = &worker_at(lanes, 0)->lane;
    run_lane(lanes, last);
    for (int index = 1; index <= lanes->threads; index++)
        take(lanes, &lanes->finished); /* bounded, since every wait of a lane is */

    for (int index = 1; index <= lanes->threads; index++)
        if (worker_at(lanes, index)->lane.phase_since_ns > last->phase_since_ns)
            last = &worker_at(lanes, index)->lane;
    host_book(last, UB_PHASE_FIXED);
    ub_timing *timing = &lanes->group->timing;
    timing->start_ps = ub_clock_ps(lanes->start_ns);
    timing->end_ps = ub_clock_ps(last->phase_since_ns);
    for (int phase = 0; phase < UB_PHASES; phase++)
        timing->phase_ps[phase] = 1000 * last->phase_ns[phase];
}

bool ub_host_lanes_start(ub_host_lanes *lanes, ub_error *error)
{
    const ub_rank *rank = &lanes->group->rank;
    const ub_group_layout *layout = &rank->layout;
    uint64_t count = (uint64_t)layout->shape.lanes, bytes = lane_bytes(layout);
    sem_init(&lanes->finished, 0, 0);
    if (!ub_map(&lanes->workers, count, sizeof(worker), UB_PRIVATE, "lanes", error) ||
        !ub_map(&lanes->scratch, count, bytes, UB_PRIVATE, "the lanes' scratch", error))
        return false;
    for (int index = 0; index < layout->shape.lanes; index++) {
        worker *self = worker_at(lanes, index);
        char *scratch = lanes->scratch.base + (uint64_t)index * bytes;
        self->owner = lanes;
        self->lane = (ub_lane){
            .rank = rank,
            .layout = layout,
            .index = index,
            .scratch = scratch,
            .table = (int32_t *)(scratch + layout->scratch.bytes),
            .shared = scratch + layout->scratch.bytes + layout->table_bytes,
            .vector = lanes->vector,
            .patience = &lanes->patience,
            .gate = &lanes->gate,
            .peer_wait_ns = lanes->group->peer_wait_ns,
        };
        ub_order_open(&self->lane.order);
        sem_init(&self->start, 0, 0);
        int failure = index ? ub_start_thread(&self->thread, serve, self) : 0;
        if (failure)
            return ub_failed(error, "cannot start a thread for lane %d: %s", index,
                             strerror(failure));
        lanes->threads = index;
    }
    return true;
}

void ub_host_lanes_stop(ub_host_lanes *lanes)
{
    lanes->call = NULL;
    for (int index = 1; index <= lanes->threads; index++) {
        sem_post(&worker_at(lanes, index)->start);
        pthread_join(worker_at(lanes, index)->thread, NULL);
    }
    for (size_t index = 0; index < lanes->workers.bytes / sizeof(worker); index++)
        ub_order_close(&worker_at(lanes, (int)index)->lane.order);
    ub_unmap(&lanes->workers);
    ub_unmap(&lanes->scratch);
}
