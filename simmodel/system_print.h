/* Systems as `ubep systems` shows them. */
#ifndef UB_SIMMODEL_SYSTEM_PRINT_H
#define UB_SIMMODEL_SYSTEM_PRINT_H

#include <stdio.h>

#include "simmodel/system_file.h"

/* The built-in systems, as a table or as one JSON object. */
bool ub_system_print_list(FILE *out, ub_error *error);
bool ub_system_print_list_json(FILE *out, ub_error *error);

/* Each value under its --set key, with its basis and source. */
bool ub_system_print(FILE *out, const ub_system_file *file, ub_error *error);

/* A system file that loads to the same values. */
bool ub_system_print_json(FILE *out, const ub_system_file *file, ub_error *error);

#endif
