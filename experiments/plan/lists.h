/* The values of a plan's flags. Errors name the flag. */
#ifndef UB_EXPERIMENTS_PLAN_LISTS_H
#define UB_EXPERIMENTS_PLAN_LISTS_H

#include "support/numbers.h"

bool ub_parse_real(const char *flag, const char *text, double least, double most, double *value,
                   ub_error *error);

/* Places among `names`, of names between commas or of "all". */
bool ub_parse_names(const char *flag, const char *text, const char *const *names,
                    ub_numbers *numbers, ub_error *error);

#endif
