/* For a build without GSL. ub_random_prepare refuses, so nothing is ever drawn. */
#include "traces/random.h"

#include <stdlib.h>

bool ub_random_prepare(ub_error *error)
{
    return ub_bad_input(error, "random draws need GSL, which this build lacks; install libgsl-dev "
                               "and build again");
}

ub_random *ub_random_open(uint64_t seed, ub_random_purpose purpose, int layer, int step)
{
    (void)seed, (void)purpose, (void)layer, (void)step;
    abort();
}

void ub_random_close(ub_random *random)
{
    (void)random;
    abort();
}

int ub_random_below(ub_random *random, int count)
{
    (void)random, (void)count;
    abort();
}

double ub_random_fraction(ub_random *random)
{
    (void)random;
    abort();
}
