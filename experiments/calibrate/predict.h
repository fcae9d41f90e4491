/* The simulated times of many small cases at once. */
#ifndef UB_EXPERIMENTS_CALIBRATE_PREDICT_H
#define UB_EXPERIMENTS_CALIBRATE_PREDICT_H

#include "experiments/replay/validity.h"

enum { UB_MOST_SETTINGS = 128 };

/* A system, and what is --set in it. */
typedef struct {
    const char *name;
    const char *settings[UB_MOST_SETTINGS];
    int setting_count;
} ub_system_choice;

/* One protocol on one workload. */
typedef struct {
    const ub_system_choice *system;
    const char *protocol;
    const char *routing; /* as --routing takes it, or a trace */
    int ranks, tokens, hidden, topk, experts, dtype;
    int steps;
    int lanes;            /* 0 for the system's own */
    ub_switches switches; /* UB_NO_SWITCHES for the preset as it is */
    bool is_prequantised;
} ub_case;

typedef struct {
    ub_summary operations[UB_OPERATIONS];
    ub_validity validity[UB_OPERATIONS];
    ub_band bands[UB_OPERATIONS];
} ub_prediction;

/* Told, in their order, of each case that is done. */
typedef struct {
    int jobs; /* 0 for as many as the cores and memory allow */
    void (*tell)(void *context, int done, int count); /* may be NULL */
    void *context;
} ub_predictor;

/* Checks a case without simulating it. */
bool ub_case_check(const ub_case *what, ub_error *error);

/* The same, and gives the layout that its ranks would agree on. */
bool ub_case_layout(const ub_case *what, ub_group_layout *layout, ub_error *error);

/* Each case is a replay of its own, with the seed 1, in which every row is checked. */
bool ub_predict(const ub_predictor *predictor, const ub_case *cases, int count,
                ub_prediction *predictions, ub_error *error);

#endif
