/* A model's MoE shape, from a built-in name or a Hugging Face config.json. */
#ifndef UB_TRACES_MODEL_H
#define UB_TRACES_MODEL_H

#include <stddef.h>

#include "support/error.h"

/* 0 stands for a value that the config does not give. */
typedef struct {
    int hidden, experts, topk;
    int layers;       /* dense ones included */
    int dense_layers; /* the first few */
    /* The experts form `groups` equal runs, and a token picks from at most `top_groups` of them. */
    int groups, top_groups;
} ub_model;

/* A built-in name in any letter case, a config.json, or a folder that holds one. */
bool ub_model_load(ub_model *model, const char *name_or_path, ub_error *error);

/* The built-in names in turn, then NULL. */
const char *ub_model_name(size_t index);

#endif
