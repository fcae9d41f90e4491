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

ub_prediction ub_ask(ub_study *study, ub_case what)
{
    for (uint32_t i = 0; i < study->cases.count; i++)
        if (is_same(study->cases.items + i, &what))
            return study->predictions ? study->predictions[i] : (ub_prediction){0};
    study->has_failed = study->has_failed || !note_case(study, &what);
    return (ub_prediction){0};
}

ub_simulated ub_dispatch_us(ub_study *study, ub_case what)
{
    ub_prediction answer = ub_ask(study, what);
    return (ub_simulated){answer.operations[UB_DISPATCH].mean, answer.trust[UB_DISPATCH]};
}

bool ub_study_run(ub_study *study, const ub_predictor *predictor)
{
    study->predictions = calloc((size_t)study->cases.count + 1, sizeof *study->predictions);
    if (!study->predictions)
        return ub_failed(study->error, "out of memory");
    return ub_predict(predictor, study->cases.items, (int)study->cases.count, study->predictions,
                      study->error);
}

void ub_study_close(ub_study *study)
{
    free(study->cases.items);
    free(study->predictions);
}
