/* Reads a system from its file, and changes its values. */
#ifndef UB_SIMMODEL_SYSTEM_FILE_H
#define UB_SIMMODEL_SYSTEM_FILE_H

#include "simmodel/system_keys.h"

/* As ub_system_load. */
bool ub_system_file_load(ub_system_file *file, const char *name, const char *const *settings,
                         int setting_count, ub_error *error);

/* A step of loading. It checks the value, but not how it fits with the others. */
bool ub_system_file_set(ub_system_file *file, const char *setting, ub_error *error);

/* The files of simmodel/systems, embedded by the build. A NULL name ends the list. */
typedef struct {
    const char *name, *text;
} ub_builtin_system;
extern const ub_builtin_system ub_builtin_systems[];

/* Its own comparisons, if it is as it was calibrated, and the held-out ones of the built-in
 * systems. The caller frees it. NULL on error. */
ub_evidence *ub_evidence_create(const ub_system_file *file, ub_error *error);

#endif
