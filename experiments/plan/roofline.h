/* The time of a kernel from its bytes and its operations, in the types that a deployment serves.
 * Times are of one layer on a healthy rank, before the engine's overheads. */
#ifndef UB_EXPERIMENTS_PLAN_ROOFLINE_H
#define UB_EXPERIMENTS_PLAN_ROOFLINE_H

#include "experiments/plan/deployment.h"

/* The formats of a KV cache, which are the first of ub_format_names. NULL ends the list. */
extern const char *const ub_kv_names[];

/* The most by which matrix products could beat the roofline, as a share of their time. */
extern const double ub_least_matmul_share;

enum { UB_ROUTER_WEIGHTS = UB_WEIGHT_GROUPS };

/* Bad input names the key of the system that such weights lack. */
bool ub_check_precision(const ub_system *system, int weights, ub_error *error);

/* The same, but that a model which was published in 4 bits needs no 4-bit rate. */
bool ub_check_weights(const ub_served_model *served, const ub_system *system, int weights,
                      ub_error *error);

/* Of ub_dtype_names: rows travel in the type in which the experts multiply them. */
int ub_row_dtype(const ub_deployment *what);

bool ub_routes_shared(const ub_deployment *what);

/* Of parameters in one of the model's groups of weights, or in UB_ROUTER_WEIGHTS. */
double ub_weight_bytes(const ub_deployment *what, int group, bool is_draft, double parameters);
double ub_matmul_us(const ub_deployment *what, int group, bool is_draft, double parameters_read,
                    double products);
double ub_experts_us(const ub_deployment *what, double experts_with_rows, double rows);

/* Of the same work for so many requests. */
double ub_mixing_us(const ub_deployment *what, ub_mixer_work work, double requests);
double ub_mixer_bytes(const ub_deployment *what, ub_mixer_work work);

#endif
