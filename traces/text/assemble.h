/* From the columns of a file to a trace, in the order of these declarations. */
#ifndef UB_TRACES_TEXT_ASSEMBLE_H
#define UB_TRACES_TEXT_ASSEMBLE_H

#include "traces/text/gather.h"

typedef struct {
    ub_gather *g;
    ub_notes *notes;
    ub_error *error;
    ub_column *column;  /* of ids or counts */
    ub_column *weights; /* cell for cell with the ids, or NULL */
    bool of_counts;
    bool by_expert; /* counts with a row per expert */
    char title[80];
    const char *form; /* ends "with ..." */
    uint32_t topk;
    uint32_t token_layers; /* if each block is a token, its rows; else 0, and blocks have a layer */
    bool in_calls;         /* a block has the tokens of a forward pass */
} ub_assembly;

/* Finds the column of routing, and whether it holds ids or counts. */
bool ub_assemble_choose(ub_assembly *a);

/* Its last step: sets `of_counts`. */
bool ub_assemble_kind(ub_assembly *a);
bool ub_assemble_refuse_placement(const ub_assembly *a, const char *sign);

/* Cuts flat lists into routes of `topk`; returns whether they are such. */
bool ub_assemble_fold(ub_assembly *a, uint32_t topk);

/* Sets `by_expert` for a table that has a column per layer and does not say so. */
bool ub_assemble_turn(ub_assembly *a);

bool ub_assemble_counts(ub_assembly *a, ub_trace *trace);

/* Makes routes of single picks. */
bool ub_assemble_picks(ub_assembly *a);

/* Numbered keys are taken for layers, unless the routes show them to be requests. */
void ub_assemble_check_keys(ub_assembly *a);

/* For blocks without a layer: tells tokens from router calls, and numbers the calls' layers. */
bool ub_assemble_layers(ub_assembly *a);

/* Joins the routes of each token. */
bool ub_assemble_tokens(ub_assembly *a, ub_trace *trace);

/* Fills in the trace's steps and source ranks, and `place`: where each token goes. `origin` has
 * each token's first block. */
bool ub_assemble_order(ub_assembly *a, ub_trace *trace, const uint32_t *origin, uint32_t *place);

/* Bad input unless every block has a sound layer. Layers numbered from 1 are moved down. */
bool ub_assemble_check_layers(ub_assembly *a, int *layers);

#endif
