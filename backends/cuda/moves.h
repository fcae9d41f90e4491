/* The contract's moves on a warp. Thread t takes the 16-byte chunks t, t + 32, ..., and loads
 * several before it stores any. Bytes that are not aligned take a slow way. */
#ifndef UB_BACKENDS_CUDA_MOVES_H
#define UB_BACKENDS_CUDA_MOVES_H

#include "backends/cuda/lane.h"

enum { CHUNK = 16, SWEEP = UB_WARP * CHUNK };
/* Chunks in flight for each thread. With 16 warps, a row's are 64 KiB for each SM. */
enum { ROW_DEPTH = 8, BLOCKS_DEPTH = 4 };

/* Up to 16 bytes at any address; the rest are zero. */
UB_LANE cuda_chunk cuda_load_ragged(const char *from, uint32_t bytes)
{
    uint64_t low = 0, high = 0;
    CUDA_ROLLED
    for (uint32_t i = bytes < CHUNK ? bytes : CHUNK; i-- > 0;) {
        high = high << 8 | low >> 56;
        low = low << 8 | cuda_load_byte(from + i);
    }
    cuda_chunk chunk = {
        {(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
    return chunk;
}

/* A window's cells are aligned and padded, so it takes whole chunks. */
UB_LANE void cuda_store_ragged(char *to, cuda_chunk chunk, uint32_t bytes, bool is_window)
{
    if (is_window) {
        cuda_store_chunk(to, chunk);
        return;
    }
    uint64_t low = (uint64_t)chunk.words[1] << 32 | chunk.words[0];
    uint64_t high = (uint64_t)chunk.words[3] << 32 | chunk.words[2];
    CUDA_ROLLED
    for (uint32_t i = 0; i < bytes && i < CHUNK; i++) {
        to[i] = (char)low;
        low = low >> 8 | high << 56;
        high >>= 8;
    }
}

/* The bytes that can go as chunks, if `addresses` is all the addresses ORed together. */
UB_LANE uint32_t cuda_whole_bytes(uintptr_t addresses, uint32_t bytes)
{
    return addresses % CHUNK ? 0 : bytes / CHUNK * CHUNK;
}

/* Copies to `to` and to others[1, count). */
CUDA_APART void cuda_move(char *to, void *const *others, int count, const char *from,
                          uint32_t bytes, bool to_window)
{
    uintptr_t addresses = (uintptr_t)to | (uintptr_t)from;
    CUDA_ROLLED
    for (int i = 1; i < count; i++)
        addresses |= (uintptr_t)others[i];
    uint32_t whole = cuda_whole_bytes(addresses, bytes), own = (uint32_t)cuda_warp_thread() * CHUNK;

    CUDA_ROLLED
    for (uint32_t at = own; at < whole; at += ROW_DEPTH * SWEEP) {
        cuda_chunk chunks[ROW_DEPTH] = {{{0}}};
        CUDA_UNROLL
        for (int d = 0; d < ROW_DEPTH; d++)
            if (at + d * SWEEP < whole)
                chunks[d] = cuda_load_chunk(from + at + (size_t)d * SWEEP);
        CUDA_ROLLED
        for (int i = 0; i < count; i++) {
            char *target = (i ? (char *)others[i] : to) + at;
            CUDA_UNROLL
            for (int d = 0; d < ROW_DEPTH; d++)
                if (at + d * SWEEP < whole)
                    cuda_store_chunk(target + (size_t)d * SWEEP, chunks[d]);
        }
    }
    CUDA_ROLLED
    for (uint32_t at = whole + own; at < bytes; at += SWEEP) {
        cuda_chunk chunk = cuda_load_ragged(from + at, bytes - at);
        CUDA_ROLLED
        for (int i = 0; i < count; i++)
            cuda_store_ragged((i ? (char *)others[i] : to) + at, chunk, bytes - at, to_window);
    }
}

UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size)
{
    lane_sync(lane);
    cuda_move((char *)to, NULL, 1, (const char *)from, size.bytes, false);
    lane_sync(lane);
}

UB_LANE void lane_put(ub_lane *lane, int peer, uint64_t at, const ub_format *format,
                      const void *body, const void *label)
{
    char *to = cuda_address(peer, at);
    lane_sync(lane);
    cuda_move(to, NULL, 1, (const char *)body, format->body.bytes, true);
    if (label)
        cuda_move(to + format->label_at, NULL, 1, (const char *)label, format->label.bytes, true);
    lane_sync(lane);
}

UB_LANE void lane_get(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    lane_copy(lane, to, cuda_own_address(at), size);
}

UB_LANE void lane_spread(ub_lane *lane, void *const *to, int count, const void *row, uint64_t at,
                         ub_size size)
{
    lane_sync(lane);
    if (count > 0)
        cuda_move((char *)to[0], to, count, row ? (const char *)row : cuda_own_address(at),
                  size.bytes, false);
    lane_sync(lane);
}

/* A block of 16 bytes is one thread's scalar. One of 128 is the chunks of eight threads, which
 * NVLink is known, though not promised, to keep together if the warp is converged. */
CUDA_APART void cuda_move_blocks(char *to, const char *from, uint32_t bytes, bool to_window)
{
    bool whole = cuda_home()->rank.plan.shape.rows.atomic_bytes >= CHUNK;
    uint32_t own = (uint32_t)cuda_warp_thread() * CHUNK;
    CUDA_ROLLED
    for (uint32_t first = 0; first < bytes; first += BLOCKS_DEPTH * SWEEP) {
        cuda_chunk chunks[BLOCKS_DEPTH] = {{{0}}};
        CUDA_UNROLL
        for (int d = 0; d < BLOCKS_DEPTH; d++) {
            uint32_t at = first + own + d * SWEEP;
            cuda_sync_warp();
            if (at < bytes && from)
                chunks[d] =
                    to_window ? cuda_load_chunk(from + at) : cuda_load_racing(from + at, whole);
        }
        CUDA_UNROLL
        for (int d = 0; d < BLOCKS_DEPTH; d++) {
            uint32_t at = first + own + d * SWEEP;
            cuda_sync_warp();
            if (at < bytes && to_window)
                cuda_store_racing(to + at, chunks[d], whole);
            else if (at < bytes)
                cuda_store_chunk(to + at, chunks[d]);
        }
    }
    cuda_sync_warp();
}

UB_LANE void lane_put_blocks(ub_lane *lane, int peer, uint64_t at, const void *from, ub_size size)
{
    (void)lane;
    cuda_move_blocks(cuda_address(peer, at), (const char *)from, size.bytes, true);
}

UB_LANE void lane_get_blocks(ub_lane *lane, void *to, uint64_t at, ub_size size)
{
    (void)lane;
    cuda_move_blocks((char *)to, cuda_own_address(at), size.bytes, false);
}

/* With the same stores that wrote the blocks, so that the two have one order. */
UB_LANE void lane_clear(ub_lane *lane, uint64_t at, ub_size size)
{
    (void)lane;
    cuda_move_blocks(cuda_own_address(at), NULL, size.bytes, true);
}

#endif
