/* The contract's moves and vector steps for a lane of several threads, in C.
 *
 * The lane header before it defines the rest of the contract, with a lane_total that is also a
 * lane_sync, and:
 *
 *     uint32_t wide_least(ub_lane *, uint32_t)        the least of the threads' values
 *     uint32_t wide_before(ub_lane *, uint32_t)       the sum of the lower threads' values
 *     void wide_increment(uint32_t *)                 atomic among the lane's threads
 *     uint64_t wide_load(const uint64_t *)            relaxed, among all ranks
 *     void wide_store(uint64_t *, uint64_t)           the same
 *     char *wide_address(ub_lane *, int peer, uint64_t at)
 *
 * So a test can run this very text on a processor.
 */
#ifndef UB_BACKENDS_CUDA_WIDE_STEPS_H
#define UB_BACKENDS_CUDA_WIDE_STEPS_H

#include "backends/numbers.h"

typedef struct __attribute__((aligned(16), may_alias)) {
    uint32_t words[4];
} wide_chunk;
typedef uint64_t __attribute__((may_alias)) wide_word;

UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size)
{
    bool aligned = ((uintptr_t)to | (uintptr_t)from) % sizeof(wide_chunk) == 0;
    int chunks = aligned ? (int)(size.bytes / sizeof(wide_chunk)) : 0;
    int done = chunks * (int)sizeof(wide_chunk);
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, chunks)
        ((wide_chunk *)to)[i] = ((const wide_chunk *)from)[i];
    UB_FOR_THREADS (lane, i, (int)size.bytes - done)
        ((char *)to)[done + i] = ((const char *)from)[done + i];
    lane_sync(lane);
}

UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *label)
{
    char *to = wide_address(lane, peer, at);
    lane_copy(lane, to, body, format->body);
    if (label)
        lane_copy(lane, to + format->label_at, label, format->label);
}

UB_LANE void lane_get(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    lane_copy(lane, to, wide_address(lane, lane_rank(lane)->index, at), size);
}

UB_LANE void lane_spread(ub_lane *lane, void *const *to, int count, const void *row, uint64_t at,
                         ub_size size)
{
    lane_sync(lane);
    for (int i = 0; i < count; i++)
        lane_copy(lane, to[i], row ? row : wide_address(lane, lane_rank(lane)->index, at), size);
}

UB_LANE void lane_sum(ub_lane *lane, void *out, const ub_term *terms, int count, ub_size size)
{
    int dtype = lane_rank(lane)->plan.shape.dtype;
    lane_sync(lane);
    UB_FOR_THREADS (lane, channel, (int)(size.bytes / 2)) {
        float sum = 0;
        for (int i = 0; i < count; i++) {
            const void *row =
                terms[i].row ? terms[i].row : wide_address(lane, terms[i].peer, terms[i].at);
            sum += ub_widen(((const uint16_t *)row)[channel], dtype) * terms[i].weight;
            if (terms[i].rounds && i + 1 < count)
                sum = ub_as_if_a_row(sum, dtype);
        }
        ((uint16_t *)out)[channel] = ub_narrow(sum, dtype);
    }
    lane_sync(lane);
}

UB_LANE void lane_put_sum(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                          const ub_term *terms, int count)
{
    lane_sum(lane, wide_address(lane, peer, at), terms, count, format->body);
}

UB_LANE void lane_quantise(ub_lane *lane, void *values, float *scales, const void *token)
{
    const ub_shape *shape = &lane_rank(lane)->plan.shape;
    int hidden = (int)shape->rows.hidden, group = ub_scale_group(shape->quantise, hidden);
    lane_sync(lane);
    for (int first = 0; first < hidden; first += group) {
        const uint16_t *in = (const uint16_t *)token + first;
        int channels = hidden - first < group ? hidden - first : group;
        uint32_t largest = 0;
        UB_FOR_THREADS (lane, c, channels) {
            uint32_t magnitude = ub_finite_magnitude(ub_widen(in[c], shape->dtype));
            largest = magnitude > largest ? magnitude : largest;
        }
        ub_scale scale = ub_scale_for(~wide_least(lane, ~largest), shape->quantise);
        if (lane_thread(lane) == 0)
            scales[first / group] = scale.scale;
        UB_FOR_THREADS (lane, c, channels)
            ((uint8_t *)values)[first + c] =
                ub_quantised(ub_widen(in[c], shape->dtype) * scale.inverse, shape->quantise);
    }
    lane_sync(lane);
}

UB_LANE int lane_count(ub_lane *lane, const int32_t *values, int n, int32_t low, int32_t high)
{
    uint64_t found = 0;
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, n)
        found += values[i] >= low && values[i] < high;
    return (int)lane_total(lane, found);
}

UB_LANE int32_t lane_least(ub_lane *lane, const int32_t *values, int n, int32_t low)
{
    int32_t least = INT32_MAX;
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, n)
        if (values[i] >= low && values[i] < least)
            least = values[i];
    return (int32_t)wide_least(lane, (uint32_t)least);
}

UB_LANE int lane_find(ub_lane *lane, const int32_t *values, int from, int n, int32_t value)
{
    int found = n;
    lane_sync(lane);
    for (; from < n && found == n; from += lane_width(lane)) {
        int i = from + lane_thread(lane);
        found = (int)wide_least(lane, (uint32_t)(i < n && values[i] == value ? i : n));
    }
    return found;
}

UB_LANE void lane_histogram(ub_lane *lane, const int32_t *values, int n, int32_t low, int bins,
                            uint32_t *counts)
{
    lane_sync(lane);
    UB_FOR_THREADS (lane, bin, bins)
        counts[bin] = 0;
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, n)
        if (values[i] >= low && values[i] < low + bins)
            wide_increment(counts + (values[i] - low));
    lane_sync(lane);
}

UB_LANE uint32_t lane_scan(ub_lane *lane, uint32_t *values, int n)
{
    uint32_t total = 0;
    lane_sync(lane);
    for (int first = 0; first < n; first += lane_width(lane)) {
        int i = first + lane_thread(lane);
        uint32_t value = i < n ? values[i] : 0, before = wide_before(lane, value);
        if (i < n)
            values[i] = total + before;
        total += (uint32_t)lane_total(lane, value);
    }
    lane_sync(lane);
    return total;
}

UB_LANE void lane_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    const uint64_t *from = (const uint64_t *)wide_address(lane, lane_rank(lane)->index, at);
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, count)
        ((wide_word *)words)[i] = wide_load(from + i);
    lane_sync(lane);
}

UB_LANE void lane_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                              int count)
{
    uint64_t *to = (uint64_t *)wide_address(lane, peer, at);
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, count)
        wide_store(to + i, ((const wide_word *)words)[i]);
    lane_sync(lane);
}

/* One thread loads, so that all get the same word. */
UB_LANE uint64_t lane_load(ub_lane *lane, uint64_t at)
{
    const uint64_t *from = (const uint64_t *)wide_address(lane, lane_rank(lane)->index, at);
    lane_sync(lane);
    return lane_total(lane, lane_thread(lane) == 0 ? wide_load(from) : 0);
}

UB_LANE void lane_store(ub_lane *lane, int peer, uint64_t at, uint64_t word)
{
    lane_store_words(lane, peer, at, &word, 1);
}

/* Polled words are cleared at the width at which they are written. */
UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size)
{
    uint64_t *to = (uint64_t *)wide_address(lane, lane_rank(lane)->index, at);
    lane_sync(lane);
    UB_FOR_THREADS (lane, i, (int)(size.bytes / 8))
        wide_store(to + i, 0);
    lane_sync(lane);
}

#endif
