/* The tool as one of the processes that mpirun started. It does not link MPI, but loads a module
 * that does. An error in MPI ends the job. */
#ifndef UB_EXPERIMENTS_GPU_MPIRUN_H
#define UB_EXPERIMENTS_GPU_MPIRUN_H

#include "support/error.h"

typedef struct {
    void (*join)(int *rank, int *ranks, int *rank_on_host);
    void (*meet)(void);
    void (*gather)(const void *mine, int bytes, void *all);
    void (*add_up)(uint64_t *words, int count); /* over all ranks, in place */
    /* Only after success: a process that ends without it takes the others with it. */
    void (*leave)(void);
} ub_mpi;

#define UB_MPI_SYMBOL "ubep_mpi_1"

/* Whether mpirun started this process and others. */
bool ub_is_under_mpirun(void);
/* NULL on error. */
const ub_mpi *ub_mpi_load(ub_error *error);

#endif
