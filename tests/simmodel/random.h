/* Repeatable random numbers for the tests, the same with any C library. */
#ifndef UB_TESTS_SIMMODEL_RANDOM_H
#define UB_TESTS_SIMMODEL_RANDOM_H

#include <stdint.h>

/* The high bits of Knuth's MMIX generator. */
static inline int random_below(uint64_t *seed, int bound)
{
    *seed = *seed * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (int)((*seed >> 32) * (uint64_t)bound >> 32);
}

#endif
