/* Load counts: a row per layer, a row per expert, or a row per layer and expert. */
#include "traces/input.h"
#include "traces/text/assemble.h"

typedef struct {
    ub_assembly *a;
    ub_trace *trace;
    bool by_layer_label, stepped;
    bool summed;            /* ranks or requests are added together */
    UB_LIST(int32_t) steps; /* the labels, in order */
    uint8_t *written;       /* for each count */
    uint32_t next_large;
} counting;

static int compare_labels(const void *one, const void *other)
{
    int32_t a = *(const int32_t *)one, b = *(const int32_t *)other;
    return (a > b) - (a < b);
}

static bool list_steps(counting *c)
{
    const ub_column *column = c->a->column;
    for (uint32_t i = 0; i < column->blocks.count; i++) {
        int32_t step = column->blocks.items[i].label[UB_LABEL_STEP];
        if (!UB_LIST_RESERVE(c->steps, 1))
            return ub_text_out_of_memory(c->a->error);
        if (i == 0 || c->steps.items[c->steps.count - 1] != step)
            c->steps.items[c->steps.count++] = step;
    }
    if (c->steps.count)
        qsort(c->steps.items, c->steps.count, sizeof *c->steps.items, compare_labels);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < c->steps.count; i++)
        if (i == 0 || c->steps.items[i] != c->steps.items[kept - 1])
            c->steps.items[kept++] = c->steps.items[i];
    c->steps.count = kept;
    return true;
}

/* Without step labels, a matrix is a step, and so is each round of the layers. */
static void label_blocks(counting *c)
{
    ub_column *column = c->a->column;
    bool rows_are_layers = !c->a->by_expert && column->depth < 2 && !c->by_layer_label;
    int32_t seen[UB_WORKLOAD_MAX_LAYERS] = {0}, row = 0;
    for (uint32_t i = 0; i < column->blocks.count; i++) {
        int32_t *label = column->blocks.items[i].label;
        row = i && label[UB_LABEL_STEP] == column->blocks.items[i - 1].label[UB_LABEL_STEP]
                  ? row + 1
                  : 0;
        if (rows_are_layers)
            label[UB_LABEL_LAYER] =
                label[UB_LABEL_INDEX] >= 0 && !c->stepped ? label[UB_LABEL_INDEX] : row;
        else if (!c->by_layer_label)
            label[UB_LABEL_LAYER] = 0;
    }
    for (uint32_t i = 0; !c->stepped && i < column->blocks.count; i++) {
        int32_t *label = column->blocks.items[i].label, layer = label[UB_LABEL_LAYER];
        bool counted =
            !c->a->by_expert && !c->summed && layer >= 0 && layer < UB_WORKLOAD_MAX_LAYERS;
        label[UB_LABEL_STEP] = counted ? seen[layer]++ : 0;
    }
}

static bool measure(counting *c)
{
    const ub_assembly *a = c->a;
    const ub_block *first = NULL;
    uint64_t layers = (uint64_t)c->trace->layers, experts = 0, steps = c->steps.count;
    bool sparse = !a->g->table && a->column->spread;
    for (const ub_block *b = a->column->blocks.items;
         b < a->column->blocks.items + a->column->blocks.count; b++) {
        first = first || !b->rows ? first : b;
        if (b->label[UB_LABEL_STEP] < 0)
            return ub_bad_input(a->error, "line %u: its step is missing; mend or remove the line",
                                b->line);
        if (b->rows && !sparse && (b->width != first->width || b->rows != first->rows))
            return ub_bad_input(
                a->error, "line %u: %s has %u by %u counts, but on line %u it has %u by %u",
                b->line, a->title, b->rows, b->width, first->line, first->rows, first->width);
        if (a->by_expert &&
            (b->label[UB_LABEL_INDEX] < 0 || b->label[UB_LABEL_INDEX] >= UB_WORKLOAD_MAX_EXPERTS))
            return ub_bad_input(
                a->error,
                "line %u: it does not say which expert it counts; if it is a total, remove it",
                b->line);
        uint64_t needed = a->by_expert ? (uint64_t)b->label[UB_LABEL_INDEX] + 1 : b->width;
        experts = needed > experts ? needed : experts;
    }
    if (first && !c->by_layer_label && (a->by_expert || a->column->depth > 1))
        layers = a->by_expert ? first->width : first->rows;
    else if (first && first->rows > 1 && steps > 1)
        return ub_bad_input(a->error, "line %u: %s has several rows for one layer and step",
                            first->line, a->title);
    else if (first && first->rows > 1)
        steps = first->rows;
    /* Experts that nobody chose may be left out. */
    int known = a->g->hints->experts ? a->g->hints->experts : a->g->stated_experts;
    if ((sparse || a->column->scalar) && (uint64_t)known > experts)
        experts = (uint64_t)known;
    if (layers > UB_WORKLOAD_MAX_LAYERS || experts > UB_WORKLOAD_MAX_EXPERTS || steps > INT32_MAX)
        return ub_bad_input(
            a->error,
            "%s would be counts of %llu layers and %llu experts, over the limit of %d and %d",
            a->title, (unsigned long long)layers, (unsigned long long)experts,
            UB_WORKLOAD_MAX_LAYERS, UB_WORKLOAD_MAX_EXPERTS);
    *c->trace =
        (ub_trace){.count_steps = (int)steps, .layers = (int)layers, .experts = (int)experts};
    return true;
}

static bool add_block(counting *c, const ub_block *b, const int32_t *cell)
{
    const ub_assembly *a = c->a;
    const ub_trace *trace = c->trace;
    const int32_t *step = bsearch(&b->label[UB_LABEL_STEP], c->steps.items, c->steps.count,
                                  sizeof *step, compare_labels);
    for (uint32_t row = 0; row < b->rows; row++) {
        for (uint32_t k = 0; k < b->width; k++, cell++) {
            uint64_t s = (uint64_t)(step - c->steps.items) + (c->by_layer_label ? row : 0);
            uint64_t layer = c->by_layer_label ? (uint64_t)b->label[UB_LABEL_LAYER]
                             : a->by_expert    ? k
                                               : (uint64_t)b->label[UB_LABEL_LAYER] + row;
            uint64_t expert = a->by_expert ? (uint64_t)b->label[UB_LABEL_INDEX] : k;
            uint64_t at = (s * trace->layers + layer) * trace->experts + expert;
            if (*cell == -1)
                return ub_bad_input(
                    a->error, "line %u: %s holds -1 or null, but a count is a whole number from 0",
                    b->line, a->title);
            if (c->written[at] && !c->summed)
                return ub_bad_input(
                    a->error,
                    "line %u: layer %d, expert %d is counted twice; if the rows are of "
                    "several steps, name that field with --fields step=NAME",
                    b->line, (int)layer, (int)expert);
            c->written[at] = 1;
            trace->counts[at] +=
                *cell == UB_LARGE_CELL ? a->column->large.items[c->next_large++] : (uint64_t)*cell;
        }
    }
    return true;
}

/* A step that lacks a layer which the first has was cut short, or is a row too many. */
static bool check_whole_steps(const counting *c)
{
    const ub_trace *trace = c->trace;
    uint64_t step_counts = (uint64_t)trace->layers * trace->experts;
    for (int step = 1; !c->stepped && c->by_layer_label && step < trace->count_steps; step++)
        for (uint64_t at = 0; at < step_counts; at += trace->experts)
            if (c->written[at] != c->written[step * step_counts + at])
                return ub_bad_input(c->a->error,
                                    "layer %d has %d row%s of counts, but other layers have more",
                                    (int)(at / trace->experts), step, ub_plural(step));
    return true;
}

static bool fill(counting *c)
{
    enum { MAX_COUNTS_PER_CELL = 64, FREE_COUNTS = 1 << 22 };
    ub_trace *trace = c->trace;
    const ub_column *column = c->a->column;
    uint64_t total = (uint64_t)trace->count_steps * trace->layers * trace->experts;
    if (total > (uint64_t)column->cells.count * MAX_COUNTS_PER_CELL + FREE_COUNTS)
        return ub_bad_input(c->a->error,
                            "it has %u counts for %d steps, %d layers and %d experts; are the "
                            "fields named rightly?",
                            column->cells.count, trace->count_steps, trace->layers, trace->experts);
    trace->counts = calloc(total + 1, sizeof *trace->counts);
    c->written = calloc(total + 1, 1);
    if (!trace->counts || !c->written)
        return ub_text_out_of_memory(c->a->error);
    const int32_t *cell = column->cells.items;
    for (const ub_block *b = column->blocks.items; b < column->blocks.items + column->blocks.count;
         b++) {
        if (!add_block(c, b, cell))
            return false;
        cell += (size_t)b->rows * b->width;
    }
    return check_whole_steps(c);
}

bool ub_assemble_counts(ub_assembly *a, ub_trace *trace)
{
    const ub_column *column = a->column;
    counting c = {.a = a,
                  .trace = trace,
                  .by_layer_label = ub_column_has(column, UB_LABEL_LAYER),
                  .stepped = ub_column_has(column, UB_LABEL_STEP) && column->depth < 3,
                  .summed = ub_column_has(column, UB_LABEL_RANK) ||
                            ub_column_has(column, UB_LABEL_REQUEST)};
    c.summed &= column->depth < 3;
    if (column->depth > 3 || (a->by_expert && c.by_layer_label && !column->scalar))
        return ub_bad_input(
            a->error,
            "%s has too many axes; counts are [layers][experts] or [steps][layers][experts]",
            a->title);
    label_blocks(&c);
    bool ok =
        ub_assemble_check_layers(a, &trace->layers) && list_steps(&c) && measure(&c) && fill(&c);
    free(c.steps.items);
    free(c.written);
    if (ok)
        ub_note(a->notes, "Read %s as load counts of %d step%s, %d layer%s and %d expert%s%s.",
                column->name.stem && !column->spread ? a->title : "the table", trace->count_steps,
                ub_plural(trace->count_steps), trace->layers, ub_plural(trace->layers),
                trace->experts, ub_plural(trace->experts),
                c.summed && column->values > 1 ? ", adding up ranks and requests" : "");
    return ok;
}
