#include "experiments/gpu/mpirun.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "experiments/baselines.h"

bool ub_is_under_mpirun(void)
{
    const char *size = getenv("OMPI_COMM_WORLD_SIZE");
    size = size ? size : getenv("PMI_SIZE"); /* MPICH and its kin */
    return size && strtol(size, NULL, 10) > 1;
}

const ub_mpi *ub_mpi_load(ub_error *error)
{
    char path[PATH_MAX];
    ub_path_beside_tool("ubep-mpirun.so", path);
    if (access(path, R_OK) != 0) {
        ub_error_set(error, UB_BAD_INPUT,
                     "this build cannot run under mpirun: install libopenmpi-dev and build again");
        return NULL;
    }
    void *module = dlopen(path, RTLD_NOW | RTLD_GLOBAL); /* MPI's own plug-ins need its symbols */
    const ub_mpi *mpi = module ? dlsym(module, UB_MPI_SYMBOL) : NULL;
    if (!mpi)
        ub_error_set(error, UB_FAILED, "cannot load MPI: %s", dlerror());
    return mpi;
}
