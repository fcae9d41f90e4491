/* The lane contract on the hostile memory, and the core compiled for it. */
#include <string.h>

#include "backends/hostile/world.h"

#define UB_LANE static inline
#include "core/lane.h"

struct ub_lane {
    hostile_lane *self;
    const ub_rank *rank;
    int index;
    char *scratch;
    const ub_vector *vector;
};

#include "backends/cpu/one_thread.h"
#include "backends/cpu/vector_steps.h"

UB_LANE ub_table lane_table(ub_lane *lane)
{
    return (ub_table){(int32_t *)(lane->scratch + lane->rank->plan.scratch.bytes), 0, 1};
}

UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    hostile_load(lane->self, HOSTILE_WORDS, lane->rank->index, at, words, count * sizeof *words);
}

UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count)
{
    hostile_store(lane->self, HOSTILE_WORDS, peer, at, words, count * sizeof *words);
}

UB_LANE void lane_release(ub_lane *lane)
{
    hostile_fence_release(lane->self);
}

UB_LANE void lane_acquire(ub_lane *lane)
{
    hostile_fence_acquire(lane->self);
}

UB_LANE bool lane_barrier(ub_lane *lane)
{
    return hostile_barrier(lane->self);
}

UB_LANE void lane_wait_begin(ub_lane *lane)
{
    hostile_wait_begin(lane->self);
}

UB_LANE bool lane_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    return hostile_wait(lane->self, peer, at, bytes);
}

UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *label)
{
    hostile_store(lane->self, HOSTILE_PLAIN, peer, at, body, format->body.bytes);
    if (label)
        hostile_store(lane->self, HOSTILE_PLAIN, peer, at + format->label_at, label,
                      format->label.bytes);
}

UB_LANE void lane_get(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    hostile_load(lane->self, HOSTILE_PLAIN, lane->rank->index, at, to, size.bytes);
}

UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size)
{
    hostile_store(lane->self, HOSTILE_PLAIN, lane->rank->index, at, NULL, size.bytes);
}

UB_LANE void lane_spread(ub_lane *lane, void *const *to, int count, const void *row, uint64_t at,
                         ub_size size)
{
    for (int i = 0; i < count; i++)
        if (row)
            lane_copy(lane, to[i], row, size);
        else
            lane_get(lane, to[i], at, size);
}

UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size)
{
    hostile_store(lane->self, HOSTILE_BLOCKS, peer, at, from, size.bytes);
}

UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    hostile_load(lane->self, HOSTILE_BLOCKS, lane->rank->index, at, to, size.bytes);
}

UB_LANE void lane_sum(ub_lane *lane, void *out, const ub_term *terms, int count, ub_size size)
{
    ub_term found[UB_MAX_TOPK];
    char *rows = malloc((size_t)count * size.bytes + 1);
    hostile_need_memory(lane->self->world, rows);
    for (int i = 0; i < count; i++) {
        char *row = rows + (size_t)i * size.bytes;
        found[i] = terms[i];
        found[i].row = terms[i].row ? terms[i].row : row;
        if (!terms[i].row)
            hostile_load(lane->self, HOSTILE_PLAIN, terms[i].peer, terms[i].at, row, size.bytes);
    }
    lane->vector->sum(out, found, count, size.bytes, lane->rank->plan.shape.dtype);
    free(rows);
}

UB_LANE void lane_put_sum(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                          const ub_term *terms, int count)
{
    char *row = lane->scratch + lane->rank->plan.scratch.plain;
    lane_sum(lane, row, terms, count, format->body);
    lane_put(lane, peer, at, format, row, NULL);
}

UB_LANE void lane_phase(ub_lane *lane, ub_phase phase)
{
    (void)phase;
    hostile_maybe_stall(lane->self);
}

#include "core/protocol.h"

void ub_hostile_one_thread(hostile_lane *self, const ub_call *call)
{
    ub_lane lane = {self, &self->rank, self->index, self->scratch, self->world->vector};
    ub_run(&lane, call);
}
