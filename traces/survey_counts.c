/* The survey of load counts. */
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/survey.h"

enum {
    /* With top-1, a few tokens may all choose expert 0 by chance. */
    MIN_COUNT_FOR_ZEROED_IDS = 16,
    TELLING_COUNTS = 32, /* so many counts do not agree by chance */
    USUAL_TOPK = 16,
};

typedef enum { KEPT, UNUSED, ONE_ROUTE, IDLE, REASONS } reason;

static uint64_t *row_of(const ub_trace *trace, int step, int layer)
{
    return trace->counts + ((size_t)step * trace->layers + layer) * trace->experts;
}

static int count_loaded(const uint64_t *counts, size_t length)
{
    int loaded = 0;
    for (size_t i = 0; i < length; i++)
        loaded += counts[i] > 0;
    return loaded;
}

/* Counting a recorder's zeroed ids gives all of a dense layer, or of padding, to expert 0. */
static void clear_zeroed_ids(ub_trace *trace, int topk, ub_notes *notes)
{
    size_t rows = (size_t)trace->count_steps * trace->layers, experts = (size_t)trace->experts;
    bool has_others = false;
    for (size_t row = 0; !has_others && row < rows; row++)
        has_others = count_loaded(trace->counts + row * experts + 1, experts - 1) > 0;
    long long cleared = 0;
    for (size_t row = 0; has_others && row < rows; row++) {
        uint64_t *counts = trace->counts + row * experts;
        if (counts[0] >= (topk > 1 ? 1 : MIN_COUNT_FOR_ZEROED_IDS) &&
            count_loaded(counts, experts) == 1) {
            counts[0] = 0;
            cleared++;
        }
    }
    if (cleared)
        ub_note(notes,
                "Cleared %lld row%s with all load on expert 0, which is how ids that were "
                "never recorded get counted.",
                cleared, ub_plural(cleared));
}

/* In each layer, a few experts got every one of several tokens. */
static bool has_one_route(const ub_trace *trace, int step, int topk)
{
    uint64_t tokens = 0;
    for (int layer = 0; layer < trace->layers; layer++) {
        const uint64_t *counts = row_of(trace, step, layer);
        int loaded = count_loaded(counts, (size_t)trace->experts);
        if (loaded > (topk ? topk : USUAL_TOPK) || (!topk && 2 * loaded > trace->experts))
            return false;
        for (int expert = 0; expert < trace->experts; expert++) {
            if (counts[expert] && tokens && counts[expert] != tokens)
                return false;
            tokens = counts[expert] ? counts[expert] : tokens;
        }
    }
    int loaded = count_loaded(row_of(trace, step, 0), (size_t)trace->layers * trace->experts);
    return tokens > 1 && (tokens - 1) * loaded >= TELLING_COUNTS;
}

static void mark_repeats(const ub_trace *trace, int topk, uint8_t *marks)
{
    size_t table = (size_t)trace->layers * trace->experts;
    for (int step = 0, equal = 0; step < trace->count_steps; step++) {
        const uint64_t *counts = row_of(trace, step, 0);
        equal = step && !memcmp(counts - table, counts, table * sizeof *counts) ? equal + 1 : 1;
        if (marks[step] == KEPT && has_one_route(trace, step, topk))
            marks[step] = ONE_ROUTE;
        if (marks[step] == KEPT && equal >= UB_MIN_IDLE_PASSES && table >= TELLING_COUNTS)
            memset(marks + step + 1 - UB_MIN_IDLE_PASSES, IDLE, UB_MIN_IDLE_PASSES);
    }
}

static void drop_steps(ub_trace *trace, const uint8_t *marks, ub_notes *notes)
{
    static const char *const as[REASONS] = {
        [UNUSED] = "whose counts are all 0.",
        [ONE_ROUTE] = "whose tokens all take one route, as in a warm-up" UB_KEEP_REPEATS,
        [IDLE] = "that repeat exactly, as an idle engine's do" UB_KEEP_REPEATS};
    int steps[REASONS] = {0}, first[REASONS] = {0};
    for (int step = 0; step < trace->count_steps; step++) {
        if (marks[step] == KEPT)
            memmove(row_of(trace, steps[KEPT], 0), row_of(trace, step, 0),
                    sizeof *trace->counts * trace->layers * trace->experts);
        if (steps[marks[step]]++ == 0)
            first[marks[step]] = step;
    }
    trace->count_steps = steps[KEPT];
    for (reason why = UNUSED; why < REASONS; why++)
        if (steps[why])
            ub_note(notes, "Dropped %d step%s, from step %d on, %s", steps[why],
                    ub_plural(steps[why]), first[why], as[why]);
}

static bool survey_steps(ub_trace *trace, int topk, bool keep_repeats, ub_notes *notes,
                         ub_error *error)
{
    size_t steps = (size_t)trace->count_steps, table = (size_t)trace->layers * trace->experts;
    uint8_t *marks = malloc(steps);
    if (!marks)
        return ub_failed(error, "out of memory");
    for (size_t step = 0; step < steps; step++)
        marks[step] = count_loaded(trace->counts + step * table, table) ? KEPT : UNUSED;
    bool has_load = memchr(marks, KEPT, steps) != NULL;
    if (!keep_repeats)
        mark_repeats(trace, topk, marks);
    if (has_load && !memchr(marks, KEPT, steps)) {
        ub_note(notes, "Every step looks like a warm-up or idle pass; they are kept.");
        for (size_t step = 0; step < steps; step++)
            marks[step] = marks[step] == UNUSED ? UNUSED : KEPT;
    }
    if (has_load)
        drop_steps(trace, marks, notes);
    free(marks);
    return true;
}

bool ub_survey_counts(ub_trace *trace, const ub_trace_hints *hints, ub_notes *notes,
                      ub_error *error)
{
    int topk = trace->topk ? trace->topk : hints->topk;
    if (!trace->verbatim) {
        clear_zeroed_ids(trace, topk, notes);
        if (!survey_steps(trace, topk, hints->keep_repeats, notes, error))
            return false;
    }
    trace->largest_id = trace->experts - 1;
    for (int layer = 0; layer < trace->layers; layer++) {
        int step = 0;
        while (step < trace->count_steps &&
               !count_loaded(row_of(trace, step, layer), (size_t)trace->experts))
            step++;
        trace->dense[layer] =
            step == trace->count_steps || (trace->verbatim && trace->dense[layer]);
    }
    return true;
}
