/* The long form: a row for each expert that a token picks. */
#include "traces/input.h"
#include "traces/text/assemble.h"

/* Without a token field, a longer run of one layer is several tokens. */
enum { MAX_UNLABELLED_TOPK = 10 };

static const ub_label route_labels[] = {UB_LABEL_REQUEST, UB_LABEL_STEP,  UB_LABEL_GROUP,
                                        UB_LABEL_RANK,    UB_LABEL_TOKEN, UB_LABEL_LAYER};

static int compare_routes(const ub_block *one, const ub_block *other, ub_label ignored)
{
    for (size_t i = 0; i < sizeof route_labels / sizeof *route_labels; i++) {
        int32_t a = one->label[route_labels[i]], b = other->label[route_labels[i]];
        if (a != b && route_labels[i] != ignored)
            return a < b ? -1 : 1;
    }
    return 0;
}

static uint32_t run_at(const ub_block *blocks, uint32_t count, uint32_t first)
{
    uint32_t end = first + 1;
    while (end < count && compare_routes(&blocks[first], &blocks[end], UB_LABEL_NONE) == 0)
        end++;
    return end - first;
}

/* The commonest length of a run, up to one over the largest top-k. */
static uint32_t usual_run(const ub_block *blocks, uint32_t count)
{
    uint32_t votes[UB_WORKLOAD_MAX_TOPK + 2] = {0}, usual = 1;
    for (uint32_t first = 0, run; first < count; first += run) {
        run = run_at(blocks, count, first);
        uint32_t length = run > UB_WORKLOAD_MAX_TOPK ? UB_WORKLOAD_MAX_TOPK + 1 : run;
        if (++votes[length] > votes[usual])
            usual = length;
    }
    return usual;
}

/* Here "rank" is often the pick's place among the top k, or the expert's rank. */
static void drop_rank_of_picks(ub_assembly *a)
{
    ub_block *blocks = a->column->blocks.items;
    uint32_t count = a->column->blocks.count, changes = 0;
    for (uint32_t i = 1; i < count; i++)
        changes += blocks[i].label[UB_LABEL_RANK] != blocks[i - 1].label[UB_LABEL_RANK] &&
                   compare_routes(&blocks[i], &blocks[i - 1], UB_LABEL_RANK) == 0;
    if (8 * (uint64_t)changes < count)
        return;
    for (uint32_t i = 0; i < count; i++)
        blocks[i].label[UB_LABEL_RANK] = UB_UNLABELLED;
    ub_note(a->notes,
            "\"%s\" changes within a token's picks, so it is not taken for the source rank.",
            a->g->label_names[UB_LABEL_RANK]);
}

/* `siblings` holds each pick's place in the file meanwhile. */
static int compare_picks(const void *one, const void *other)
{
    const ub_block *a = one, *b = other;
    int order = compare_routes(a, b, UB_LABEL_NONE);
    return order ? order : (a->siblings > b->siblings) - (a->siblings < b->siblings);
}

static bool permute(ub_column *column, const ub_block *sorted)
{
    int32_t *cells = malloc(column->cells.count * sizeof *cells + 1);
    for (uint32_t i = 0; cells && i < column->cells.count; i++)
        cells[i] = column->cells.items[sorted[i].siblings];
    if (cells)
        memcpy(column->cells.items, cells, column->cells.count * sizeof *cells);
    free(cells);
    return cells != NULL;
}

/* A route names no expert twice; the tokens of a top-1 trace whose numbers restart soon do. */
static bool repeats_an_expert(const ub_column *column, const ub_block *sorted)
{
    for (uint32_t first = 0, run; first < column->blocks.count; first += run) {
        if ((run = run_at(sorted, column->blocks.count, first)) > UB_WORKLOAD_MAX_TOPK)
            return true;
        for (uint32_t i = first; i < first + run; i++)
            for (uint32_t earlier = first; earlier < i; earlier++)
                if (column->cells.items[sorted[i].siblings] ==
                    column->cells.items[sorted[earlier].siblings])
                    return true;
    }
    return false;
}

/* A melted table lists every first pick, then every second; a loop over experts lists by expert. */
static bool bring_picks_together(ub_assembly *a)
{
    ub_column *column = a->column;
    uint32_t count = column->blocks.count;
    ub_block *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        return ub_text_out_of_memory(a->error);
    for (uint32_t i = 0; i < count; i++) {
        sorted[i] = column->blocks.items[i];
        sorted[i].siblings = i;
    }
    qsort(sorted, count, sizeof *sorted, compare_picks);
    bool ok = true;
    if (usual_run(sorted, count) > 1 && !repeats_an_expert(column, sorted)) {
        ok = permute(column, sorted) && (!a->weights || permute(a->weights, sorted));
        memcpy(column->blocks.items, sorted, count * sizeof *sorted);
    }
    free(sorted);
    return ok || ub_text_out_of_memory(a->error);
}

/* Rows that go through the experts in order have a figure for each, and are no picks. */
static bool lists_experts(const ub_column *column, uint32_t topk)
{
    const int32_t *ids = column->cells.items;
    uint32_t longest = 0;
    int32_t most = 0;
    for (uint32_t first = 0, run; first < column->blocks.count; first += run) {
        run = run_at(column->blocks.items, column->blocks.count, first);
        for (uint32_t i = first + 1; i < first + run; i++)
            if (ids[i] <= ids[i - 1])
                return false;
        longest = run > longest ? run : longest;
        most = ids[first + run - 1] > most ? ids[first + run - 1] : most;
    }
    return longest > (topk ? topk : MAX_UNLABELLED_TOPK) ||
           (longest > 3 && longest != topk && (int64_t)longest > most);
}

bool ub_assemble_picks(ub_assembly *a)
{
    ub_column *column = a->column;
    ub_block *blocks = column->blocks.items;
    uint32_t count = column->blocks.count, given = (uint32_t)a->g->hints->topk, kept = 0;
    bool by_token = ub_column_has(column, UB_LABEL_TOKEN);
    drop_rank_of_picks(a);
    if (!by_token && lists_experts(column, given))
        return ub_bad_input(a->error,
                            "line %u: %s goes through the experts in order, but no whole count "
                            "stands beside it; name that with --fields counts=NAME",
                            blocks->line, a->title);
    if (by_token && given != 1 && usual_run(blocks, count) == 1 && !bring_picks_together(a))
        return false;
    uint32_t topk = usual_run(blocks, count);
    if (given && (topk % given == 0 || topk > UB_WORKLOAD_MAX_TOPK))
        topk = given;
    else if (topk > (by_token ? UB_WORKLOAD_MAX_TOPK : MAX_UNLABELLED_TOPK))
        return ub_bad_input(a->error,
                            "line %u: %s is one expert, but nothing says which of them belong to "
                            "one token; give --topk, or --fields token=NAME",
                            blocks->line, a->title);
    for (uint32_t first = 0, run; first < count; first += run) {
        if ((run = run_at(blocks, count, first)) % topk)
            return ub_bad_input(
                a->error, "line %u: this token has %u pick%s in this layer, but others have %u",
                blocks[first].line, run, ub_plural(run), topk);
        for (uint32_t pick = first; pick < first + run; pick += topk) {
            blocks[kept] = blocks[pick];
            blocks[kept].siblings = 0;
            blocks[kept++].width = topk;
        }
    }
    column->blocks.count = kept;
    column->rows = kept;
    column->depth = 1;
    a->form = "a record per pick";
    return true;
}
