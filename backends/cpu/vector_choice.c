#include <string.h>

#include "backends/cpu/vector.h"

extern const ub_vector ub_vector_portable, ub_vector_avx2, ub_vector_avx512;

const ub_vector *ub_vector_choose(const char *name, ub_error *error)
{
    const ub_vector *usable[3];
    int count = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f"))
        usable[count++] = &ub_vector_avx512;
    if (__builtin_cpu_supports("avx2"))
        usable[count++] = &ub_vector_avx2;
#endif
    usable[count++] = &ub_vector_portable;
    for (int i = 0; i < count; i++)
        if (!name || strcmp(name, usable[i]->name) == 0)
            return usable[i];
    ub_error_set(error, UB_BAD_INPUT,
                 "this processor has no vector instructions '%s'; its widest are '%s'", name,
                 usable[0]->name);
    return NULL;
}
