/* The flags that take a list, and so make a replay a sweep. */
#ifndef UB_CLI_REPLAY_AXES_H
#define UB_CLI_REPLAY_AXES_H

#include "experiments/replay/combinations.h"

/* Fills `values` from the text of that axis's flag, which may be NULL. Repeats count once. */
bool ub_parse_axis(ub_axis_values *values, int axis, const char *text, bool takes_list,
                   ub_error *error);

#endif
