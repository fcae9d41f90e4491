/* Measured dispatch and combine times or gains, and what the simulator makes of them. */
#ifndef UB_EXPERIMENTS_CALIBRATE_MEASUREMENTS_H
#define UB_EXPERIMENTS_CALIBRATE_MEASUREMENTS_H

#include "experiments/calibrate/predict.h"
#include "support/list.h"

enum { UB_USE_FIT, UB_USE_TEST, UB_USE_CONTEXT, UB_USES };
extern const char *const ub_use_names[];

/* The files of measurements/, which the build embeds. */
extern const char *const ub_published_calls[]; /* ends in NULL */
extern const char ub_published_count_lanes[];

/* The keys of a system that a row may give for itself. */
enum { UB_RUN_LANES, UB_RUN_ATOMIC_BYTES, UB_RUN_KEYS };
extern const char *const ub_run_keys[UB_RUN_KEYS];

typedef struct {
    int line;
    char system[UB_NAME_BYTES], protocol[16], routing[UB_TEXT_BYTES], source[UB_TEXT_BYTES];
    int operation, use;
    int ranks, tokens, hidden, topk, experts, dtype;
    int as_run[UB_RUN_KEYS]; /* from the source of a row of `ubep bench`; 0 for the system's own */
    bool has_switches;       /* that source says so: it is not the preset that it is named for */
    bool is_from_bench;
    int count_lanes; /* 0 for the preset's own */
    /* With a baseline it is a gain, and both values are the baseline's time over the protocol's.
     * Rows of one `mean_of` are the points of a published mean, for which the first stands. */
    char baseline[16], mean_of[UB_NAME_BYTES];
    double measured, simulated; /* or microseconds */
    double band;                /* the width of the simulated time's, or NAN */
} ub_measurement;

typedef UB_LIST(ub_measurement) ub_measurements;

/* A NULL path is the published ones. `ignored` names columns between commas, or is NULL. Free
 * `rows->items` whatever the result. */
bool ub_measurements_load(ub_measurements *rows, const char *path, const char *ignored,
                          ub_error *error);

static inline double ub_error_of(const ub_measurement *row)
{
    return row->simulated / row->measured - 1;
}

static inline bool ub_is_gain(const ub_measurement *row)
{
    return row->baseline[0];
}

/* Whether an earlier row stands for the same mean. */
bool ub_is_further_point(const ub_measurement *rows, int index);

/* The case that gives a row's time. It has about `tokens` tokens in all, but at least one step. */
ub_case ub_case_of(const ub_measurement *row, const ub_system_choice *system, int tokens);

/* As ub_case_check, with the values that the row gives for itself. */
bool ub_measurement_check(const ub_measurement *row, const ub_system_choice *system,
                          ub_error *error);

/* A row has two times: its protocol's, and its baseline's or 0. */
enum { UB_TIMES_A_ROW = 2 };

/* Simulates `count` rows on each of `system_count` systems, and fills times_us[system][row][2].
 * Calls that one round can serve share it. */
bool ub_measurements_simulate(const ub_predictor *predictor, const ub_measurement *rows, int count,
                              const ub_system_choice *systems, int system_count, int tokens,
                              double *times_us, ub_error *error);

/* What those times of one system make of a row's measured value. */
double ub_simulated_value(const ub_measurement *rows, int count, int index, const double *times_us);

#endif
