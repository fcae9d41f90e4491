#ifndef UB_TESTS_FUZZ_RESUME_H
#define UB_TESTS_FUZZ_RESUME_H

#include <stddef.h>

#include "support/error.h"

/* Resumes a replay of four calls from the `size` bytes at `path`. */
bool ub_fuzz_resume(const char *path, size_t size, ub_error *error);

#endif
