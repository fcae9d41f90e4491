/* Runs the CUDA kernel's own source on a processor. Each thread is a coroutine. Between two of a
 * warp's collective operations its threads run one after another, in an order drawn from a seed, so
 * a missing barrier shows. What a GPU would refuse or hang on aborts the process.
 *
 * One thread of the process at a time may use these functions. */
#ifndef UB_TESTS_CUDA_WARPS_H
#define UB_TESTS_CUDA_WARPS_H

#include "backends/cuda/job.h"

typedef enum { EMU_PLAIN, EMU_WORD, EMU_RACING } emu_access;

/* Stands in for the windows, the fences and the clock. `load` and `store` are false for memory that
 * is not theirs. All may switch to other coroutines, and even run other grids. */
typedef struct {
    bool (*load)(void *context, emu_access access, const char *from, void *to, size_t bytes);
    bool (*store)(void *context, emu_access access, char *to, const void *from, size_t bytes);
    void (*release)(void *context);
    void (*acquire)(void *context);
    void (*pause)(void *context, const char *watched, uint32_t bytes);
    uint64_t (*now_ns)(void *context);
} emu_memory;

/* A kernel other than the library's. Each thread runs it, with the launch's one argument. */
typedef struct {
    const char *name;
    void (*run)(const void *argument);
    size_t argument_bytes;
} emu_guest;

typedef struct {
    const char *kernel; /* its name */
    ub_cuda_job job;
    int first_block, blocks; /* that are run, of a grid that may be larger */
    int threads;             /* of a block */
    size_t shared_bytes;
    uint64_t seed;
    const emu_memory *memory; /* NULL for the processor's own */
    void *context;
    const emu_guest *guest; /* NULL for the library's kernels, which take `job` */
    uint64_t argument[24];
} emu_launch;

typedef struct emu_grid emu_grid;

typedef enum { EMU_WORKED, EMU_WAITED, EMU_FINISHED } emu_progress;

emu_grid *emu_start(const emu_launch *launch);
/* Runs one drawn warp for a short while. */
emu_progress emu_step(emu_grid *grid);
/* In any state. */
void emu_free(emu_grid *grid);

#endif
