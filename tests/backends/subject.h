/* The back end that a conformance program is linked with. */
#ifndef UB_TESTS_BACKENDS_SUBJECT_H
#define UB_TESTS_BACKENDS_SUBJECT_H

#include "backends/team.h"

/* A back end comes in variants, such as atomic widths or instruction sets. Returns the variant's
 * atomic width, and may choose it in `config`. */
int subject_variant(int variant, ubep_config *config);

/* A config with a timeout says that a wait is meant to fail. */
bool subject_run(int variant, const ub_design *design, ub_program *program, void *context,
                 ub_error *error);

#endif
