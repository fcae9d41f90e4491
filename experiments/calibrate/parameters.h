/* The values of a system that a calibration may fit, with their physical bounds. */
#ifndef UB_EXPERIMENTS_CALIBRATE_PARAMETERS_H
#define UB_EXPERIMENTS_CALIBRATE_PARAMETERS_H

#include "experiments/calibrate/predict.h"
#include "simmodel/system_file.h"

enum { UB_MOST_PARAMETERS = 48, UB_SETTING_BYTES = 128 };

typedef struct {
    char key[UB_NAME_BYTES + 32]; /* as --set takes it */
    double least, most;
    bool is_rate; /* time goes with its inverse */
    bool is_whole;
    int operation; /* whose fixed cost it is, or UB_UNSET */
    double start, value;
    double low, high;     /* one standard deviation either way */
    bool is_undetermined; /* no row depends on it, so it keeps its value */
} ub_parameter;

typedef struct {
    ub_parameter items[UB_MOST_PARAMETERS];
    int count;
} ub_parameters;

/* `keys` is a list between commas. NULL takes the usual few and those that the file says were
 * fitted, but for those that `choice` sets. */
bool ub_parameters_choose(ub_parameters *parameters, const ub_system_file *file,
                          const ub_system_choice *choice, const char *keys, ub_error *error);

/* The nearest value that a system file gets: within the bounds, and of four digits. */
double ub_parameter_round(const ub_parameter *parameter, double value);

typedef struct {
    char settings[UB_MOST_PARAMETERS][UB_SETTING_BYTES];
} ub_spelled_values;

/* `base` with those values, which are spelled in `room`. */
ub_system_choice ub_system_with(const ub_system_choice *base, const ub_parameters *parameters,
                                const double *values, ub_spelled_values *room);

/* Where the file says what its value rests on. */
ub_provenance *ub_parameter_origin(ub_system_file *file, const ub_parameter *parameter);

/* Sets the number that `key` names, as --set takes it but with its tier, and what it rests on. */
bool ub_system_put(ub_system_file *file, const char *key, double value, const ub_provenance *origin,
                   ub_error *error);

bool ub_choice_sets(const ub_system_choice *choice, const char *key);

#endif
