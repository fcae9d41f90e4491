/* A back end whose lanes have several threads, with the CUDA lane's own moves and vector steps.
 *
 * Each thread is a coroutine. It runs until it must wait for the others, and then a random one goes
 * on: so between two lane_syncs the threads run in any order, and a missing one shows. Rows are
 * stored and loaded a few blocks at a time, so receivers see them half written. */
#include <stdlib.h>

#include "support/dice.h"
#include "support/fiber.h"
#include "tests/backends/subject.h"

#define UB_LANE static inline
#include "core/lane.h"

enum { MAX_WIDTH = 32, STACK_BYTES = 128 << 10, FRUITLESS_WAITS = 100000 };

typedef struct {
    ub_fiber fiber;
} task;

typedef struct {
    ubep_group group;
    ub_player player;
    task task;
    const ub_call *call;
    int running, barrier_arrivals;
} wide_rank;

/* What the threads of one lane share. */
typedef struct {
    wide_rank *home;
    int index, arrived;
    char *scratch;
    uint64_t offered[MAX_WIDTH];
} wide_lane;

/* One thread. */
struct ub_lane {
    task task;
    wide_lane *shared;
    int thread;
};

static struct {
    int width, lanes, rank_count;
    uint64_t dice;
    ub_fiber scheduler;
    task **ready;
    int ready_count;
    wide_rank *ranks;
    ub_lane *threads;
    ub_mapping windows;
    int fruitless_waits, met, finished;
    ub_program *program;
    void *context;
    ub_error *error;
    bool failed;
} world;

static void wake(task *sleeper)
{
    world.ready[world.ready_count++] = sleeper;
}

static void park(task *self)
{
    ub_fiber_switch(&self->fiber, &world.scheduler);
}

static void yield(task *self)
{
    wake(self);
    park(self);
}

UB_LANE int lane_index(const ub_lane *lane)
{
    return lane->shared->index;
}

UB_LANE int lane_thread(const ub_lane *lane)
{
    return lane->thread;
}

UB_LANE int lane_width(const ub_lane *lane)
{
    (void)lane;
    return world.width;
}

UB_LANE const ub_rank *lane_rank(const ub_lane *lane)
{
    return &lane->shared->home->group.rank;
}

UB_LANE void lane_sync(ub_lane *lane)
{
    if (++lane->shared->arrived == world.width) {
        lane->shared->arrived = 0;
        for (int thread = 0; thread < world.width; thread++)
            wake(&lane[thread - lane->thread].task);
    }
    park(&lane->task);
}

UB_LANE char *lane_scratch(ub_lane *lane)
{
    return lane->shared->scratch;
}

UB_LANE int32_t *lane_table(ub_lane *lane, bool *filled)
{
    *filled = false;
    return (int32_t *)(lane->shared->scratch + lane_rank(lane)->plan.scratch.bytes);
}

/* The sum, or the least, of the values of threads [0, end). */
UB_LANE uint64_t reduce(ub_lane *lane, uint64_t value, int end, bool least)
{
    uint64_t *offered = lane->shared->offered, result = least ? UINT64_MAX : 0;
    offered[lane->thread] = value;
    lane_sync(lane);
    for (int i = 0; i < end; i++)
        result = !least ? result + offered[i] : offered[i] < result ? offered[i] : result;
    lane_sync(lane);
    return result;
}

UB_LANE uint64_t lane_total(ub_lane *lane, uint64_t value)
{
    return reduce(lane, value, world.width, false);
}

UB_LANE uint32_t wide_least(ub_lane *lane, uint32_t value)
{
    return (uint32_t)reduce(lane, value, world.width, true);
}

UB_LANE uint32_t wide_before(ub_lane *lane, uint32_t value)
{
    return (uint32_t)reduce(lane, value, lane->thread, false);
}

UB_LANE void wide_increment(uint32_t *counter)
{
    ++*counter;
}

UB_LANE uint64_t wide_load(const uint64_t *from)
{
    return *from;
}

UB_LANE void wide_store(uint64_t *to, uint64_t word)
{
    world.fruitless_waits = 0;
    *to = word;
}

UB_LANE char *wide_address(ub_lane *lane, int peer, uint64_t at)
{
    return world.windows.base + (uint64_t)peer * lane_rank(lane)->plan.window_bytes + at;
}

#include "backends/cuda/wide_steps.h"

/* Starts at a random block, and now and then stalls for long enough that a peer looks. */
UB_LANE void move_blocks(ub_lane *lane, char *to, const char *from, ub_size size)
{
    size_t block_bytes = lane_rank(lane)->plan.shape.rows.atomic_bytes;
    int blocks = (int)(size.bytes / block_bytes);
    int first =
        (int)wide_least(lane, lane->thread ? UINT32_MAX : (uint32_t)ub_roll(&world.dice, blocks));
    UB_FOR_THREADS (lane, i, blocks) {
        size_t at = (size_t)((first + i) % blocks) * block_bytes;
        for (int stalls = ub_roll(&world.dice, 16) ? 0 : 40; stalls > 0; stalls--)
            yield(&lane->task);
        memcpy(to + at, from + at, block_bytes);
    }
    lane_sync(lane);
}

UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size)
{
    world.fruitless_waits = 0;
    move_blocks(lane, wide_address(lane, peer, at), from, size);
}

UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    move_blocks(lane, to, wide_address(lane, lane_rank(lane)->index, at), size);
}

UB_LANE void lane_release(ub_lane *lane)
{
    lane_sync(lane);
}

UB_LANE void lane_acquire(ub_lane *lane)
{
    lane_sync(lane);
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    (void)lane;
}

UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    (void)peer, (void)at, (void)bytes;
    world.fruitless_waits += lane->thread == 0;
    return lane_total(lane, world.fruitless_waits > FRUITLESS_WAITS) == 0;
}

UB_LANE bool lane_barrier(ub_lane *lane)
{
    int *arrivals = &lane->shared->home->barrier_arrivals;
    lane_sync(lane);
    int ticket = (int)lane_total(lane, lane->thread == 0 ? (uint64_t)(*arrivals)++ : 0);
    while (lane_total(lane, *arrivals < (ticket / world.lanes + 1) * world.lanes))
        if (!lane_wait(lane, 0, 0, 0))
            return false;
    return true;
}

UB_LANE void lane_phase(ub_lane *lane, ub_phase phase)
{
    (void)lane, (void)phase;
}

UB_LANE void lane_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

#include "core/protocol.h"

static void thread_main(void *argument)
{
    ub_lane *lane = argument;
    wide_rank *home = lane->shared->home;
    for (;; park(&lane->task)) {
        ub_run(lane, home->call);
        if (--home->running == 0)
            wake(&home->task);
    }
}

static void launch(ubep_group *group, const ub_call *call)
{
    wide_rank *rank = (wide_rank *)group;
    int threads = world.lanes * world.width;
    rank->call = call;
    rank->running = threads;
    for (int i = 0; i < threads; i++)
        wake(&world.threads[group->rank.index * threads + i].task);
    park(&rank->task);
}

static bool meet(ub_player *player)
{
    if (++world.met % world.rank_count == 0)
        for (int rank = 0; rank < world.rank_count; rank++)
            wake(&world.ranks[rank].task);
    park(&((wide_rank *)player->group)->task);
    return true;
}

static void pause_for(ub_player *player, int64_t ns)
{
    for (int64_t turns = ns < 1000000 ? ns / 500 : 2000; turns > 0; turns--)
        yield(&((wide_rank *)player->group)->task);
}

static void rank_main(void *argument)
{
    wide_rank *rank = argument;
    ub_error error;
    if (!world.program(&rank->player, world.context, &error) && !world.failed) {
        world.failed = true;
        *world.error = error;
    }
    world.finished++;
    park(&rank->task);
}

int subject_variant(int variant, ubep_config *config)
{
    (void)config;
    return variant % 2 ? 16 : 8;
}

static bool run_tasks(const ub_design *design, wide_lane *lanes, char *scratch, char *stacks)
{
    static const ub_group_ops ops = {.launch = launch};
    const ub_plan *plan = &design->plan;
    for (int index = 0; index < world.rank_count; index++, stacks += STACK_BYTES) {
        wide_rank *rank = world.ranks + index;
        if (!ub_group_open(&rank->group, design, index, &ops, world.error))
            return false;
        ub_group_attach(&rank->group, world.windows.base, plan->window_bytes);
        rank->player = (ub_player){&rank->group, index, meet, pause_for};
        ub_fiber_make(&rank->task.fiber, stacks, STACK_BYTES, rank_main, rank);
        wake(&rank->task);
    }
    for (int i = 0; i < world.rank_count * world.lanes * world.width; i++, stacks += STACK_BYTES) {
        int lane = i / world.width;
        lanes[lane].home = world.ranks + lane / world.lanes;
        lanes[lane].index = lane % world.lanes;
        lanes[lane].scratch = scratch + lane * (plan->scratch.bytes + plan->table_bytes);
        world.threads[i] = (ub_lane){.shared = lanes + lane, .thread = i % world.width};
        ub_fiber_make(&world.threads[i].task.fiber, stacks, STACK_BYTES, thread_main,
                      world.threads + i);
    }
    while (world.ready_count > 0) {
        task **chosen = world.ready + ub_roll(&world.dice, world.ready_count), *next = *chosen;
        *chosen = world.ready[--world.ready_count];
        ub_fiber_switch(&world.scheduler, &next->fiber);
    }
    if (!world.failed && world.finished < world.rank_count)
        return ub_failed(world.error, "the threads of a lane parted ways");
    return !world.failed;
}

bool subject_run(int variant, const ub_design *design, ub_program *program, void *context,
                 ub_error *error)
{
    static const int widths[] = {2, 3, 4, 5, MAX_WIDTH};
    const ub_plan *plan = &design->plan;
    memset(&world, 0, sizeof world);
    world.width = design->config.timeout_ms ? 2 : widths[variant % 5];
    world.lanes = plan->shape.lanes;
    world.rank_count = plan->shape.ranks;
    world.dice = (uint64_t)variant;
    world.program = program;
    world.context = context;
    world.error = error;

    size_t ranks = (size_t)world.rank_count, lanes = ranks * world.lanes;
    size_t tasks = ranks + lanes * world.width;
    ub_mapping scratch = {0}, stacks = {0};
    wide_lane *shared = calloc(lanes, sizeof *shared);
    world.ranks = calloc(ranks, sizeof *world.ranks);
    world.threads = calloc(tasks, sizeof *world.threads);
    world.ready = calloc(tasks, sizeof(task *));
    if (!shared || !world.ranks || !world.threads || !world.ready)
        abort();
    bool ok = ub_map(&world.windows, ranks, plan->window_bytes, UB_PRIVATE, "windows", error) &&
              ub_map(&scratch, lanes, plan->scratch.bytes + plan->table_bytes, UB_PRIVATE,
                     "scratch", error) &&
              ub_map(&stacks, tasks, STACK_BYTES, UB_PRIVATE, "stacks", error) &&
              run_tasks(design, shared, scratch.base, stacks.base);

    for (size_t rank = 0; rank < ranks; rank++)
        ub_group_close(&world.ranks[rank].group);
    ub_unmap(&world.windows);
    ub_unmap(&scratch);
    ub_fiber_retire_stacks(stacks.base, stacks.bytes);
    ub_unmap(&stacks);
    free(shared);
    free(world.ranks);
    free(world.threads);
    free(world.ready);
    return ok;
}
