#include "experiments/harness/load.h"

#include <stdlib.h>
#include <string.h>

static void count_picks(uint32_t *picks_of, const ub_reference *batch, int source, int experts)
{
    const int32_t *ids = batch->ids + (size_t)source * batch->max_tokens * batch->topk;
    memset(picks_of, 0, (size_t)experts * sizeof *picks_of);
    for (int i = 0; i < ub_reference_tokens(batch, source) * batch->topk; i++)
        if (ids[i] >= 0 && ids[i] < experts)
            picks_of[ids[i]]++;
}

static uint64_t picks_for(const uint32_t *picks_of, const ub_reference *batch, int rank)
{
    const int32_t *held = batch->slot_expert + (size_t)rank * batch->slots_per_rank;
    uint64_t picks = 0;
    for (int slot = 0; slot < batch->slots_per_rank; slot++)
        picks += held[slot] < 0 ? 0 : picks_of[held[slot]];
    return picks;
}

static void raise_to(uint64_t *bound, uint64_t value)
{
    *bound = value > *bound ? value : *bound;
}

bool ub_load_cover(ub_load *load, const ub_reference *batch, const ub_shape *shape, ub_error *error)
{
    uint32_t *picks_of = calloc((size_t)shape->experts, sizeof *picks_of);
    uint64_t *arriving = calloc((size_t)batch->ranks, sizeof *arriving);
    bool ok = picks_of && arriving;
    for (int source = 0; ok && source < batch->ranks; source++) {
        bool streams = ub_reference_tokens(batch, source) > shape->window_tokens;
        count_picks(picks_of, batch, source, shape->experts);
        for (int rank = 0; rank < batch->ranks; rank++) {
            uint64_t picks = picks_for(picks_of, batch, rank);
            raise_to(&load->from_one, streams ? 0 : picks);
            raise_to(&load->from_all, arriving[rank] += picks);
        }
    }
    free(picks_of);
    free(arriving);
    return ok || ub_failed(error, "out of memory");
}
