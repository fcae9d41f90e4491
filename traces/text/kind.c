/* Whether rows of whole numbers are ids, counts or a placement. */
#include "traces/text/assemble.h"

enum { MIN_COLUMNS_FOR_COUNTS = 4 };

bool ub_assemble_refuse_placement(const ub_assembly *a, const char *sign)
{
    return ub_bad_input(a->error, "this is a placement, not a trace (%s); give it to --placement",
                        sign);
}

typedef struct {
    uint64_t rows, repeating, covering;
    uint64_t agreeing; /* in their sum with the row before */
    bool sums_differ, rows_differ;
    int32_t most;
} row_survey;

/* Whether the row names every number from 0 to its largest, as a placement does. */
static bool survey_row(const int32_t *row, uint32_t width, uint32_t *seen, uint32_t mark,
                       bool *repeats)
{
    uint32_t distinct = 0;
    int32_t most = 0;
    for (uint32_t k = 0; k < width; k++) {
        most = row[k] > most ? row[k] : most;
        if (row[k] < 0 || row[k] >= UB_WORKLOAD_MAX_EXPERTS)
            continue;
        *repeats |= seen[row[k]] == mark;
        distinct += seen[row[k]] != mark;
        seen[row[k]] = mark;
    }
    return distinct == (uint32_t)most + 1 && 3 * distinct >= 2 * width;
}

static bool survey_rows(const ub_column *c, row_survey *s)
{
    enum { MAX_CELLS = 1 << 20 };
    uint32_t *seen = calloc(UB_WORKLOAD_MAX_EXPERTS, sizeof *seen);
    double first_sum = 0, first_squares = 0, last_sum = 0;
    const int32_t *row = c->cells.items;
    for (uint32_t b = 0; seen && b < c->blocks.count && row - c->cells.items < MAX_CELLS; b++) {
        uint32_t width = c->blocks.items[b].width;
        for (uint32_t r = 0; r < c->blocks.items[b].rows; r++, row += width) {
            double sum = 0, squares = 0;
            for (uint32_t k = 0; k < width; k++) {
                sum += row[k];
                squares += (double)row[k] * row[k];
                s->most = row[k] > s->most ? row[k] : s->most;
            }
            if (sum == 0 || sum == -(double)width)
                continue;
            if (s->rows++ == 0)
                first_sum = sum, first_squares = squares;
            bool repeats = false;
            s->covering += survey_row(row, width, seen, (uint32_t)s->rows, &repeats);
            s->repeating += repeats;
            s->agreeing += sum == last_sum;
            last_sum = sum;
            s->sums_differ |= sum != first_sum;
            s->rows_differ |= squares != first_squares;
        }
    }
    free(seen);
    return seen != NULL;
}

/* No more rows than layers: as ids, that would be a trace of one token. */
static bool has_a_row_per_layer(const ub_column *c)
{
    bool seen[UB_WORKLOAD_MAX_LAYERS] = {false};
    for (uint32_t i = 0; i < c->blocks.count; i++) {
        const ub_block *block = &c->blocks.items[i];
        int32_t layer = block->label[UB_LABEL_LAYER];
        if (layer < 0 || layer >= UB_WORKLOAD_MAX_LAYERS || seen[layer] || block->rows > 1 ||
            block->label[UB_LABEL_TOKEN] != UB_UNLABELLED)
            return false;
        seen[layer] = true;
    }
    return c->depth == 1;
}

/* A row may hold all of a token's layers, end to end. */
static void unflatten(ub_column *c, const ub_trace_hints *hints)
{
    uint32_t width = (uint32_t)(hints->layers * hints->topk);
    if (c->depth != 1 || c->name.role == UB_ROLE_COUNTS || hints->layers < 2 ||
        width == (uint32_t)hints->experts || ub_column_has(c, UB_LABEL_LAYER))
        return;
    for (uint32_t i = 0; i < c->blocks.count; i++)
        if (c->blocks.items[i].width != width)
            return;
    for (uint32_t i = 0; i < c->blocks.count; i++) {
        c->blocks.items[i].rows = (uint32_t)hints->layers;
        c->blocks.items[i].width = (uint32_t)hints->topk;
    }
    c->rows *= (uint32_t)hints->layers;
    c->depth = 2;
    c->name.lists = UB_LABEL_LAYER;
}

/* Under a name for ids, rows that repeat a value and have no common sum are several routes. */
static bool unflatten_calls(ub_assembly *a)
{
    const ub_column *c = a->column;
    const ub_trace_hints *hints = a->g->hints;
    int topk = hints->topk ? hints->topk : a->g->stated_topk, width = (int)ub_column_width(c);
    if (c->depth != 1 || c->scalar || c->spread || width <= topk ||
        (ub_column_has(c, UB_LABEL_TOKEN) && ub_column_has(c, UB_LABEL_LAYER)))
        return true;
    row_survey s = {0};
    if (!survey_rows(c, &s))
        return ub_text_out_of_memory(a->error);
    if (2 * s.repeating <= s.rows || 2 * s.agreeing + 1 >= s.rows || s.most <= 1 ||
        ub_assemble_fold(a, (uint32_t)topk) || width <= UB_WORKLOAD_MAX_TOPK ||
        width == hints->experts)
        return true;
    return ub_bad_input(a->error,
                        "line %u: %s has %d numbers in a row; if they are routes end to end, give "
                        "their --topk, and if load counts, --fields counts=NAME",
                        c->blocks.items->line, a->title, width);
}

bool ub_assemble_kind(ub_assembly *a)
{
    unflatten(a->column, a->g->hints);
    bool named_ids =
        a->column->name.role == UB_ROLE_IDS && a->column->name.strength >= UB_USUAL_NAME;
    if (!(named_ids ? unflatten_calls(a) : ub_assemble_turn(a)))
        return false;
    const ub_column *c = a->column;
    const ub_trace_hints *hints = a->g->hints;
    int width = (int)ub_column_width(c);
    a->of_counts = c->name.role == UB_ROLE_COUNTS || a->by_expert;
    if (a->of_counts || c->name.strength == UB_GIVEN_NAME || c->scalar ||
        (c->name.strength == UB_USUAL_NAME && !c->spread && width <= UB_WORKLOAD_MAX_TOPK))
        return true;
    row_survey s = {0};
    if (!survey_rows(c, &s))
        return ub_text_out_of_memory(a->error);
    if (width >= 2 * MIN_COLUMNS_FOR_COUNTS && s.rows && s.covering == s.rows &&
        width != hints->topk)
        return ub_assemble_refuse_placement(a, "every row names every expert");
    if (width > UB_WORKLOAD_MAX_TOPK && s.most == 1)
        return ub_bad_input(a->error, "every value is 0 or 1, as in a mask or a placement; a trace "
                                      "holds expert ids or counts");
    bool one_sum = !s.sums_differ && s.rows_differ && (s.rows >= 4 || width >= 8);
    bool sized = width == hints->experts && width != hints->topk;
    a->of_counts = width > UB_WORKLOAD_MAX_TOPK ||
                   (width >= MIN_COLUMNS_FOR_COUNTS && width != hints->topk &&
                    !ub_column_has(c, UB_LABEL_TOKEN) &&
                    (one_sum || sized || s.most >= UB_WORKLOAD_MAX_EXPERTS ||
                     has_a_row_per_layer(c) || (2 * s.repeating > s.rows && s.most > 1)));
    return true;
}
