/* The CUDA kernel's source on the hostile memory, with a block of one warp for each lane. */
#include "backends/hostile/world.h"
#include "support/dice.h"
#include "tests/backends/subject.h"
#include "tests/cuda/warps.h"

enum { TIMEOUT_NS = 1000 };

static const hostile_kind kinds[] = {
    [EMU_PLAIN] = HOSTILE_PLAIN, [EMU_WORD] = HOSTILE_WORDS, [EMU_RACING] = HOSTILE_BLOCKS};

static bool find(const hostile_lane *lane, const char *address, int *peer, uint64_t *at)
{
    uint64_t stride = lane->rank.plan.window_bytes;
    uint64_t offset = (uintptr_t)address - (uintptr_t)lane->home->group.windows;
    *peer = (int)(offset / stride);
    *at = offset % stride;
    return offset / stride < (uint64_t)lane->world->rank_count;
}

static bool load(void *lane, emu_access access, const char *from, void *to, size_t bytes)
{
    int peer;
    uint64_t at;
    if (!find(lane, from, &peer, &at))
        return false;
    hostile_load(lane, kinds[access], peer, at, to, bytes);
    return true;
}

static bool store(void *lane, emu_access access, char *to, const void *from, size_t bytes)
{
    int peer;
    uint64_t at;
    if (!find(lane, to, &peer, &at))
        return false;
    hostile_store(lane, kinds[access], peer, at, from, bytes);
    return true;
}

static void release(void *lane)
{
    hostile_fence_release(lane);
}

static void acquire(void *lane)
{
    hostile_fence_acquire(lane);
}

static void pause_on(void *lane, const char *watched, uint32_t bytes)
{
    int rank;
    uint64_t at;
    if (find(lane, watched, &rank, &at) && !hostile_wait(lane, rank, at, bytes))
        ((hostile_lane *)lane)->looked_from += (int64_t)10 * TIMEOUT_NS;
}

/* Time stands still until nothing is left that could end a wait. */
static uint64_t now_ns(void *context)
{
    const hostile_lane *lane = context;
    return lane->world->stuck ? (uint64_t)lane->looked_from + 1 : 1;
}

static void run_warp(hostile_lane *lane, const ub_call *call)
{
    static const emu_memory memory = {load, store, release, acquire, pause_on, now_ns};
    ubep_group *group = &lane->home->group;
    const ub_plan *plan = &group->rank.plan;
    uint64_t *dice = &lane->world->dice;
    ub_cuda_report report;
    ub_cuda_home home = {
        .rank = lane->rank,
        .grid = ub_cuda_grid_for(plan, 1, 1024 << ub_roll(dice, 5)),
        .windows = group->windows,
        .window_stride = group->window_stride,
        .far_memory = lane->scratch,
        .peer_wait_ns = (uint64_t *)group->peer_wait_ns,
        .report = &report,
        .timeout_ns = TIMEOUT_NS,
    };
    home.grid.far_bytes = 0; /* each block is given its own */
    emu_launch launch = {
        .kernel = UB_CUDA_KERNEL,
        .job = {.home = &home, .call = *call, .blocks_each = home.grid.blocks},
        .first_block = lane->index,
        .blocks = 1,
        .threads = UB_WARP,
        .shared_bytes = home.grid.shared_bytes,
        .seed = *dice,
        .memory = &memory,
        .context = lane,
    };
    emu_grid *grid = emu_start(&launch);
    while (emu_step(grid) != EMU_FINISHED)
        continue;
    emu_free(grid);
}

int subject_variant(int variant, ubep_config *config)
{
    (void)config;
    return variant % 2 ? 16 : 8;
}

bool subject_run(int variant, const ub_design *design, ub_program *program, void *context,
                 ub_error *error)
{
    ub_hostile_options options = {.kernel = run_warp,
                                  .seed = (uint64_t)variant,
                                  .atomic_bytes = design->plan.shape.rows.atomic_bytes};
    return ub_hostile_run(&options, design, program, context, error);
}
