#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/dice.h"
#include "support/fiber.h"
#include "support/memory.h"
#include "tests/cuda/threads.h"

#define STACK_BYTES ((32 << 10) + 320 + ub_fiber_overhead_bytes)

enum { LONGEST_TURN = 64 }; /* in collective operations */

typedef struct emu_warp emu_warp;

typedef struct {
    emu_self self;
    emu_warp *warp;
    ub_fiber fiber;
} emu_thread;

typedef struct {
    char *shared;
    int gathered; /* threads at the barrier */
} emu_block;

struct emu_warp {
    emu_thread threads[UB_WARP];
    ub_mapping stacks;
    emu_warp *next_spare;
    emu_grid *grid;
    emu_block *block;
    ub_fiber stepper;
    enum { RUNS, GATHERS, HAS_ENDED } state;
    int turn_left;
    bool waits, has_fenced;

    int first, stride, arrived; /* the threads run in the order first, first + stride, ... */
    emu_collective operation;
    int side; /* of `values`: a thread may give its next before another has read the last */
    uint64_t values[2][UB_WARP], reduced;
};

struct emu_grid {
    emu_launch launch;
    uint64_t dice;
    emu_block *blocks;
    int warp_count, running; /* the first `running` warps have yet to end */
    emu_warp *warps[];
};

const emu_self *emu_current;
static emu_warp *spare_warps; /* kept, since fresh stacks would take most of the time */

_Noreturn void emu_refuse(const char *what)
{
    fprintf(stderr, "emulated GPU: %s\n", what);
    abort();
}

static void *must(void *memory)
{
    if (!memory)
        emu_refuse("out of memory");
    return memory;
}

static emu_thread *current_thread(void)
{
    return (emu_thread *)emu_current;
}

static emu_thread *next_thread(emu_warp *warp)
{
    return warp->threads + (warp->first + warp->arrived * warp->stride) % UB_WARP;
}

static void draw_order(emu_warp *warp)
{
    int order = ub_roll(&warp->grid->dice, UB_WARP * UB_WARP / 2);
    warp->first = order % UB_WARP;
    warp->stride = order / UB_WARP * 2 + 1;
    warp->arrived = 0;
    warp->has_fenced = false;
}

static uint64_t reduce(emu_collective operation, const uint64_t *values)
{
    uint64_t result = operation == EMU_LEAST ? UINT64_MAX : 0;
    for (int i = 0; i < UB_WARP && operation != EMU_SYNC && operation != EMU_SHUFFLE; i++)
        result = operation == EMU_BALLOT ? result | values[i] << i
                 : operation == EMU_SUM  ? result + values[i]
                 : values[i] < result    ? values[i]
                                         : result;
    return result;
}

static void gather(emu_warp *warp, int threads)
{
    emu_grid *grid = warp->grid;
    warp->state = GATHERS;
    warp->block->gathered += UB_WARP;
    if (warp->block->gathered < threads)
        return;
    warp->block->gathered = 0;
    for (int i = 0; i < grid->running; i++)
        if (grid->warps[i]->block == warp->block && grid->warps[i]->state == GATHERS)
            grid->warps[i]->state = RUNS;
}

const uint64_t *emu_meet(emu_collective operation, uint64_t value, uint64_t *reduced)
{
    emu_thread *self = current_thread();
    emu_warp *warp = self->warp;
    uint64_t *values = warp->values[warp->side];
    if (warp->arrived > 0 && warp->operation != operation)
        emu_refuse("the threads of a warp parted ways");
    warp->operation = operation;
    values[self - warp->threads] = value;

    bool leaves = false;
    if (++warp->arrived == UB_WARP) {
        warp->reduced = reduce(operation, values);
        warp->side ^= 1;
        draw_order(warp);
        if (operation == EMU_BLOCK)
            gather(warp, (int)value);
        warp->state = operation == EMU_EXIT ? HAS_ENDED : warp->state;
        leaves = --warp->turn_left < 0 || warp->waits || warp->state != RUNS;
    }
    emu_thread *next = next_thread(warp);
    emu_current = &next->self;
    if (leaves || next != self)
        ub_fiber_switch(&self->fiber, leaves ? &warp->stepper : &next->fiber);
    *reduced = warp->reduced;
    return values;
}

bool emu_is_first_fence(void)
{
    emu_warp *warp = current_thread()->warp;
    bool is_first = !warp->has_fenced;
    warp->has_fenced = true;
    return is_first;
}

void emu_note_wait(void)
{
    current_thread()->warp->waits = true;
}

static void thread_main(void *unused)
{
    (void)unused;
    emu_run_thread();
    emu_meet(EMU_EXIT, 0, &(uint64_t){0});
}

static emu_warp *start_warp(emu_grid *grid, int block, int first_thread)
{
    emu_warp *warp = spare_warps ? spare_warps : must(calloc(1, sizeof *warp));
    ub_error error;
    spare_warps = warp->next_spare;
    if (!warp->stacks.base &&
        !ub_map(&warp->stacks, UB_WARP, STACK_BYTES, UB_PRIVATE, "stacks", &error))
        emu_refuse(error.text);
    warp->grid = grid;
    warp->block = grid->blocks + block;
    warp->state = RUNS;
    draw_order(warp);
    for (int i = 0; i < UB_WARP; i++) {
        emu_self self = {first_thread + i, grid->launch.first_block + block, warp->block->shared,
                         &grid->launch};
        warp->threads[i] = (emu_thread){.self = self, .warp = warp};
        ub_fiber_make(&warp->threads[i].fiber, warp->stacks.base + i * STACK_BYTES, STACK_BYTES,
                      thread_main, NULL);
    }
    return warp;
}

emu_grid *emu_start(const emu_launch *launch)
{
    if (launch->threads % UB_WARP != 0)
        emu_refuse("a block is not whole warps");
    int warps = launch->blocks * launch->threads / UB_WARP;
    emu_grid *grid = must(calloc(1, sizeof *grid + (size_t)warps * sizeof(emu_warp *)));
    grid->launch = *launch;
    grid->dice = ub_scramble(launch->seed);
    grid->blocks = must(calloc((size_t)launch->blocks, sizeof *grid->blocks));
    for (int block = 0; block < launch->blocks; block++) {
        void *shared = NULL;
        if (posix_memalign(&shared, UB_LINE_BYTES, launch->shared_bytes + !launch->shared_bytes))
            emu_refuse("out of memory");
        grid->blocks[block].shared =
            memset(shared, ub_roll(&grid->dice, 256), launch->shared_bytes);
        for (int thread = 0; thread < launch->threads; thread += UB_WARP)
            grid->warps[grid->warp_count++] = start_warp(grid, block, thread);
    }
    grid->running = grid->warp_count;
    return grid;
}

emu_progress emu_step(emu_grid *grid)
{
    if (grid->running == 0)
        return EMU_FINISHED;
    int chosen = ub_roll(&grid->dice, grid->running);
    for (int tried = 1; grid->warps[chosen]->state != RUNS; chosen = (chosen + 1) % grid->running)
        if (tried++ == grid->running)
            emu_refuse("a block's barrier waits for a warp that has ended");
    emu_warp *warp = grid->warps[chosen];
    warp->turn_left = ub_roll(&grid->dice, LONGEST_TURN);
    warp->waits = false;
    emu_current = &next_thread(warp)->self;
    ub_fiber_switch(&warp->stepper, &next_thread(warp)->fiber);
    if (warp->state == HAS_ENDED) {
        grid->warps[chosen] = grid->warps[--grid->running];
        grid->warps[grid->running] = warp;
    }
    return grid->running == 0 ? EMU_FINISHED : warp->waits ? EMU_WAITED : EMU_WORKED;
}

void emu_free(emu_grid *grid)
{
    for (int i = 0; i < grid->warp_count; i++) {
        emu_warp *warp = grid->warps[i];
        for (int thread = 0; thread < UB_WARP; thread++)
            if (!ub_fiber_stack_is_intact(warp->stacks.base + thread * STACK_BYTES))
                emu_refuse("a thread overran its stack");
        ub_fiber_retire_stacks(warp->stacks.base, warp->stacks.bytes);
        warp->next_spare = spare_warps;
        spare_warps = warp;
    }
    for (int block = 0; block < grid->launch.blocks; block++)
        free(grid->blocks[block].shared);
    free(grid->blocks);
    free(grid);
}
