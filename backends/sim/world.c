#include "backends/sim/world.h"

#include <string.h>

/* An event's subject: a lane, a rank or a ticket, above two bits that say which. */
enum { LANE, PROGRAM, LANDING, ALARM, KINDS };

static void schedule(sim_world *world, int64_t at_ps, uint32_t number, uint32_t kind)
{
    if (!ub_calendar_add(&world->events, at_ps, number * KINDS + kind))
        world->out_of_memory = true;
}

void sim_wake_lane(struct ub_lane *lane, int64_t at_ps)
{
    sim_world *world = lane->world;
    lane->task.state = SIM_RUNS;
    schedule(world, sim_later(at_ps, lane->task.now_ps), (uint32_t)(lane - world->lanes), LANE);
}

void sim_wake_program(sim_rank *rank, int64_t at_ps)
{
    sim_world *world = rank->world;
    rank->task.state = SIM_RUNS;
    schedule(world, sim_later(at_ps, rank->task.now_ps), (uint32_t)(rank - world->ranks), PROGRAM);
}

void sim_suspend(sim_world *world, sim_task *task, sim_state why)
{
    task->state = why;
    ub_fiber_switch(&task->fiber, &world->scheduler);
}

/* One alarm a rank, for its oldest wait, costs far less than an event for each wait. */
void sim_set_alarm(struct ub_lane *lane)
{
    sim_world *world = lane->world;
    sim_rank *rank = lane->home;
    if (!world->timeout_ps)
        return;
    int64_t due_ps = sim_later(lane->waits_since_ps + world->timeout_ps, world->now_ps);
    if (due_ps < rank->alarm_ps) {
        rank->alarm_ps = due_ps;
        schedule(world, due_ps, (uint32_t)(rank - world->ranks), ALARM);
    }
}

void sim_give_up(sim_rank *rank)
{
    sim_world *world = rank->world;
    rank->gave_up = true;
    rank->watch_count = 0;
    for (struct ub_lane *lane = rank->lanes; lane < rank->lanes + world->lanes_per_rank; lane++)
        if (lane->task.state == SIM_WATCHES || lane->task.state == SIM_GATHERS)
            sim_wake_lane(lane, world->now_ps);
}

void sim_schedule_death(sim_rank *rank, int64_t at_ps)
{
    rank->dies_ps = at_ps;
    schedule(rank->world, at_ps, (uint32_t)(rank - rank->world->ranks), ALARM);
}

static void die(sim_world *world, sim_rank *rank)
{
    rank->is_dead = world->has_dead = true;
    rank->watch_count = 0;
    if (rank->running > 0)
        sim_wake_program(rank, world->now_ps);
}

static bool is_dead(const sim_world *world, const struct ub_lane *lane)
{
    return world->has_dead && lane->home->is_dead;
}

static void ring_alarm(sim_world *world, sim_rank *rank)
{
    if (rank->dies_ps == world->now_ps && !rank->is_dead)
        die(world, rank);
    if (rank->alarm_ps != world->now_ps) /* an earlier one took its place */
        return;
    rank->alarm_ps = UB_NEVER_PS;
    struct ub_lane *oldest = NULL;
    for (int i = 0; i < rank->watch_count; i++)
        if (!oldest || rank->watches[i].lane->waits_since_ps < oldest->waits_since_ps)
            oldest = rank->watches[i].lane;
    if (oldest && oldest->waits_since_ps + world->timeout_ps <= world->now_ps)
        sim_give_up(rank);
    else if (oldest)
        sim_set_alarm(oldest);
}

static sim_transfer *new_transfer(sim_world *world)
{
    if (world->first_free) {
        sim_transfer *transfer = world->transfers + world->first_free - 1;
        world->first_free = transfer->data.next_free;
        __builtin_prefetch(world->transfers + (world->first_free ? world->first_free - 1 : 0), 1);
        return transfer;
    }
    uint64_t bytes = (world->transfer_count + UINT64_C(1)) * sizeof(sim_transfer);
    if (world->transfer_count == UINT32_MAX / KINDS || !ub_map_grow(&world->transfer_memory, bytes))
        return NULL;
    world->transfers = (sim_transfer *)world->transfer_memory.base;
    return world->transfers + world->transfer_count++;
}

char *sim_transfer_make(struct ub_lane *lane, sim_item *item, uint64_t at, uint32_t bytes)
{
    sim_world *world = lane->world;
    sim_transfer *transfer = new_transfer(world);
    char *spilled = transfer && bytes > SIM_INLINE_BYTES ? malloc(bytes) : NULL;
    if (!transfer || (bytes > SIM_INLINE_BYTES && !spilled)) {
        world->out_of_memory = true;
        item->action = SIM_NOTHING;
        return NULL;
    }
    item->ticket = (uint32_t)(transfer - world->transfers);
    transfer->owner = (uint32_t)(lane - world->lanes);
    transfer->target = item->to;
    transfer->at = at;
    transfer->bytes = bytes;
    transfer->is_row = item->action == SIM_MOVE_ROW;
    transfer->is_stored = transfer->is_row && item->from == lane->rank->index;
    transfer->has_landed = false;
    return spilled ? transfer->data.spilled = spilled : transfer->data.bytes;
}

/* Of a store's acknowledgement, or a load's request. */
static int64_t return_trip_ps(const sim_world *world, int from, int to)
{
    const ub_system *system = world->system;
    if (system->costs.return_trip == 0)
        return 0;
    return sim_ps(system->costs.return_trip *
                  system->tiers[ub_system_hop_class(system, from, to) - 1].latency_ns);
}

void sim_transfer_start(struct ub_lane *lane, const sim_item *item, int64_t lead_ps)
{
    sim_world *world = lane->world;
    bool is_row = item->action >= SIM_MOVE_ROW;
    if (lane->log)
        sim_record_start(lane, item->ticket, item->from, item->to, item->bytes);
    lane->task.rows_in_flight += is_row;
    lane->task.words_in_flight += !is_row;
    if (item->from == item->to) {
        schedule(world, lane->task.now_ps, item->ticket, LANDING);
        return;
    }
    ub_message transfer = {
        lane->task.now_ps - lead_ps, item->from, item->to, item->bytes, item->ticket, lead_ps};
    if (world->ranks + item->to == lane->home)
        transfer.start_ps += return_trip_ps(world, item->from, item->to);
    world->out_of_memory |= !ub_network_send(world->network, &transfer);
}

void sim_drop_agendas(sim_world *world)
{
    size_t lanes = world->has_dead ? (size_t)world->rank_count * (size_t)world->lanes_per_rank : 0;
    for (struct ub_lane *lane = world->lanes; lane < world->lanes + lanes; lane++)
        for (const sim_item *item = lane->agenda + lane->done; item < lane->agenda + lane->listed;
             item++)
            if (item->action != SIM_NOTHING && item->action != SIM_DRAIN &&
                world->transfers[item->ticket].bytes > SIM_INLINE_BYTES)
                free(world->transfers[item->ticket].data.spilled);
}

/* GCC drops the call of a function that only prefetches. */
#define FETCH static inline __attribute__((always_inline))

FETCH void fetch_lane(const struct ub_lane *lane)
{
    if (lane) {
        __builtin_prefetch(lane);
        __builtin_prefetch(lane->phase_ps);
    }
}

static void wake_for_landing(sim_world *world, struct ub_lane *lane, uint32_t ticket)
{
    if (lane->log)
        sim_record_landing(lane, ticket);
    sim_wake_lane(lane, world->now_ps);
}

static void free_place(sim_rank *home, uint32_t ticket)
{
    struct ub_lane *next = home->first_in_queue;
    if (home->costs.rank_in_flight == UB_UNLIMITED)
        return;
    home->rows_in_flight--; /* it counts those in the queue too */
    if (next) {
        home->first_in_queue = next->next_in_queue;
        fetch_lane(home->first_in_queue);
        wake_for_landing(home->world, next, ticket);
    }
}

static void deliver(sim_world *world, uint32_t ticket)
{
    sim_transfer *transfer = world->transfers + ticket;
    sim_rank *target = world->ranks + transfer->target;
    struct ub_lane *owner = world->lanes + transfer->owner;
    bool spilled = transfer->bytes > SIM_INLINE_BYTES;
    if (is_dead(world, owner))
        transfer->at = transfer->bytes = 0; /* which wakes no watch */
    memcpy(target->window + transfer->at, spilled ? transfer->data.spilled : transfer->data.bytes,
           transfer->bytes);
    if (spilled)
        free(transfer->data.spilled);

    uint64_t from = transfer->at, to = from + transfer->bytes;
    for (int i = 0; i < target->watch_count; i++) {
        sim_watch *watch = target->watches + i;
        if ((watch->from < to) & (from < watch->to)) {
            wake_for_landing(world, watch->lane, ticket);
            *watch = target->watches[--target->watch_count];
            i--;
        }
    }
}

/* A stored row comes here twice if its acknowledgement takes time. */
static void land(sim_world *world, uint32_t ticket)
{
    sim_transfer *transfer = world->transfers + ticket;
    struct ub_lane *owner = world->lanes + transfer->owner;
    if (!transfer->has_landed) {
        deliver(world, ticket);
        int64_t ack_ps =
            transfer->is_stored
                ? return_trip_ps(world, (int)(owner->home - world->ranks), transfer->target)
                : 0;
        transfer->has_landed = true;
        if (ack_ps) {
            schedule(world, world->now_ps + ack_ps, ticket, LANDING);
            return;
        }
    }
    owner->task.rows_in_flight -= transfer->is_row;
    owner->task.words_in_flight -= !transfer->is_row;
    if (transfer->is_row)
        free_place(owner->home, ticket);
    if (owner->task.state == SIM_DRAINS)
        wake_for_landing(world, owner, ticket);
    transfer->data.next_free = world->first_free;
    world->first_free = ticket + 1;
}

static void resume(sim_world *world, struct ub_lane *lane)
{
    if (is_dead(world, lane))
        return;
    if (lane->listed) {
        sim_spend(lane, lane->sleeps_in, world->now_ps - lane->task.now_ps);
        if (!sim_work_off(lane))
            return;
    }
    ub_fiber_switch(&world->scheduler, &lane->task.fiber);
}

/* What an event concerns has left the cache by the time that it comes up. It is fetched in
 * stages, since each has the addresses of the next. */
enum { FAR_AHEAD = 12, NEAR_AHEAD = 6, NEXT_AHEAD = 2, AGENDA_LINES = 3, STACK_LINES = 8 };

FETCH void fetch_agenda(const struct ub_lane *lane)
{
    for (size_t line = 0; line < AGENDA_LINES; line++)
        __builtin_prefetch((const char *)(lane->agenda + lane->done) + line * UB_LINE_BYTES);
}

FETCH void fetch_for_landings(const sim_world *world, const ub_calendar *arrivals)
{
    const ub_event *far = ub_calendar_ahead(arrivals, FAR_AHEAD);
    const ub_event *near = ub_calendar_ahead(arrivals, NEAR_AHEAD);
    const ub_event *next = ub_calendar_ahead(arrivals, NEXT_AHEAD);
    if (far) {
        __builtin_prefetch(world->transfers + far->subject);
        __builtin_prefetch((const char *)(world->transfers + far->subject + 1) - 1);
    }
    if (near) {
        const sim_transfer *transfer = world->transfers + near->subject;
        __builtin_prefetch(world->lanes + transfer->owner);
        __builtin_prefetch(world->ranks[transfer->target].window + transfer->at, 1);
    }
    if (next) {
        const struct ub_lane *owner = world->lanes + world->transfers[next->subject].owner;
        const struct ub_lane *queued = owner->home->first_in_queue;
        fetch_agenda(queued ? queued : owner);
    }
}

static const struct ub_lane *lane_ahead(const sim_world *world, int ahead)
{
    const ub_event *event = ub_calendar_ahead(&world->events, ahead);
    return event && event->subject % KINDS == LANE ? world->lanes + event->subject / KINDS : NULL;
}

FETCH void fetch_for_lanes(const sim_world *world)
{
    const struct ub_lane *near = lane_ahead(world, NEAR_AHEAD);
    fetch_lane(lane_ahead(world, FAR_AHEAD));
    if (!near)
        return;
    fetch_agenda(near);
    if (near->done + 1 < near->listed)
        return;
    __builtin_prefetch(&near->rank);
    __builtin_prefetch(&near->owed_ps);
    for (size_t line = 0; line < STACK_LINES; line++)
        __builtin_prefetch((const char *)near->task.fiber.saved + line * UB_LINE_BYTES);
}

void sim_run_events(sim_world *world)
{
    const ub_calendar *arrivals = ub_network_arrivals(world->network);
    while (!world->out_of_memory) {
        const ub_event *first = ub_calendar_first(&world->events);
        int64_t until_ps = first ? first->time_ps : UB_NEVER_PS, arrival_ps;
        uint32_t ticket;
        if (ub_network_advance(world->network, until_ps, &arrival_ps, &ticket)) {
            world->now_ps = arrival_ps;
            fetch_for_landings(world, arrivals);
            land(world, ticket);
            continue;
        }
        if (!first) {
            world->out_of_memory = ub_network_is_out_of_memory(world->network);
            return;
        }
        ub_event event = ub_calendar_take(&world->events, first);
        uint32_t number = event.subject / KINDS, kind = event.subject % KINDS;
        world->now_ps = event.time_ps;
        fetch_for_lanes(world);
        if (kind == LANDING)
            land(world, number);
        else if (kind == ALARM)
            ring_alarm(world, world->ranks + number);
        else if (kind == PROGRAM)
            ub_fiber_switch(&world->scheduler, &world->ranks[number].task.fiber);
        else
            resume(world, world->lanes + number);
    }
}

/* ---- the event log ---- */

void sim_record(struct ub_lane *lane, ub_phase phase)
{
    int64_t start_ps = (int64_t)lane->log->start_ps;
    ub_stretch stretch = {lane->task.now_ps - start_ps, lane->cause, (uint8_t)phase,
                          (uint8_t)lane->cause_kind};
    stretch.cause.since_ps -= start_ps;
    ub_log_add(lane->log, stretch);
    lane->cause_kind = UB_CAUSE_NONE;
}

static ub_cause done_by(const struct ub_lane *lane, int from, int to)
{
    return (ub_cause){lane->task.now_ps, (int16_t)lane->rank->index, (int16_t)lane->index,
                      (int16_t)from, (int16_t)to};
}

/* Kept beside the transfers and not in them, whose size sets the simulator's speed. */
void sim_record_start(struct ub_lane *lane, uint32_t ticket, int from, int to, uint32_t bytes)
{
    sim_world *world = lane->world;
    if (ticket >= world->starts.count) {
        if (!UB_LIST_RESERVE(world->starts, ticket + 1 - world->starts.count)) {
            world->out_of_memory = true;
            return;
        }
        world->starts.count = ticket + 1;
    }
    world->starts.items[ticket] = done_by(lane, from, to);
    if (from != to)
        lane->home->group.recording->bytes[(size_t)from * (size_t)world->rank_count + to] += bytes;
}

void sim_record_landing(struct ub_lane *woken, uint32_t ticket)
{
    woken->cause = woken->world->starts.items[ticket];
    woken->cause_kind = UB_CAUSE_TRANSFER;
}

void sim_record_meeting(struct ub_lane *lane, const struct ub_lane *last)
{
    lane->cause = done_by(last, last->rank->index, last->rank->index);
    lane->cause_kind = UB_CAUSE_BARRIER;
}

void sim_record_barrier(sim_rank *home)
{
    struct ub_lane *end = home->lanes + home->world->lanes_per_rank, *last = home->lanes;
    for (struct ub_lane *lane = home->lanes; lane < end; lane++)
        last = lane->task.now_ps > last->task.now_ps ? lane : last;
    for (struct ub_lane *lane = home->lanes; lane < end; lane++)
        sim_record_meeting(lane, last);
}
