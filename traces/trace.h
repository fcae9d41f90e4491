/* Recorded routing: the experts that each token chose in each layer, or only their load counts. */
#ifndef UB_TRACES_TRACE_H
#define UB_TRACES_TRACE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "support/error.h"
#include "support/notes.h"
#include "traces/model/bounds.h"
#include "traces/model/model.h"

#define UB_ID_RULE "an expert id is a whole number from 0 to 65535, or -1 for no expert"

enum { UB_TRACE_MAX_RANKS = 1 << 16 };

/* Data-parallel ranks have tokens of their own. The others may log what another does. */
enum { UB_DP_RANK, UB_PLAIN_RANK, UB_TP_RANK, UB_RANK_KINDS };

typedef struct {
    int tokens, layers, topk;
    int32_t *ids; /* [tokens][layers][topk]; -1 for no expert */
    /* Each of these three is NULL unless the file has it. */
    float *weights;       /* [tokens][layers][topk] */
    int32_t *source_rank; /* [tokens] */
    int32_t *step;        /* [tokens]: the forward pass, from 0 and never falling */

    /* A file of load counts has these in place of tokens and ids, and topk only if it says. */
    int count_steps;
    uint64_t *counts; /* [count_steps][layers][experts] */

    int experts; /* 0 unless the file says; counts always have it */
    /* The counts only list experts, so idle ones past the last may be missing. */
    bool experts_assumed;
    bool may_count_slots; /* the counts are of slots if the engine ran a balancer */
    int largest_id;
    int moe_layers;                          /* at least 1 */
    bool dense[UB_WORKLOAD_MAX_LAYERS];      /* layers that record no routing */
    bool unrecorded[UB_WORKLOAD_MAX_LAYERS]; /* those of them in which the model has experts */
    bool names_layers;   /* the file gives each layer's number, and not only their order */
    bool has_all_layers; /* it has a place for each of the model's, as SGLang's replies have */
    bool layer_assumed;  /* its routes are taken for one layer's, since it names no layers */
    /* For readers to tell ub_trace_clean, which numbers the steps 0, 1, 2 and so on. */
    bool names_steps;    /* `step` still has the file's own numbers, which may leave gaps */
    bool names_requests; /* the file tells its requests apart, so equal steps are no idling */
    /* For a folder: 1 + the value of a field of that kind that all of a file's records share. */
    int own_rank[UB_RANK_KINDS];
    bool verbatim; /* from our own format: cleaned already, so nothing is dropped */
} ub_trace;

/* What the name of a member or a field says that it holds. "indices" is only like a name of ids. */
typedef enum { UB_NAMED_NOTHING, UB_NAMED_LIKE_IDS, UB_NAMED_IDS, UB_NAMED_COUNTS } ub_named;

/* Help for a file that does not explain itself. NULL and 0 stand for a flag that was not given. */
typedef struct {
    const char *axes;          /* of an array */
    const char *fields;        /* of JSON or CSV */
    const char *model_layers;  /* the model's numbers for the trace's MoE layers */
    bool keep_repeats;         /* warm-up, idle passes and tensor-parallel copies */
    int layers, experts, topk; /* from the model and the flags; layers include the dense ones */
    ub_named named;            /* of the member or field that holds the routing */
    uint64_t tokens;           /* by a member of an archive that has a value for each */
    const ub_model *model;     /* of --model */
} ub_trace_hints;

/* How many ids the router has, with those of experts that do nothing; 0 if that is not known. */
static inline int ub_hinted_ids(const ub_trace_hints *hints)
{
    return hints->experts + (hints->model ? hints->model->zero_experts : 0);
}

void ub_trace_free(ub_trace *trace);

/* False if out of memory. Free the copy whatever the result. */
bool ub_trace_copy(ub_trace *copy, const ub_trace *trace);

/* Such as "2080 tokens, 48 layers, top-8". Returns `text`. */
const char *ub_trace_spell_shape(const ub_trace *trace, char *text, size_t size);

/* The token after the last of the step that has token `first`. Without steps, all are one. */
int ub_trace_end_of_step(const ub_trace *trace, int first);

/* How many steps the tokens or the counts have; 0 for tokens without steps. */
int ub_trace_steps(const ub_trace *trace);

/* The largest source rank plus 1, or 0 if there are none. */
int ub_trace_ranks(const ub_trace *trace);

/* For load counts. Engines record them in a buffer of steps, and leave the unused ones 0. */
bool ub_trace_step_has_load(const ub_trace *trace, int step);

static inline int32_t *ub_trace_route(const ub_trace *trace, int token, int layer)
{
    return trace->ids + ((size_t)token * trace->layers + layer) * trace->topk;
}

static inline uint64_t *ub_trace_counts(const ub_trace *trace, int step, int layer)
{
    return trace->counts + ((size_t)step * trace->layers + layer) * trace->experts;
}

/* Whether the `count` tokens from `a` on have the routes of those from `b` on. */
static inline bool ub_trace_same_tokens(const ub_trace *trace, int a, int b, int count)
{
    return !memcmp(ub_trace_route(trace, a, 0), ub_trace_route(trace, b, 0),
                   sizeof *trace->ids * count * trace->layers * trace->topk);
}

static inline bool ub_trace_same_steps(const ub_trace *trace, int a, int b)
{
    return !memcmp(ub_trace_counts(trace, a, 0), ub_trace_counts(trace, b, 0),
                   sizeof *trace->counts * trace->layers * trace->experts);
}

#endif
