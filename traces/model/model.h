/* A model, layer by layer, from a built-in name or a Hugging Face config.json
 * (docs/reference/models.md). */
#ifndef UB_TRACES_MODEL_MODEL_H
#define UB_TRACES_MODEL_MODEL_H

#include <stddef.h>

#include "support/error.h"
#include "traces/model/bounds.h"
#include "traces/model/mixer.h"

enum {
    UB_FORMAT_BF16,
    UB_FORMAT_FP8,
    UB_FORMAT_INT8,
    UB_FORMAT_NVFP4,
    UB_FORMAT_MXFP4,
    UB_FORMAT_INT4,
    UB_WEIGHT_FORMATS
};
extern const char *const ub_format_names[]; /* NULL ends them */

/* How a matrix is stored, and multiplied. */
typedef struct {
    int format;
    int input_bits; /* 16 where only the weights are quantised */
    double bytes;   /* a parameter, with its scales */
} ub_scheme;

/* With the format's usual inputs and groups. */
ub_scheme ub_usual_scheme(int format);

/* The shared ones are all that every token of a MoE layer passes, but for the router. */
enum {
    UB_ATTENTION_WEIGHTS,
    UB_DENSE_WEIGHTS,
    UB_SHARED_WEIGHTS,
    UB_EXPERT_WEIGHTS,
    UB_HEAD_WEIGHTS,
    UB_WEIGHT_GROUPS
};

enum { UB_MOST_SCHEMES = 8 };

/* As published. Routers and the embedding are always in bf16. */
typedef struct {
    ub_scheme schemes[UB_MOST_SCHEMES]; /* the first is bf16 */
    int scheme_count;
    int expert_scheme; /* that of most routed experts */
    int kv_format;     /* bf16 if the checkpoint leaves it to the engine */
    /* Of each group's parameters in each scheme: in the model's own layers, and in a draft layer.
     */
    double shares[2][UB_WEIGHT_GROUPS][UB_MOST_SCHEMES];
    char doubt[640]; /* why the true precision is not known and bf16 stands for it, or "" */
} ub_precision;

/* Of a group's parameters in the model's own layers; 0 for every format if it has none. */
double ub_format_share(const ub_precision *precision, int group, int format);

typedef struct {
    bool has_mixer, has_dense, has_experts;
    uint8_t mixer; /* its place among the model's */
} ub_layer_parts;

/* What a replay does not need: all that sets a model's size and its work for each token. A size
 * of a feed-forward part is its inner width. */
typedef struct {
    int width; /* of the residual stream; routed rows may be narrower */
    int vocabulary;
    bool ties_embedding;
    bool has_one_part_a_layer; /* a mixer, experts or a dense part, as in Nemotron */
    bool has_two_halves; /* each with a mixer and a dense part, beside the experts, as in LongCat */
    /* So these, and the mixers' layers, need not add up to the model's. */
    int moe_layers, dense_layers;
    ub_mixer mixers[UB_MOST_MIXERS];
    int mixer_count;
    int draft_mixer; /* the place of a draft layer's, or of one assumed */
    ub_layer_parts parts[UB_WORKLOAD_MAX_LAYERS + 1]; /* the model's layers, then a draft layer */
    int dense_size, expert_size, shared_size; /* the last is of all shared experts together */
    bool is_ungated;             /* a feed-forward part has two matrices, and not three */
    bool has_experts_beside_mlp; /* the shared expert is named as a dense part is */
    int context_limit;           /* in tokens, or 0 if the config gives none */
    ub_precision precision;
} ub_model_body;

/* 0 stands for a value that the config does not give. */
typedef struct {
    int hidden, experts, topk;
    int layers; /* dense ones included */
    /* The experts form `groups` equal runs, and a token picks from at most `top_groups` of them. */
    int groups, top_groups;
    int zero_experts; /* ids from `experts` on that a router may pick, and that go to no rank */
    int draft_layers;
    bool has_dense_drafts;
    uint8_t kinds[UB_WORKLOAD_MAX_LAYERS]; /* of ub_layer_kind */
    ub_model_body body;
} ub_model;

/* A hash layer has routed experts, but picks them by the token's id. Draft layers (MTP) have routed
 * experts too, and are numbered on from the last of `layers`. */
typedef enum { UB_LAYER_MOE, UB_LAYER_DENSE, UB_LAYER_HASH, UB_LAYER_DRAFT } ub_layer_kind;

/* For a layer from 0 to layers + ub_model_draft_layers() - 1. */
ub_layer_kind ub_model_layer(const ub_model *model, int layer);

/* Those that have routed experts. */
int ub_model_draft_layers(const ub_model *model);

/* A built-in name in any letter case, a config.json, or a folder that holds one. */
bool ub_model_load(ub_model *model, const char *name_or_path, ub_error *error);

typedef struct {
    char text[512];
} ub_key_list;

/* The same with its body. It is bad input if that lacks a value or has layers of a kind that the
 * body cannot describe. `unknown` gets the config's other keys that may matter, between commas. */
bool ub_model_load_whole(ub_model *model, const char *name_or_path, ub_key_list *unknown,
                         ub_error *error);

/* The built-in names in turn, then NULL. */
const char *ub_model_name(size_t index);

/* The parameters that a built-in model's publisher states. */
double ub_model_published_billions(const char *name);

/* Counts of parameters, without norms, biases and short convolutions. Those of parts are for one
 * layer. */
typedef struct {
    double router, expert, shared, dense, head;
    double latent_rows;   /* the projections to and from routed rows that are narrower */
    double total, active; /* without draft layers; the second is what one token passes through */
} ub_model_sizes;

ub_model_sizes ub_model_sizes_of(const ub_model *model);

/* Names of the files beside a config that change how it is read; NULL ends them. */
extern const char *const ub_quantiser_files[];

#endif
