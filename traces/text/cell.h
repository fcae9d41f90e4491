/* Numbers and lists as programs and spreadsheets spell them in text. */
#ifndef UB_TRACES_TEXT_CELL_H
#define UB_TRACES_TEXT_CELL_H

#include "traces/text/gather.h"

/* Whether all of `text` is one decimal number. */
bool ub_spelled_number(const char *text, size_t length, bool decimal_comma, double *value);

/* Whether it is a whole number in groups of three, such as "1,204". */
bool ub_spelled_thousands(const char *text, size_t length, double *value);

/* "[1, 2]", "[[1 2] [3 4]]", "(1, 2)", "1 2", "1;2", "tensor([1, 2], device='cuda:0')" and the
 * like. */
bool ub_spells_list(const char *text, size_t length);
bool ub_gather_spelled_list(ub_gather *g, const char *text, size_t length);

#endif
