/* What a deployment takes from its model and its engine unless it is told otherwise. */
#ifndef UB_EXPERIMENTS_PLAN_DEFAULTS_H
#define UB_EXPERIMENTS_PLAN_DEFAULTS_H

#include "experiments/plan/roofline.h"

/* The type of an engine's KV cache under such weights, and the number of its own protocol. */
int ub_usual_kv(const ub_serving_engine *engine, int weights);
int ub_usual_protocol(const ub_serving_engine *engine);

/* That protocol or, across a network card, which no other preset's library can cross, deepep. */
int ub_group_protocol(const ub_site *site, int ranks);

/* The type of the KV cache that the checkpoint states, or else the engine's usual one. */
int ub_published_kv(const ub_deployment *what);

/* Of the options it takes those that ub_sample_open does. Close the served whatever
 * the result. */
bool ub_served_open(ub_served_model *served, const ub_workload_options *options, ub_notes *notes,
                    ub_error *error);
void ub_served_close(ub_served_model *served);

/* The engine that `name` gives or, if that is NULL, the one that suits the system. The first `own`
 * engines are the user's, and come first. */
bool ub_site_choose_engine(ub_site *site, const ub_engines *engines, int own, const char *name,
                           ub_notes *notes, ub_error *error);

/* The type in which the site would serve the model as published. */
int ub_usual_weights(const ub_served_model *served, const ub_site *site);

/* The chunk of at most `most` tokens that holds whole prompts, or an even share of one. */
int ub_chunk_within(int most, int isl);

/* The fewest slots a rank that hold the experts and so many more. */
int ub_slots_for(const ub_served_model *served, int ranks, int redundant);

#endif
