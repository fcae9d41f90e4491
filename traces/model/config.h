/* Reading a Hugging Face config.json, for the files of this folder. */
#ifndef UB_TRACES_MODEL_CONFIG_H
#define UB_TRACES_MODEL_CONFIG_H

#include "io/input.h"
#include "traces/model/model.h"

enum { UB_MOST_CONFIG_SECTIONS = 7 };

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    json_t *sections[UB_MOST_CONFIG_SECTIONS]; /* the objects to search, in order */
    int section_count;
    bool is_nested;   /* the first is the language model of a larger one */
    const char *path; /* NULL for a built-in model */
    json_t *asked;    /* has every key that was looked for, and so is understood */
} ub_config;

typedef struct {
    const char *name, *config;
} ub_builtin_model;

/* The files of builtin/, which the build embeds. A NULL name ends them. */
extern const ub_builtin_model ub_builtin_models[];

/* NULL if the key is absent or null. */
const json_t *ub_config_value(ub_config *config, const char *key);

/* Unless `*number` is set, gives it the first value above 0 of these keys, which end in NULL. */
bool ub_config_whole(ub_config *config, const char *const *keys, int *number, ub_error *error);

bool ub_config_is(const json_t *value, const char *text);

/* A feature that is switched off changes nothing. */
bool ub_config_is_off(const json_t *value);

/* Whether a text, which may be NULL, matches one of these globs. */
bool ub_config_matches(const char *const *patterns, const char *text);

/* Each of these three needs what was read before it. */
bool ub_config_take_layers(ub_config *config, ub_model *model, ub_error *error);
bool ub_config_take_body(ub_config *config, ub_model *model, ub_error *error);

void ub_config_take_precision(ub_config *config, ub_model *model);

bool ub_config_refuse_unmodelled_layers(const ub_config *config, ub_error *error);

/* After all has been read. */
void ub_config_list_unknown(const ub_config *config, ub_key_list *unknown);

/* A matrix of a layer. Each text has the spellings of that part of its name, between spaces. */
typedef struct {
    int group;
    const char *block, *module, *name;
    double parameters;   /* of one expert's */
    bool is_unquantised; /* whatever the checkpoint's scheme */
} ub_matrix;

typedef struct {
    ub_matrix items[32];
    int count;
} ub_matrices;

/* The draft layer follows the model's own. */
void ub_list_matrices(const ub_model *model, int layer, ub_matrices *list);

double ub_mixer_parameters(const ub_mixer_shape *shape, int width);

#endif
