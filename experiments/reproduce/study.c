#include "experiments/reproduce/study.h"

#include <string.h>

/* A small case is the mean of several steps, so that it has about this many tokens in all. */
enum { TOKENS_IN_ALL = 8192 };

int ub_steps_for(int ranks, int tokens, int in_all)
{
    return ub_case_of(&(ub_measurement){.ranks = ranks, .tokens = tokens}, NULL, in_all).steps;
}

ub_case ub_paper_case(const ub_study *study, const char *protocol, int ranks, int tokens)
{
    return (ub_case){
        .system = study->choice,
        .protocol = protocol,
        .routing = "uniform",
        .ranks = ranks,
        .tokens = tokens,
        .hidden = 7168,
        .topk = 8,
        .experts = ranks,
        .dtype = UB_DTYPE_INT8,
        .steps = ub_steps_for(ranks, tokens, TOKENS_IN_ALL),
        .switches = UB_NO_SWITCHES,
    };
}

static bool is_same(const ub_case *a, const ub_case *b)
{
    return a->system == b->system && strcmp(a->protocol, b->protocol) == 0 &&
           strcmp(a->routing, b->routing) == 0 && a->ranks == b->ranks && a->tokens == b->tokens &&
           a->hidden == b->hidden && a->topk == b->topk && a->experts == b->experts &&
           a->dtype == b->dtype && a->steps == b->steps && a->lanes == b->lanes &&
           a->is_prequantised == b->is_prequantised &&
           memcmp(&a->switches, &b->switches, sizeof a->switches) == 0;
}

/* A check builds the whole platform, so only a new one gets it. A case's other faults show when it
 * runs. */
static bool has_new_platform(const ub_study *study, const ub_case *what)
{
    for (uint32_t i = 0; i < study->cases.count; i++)
        if (study->cases.items[i].system == what->system &&
            study->cases.items[i].ranks == what->ranks)
            return false;
    return true;
}

static bool note_case(ub_study *study, const ub_case *what)
{
    if (study->predictions)
        return ub_failed(study->error, "it asks for a case that it did not announce");
    if (has_new_platform(study, what) && !ub_case_check(what, study->error))
        return false;
    if (!UB_LIST_RESERVE(study->cases, 1))
        return ub_failed(study->error, "out of memory");
    study->cases.items[study->cases.count++] = *what;
    return true;
}

static ub_prediction ask(ub_study *study, ub_case what)
{
    for (uint32_t i = 0; i < study->cases.count; i++)
        if (is_same(study->cases.items + i, &what))
            return study->predictions ? study->predictions[i] : (ub_prediction){0};
    study->has_stopped = study->has_stopped || !note_case(study, &what);
    return (ub_prediction){0};
}

static ub_simulated part_of_dispatch(const ub_prediction *answer, double us)
{
    return (ub_simulated){us, us * answer->bands[UB_DISPATCH].width, answer->validity[UB_DISPATCH]};
}

ub_simulated ub_dispatch_us(ub_study *study, ub_case what)
{
    ub_prediction answer = ask(study, what);
    return part_of_dispatch(&answer, answer.operations[UB_DISPATCH].mean);
}

ub_simulated ub_longest_send_us(ub_study *study, ub_case what)
{
    ub_prediction answer = ask(study, what);
    return part_of_dispatch(&answer, answer.operations[UB_DISPATCH].longest_send_us);
}

static bool open_site(ub_study *study)
{
    ub_site *site = &study->decoding.site;
    ub_engines engines;
    int own;
    site->choice = *study->choice;
    site->system = *study->system;
    return ub_engines_load(&engines, NULL, &own, study->error) &&
           ub_site_choose_engine(site, &engines, own, "cloudmatrix-infer", NULL, study->error) &&
           ub_check_precision(&site->system, UB_DTYPE_INT8, study->error);
}

/* NULL on error. */
static ub_served_model *served_model_of(ub_study *study, const char *model)
{
    ub_decoding *decoding = &study->decoding;
    for (int i = 0; i < decoding->model_count; i++)
        if (strcmp(decoding->model_names[i], model) == 0)
            return decoding->models + i;
    if (decoding->model_count == UB_MOST_MODELS)
        abort(); /* the figures are the program's own */
    if (decoding->model_count == 0 && !open_site(study))
        return NULL;
    ub_served_model *served = decoding->models + decoding->model_count;
    ub_notes notes = {0};
    decoding->model_names[decoding->model_count++] = model;
    bool ok = ub_served_open(served, &(ub_workload_options){.model = model, .seed = 1}, &notes,
                             study->error);
    ub_notes_free(&notes);
    return ok ? served : NULL;
}

ub_forecast ub_ask_step(ub_study *study, const char *model, ub_deployment what)
{
    ub_forecaster *forecaster = &study->decoding.forecaster;
    ub_forecast forecast = {0};
    what.served = study->has_stopped ? NULL : served_model_of(study, model);
    what.site = &study->decoding.site;
    what.weights = UB_DTYPE_INT8;
    what.kv = ub_usual_kv(&what.site->engine, what.weights);
    what.slots_per_rank = what.served ? ub_slots_for(what.served, what.ranks, 0) : 0;
    study->has_stopped = !what.served ||
                         !ub_system_check_ranks(study->system, what.ranks, study->error) ||
                         !ub_forecaster_ask(forecaster, &what, study->error) ||
                         !ub_forecast_of(forecaster, &what, &forecast, study->error);
    return forecast;
}

typedef struct {
    const ub_study *study;
    const ub_predictor *predictor;
} relay;

/* The steps count on from the calls. */
static void tell_of_steps(void *context, int done, int count)
{
    const relay *to = context;
    int before = (int)to->study->cases.count;
    if (to->predictor->tell)
        to->predictor->tell(to->predictor->context, before + done, before + count);
}

bool ub_study_run(ub_study *study, const ub_predictor *predictor)
{
    study->predictions = calloc((size_t)study->cases.count + 1, sizeof *study->predictions);
    if (!study->predictions)
        return ub_failed(study->error, "out of memory");
    return ub_predict(predictor, study->cases.items, (int)study->cases.count, study->predictions,
                      study->error) &&
           ub_forecaster_run(
               &study->decoding.forecaster,
               &(ub_predictor){predictor->jobs, tell_of_steps, &(relay){study, predictor}},
               study->error);
}

void ub_study_close(ub_study *study)
{
    for (int i = 0; i < study->decoding.model_count; i++)
        ub_served_close(study->decoding.models + i);
    ub_forecaster_close(&study->decoding.forecaster);
    free(study->cases.items);
    free(study->predictions);
}
