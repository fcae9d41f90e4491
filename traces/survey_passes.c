/* An engine that warms up, captures graphs or idles runs the model on dummy tokens. Real tokens
 * differ by their context, so dummy ones show as exact repeats. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/parts.h"
#include "traces/survey.h"

enum {
    TELLING_IDS = 32, /* so many ids do not agree by chance */
    MIN_RUN_TOKENS = 8,
    MAX_PERIOD_TOKENS = 512,
    MIN_PERIODS = 8,
    MAX_IDLE_PATTERNS = 16,
    MAX_PROBE_PASSES = 4,
    PROBE_RATIO = 50,
};

typedef enum { KEPT, ONE_ROUTE, IDLE, PROBE, REASONS } reason;

typedef struct {
    const ub_trace *trace;
    uint8_t *marks; /* a reason for each token */
} survey;

static bool same_tokens(const ub_trace *trace, int a, int b, int count)
{
    size_t size = (size_t)count * trace->layers * trace->topk * sizeof *trace->ids;
    return !memcmp(ub_trace_route(trace, a, 0), ub_trace_route(trace, b, 0), size);
}

static bool is_telling(const ub_trace *trace, int tokens)
{
    return (int64_t)tokens * trace->moe_layers * trace->topk >= TELLING_IDS;
}

/* Tokens without experts hold a place on purpose, however many there are. */
static void mark(const survey *s, int first, int end, reason why)
{
    const int32_t *id = ub_trace_route(s->trace, first, 0),
                  *last = ub_trace_route(s->trace, end, 0);
    while (id < last && *id < 0)
        id++;
    for (int token = first; id < last && token < end; token++)
        if (s->marks[token] == KEPT)
            s->marks[token] = why;
}

static int end_of_run(const ub_trace *trace, int first)
{
    int end = first + 1;
    while (end < trace->tokens && same_tokens(trace, first, end, 1))
        end++;
    return end;
}

static int end_of_pass(const ub_trace *trace, int first)
{
    int end = first + 1;
    while (end < trace->tokens && trace->step[end] == trace->step[first])
        end++;
    return end;
}

/* With few layers or a hot expert, neighbours do agree by chance. Returns the length of a run that
 * chance would give in under one of a thousand such traces. */
static double unlikely_run(const ub_trace *trace)
{
    /* Short runs of cold experts would hide how long those of a hot one go on. */
    int depth = is_telling(trace, 1) ? 1 : MIN_RUN_TOKENS / 2;
    double runs = 0, longer = 0;
    for (int first = 0, end; first < trace->tokens; first = end) {
        end = end_of_run(trace, first);
        runs += end - first >= depth;
        longer += end - first > depth;
    }
    return fmax(MIN_RUN_TOKENS, 1 + log(1000 * (runs + 1)) / log((runs + 2) / (longer + 1)));
}

static void mark_runs(const survey *s)
{
    double least = unlikely_run(s->trace);
    for (int first = 0, end; first < s->trace->tokens; first = end) {
        end = end_of_run(s->trace, first);
        if (end - first >= least)
            mark(s, first, end, ONE_ROUTE);
    }
}

static void mark_passes_of_one_route(const survey *s)
{
    for (int first = 0, end; is_telling(s->trace, 1) && first < s->trace->tokens; first = end) {
        end = end_of_pass(s->trace, first);
        if (end - first > 1 && same_tokens(s->trace, first, first + 1, end - first - 1))
            mark(s, first, end, ONE_ROUTE);
    }
}

static void mark_copies(const survey *s, int pattern, int tokens)
{
    for (int first = 0, end; first < s->trace->tokens; first = end) {
        end = end_of_pass(s->trace, first);
        if (end - first == tokens && same_tokens(s->trace, pattern, first, tokens))
            mark(s, first, end, IDLE);
    }
}

/* Once a pass is known to be the idle one, it is also dropped where it comes alone. */
static void mark_idle_passes(const survey *s)
{
    const ub_trace *trace = s->trace;
    for (int first = 0, end, tokens = 0, equal = 0, patterns = 0; first < trace->tokens;
         first = end) {
        end = end_of_pass(trace, first);
        bool repeats = end - first == tokens && same_tokens(trace, first - tokens, first, tokens);
        tokens = end - first;
        equal = repeats ? equal + 1 : 1;
        if (equal < UB_MIN_IDLE_PASSES || !is_telling(trace, tokens) || s->marks[first] != KEPT)
            continue;
        if (patterns++ < MAX_IDLE_PATTERNS)
            mark_copies(s, first, tokens);
        mark(s, first - (UB_MIN_IDLE_PASSES - 1) * tokens, end, IDLE);
    }
}

/* Without steps, idle passes show as a cycle at the start or the end. */
static void mark_cycle(const survey *s, bool at_end)
{
    const ub_trace *trace = s->trace;
    int tokens = trace->tokens;
    for (int period = 2; period <= MAX_PERIOD_TOKENS && period <= tokens / MIN_PERIODS; period++) {
        int length = period;
        for (; length < tokens; length++) {
            int token = at_end ? tokens - 1 - length : length - period;
            if (!same_tokens(trace, token, token + period, 1))
                break;
        }
        if (length >= MIN_PERIODS * period) {
            mark(s, at_end ? tokens - length : 0, at_end ? tokens : length, IDLE);
            return;
        }
    }
}

/* A server, or its benchmark, tries one short request before the work starts. */
static void mark_probe(const survey *s)
{
    int passes = 0, tokens = 0;
    for (int first = 0, end; first < s->trace->tokens && passes <= MAX_PROBE_PASSES; first = end) {
        end = end_of_pass(s->trace, first);
        if (s->marks[first] != KEPT)
            continue;
        if (tokens > 0 && (end - first) / PROBE_RATIO >= tokens) {
            mark(s, 0, first, PROBE);
            return;
        }
        passes++;
        tokens += end - first;
    }
}

static void note_dropped(const survey *s, reason why, ub_notes *notes)
{
    static const char *const as[REASONS] = {
        [ONE_ROUTE] = "that repeat one route, as warm-up or padding does",
        [IDLE] = "that repeat exactly, as an idle engine's do",
        [PROBE] = "as a warm-up: a far smaller request ahead of the first real one"};
    const int32_t *step = s->trace->step;
    int tokens = 0, passes = 0, first = 0;
    for (int token = 0; token < s->trace->tokens; token++) {
        if (s->marks[token] != why)
            continue;
        first = tokens++ ? first : token;
        passes +=
            step && (token == 0 || s->marks[token - 1] != why || step[token - 1] != step[token]);
    }
    if (tokens && step)
        ub_note(notes, "Dropped %d token%s in %d pass%s, from step %d on, %s" UB_KEEP_REPEATS,
                tokens, ub_plural(tokens), passes, passes == 1 ? "" : "es", step[first], as[why]);
    else if (tokens)
        ub_note(notes, "Dropped %d tokens, from token %d on, %s" UB_KEEP_REPEATS, tokens, first,
                as[why]);
}

static bool keeps_routing(const survey *s)
{
    int token_ids = s->trace->layers * s->trace->topk;
    for (int token = 0; token < s->trace->tokens; token++)
        for (int i = 0; s->marks[token] == KEPT && i < token_ids; i++)
            if (ub_trace_route(s->trace, token, 0)[i] >= 0)
                return true;
    return false;
}

bool ub_survey_passes(ub_trace *trace, ub_notes *notes, ub_error *error)
{
    survey s = {trace, calloc((size_t)trace->tokens, 1)};
    if (!s.marks)
        return ub_failed(error, "out of memory");
    mark_runs(&s);
    if (trace->step) {
        mark_passes_of_one_route(&s);
        mark_idle_passes(&s);
        if (is_telling(trace, 1))
            mark_probe(&s);
    } else if (is_telling(trace, 1)) {
        mark_cycle(&s, false);
        mark_cycle(&s, true);
    }
    if (!keeps_routing(&s)) {
        ub_note(notes,
                "The whole trace repeats itself, as warm-up and idle passes do; it is kept.");
    } else if (s.marks[0] != KEPT || memcmp(s.marks, s.marks + 1, (size_t)trace->tokens - 1) != 0) {
        for (reason why = ONE_ROUTE; why < REASONS; why++)
            note_dropped(&s, why, notes);
        ub_trace_drop_tokens(trace, s.marks);
    }
    free(s.marks);
    return true;
}
