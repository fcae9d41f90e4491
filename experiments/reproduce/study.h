/* The simulations behind a set of figures.
 *
 * Each figure is made twice. The first time, its questions are only noted, and the answers mean
 * nothing; then all distinct cases run at once; the second time it gets their results. So which
 * cases a figure asks for must not depend on an answer.
 */
#ifndef UB_EXPERIMENTS_REPRODUCE_STUDY_H
#define UB_EXPERIMENTS_REPRODUCE_STUDY_H

#include "experiments/calibrate/measurements.h"
#include "experiments/plan/forecast.h"
#include "experiments/reproduce/figure.h"

#define UB_COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

enum { UB_MOST_MODELS = 4 };

/* What the cases of whole decode steps point to. */
typedef struct {
    ub_site site;
    int model_count;
    const char *model_names[UB_MOST_MODELS];
    ub_served_model models[UB_MOST_MODELS];
    ub_forecaster forecaster;
} ub_decoding;

typedef struct {
    const ub_system_choice *choice; /* that stands for the paper's machine */
    const ub_system *system;
    UB_LIST(ub_case) cases;
    ub_decoding decoding;
    ub_prediction *predictions; /* NULL until the cases have run */
    bool has_stopped;           /* `error` then holds the first failure */
    ub_error *error;
} ub_study;

/* The paper's default, for a figure to change: an int8 row of 7,168, top-8, one expert a rank and
 * uniform routing. A case's texts must outlive the study. */
ub_case ub_paper_case(const ub_study *study, const char *protocol, int ranks, int tokens);

/* The steps that give a case about `in_all` tokens, as in a calibration. */
int ub_steps_for(int ranks, int tokens, int in_all);

ub_simulated ub_dispatch_us(ub_study *study, ub_case what);
ub_simulated ub_longest_send_us(ub_study *study, ub_case what); /* of any lane, in that dispatch */

/* The same for a decode step of a built-in model, on the paper's machine and its engine. It fills
 * in the deployment's model, site, slots and types. */
ub_forecast ub_ask_step(ub_study *study, const char *model, ub_deployment what);

static inline int ub_study_size(const ub_study *study)
{
    return (int)(study->cases.count + study->decoding.forecaster.runs.count);
}

bool ub_study_run(ub_study *study, const ub_predictor *predictor);
void ub_study_close(ub_study *study);

#endif
