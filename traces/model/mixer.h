/* The part of a layer that mixes tokens, and its work for a request (docs/design/layers.md). */
#ifndef UB_TRACES_MODEL_MIXER_H
#define UB_TRACES_MODEL_MIXER_H

typedef enum {
    UB_MIX_GROUPED,
    UB_MIX_LATENT,
    UB_MIX_WINDOW, /* sliding, or in chunks */
    UB_MIX_SPARSE,
    UB_MIX_COMPRESSED,
    UB_MIX_LINEAR,
    UB_MIX_STATE_SPACE,
    UB_MIXER_KINDS
} ub_mixer_kind;
extern const char *const ub_mixer_names[]; /* NULL ends them */

/* Which matrices a mixer has, and what it keeps of a token. Any of the first three may have a
 * window or an indexer. */
typedef enum {
    UB_FORM_GROUPED,
    UB_FORM_LATENT,
    UB_FORM_ONE_HEAD, /* one vector is the key and the value of all heads, as in DeepSeek-V4 */
    UB_FORM_DELTA_NET,
    UB_FORM_KDA,
    UB_FORM_LIGHTNING,
    UB_FORM_MAMBA,
    UB_FORM_MAMBA2,
} ub_mixer_form;

typedef enum { UB_GATE_NONE, UB_GATE_HEADS, UB_GATE_VALUES, UB_GATE_LOW_RANK } ub_mixer_gate;

/* 0 stands for a part that the mixer lacks. A recurrent state is `heads` matrices of head_size by
 * value_size, and groups of them share `kv_heads` keys and queries. */
typedef struct {
    ub_mixer_form form;
    int heads, kv_heads, head_size, value_size; /* a latent head_size is without rope */
    int latent, query_latent, rope_size;
    int output_groups, output_latent; /* of an output projection in two steps */
    int lacks_values;                 /* they are made from the keys' projection */
    ub_mixer_gate output_gate, decay_gate;
    int streams; /* residual ones, which hyper-connections mix */
    int window, is_chunked;
    int ratio; /* tokens in a compressed entry */
    int topk;  /* entries that a query picks; without index_heads, an earlier layer picked them */
    int index_heads, index_size;
    int picks_blocks; /* such an indexer does not weigh its heads */
    int conv_tokens, step_rank, state_value_bytes;
} ub_mixer_shape;

typedef struct {
    ub_mixer_kind kind;
    int layers;        /* of the model's own that have it; may be 0 for the draft's */
    double parameters; /* of one layer */
    ub_mixer_shape shape;
} ub_mixer;

enum { UB_MOST_MIXERS = 8 };

/* Of one request in one layer. */
typedef struct {
    double kv_values, kv_flops;      /* values in the KV cache's type, and attention's operations */
    double index_bytes, index_flops; /* an indexer's keys, scored in 8 bits */
    double state_bytes, state_flops; /* a recurrent state with its convolution's window */
} ub_mixer_work;

/* One step of `queries` = 1 + drafts tokens: what is computed, and read. A state's bytes are those
 * read and written. */
ub_mixer_work ub_mixer_decode(const ub_mixer *mixer, double context, double queries);

/* A whole causal prompt, as engines run it: what is computed, and left in the cache. */
ub_mixer_work ub_mixer_prefill(const ub_mixer *mixer, double length);

/* What a request of that length holds. Operations are 0. */
ub_mixer_work ub_mixer_cache(const ub_mixer *mixer, double length);

ub_mixer_kind ub_mixer_kind_of(const ub_mixer_shape *shape);

/* The width of a compressor's projections, in entries: 2 where neighbouring entries overlap. */
int ub_mixer_overlap(const ub_mixer_shape *shape);

#endif
