/* The contract's sums and quantisation on a warp, a chunk of eight channels to a thread. */
#ifndef UB_BACKENDS_CUDA_ARITHMETIC_H
#define UB_BACKENDS_CUDA_ARITHMETIC_H

#include "backends/cuda/moves.h"

enum { CHANNELS = CHUNK / 2, SUM_DEPTH = 4, QUANTISE_DEPTH = 4 };

UB_LANE float cuda_channel(cuda_chunk chunk, int channel, int dtype)
{
    return ub_widen((uint16_t)(chunk.words[channel / 2] >> channel % 2 * 16), dtype);
}

UB_LANE const char *cuda_row_of(const ub_term *term)
{
    return term->row ? (const char *)term->row : cuda_address(term->peer, term->at);
}

/* A thread's `depth` chunks of a row, from `at` to `end`. Only a depth of 1 takes any bytes. */
UB_LANE void cuda_load_chunks(cuda_chunk *chunks, const char *row, uint32_t at, uint32_t end,
                              int depth)
{
    CUDA_UNROLL
    for (int d = 0; d < depth; d++, at += SWEEP) {
        cuda_chunk zeros = {{0}};
        chunks[d] = at >= end    ? zeros
                    : depth == 1 ? cuda_load_ragged(row + at, end - at)
                                 : cuda_load_chunk(row + at);
    }
}

/* Sums a thread's `depth` chunks. Those of the next term are on their way while one is added. */
UB_LANE void cuda_sum_chunks(cuda_chunk *out, const ub_term *terms, int count, uint32_t at,
                             uint32_t end, int depth, int dtype)
{
    float sums[SUM_DEPTH][CHANNELS] = {{0}};
    cuda_chunk next[SUM_DEPTH] = {{{0}}};
    if (count > 0)
        cuda_load_chunks(next, cuda_row_of(terms), at, end, depth);
    CUDA_ROLLED
    for (int i = 0; i < count; i++) {
        float weight = terms[i].weight;
        bool rounds = terms[i].rounds && i + 1 < count;
        CUDA_UNROLL
        for (int d = 0; d < depth; d++)
            out[d] = next[d];
        if (i + 1 < count)
            cuda_load_chunks(next, cuda_row_of(terms + i + 1), at, end, depth);
        CUDA_UNROLL
        for (int c = 0; c < depth * CHANNELS; c++)
            sums[c / CHANNELS][c % CHANNELS] +=
                cuda_channel(out[c / CHANNELS], c % CHANNELS, dtype) * weight;
        if (!rounds)
            continue;
        CUDA_UNROLL
        for (int c = 0; c < depth * CHANNELS; c++)
            sums[c / CHANNELS][c % CHANNELS] =
                ub_as_if_a_row(sums[c / CHANNELS][c % CHANNELS], dtype);
    }
    CUDA_UNROLL
    for (int c = 0; c < depth * CHANNELS; c += 2) {
        const float *pair = sums[c / CHANNELS] + c % CHANNELS;
        out[c / CHANNELS].words[c % CHANNELS / 2] =
            ub_narrow(pair[0], dtype) | (uint32_t)ub_narrow(pair[1], dtype) << 16;
    }
}

CUDA_APART void cuda_sum(char *out, bool is_window, const ub_term *terms, int count, uint32_t bytes)
{
    int dtype = cuda_home()->rank.plan.shape.dtype;
    uintptr_t addresses = (uintptr_t)out;
    cuda_sync_warp();
    CUDA_ROLLED
    for (int i = 0; i < count; i++)
        addresses |= (uintptr_t)cuda_row_of(terms + i);
    uint32_t whole = cuda_whole_bytes(addresses, bytes), own = (uint32_t)cuda_warp_thread() * CHUNK;

    CUDA_ROLLED
    for (uint32_t at = own; at < whole; at += SUM_DEPTH * SWEEP) {
        cuda_chunk sums[SUM_DEPTH];
        if (dtype == UB_BF16) /* a loop for each type */
            cuda_sum_chunks(sums, terms, count, at, whole, SUM_DEPTH, UB_BF16);
        else
            cuda_sum_chunks(sums, terms, count, at, whole, SUM_DEPTH, UB_FP16);
        CUDA_UNROLL
        for (int d = 0; d < SUM_DEPTH; d++)
            if (at + d * SWEEP < whole)
                cuda_store_chunk(out + at + (size_t)d * SWEEP, sums[d]);
    }
    CUDA_ROLLED
    for (uint32_t at = whole + own; at < bytes; at += SWEEP) {
        cuda_chunk sum;
        cuda_sum_chunks(&sum, terms, count, at, bytes, 1, dtype);
        cuda_store_ragged(out + at, sum, bytes - at, is_window);
    }
    cuda_sync_warp();
}

UB_LANE void lane_sum(ub_lane *lane, void *out, const ub_term *terms, int count, ub_size size)
{
    (void)lane;
    cuda_sum((char *)out, false, terms, count, size.bytes);
}

UB_LANE void lane_put_sum(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                          const ub_term *terms, int count)
{
    (void)lane;
    cuda_sum(cuda_address(peer, at), true, terms, count, format->body.bytes);
}

/* The largest finite magnitude in the chunks of `threads` neighbours, a power of two. */
UB_LANE uint32_t cuda_largest(uint32_t largest, int threads)
{
    CUDA_UNROLL
    for (int distance = 1; distance < threads; distance *= 2) {
        uint32_t other = cuda_shuffle_32(largest, cuda_warp_thread() ^ distance);
        largest = other > largest ? other : largest;
    }
    return largest;
}

/* Magnitudes order as their 16 bits do, so only the largest is widened. */
UB_LANE uint32_t cuda_largest_in(cuda_chunk chunk, uint32_t largest, int dtype)
{
    const uint32_t infinity = dtype == UB_BF16 ? 0x7f80 : 0x7c00;
    CUDA_UNROLL
    for (int c = 0; c < CHANNELS; c++) {
        uint32_t magnitude = chunk.words[c / 2] >> c % 2 * 16 & 0x7fff;
        largest = magnitude < infinity && magnitude > largest ? magnitude : largest;
    }
    return largest;
}

UB_LANE ub_scale cuda_scale_for(uint32_t largest, int quantise, int dtype)
{
    return ub_scale_for(ub_bits(ub_widen((uint16_t)largest, dtype)), quantise,
                        quantise == UB_TO_FP8 && cuda_home()->rank.plan.shape.rounds_scales);
}

UB_LANE uint64_t cuda_quantised(cuda_chunk chunk, float inverse, int quantise, int dtype)
{
    uint64_t codes = 0;
    CUDA_UNROLL
    for (int c = 0; c < CHANNELS; c += 2) {
        float first = cuda_channel(chunk, c, dtype) * inverse;
        float second = cuda_channel(chunk, c + 1, dtype) * inverse;
        uint64_t pair = quantise == UB_TO_FP8 ? cuda_to_fp8_pair(first, second)
                                              : ub_quantised(first, UB_TO_INT8) |
                                                    (uint32_t)ub_quantised(second, UB_TO_INT8) << 8;
        codes |= pair << 8 * c;
    }
    return codes;
}

/* An int8 row has one scale, and takes a pass to find it. An fp8 group is half a warp's chunks. */
UB_LANE void cuda_quantise(uint64_t *codes, float *scales, const char *token, int depth, int dtype)
{
    const ub_shape *shape = &cuda_home()->rank.plan.shape;
    const uint32_t bytes = 2 * shape->rows.hidden, own = (uint32_t)cuda_warp_thread() * CHUNK;
    const uint32_t group_bytes = shape->quantise == UB_TO_FP8 ? 2 * UB_FP8_GROUP : bytes;
    cuda_chunk chunks[QUANTISE_DEPTH];
    uint32_t largest = 0;
    CUDA_ROLLED
    for (uint32_t at = 0; shape->quantise == UB_TO_INT8 && at < bytes; at += depth * SWEEP) {
        cuda_load_chunks(chunks, token, at + own, bytes, depth);
        cuda_sync_warp(); /* The assembler may put no load off past this, to save registers. */
        CUDA_UNROLL
        for (int d = 0; d < depth; d++)
            largest = cuda_largest_in(chunks[d], largest, dtype);
    }
    ub_scale scale = cuda_scale_for(~cuda_warp_least(~largest), UB_TO_INT8, dtype);
    CUDA_ROLLED
    for (uint32_t first = 0; first < bytes; first += depth * SWEEP) {
        cuda_load_chunks(chunks, token, first + own, bytes, depth);
        CUDA_UNROLL
        for (int d = 0; d < depth; d++) {
            uint32_t at = first + own + d * SWEEP;
            if (shape->quantise == UB_TO_FP8)
                scale = cuda_scale_for(
                    cuda_largest(cuda_largest_in(chunks[d], 0, dtype), UB_FP8_GROUP / CHANNELS),
                    UB_TO_FP8, dtype);
            if (at >= bytes)
                continue;
            codes[at / CHUNK] = cuda_quantised(chunks[d], scale.inverse, shape->quantise, dtype);
            if (at % group_bytes == 0)
                scales[at / group_bytes] = scale.scale;
        }
    }
}

CUDA_APART void cuda_quantise_row(uint64_t *codes, float *scales, const char *token)
{
    const ub_shape *shape = &cuda_home()->rank.plan.shape;
    cuda_sync_warp();
    if ((uintptr_t)token % CHUNK != 0 || shape->rows.hidden % CHANNELS != 0)
        cuda_quantise(codes, scales, token, 1, shape->dtype);
    else if (shape->dtype == UB_BF16)
        cuda_quantise(codes, scales, token, QUANTISE_DEPTH, UB_BF16);
    else
        cuda_quantise(codes, scales, token, QUANTISE_DEPTH, UB_FP16);
    cuda_sync_warp();
}

/* `values` is a row in scratch, so it is aligned and padded. */
UB_LANE void lane_quantise(ub_lane *lane, void *values, float *scales, const void *token)
{
    (void)lane;
    cuda_quantise_row((uint64_t *)values, scales, (const char *)token);
}

#endif
