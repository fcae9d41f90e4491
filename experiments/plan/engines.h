/* Serving engines: what each adds to the roofline, and where that was measured
 * (docs/design/planner.md). */
#ifndef UB_EXPERIMENTS_PLAN_ENGINES_H
#define UB_EXPERIMENTS_PLAN_ENGINES_H

#include <stdio.h>

#include "core/presets.h"
#include "simmodel/system.h"

enum { UB_ENGINES_SCHEMA = 1, UB_MOST_ENGINES = 32 };

/* The hidden size for which `token_mb` is stated. It is in proportion for other models. */
enum { UB_OVERHEAD_WIDTH = 7168 };

/* What a fit finds. */
typedef struct {
    double layer_us; /* for each pass of a micro-batch through a layer */
    double token_mb; /* for each token of a small one, the time to move so much through memory */
    double matmul_share;     /* of the roofline time of the matrix products, added to it */
    double draft_us;         /* for each draft of a step: sampling it, and checking it */
    double nic_share;        /* of the time of an exchange across network cards, added to it */
    double prefill_token_mb; /* prefill has this in place of all but `layer_us` */
} ub_overheads;

enum { UB_BY_RANKS, UB_BY_BATCH, UB_BY_CONTEXT, UB_BY_DRAFTS, UB_BY_MICROBATCHES, UB_SPANS };
extern const char *const ub_span_names[UB_SPANS];

typedef struct {
    char name[UB_NAME_BYTES];
    char protocol[UB_NAME_BYTES]; /* the preset nearest to its own library */
    bool has_8bit_kv;             /* when its weights are quantised */
    bool prefers_int8;            /* to fp8 */
    bool routes_shared; /* it gives the shared expert ranks of its own, where there is room */
    /* Of the shorter of a kernel's times for bytes and for operations: what the longer does not
     * hide. */
    double serial_share;
    int saturation_tokens; /* in a micro-batch at which `token_mb` is halved; 0 for never */
    ub_overheads overheads;

    /* What was measured in decode. Lists are between commas. */
    char system[UB_TEXT_BYTES], weights[UB_TEXT_BYTES], layers[UB_TEXT_BYTES];
    int model_millions;               /* its parameters, which tell one model from another */
    char other_models[UB_TEXT_BYTES]; /* the same for any more */
    int least[UB_SPANS], most[UB_SPANS];
    int fit_rows, test_rows;
    char prefill_systems[UB_TEXT_BYTES];
    int prefill_model_millions;

    /* In per cent. A band holds nine in ten of the errors on rows that were left out of a fit: one
     * at a time, or for `far_band`, all of a system and a model together. */
    double fit_error, fit_worst, test_error, test_worst;
    double band, far_band, prefill_band;
} ub_serving_engine;

typedef struct {
    int count;
    ub_serving_engine items[UB_MOST_ENGINES];
} ub_engines;

/* engines.json, and the files of measurements/ that it was fitted to. The build embeds them. */
extern const char ub_builtin_engines[];
extern const char *const ub_published_steps[]; /* NULL ends them */

/* The engines of the file, if there is one, and then those built in that it does not name. Gives
 * the number of the former in `own`. */
bool ub_engines_load(ub_engines *engines, const char *path, int *own, ub_error *error);

/* In any letter case; NULL if there is none. */
const ub_serving_engine *ub_engines_find(const ub_engines *engines, const char *name);

bool ub_engines_print_json(FILE *out, const ub_engines *engines, ub_error *error);

/* For an engine's lists. An item that is there already, or does not fit, is not added. */
bool ub_is_listed(const char *list, const char *item);
void ub_add_to_list(char list[UB_TEXT_BYTES], const char *item);

/* The place of `text`, in any letter case, among `names`. Bad input says that `what` takes them. */
bool ub_choose_name(const char *what, const char *text, const char *const *names, int *choice,
                    ub_error *error);

#endif
