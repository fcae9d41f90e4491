/* The order of the tokens, their forward passes and their source ranks. */
#include "traces/input.h"
#include "traces/text/assemble.h"

enum { MAX_RANKS = 1 << 16 };

typedef struct {
    int32_t pass;
    uint32_t token;
} entry;

typedef struct {
    ub_assembly *a;
    const uint32_t *origin;
    uint32_t count;
    entry *entries;
    uint32_t *last_of_rank; /* a token, plus 1 */
} ordering;

static const ub_block *block_of(const ordering *o, uint32_t token)
{
    return &o->a->column->blocks.items[o->origin[token]];
}

static int32_t label_of(const ordering *o, uint32_t token, ub_label label)
{
    return block_of(o, token)->label[label];
}

/* The token before this one from the same rank, or -1. Call it for each token in turn. */
static int64_t previous(const ordering *o, uint32_t token)
{
    if (token == 0)
        memset(o->last_of_rank, 0, (MAX_RANKS + 1) * sizeof *o->last_of_rank);
    uint32_t *last = &o->last_of_rank[label_of(o, token, UB_LABEL_RANK) + 1], before = *last;
    *last = token + 1;
    return (int64_t)before - 1;
}

static bool check_label(const ordering *o, ub_label label, int32_t most, const char *rule)
{
    bool labelled = ub_column_has(o->a->column, label);
    for (uint32_t token = 0; labelled && token < o->count; token++)
        if (label_of(o, token, label) < 0 || label_of(o, token, label) > most)
            return ub_bad_input(o->a->error, "line %u: \"%s\" is missing%s",
                                block_of(o, token)->line, o->a->g->label_names[label], rule);
    return true;
}

static bool differ(const ordering *o, uint32_t one, uint32_t other, ub_label label)
{
    return label_of(o, one, label) != label_of(o, other, label);
}

typedef struct {
    int32_t least, most;
    uint32_t rises, restarts, falls, repeats, first_repeat;
} numbering;

static numbering study_numbers(const ordering *o)
{
    numbering n = {.least = INT32_MAX, .most = -1};
    for (uint32_t token = 0; token < o->count; token++) {
        int32_t number = label_of(o, token, UB_LABEL_TOKEN);
        n.least = number < n.least ? number : n.least;
        n.most = number > n.most ? number : n.most;
    }
    for (uint32_t token = 0; n.least >= 0 && token < o->count; token++) {
        int64_t before = previous(o, token);
        if (before < 0)
            continue;
        int64_t number = label_of(o, token, UB_LABEL_TOKEN),
                last = label_of(o, (uint32_t)before, UB_LABEL_TOKEN);
        n.rises += number == last + 1;
        n.restarts += number == n.least;
        n.falls += number != n.least && number <= last;
        if (number != n.least && number == last && o->origin[token] != o->origin[before] &&
            !differ(o, token, (uint32_t)before, UB_LABEL_REQUEST) &&
            !differ(o, token, (uint32_t)before, UB_LABEL_STEP) && n.repeats++ == 0)
            n.first_repeat = token;
    }
    return n;
}

/* Whether, after its rank's token `before`, this one opens a pass. */
static bool opens_pass(const ordering *o, uint32_t token, uint32_t before, const numbering *n)
{
    const ub_block *block = block_of(o, token), *last = block_of(o, before);
    if (label_of(o, token, UB_LABEL_STEP) != UB_UNLABELLED)
        return differ(o, token, before, UB_LABEL_STEP);
    if (o->a->in_calls && block->label[UB_LABEL_TOKEN] == UB_UNLABELLED)
        return block != last && (!block->continues || block->line != last->line);
    return n->rises && !n->falls && n->least <= 1 && label_of(o, token, UB_LABEL_TOKEN) == n->least;
}

static int compare_entries(const void *one, const void *other)
{
    const entry *a = one, *b = other;
    return a->pass != b->pass ? (a->pass > b->pass) - (a->pass < b->pass)
                              : (a->token > b->token) - (a->token < b->token);
}

/* Steps that restart with each request, or for no stated reason, are passes of their own. */
static bool steps_are_global(const ordering *o)
{
    if (!ub_column_has(o->a->column, UB_LABEL_STEP))
        return false;
    for (uint32_t token = 0; token < o->count; token++) {
        int64_t before = previous(o, token);
        if (before >= 0 &&
            label_of(o, token, UB_LABEL_STEP) < label_of(o, (uint32_t)before, UB_LABEL_STEP))
            return false;
    }
    return true;
}

/* Returns whether there are several passes. */
static bool find_passes(const ordering *o, const numbering *n)
{
    bool global = steps_are_global(o), several = false;
    for (uint32_t token = 0; token < o->count; token++) {
        int64_t before = previous(o, token);
        int32_t pass = global ? label_of(o, token, UB_LABEL_STEP)
                       : before < 0
                           ? 0
                           : o->entries[before].pass + opens_pass(o, token, (uint32_t)before, n);
        o->entries[token] = (entry){pass, token};
        several |= pass != o->entries[0].pass;
    }
    return several;
}

/* Rows that were shuffled go back into the order of their token numbers. */
static void sort_by_number(const ordering *o, const numbering *n)
{
    if (n->least < 0 || (int64_t)n->most - n->least + 1 != o->count)
        return;
    for (uint32_t token = 0; token < o->count; token++)
        o->entries[token] = (entry){label_of(o, token, UB_LABEL_TOKEN), token};
    qsort(o->entries, o->count, sizeof *o->entries, compare_entries);
    bool distinct = true;
    for (uint32_t i = 1; i < o->count; i++)
        distinct &= o->entries[i].pass != o->entries[i - 1].pass;
    for (uint32_t i = 0; !distinct && i < o->count; i++)
        o->entries[i].token = i;
}

static bool arrange(const ordering *o, ub_trace *trace, uint32_t *place)
{
    ub_assembly *a = o->a;
    if (!check_label(o, UB_LABEL_RANK, MAX_RANKS - 1, ", or not a rank from 0 to 65535") ||
        !check_label(o, UB_LABEL_STEP, INT32_MAX, "; mend or remove the line"))
        return false;
    numbering n = study_numbers(o);
    if (n.repeats && n.repeats == n.falls && n.rises >= 2 * n.repeats && 2 * n.rises >= o->count)
        return ub_bad_input(
            a->error,
            "line %u: token %d is there twice; remove the duplicate, or give --fields token=none",
            block_of(o, n.first_repeat)->line, label_of(o, n.first_repeat, UB_LABEL_TOKEN));
    bool passes = find_passes(o, &n), ranks = ub_column_has(a->column, UB_LABEL_RANK);
    if (passes)
        qsort(o->entries, o->count, sizeof *o->entries, compare_entries);
    else if (n.falls || n.restarts)
        sort_by_number(o, &n);
    if ((passes && !ub_input_resize(&trace->step, o->count, sizeof *trace->step, a->error)) ||
        (ranks &&
         !ub_input_resize(&trace->source_rank, o->count, sizeof *trace->source_rank, a->error)))
        return false;
    for (uint32_t i = 0; i < o->count; i++) {
        place[o->entries[i].token] = i;
        if (passes)
            trace->step[i] =
                i ? trace->step[i - 1] + (o->entries[i].pass != o->entries[i - 1].pass) : 0;
        if (ranks)
            trace->source_rank[i] = label_of(o, o->entries[i].token, UB_LABEL_RANK);
    }
    return true;
}

bool ub_assemble_order(ub_assembly *a, ub_trace *trace, const uint32_t *origin, uint32_t *place)
{
    ordering o = {.a = a, .origin = origin, .count = (uint32_t)trace->tokens};
    bool ok = ub_input_resize(&o.entries, o.count, sizeof *o.entries, a->error) &&
              ub_input_resize(&o.last_of_rank, MAX_RANKS + 1, sizeof *o.last_of_rank, a->error) &&
              arrange(&o, trace, place);
    free(o.entries);
    free(o.last_of_rank);
    return ok;
}
