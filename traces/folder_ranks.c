#include "traces/folder_ranks.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "traces/input.h"

enum { MAX_RANKS = 1 << 16 };

int ub_rank_in_name(const char *name)
{
    const char *word = strcasestr(name, "rank");
    if (!word || strcasestr(word + 1, "rank"))
        return -1;
    const char *digits = word + 4 + (word[4] && strchr("_-= ", word[4]));
    long rank = isdigit((unsigned char)*digits) ? strtol(digits, NULL, 10) : -1;
    return rank < MAX_RANKS ? (int)rank : -1;
}

bool ub_trace_give_rank(ub_trace *part, int rank, ub_error *error)
{
    if (!ub_input_resize(&part->source_rank, (uint64_t)part->tokens, sizeof(int32_t), error))
        return false;
    for (int token = 0; token < part->tokens; token++)
        part->source_rank[token] = rank;
    return true;
}

static int compare_keys(const void *one, const void *other)
{
    uint64_t a = *(const uint64_t *)one, b = *(const uint64_t *)other;
    return (a > b) - (a < b);
}

/* `pointer` is the address of a trace's column. The low half of each key is a token. */
static bool reorder(void *pointer, const uint64_t *keys, size_t tokens, size_t token_bytes,
                    ub_error *error)
{
    char *from, *to = NULL;
    memcpy(&from, pointer, sizeof from);
    if (!from || !ub_input_resize(&to, tokens, token_bytes, error))
        return !from;
    for (size_t i = 0; i < tokens; i++)
        memcpy(to + i * token_bytes, from + (uint32_t)keys[i] * token_bytes, token_bytes);
    free(from);
    memcpy(pointer, &to, sizeof to);
    return true;
}

bool ub_trace_merge_steps(ub_trace *trace, ub_error *error)
{
    size_t tokens = (size_t)trace->tokens, width = (size_t)trace->layers * trace->topk;
    uint64_t *keys = NULL, step = 0;
    if (!ub_input_resize(&keys, tokens, sizeof *keys, error))
        return false;
    for (size_t i = 0; i < tokens; i++) {
        bool same_rank = i > 0 && trace->source_rank[i] == trace->source_rank[i - 1];
        step = same_rank ? step + (trace->step[i] != trace->step[i - 1]) : 0;
        keys[i] = step << 32 | i;
    }
    qsort(keys, tokens, sizeof *keys, compare_keys);
    for (size_t i = 0; i < tokens; i++)
        trace->step[i] = (int32_t)(keys[i] >> 32);
    bool ok = reorder(&trace->ids, keys, tokens, width * sizeof *trace->ids, error) &&
              reorder(&trace->weights, keys, tokens, width * sizeof *trace->weights, error) &&
              reorder(&trace->source_rank, keys, tokens, sizeof *trace->source_rank, error);
    free(keys);
    return ok;
}
