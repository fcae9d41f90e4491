/* The results of `ubep place` as a table and as JSON. */
#ifndef UB_REPORT_PLACE_H
#define UB_REPORT_PLACE_H

#include "experiments/place.h"

void ub_place_table(FILE *out, const ub_place *place);

/* False when out of memory. */
bool ub_place_json(FILE *out, const ub_place *place);

#endif
