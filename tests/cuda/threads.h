/* What tests/cuda/intrinsics.h needs of tests/cuda/warps.c. */
#ifndef UB_TESTS_CUDA_THREADS_H
#define UB_TESTS_CUDA_THREADS_H

#include "tests/cuda/warps.h"

typedef enum {
    EMU_SYNC,
    EMU_SHUFFLE,
    EMU_BALLOT,
    EMU_SUM,
    EMU_LEAST,
    EMU_BLOCK,
    EMU_EXIT
} emu_collective;

/* The thread that runs. */
typedef struct {
    int thread, block;
    char *shared;
    const emu_launch *launch;
} emu_self;

extern const emu_self *emu_current;

/* Waits for the warp's other threads, which must make the same call. Gives their values, and their
 * reduction if the operation has one. */
const uint64_t *emu_meet(emu_collective operation, uint64_t value, uint64_t *reduced);
/* Whether this is the warp's first fence since its threads last met. */
bool emu_is_first_fence(void);
/* Lets other warps run when the threads next meet. */
void emu_note_wait(void);
_Noreturn void emu_refuse(const char *what);

/* In kernel.c. */
void emu_run_thread(void);

#endif
