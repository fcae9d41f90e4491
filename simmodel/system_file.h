/* A system together with what its file says about each value. */
#ifndef UB_SIMMODEL_SYSTEM_FILE_H
#define UB_SIMMODEL_SYSTEM_FILE_H

#include <stddef.h>

#include "simmodel/system.h"

enum { UB_SYSTEM_SCHEMA = 1, UB_MAX_KEYS = 24 };

typedef enum { UB_ASSUMED, UB_PUBLISHED, UB_FITTED, UB_MEASURED, UB_BASIS_COUNT } ub_basis;
extern const char *const ub_basis_names[UB_BASIS_COUNT];

typedef struct {
    ub_basis basis;
    char source[UB_TEXT_BYTES];
} ub_provenance;

/* Origins are in the order of ub_system_keys and ub_tier_keys. */
typedef struct {
    ub_system system;
    char description[UB_TEXT_BYTES];
    ub_provenance origins[UB_MAX_KEYS];
    ub_provenance tier_origins[UB_MAX_TIERS][UB_MAX_KEYS];
} ub_system_file;

/* As ub_system_load. */
bool ub_system_file_load(ub_system_file *file, const char *name, const char *const *settings,
                         int setting_count, ub_error *error);

/* The two steps of loading. Each checks single values, but not how they fit together. */
bool ub_system_file_parse(ub_system_file *file, const char *text, size_t bytes, ub_error *error);
bool ub_system_file_set(ub_system_file *file, const char *setting, ub_error *error);

/* The files of simmodel/systems, embedded by the build. A NULL name ends the list. */
typedef struct {
    const char *name, *text;
} ub_builtin_system;
extern const ub_builtin_system ub_builtin_systems[];

#endif
