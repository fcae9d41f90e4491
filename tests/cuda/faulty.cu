/* A kernel for each mistake that rules.py must find. They are compiled, and never run. */
#include <stdint.h>

#define FAULTY(name) extern "C" __global__ void name(uint4 *to, const uint4 *from, int n)

FAULTY(local_array)
{
    uint4 chunks[64];
    for (int i = 0; i < n; i++)
        chunks[i] = from[i];
    *to = chunks[from->x];
}

/* More chunks are live at once than so many threads have registers for. */
extern "C" __global__ void __launch_bounds__(1024, 1) spill(uint4 *to, const uint4 *from)
{
    uint4 chunks[32];
#pragma unroll
    for (int i = 0; i < 32; i++)
        chunks[i] = from[threadIdx.x + 1024 * i];
#pragma unroll
    for (int i = 0; i < 32; i++)
        to[threadIdx.x + 1024 * i] = chunks[31 - i];
}

FAULTY(narrow_copy)
{
    to[n].x = from[n].x;
}

/* The two may overlap, so each load waits for the store before it. */
FAULTY(store_after_each_load)
{
#pragma unroll
    for (int i = 0; i < 8; i++)
        to[i * n] = from[i * n];
}

FAULTY(use_after_each_load)
{
    uint4 chunk = *from;
#pragma unroll
    for (int i = 0; i < 8; i++)
        asm volatile("ld.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(chunk.x), "=r"(chunk.y), "=r"(chunk.z), "=r"(chunk.w)
                     : "l"(from + (chunk.x ^ chunk.y ^ chunk.z ^ chunk.w)));
    *to = chunk;
}

FAULTY(non_coherent_load)
{
    *to = __ldg(from + n);
}

FAULTY(load_within_gpu)
{
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(to->x) : "l"(from));
}

FAULTY(store_within_gpu)
{
    asm volatile("st.relaxed.gpu.global.u32 [%0], %1;" ::"l"(to), "r"(n));
}

FAULTY(fence_within_gpu)
{
    to->x = 1;
    __threadfence();
    to->y = 1;
}

FAULTY(flag_before_release)
{
    asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(to), "r"(n));
    asm volatile("fence.acq_rel.sys;" ::: "memory");
}
