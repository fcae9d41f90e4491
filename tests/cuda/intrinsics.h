/* backends/cuda/intrinsics.cuh, for the threads of tests/cuda/warps.h. */
#ifndef UB_TESTS_CUDA_INTRINSICS_H
#define UB_TESTS_CUDA_INTRINSICS_H

#include <stdatomic.h>

#include "backends/host/wait.h"
#include "tests/cuda/threads.h"

#define UB_LANE static inline
#define CUDA_APART static
#define CUDA_UNROLL
#define CUDA_ROLLED

#include "backends/numbers.h"

typedef struct __attribute__((aligned(16))) {
    uint32_t words[4];
} cuda_chunk;

UB_LANE int cuda_thread(void)
{
    return emu_current->thread;
}

UB_LANE int cuda_block(void)
{
    return emu_current->block;
}

UB_LANE char *cuda_shared_memory(void)
{
    return emu_current->shared;
}

UB_LANE uint32_t emu_reduce(emu_collective operation, uint32_t value)
{
    uint64_t reduced;
    emu_meet(operation, value, &reduced);
    return (uint32_t)reduced;
}

UB_LANE void cuda_sync_block(int threads)
{
    emu_reduce(EMU_BLOCK, (uint32_t)threads);
}

UB_LANE void cuda_sync_warp(void)
{
    emu_reduce(EMU_SYNC, 0);
}

UB_LANE uint64_t cuda_shuffle(uint64_t value, int from_thread)
{
    return emu_meet(EMU_SHUFFLE, value, &(uint64_t){0})[from_thread];
}

UB_LANE uint32_t cuda_shuffle_32(uint32_t value, int from_thread)
{
    return (uint32_t)cuda_shuffle(value, from_thread);
}

UB_LANE uint32_t cuda_ballot(bool vote)
{
    return emu_reduce(EMU_BALLOT, vote);
}

UB_LANE uint32_t cuda_warp_sum(uint32_t value)
{
    return emu_reduce(EMU_SUM, value);
}

UB_LANE uint32_t cuda_warp_least(uint32_t value)
{
    return emu_reduce(EMU_LEAST, value);
}

UB_LANE int cuda_lowest_bit(uint32_t bits)
{
    return __builtin_ctz(bits);
}

UB_LANE void emu_check(emu_access access, const void *address, size_t bytes)
{
    if ((uintptr_t)address % bytes != 0)
        emu_refuse("a misaligned access");
    if (access != EMU_PLAIN &&
        (uintptr_t)address - (uintptr_t)emu_current->shared < emu_current->launch->shared_bytes)
        emu_refuse("an access to global memory was given shared memory");
}

/* The processor's own accesses are whole, as another process may be at the other end. */
typedef uint32_t __attribute__((vector_size(16), may_alias)) emu_vector;
typedef uint64_t __attribute__((may_alias)) emu_word;

UB_LANE void emu_load(emu_access access, const void *from, void *to, size_t bytes)
{
    const emu_self *self = emu_current;
    const emu_memory *memory = self->launch->memory;
    emu_check(access, from, bytes);
    if (memory && memory->load(self->launch->context, access, from, to, bytes))
        emu_current = self;
    else if (bytes == sizeof(emu_vector))
        *(emu_vector *)to = *(const volatile emu_vector *)from;
    else if (bytes == sizeof(emu_word))
        *(emu_word *)to = *(const volatile emu_word *)from;
    else
        memcpy(to, from, bytes);
}

UB_LANE void emu_store(emu_access access, void *to, const void *from, size_t bytes)
{
    const emu_self *self = emu_current;
    const emu_memory *memory = self->launch->memory;
    emu_check(access, to, bytes);
    if (memory && memory->store(self->launch->context, access, to, from, bytes))
        emu_current = self;
    else if (bytes == sizeof(emu_vector))
        *(volatile emu_vector *)to = *(const emu_vector *)from;
    else
        *(volatile emu_word *)to = *(const emu_word *)from;
}

UB_LANE cuda_chunk cuda_load_chunk(const char *from)
{
    cuda_chunk chunk;
    emu_load(EMU_PLAIN, from, &chunk, sizeof chunk);
    return chunk;
}

UB_LANE void cuda_store_chunk(char *to, cuda_chunk chunk)
{
    emu_store(EMU_PLAIN, to, &chunk, sizeof chunk);
}

UB_LANE uint32_t cuda_load_byte(const char *from)
{
    uint8_t byte;
    emu_load(EMU_PLAIN, from, &byte, sizeof byte);
    return byte;
}

UB_LANE uint64_t cuda_load_word(const uint64_t *from)
{
    uint64_t word;
    emu_load(EMU_WORD, from, &word, sizeof word);
    return word;
}

UB_LANE void cuda_store_word(uint64_t *to, uint64_t word)
{
    emu_store(EMU_WORD, to, &word, sizeof word);
}

UB_LANE cuda_chunk cuda_load_racing(const char *from, bool whole)
{
    cuda_chunk chunk;
    size_t bytes = whole ? sizeof chunk : sizeof(uint64_t);
    emu_check(EMU_RACING, from, sizeof chunk);
    for (size_t at = 0; at < sizeof chunk; at += bytes)
        emu_load(EMU_RACING, from + at, (char *)&chunk + at, bytes);
    return chunk;
}

UB_LANE void cuda_store_racing(char *to, cuda_chunk chunk, bool whole)
{
    size_t bytes = whole ? sizeof chunk : sizeof(uint64_t);
    emu_check(EMU_RACING, to, sizeof chunk);
    for (size_t at = 0; at < sizeof chunk; at += bytes)
        emu_store(EMU_RACING, to + at, (char *)&chunk + at, bytes);
}

UB_LANE void cuda_release(void)
{
    const emu_launch *launch = emu_current->launch;
    if (!launch->memory)
        atomic_thread_fence(memory_order_release);
    else if (emu_is_first_fence())
        launch->memory->release(launch->context);
}

UB_LANE void cuda_acquire(void)
{
    const emu_launch *launch = emu_current->launch;
    if (!launch->memory)
        atomic_thread_fence(memory_order_acquire);
    else if (emu_is_first_fence())
        launch->memory->acquire(launch->context);
}

UB_LANE uint64_t cuda_add(uint64_t *to, uint64_t value)
{
    emu_check(EMU_WORD, to, sizeof *to);
    *to += value;
    return *to - value;
}

UB_LANE void cuda_increment(uint32_t *counter)
{
    ++*counter;
}

UB_LANE uint64_t cuda_now_ns(void)
{
    const emu_launch *launch = emu_current->launch;
    return launch->memory ? launch->memory->now_ns(launch->context) : (uint64_t)ub_now_ns();
}

UB_LANE void cuda_pause(const char *watched, uint32_t bytes)
{
    const emu_self *self = emu_current;
    emu_note_wait();
    if (self->launch->memory)
        self->launch->memory->pause(self->launch->context, watched, bytes);
    emu_current = self;
}

UB_LANE uint32_t cuda_to_fp8_pair(float first, float second)
{
    return ub_quantised(first, UB_TO_FP8) | (uint32_t)ub_quantised(second, UB_TO_FP8) << 8;
}

#endif
