/* From a config's keys to mixers, in two steps: each layer's role, and then that role's sizes. */
#ifndef UB_TRACES_MODEL_ROLES_H
#define UB_TRACES_MODEL_ROLES_H

#include "traces/model/config.h"

typedef enum {
    UB_ROLE_UNSTATED,
    UB_ROLE_FULL,
    UB_ROLE_WINDOW,
    UB_ROLE_CHUNKED,
    UB_ROLE_SPARSE,
    UB_ROLE_SPARSE_SHARED, /* with the picks of an earlier layer's indexer */
    UB_ROLE_COMPRESSED_SPARSE,
    UB_ROLE_COMPRESSED,
    UB_ROLE_LINEAR,
    UB_ROLE_STATE_SPACE,
    UB_ROLE_ONLY_EXPERTS, /* this and the next have no mixer */
    UB_ROLE_ONLY_DENSE,
} ub_mixer_role;

typedef struct {
    /* The model's layers, then a draft layer, whose role alone may stay unstated. */
    ub_mixer_role of[UB_WORKLOAD_MAX_LAYERS + 1];
    const char *key; /* of the list that gave them, or NULL */
} ub_mixer_roles;

bool ub_config_take_roles(ub_config *config, const ub_model *model, ub_mixer_roles *roles,
                          ub_error *error);

/* For a role that has a mixer. */
bool ub_config_take_shape(ub_config *config, int width, int layer, ub_mixer_role role,
                          ub_mixer_shape *shape, ub_error *error);

#endif
