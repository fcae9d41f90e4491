/* A set of whole numbers, as a flag lists them. */
#ifndef UB_SUPPORT_NUMBERS_H
#define UB_SUPPORT_NUMBERS_H

#include "support/error.h"
#include "support/list.h"

typedef UB_LIST(int) ub_numbers;

/* Such as 8,16,24-64:8. The result is sorted, and has no repeats. */
bool ub_parse_numbers(const char *flag, const char *text, int least, int most, ub_numbers *numbers,
                      ub_error *error);

/* Keeps the list sorted, and without repeats. */
bool ub_numbers_add(ub_numbers *numbers, int value, ub_error *error);

#endif
