/* The back end that a conformance program is linked with. */
#ifndef UB_TESTS_BACKENDS_SUBJECT_H
#define UB_TESTS_BACKENDS_SUBJECT_H

#include "backends/group.h"

/* A back end comes in variants, such as atomic widths or instruction sets. */
uint32_t subject_atomic_bytes(int variant);

/* `will_hang` says that a wait is meant to time out, so its limit may be short. */
bool subject_run(int variant, bool will_hang, const ub_group *group, ub_program *program,
                 void *context, ub_error *error);

#endif
