#include "backends/host/host.h"
#include "tests/backends/subject.h"

static const ub_vector *vector_of(int variant)
{
    static const char *const names[] = {"portable", "avx2", "avx512"};
    ub_error error;
    const ub_vector *vector = ub_vector_choose(names[variant % 3], &error);
    return vector ? vector : ub_vector_choose(NULL, &error);
}

uint32_t subject_atomic_bytes(int variant)
{
    return (uint32_t)vector_of(variant)->atomic_bytes;
}

bool subject_run(int variant, bool will_hang, const ub_group *group, ub_program *program,
                 void *context, ub_error *error)
{
    ub_host_options options = {vector_of(variant), will_hang ? 1 : 120};
    return ub_host_run(&options, group, program, context, error);
}
