/* The check that a command makes of its output files before it starts work. */
#ifndef UB_CLI_OUTPUTS_H
#define UB_CLI_OUTPUTS_H

#include "support/error.h"

typedef struct {
    const char *flag;
    const char *path; /* NULL if the flag was not given */
    bool is_streamed; /* written in place, and not by ub_replace_file */
} ub_output;

/* Bad input if an output cannot be written, or is an input, another output, or the file that
 * standard output or error goes to, by any name. An input may be NULL, "-", a folder or no file at
 * all. It changes nothing. */
bool ub_check_outputs(const ub_output *outputs, int count, const char *const *inputs,
                      int input_count, ub_error *error);

#endif
