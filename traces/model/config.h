/* Reading a Hugging Face config.json, for the files of this folder. */
#ifndef UB_TRACES_MODEL_CONFIG_H
#define UB_TRACES_MODEL_CONFIG_H

#include "io/input.h"
#include "traces/model/model.h"

enum {
    /* Seven of a file, the keys that its family implies, and three that only some layers see. */
    UB_MOST_CONFIG_SECTIONS = 11,
    UB_MOST_SIZE = 1 << 24,
    UB_ITEM_BYTES = 48,
};

#define KEYS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define UB_WINDOW_KEYS KEYS("sliding_window", "sliding_window_size")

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

/* The same for a size, of at most UB_MOST_SIZE. The second fails if it is left at 0. */
bool ub_config_size(ub_config *config, const char *const *keys, int *number, ub_error *error);
bool ub_config_need_size(ub_config *config, const char *const *keys, int *number, ub_error *error);

/* Fails, naming the key, unless the value is above 0. */
bool ub_config_check_given(int value, const char *key, ub_error *error);

/* The first of these keys that is there, which must be true or false. Leaves `*flag` otherwise. */
bool ub_config_flag(ub_config *config, const char *const *keys, bool *flag, ub_error *error);

/* Counts these keys as understood. */
void ub_config_accept(ub_config *config, const char *const *keys);

/* Views of a config: the object under a key alone, or an object, which may be NULL, before it. */
ub_config ub_config_within(ub_config *config, const char *key);
ub_config ub_config_before(const ub_config *config, const json_t *object);

/* Of a list with an item for each layer. A string of letters is one too. */
size_t ub_config_length(const json_t *list);
const char *ub_config_item(const json_t *list, size_t index, char word[static UB_ITEM_BYTES]);

/* The caller releases them. NULL if its family implies none. */
json_t *ub_config_implied_keys(ub_config *config);

bool ub_config_is(const json_t *value, const char *text);

/* A feature that is switched off changes nothing. */
bool ub_config_is_off(const json_t *value);

/* Whether a text, which may be NULL, matches one of these globs. */
bool ub_config_matches(const char *const *patterns, const char *text);

/* Each of these three needs what was read before it. */
bool ub_config_take_layers(ub_config *config, ub_model *model, ub_error *error);
bool ub_config_take_body(ub_config *own, ub_model *model, ub_error *error);

void ub_config_take_precision(ub_config *config, ub_model *model);

/* Fails if keys that nothing has read tell of layers other than attention. */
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
