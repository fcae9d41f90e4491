/* A matrix of ids without a layer is a token's [layers][top-k] or a router call's [tokens][top-k].
 * The shape, the model and the names decide; failing those, that a layer keeps its hot experts. */
#include <math.h>

#include "traces/input.h"
#include "traces/text/assemble.h"

enum {
    MAX_DENSE_LAYERS = 4, /* that a model's recorder may leave out */
    MAX_USUAL_LAYERS = 96,
    SAMPLED_BLOCKS = 2048,
    SAMPLED_ROWS = 4,
    SIGNIFICANT_DEVIATIONS = 6,
};

typedef struct {
    ub_assembly *a;
    ub_block *blocks;
    uint32_t count;
    uint32_t layers; /* of the model or a header, or 0 */
    uint32_t sampled;
    const int32_t *cells[SAMPLED_BLOCKS];
} matrices;

static uint32_t shared_experts(const int32_t *one, const int32_t *other, uint32_t topk)
{
    uint32_t shared = 0;
    if (topk > 1 && (one[0] == one[1] || other[0] == other[1]))
        return 0; /* dense or padding */
    for (uint32_t i = 0; i < topk; i++)
        for (uint32_t j = 0; j < topk; j++)
            shared += one[i] == other[j];
    return shared;
}

static bool exceeds(double more, double less)
{
    return more - less > SIGNIFICANT_DEVIATIONS * sqrt(more + less);
}

/* 1 if a matrix's rows are more alike than the same row of two matrices, -1 if less, else 0. */
static int rows_are_alike(const matrices *m)
{
    double within = 0, across = 0;
    size_t topk = m->a->topk, rows = m->blocks->rows < 64 ? m->blocks->rows : 64;
    for (uint32_t i = 0; i + 1 < m->sampled; i++) {
        for (size_t row = 0; row + 1 < rows; row++) {
            const int32_t *route = m->cells[i] + row * topk;
            within += shared_experts(route, route + topk, m->a->topk);
            across += shared_experts(route, m->cells[i + 1] + row * topk, m->a->topk);
        }
    }
    return exceeds(within, across) - exceeds(across, within);
}

/* Experts that a call shares with the one `lag` later, over the first `pairs` calls. */
static double likeness(const matrices *m, uint32_t lag, uint32_t pairs)
{
    double shared = 0;
    for (uint32_t i = 0; i < pairs; i++) {
        uint32_t rows = m->blocks[i].rows, later_rows = m->blocks[i + lag].rows;
        for (uint32_t row = 0;
             rows && later_rows && row < SAMPLED_ROWS && (row < rows || row < later_rows); row++)
            shared += shared_experts(m->cells[i] + (size_t)(row % rows) * m->a->topk,
                                     m->cells[i + lag] + (size_t)(row % later_rows) * m->a->topk,
                                     m->a->topk);
    }
    return shared;
}

/* The least divisor of `multiple` at which the calls resemble each other about as much as at any,
 * or 0. Different layers can be somewhat alike: Qwen3's are, 12 apart. */
static uint32_t period_by_likeness(const matrices *m, uint32_t multiple)
{
    double excess[UB_WORKLOAD_MAX_LAYERS + 1] = {0}, most = 0, deviation = 0;
    for (uint32_t lag = 2; lag <= UB_WORKLOAD_MAX_LAYERS && 2 * lag <= m->sampled; lag++) {
        if (multiple % lag)
            continue;
        uint32_t pairs = m->sampled - lag;
        double alike = likeness(m, lag, pairs), unlike = likeness(m, lag - 1, pairs);
        excess[lag] = exceeds(alike, unlike) ? (alike - unlike) / pairs : 0;
        if (excess[lag] > most) {
            most = excess[lag];
            deviation = sqrt(2 * alike) / pairs;
        }
    }
    for (uint32_t lag = 2; most > 0 && lag <= UB_WORKLOAD_MAX_LAYERS; lag++)
        if (excess[lag] > 0 && excess[lag] > most - 3 * deviation)
            return lag;
    return 0;
}

static bool fits_model(const matrices *m, uint32_t layers)
{
    return layers <= m->layers && layers + MAX_DENSE_LAYERS > m->layers && 2 * layers > m->layers;
}

static uint32_t period_by_model(const matrices *m, uint32_t multiple)
{
    for (uint32_t layers = m->layers; fits_model(m, layers); layers--)
        if (multiple % layers == 0)
            return layers;
    return 0;
}

static uint32_t common_divisor(uint32_t a, uint32_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static bool same_pass(const ub_block *one, const ub_block *other)
{
    return one->rows == other->rows && one->label[UB_LABEL_STEP] == other->label[UB_LABEL_STEP] &&
           one->label[UB_LABEL_TOKEN] == other->label[UB_LABEL_TOKEN];
}

typedef struct {
    uint32_t divisor, shortest; /* of all runs but the last, which may be cut short */
    uint32_t odd_block;         /* where the runs stop agreeing */
} runs;

static runs find_runs(const matrices *m)
{
    runs r = {0, m->count, 0};
    for (uint32_t first = 0, i = 1; i < m->count; i++) {
        if (same_pass(&m->blocks[i], &m->blocks[first]))
            continue;
        uint32_t divisor = common_divisor(i - first, r.divisor);
        r.odd_block = divisor == r.divisor ? r.odd_block : r.divisor ? first : i;
        r.divisor = divisor;
        r.shortest = i - first < r.shortest ? i - first : r.shortest;
        first = i;
    }
    r.divisor = r.divisor ? r.divisor : m->count;
    return r;
}

static bool take_as_calls(matrices *m, uint32_t period, const char *reason)
{
    ub_assembly *a = m->a;
    if (period > 1 && m->count % period)
        return ub_bad_input(
            a->error,
            "line %u: the last pass has %u of %u router calls; remove the lines from here on",
            m->blocks[m->count - m->count % period].line, m->count % period, period);
    for (uint32_t i = 0; period && i < m->count; i++) {
        m->blocks[i].label[UB_LABEL_LAYER] = (int32_t)(i % period);
        m->blocks[i].label[UB_LABEL_GROUP] = (int32_t)(i / period);
    }
    a->form = a->column->depth < 2  ? "a record per token and layer"
              : m->blocks->siblings ? "a list per layer"
                                    : "a record per router call";
    if (reason)
        ub_note(
            a->notes,
            "No field gives the layer; took every %u records for a pass through the layers, %s.",
            period, reason);
    return true;
}

static bool take_as_tokens(matrices *m)
{
    for (const ub_block *b = m->blocks; b < m->blocks + m->count; b++)
        if (b->rows != m->blocks->rows)
            return ub_bad_input(m->a->error,
                                "line %u: %s has %u row%s of ids, but on line %u it has %u, and "
                                "every token needs one per layer",
                                b->line, m->a->title, b->rows, ub_plural(b->rows), m->blocks->line,
                                m->blocks->rows);
    m->a->token_layers = m->blocks->rows;
    m->a->form = m->blocks->siblings ? "a list per token" : "a record per token";
    return m->a->token_layers <= UB_WORKLOAD_MAX_LAYERS ||
           ub_bad_input(m->a->error, "line %u: the %u rows of %s are over the limit of %d layers",
                        m->blocks->line, m->blocks->rows, m->a->title, UB_WORKLOAD_MAX_LAYERS);
}

static bool find_period(matrices *m)
{
    runs r = find_runs(m);
    uint32_t alike = period_by_likeness(m, r.divisor), period = period_by_model(m, r.divisor);
    if (period && (!alike || period % alike == 0 || period == m->layers))
        return take_as_calls(m, period, "as the model has them");
    /* A short file of one batch size may be a single pass through layers that are alike. */
    if (alike && (r.divisor < m->count || m->count > MAX_USUAL_LAYERS))
        return take_as_calls(
            m, alike,
            "since the same experts recur at that distance; if that is wrong, give --model");
    if (r.divisor == m->count)
        return ub_bad_input(m->a->error,
                            "its %u records look like router calls, but nothing says how many "
                            "layers a pass has; give "
                            "--model, or --fields layer=NAME, or layer=none if it is one layer",
                            m->count);
    bool whole = m->count % r.divisor == 0;
    if (r.divisor > 1 && r.divisor == r.shortest && r.divisor <= UB_WORKLOAD_MAX_LAYERS &&
        (whole || m->count > 2 * r.divisor))
        return take_as_calls(m, r.divisor, "since the batch changes only that often");
    const ub_block *odd = &m->blocks[r.odd_block];
    return ub_bad_input(m->a->error,
                        "line %u: %s has %u row%s of ids, and on line %u it has %u. If a record is "
                        "a token, a layer is missing; "
                        "if it is a router call, a pass is incomplete, or all are of one layer: "
                        "then give --fields layer=none",
                        odd->line, m->a->title, odd->rows, ub_plural(odd->rows), odd[-1].line,
                        odd[-1].rows);
}

/* An unknown field whose few values each occur equally often may be the layer. */
static bool check_strangers(const matrices *m)
{
    const ub_gather *g = m->a->g;
    for (const ub_stranger *s = g->strangers; s < g->strangers + g->stranger_count; s++) {
        double span = s->most - s->least + 1;
        if (s->count >= m->count && s->least >= 0 && s->most < UB_WORKLOAD_MAX_LAYERS && span > 1 &&
            2 * span <= m->count && (m->blocks->rows == 1 || m->count % (uint32_t)span == 0))
            return ub_bad_input(
                m->a->error,
                "line %u: no field is named like a layer, but \"%s\" could be it; give --fields "
                "layer=%s, or layer=none if all records are of one layer, or token=%s if each has "
                "all layers",
                m->blocks->line, s->name.text, s->name.text, s->name.text);
    }
    return true;
}

static bool settle_vectors(matrices *m)
{
    runs r = find_runs(m);
    bool by_token = ub_column_has(m->a->column, UB_LABEL_TOKEN);
    if (!check_strangers(m))
        return false;
    if (by_token && r.divisor > 1 && r.divisor == r.shortest &&
        r.divisor <= UB_WORKLOAD_MAX_LAYERS && r.divisor < m->count)
        return take_as_calls(m, r.divisor, "since each token has that many");
    if (!by_token && m->layers > 1 && m->a->column->depth > 1)
        return find_period(m);
    uint32_t period = by_token ? 0 : period_by_likeness(m, r.divisor);
    uint32_t of_model = period ? period_by_model(m, r.divisor) : 0;
    if (of_model && of_model % period == 0)
        return take_as_calls(m, of_model, "as the model has them");
    if (period && m->a->column->depth > 1)
        return take_as_calls(
            m, period,
            "since the same experts recur at that distance; if that is wrong, give --model");
    if (m->layers > 1 || period)
        ub_note(m->a->notes, "No field gives the layer, so all records are taken for one layer.");
    return take_as_tokens(m);
}

/* --axes ends in "layer,topk" if a matrix is a token. */
static int axes_say_tokens(const char *axes)
{
    const char *layer = axes ? strcasestr(axes, "layer") : NULL,
               *next = layer ? strchr(layer, ',') : NULL;
    return !next ? 0 : strchr(next + 1, ',') ? -1 : 1;
}

/* [tokens][layers][top-k] or [layers][tokens][top-k], perhaps many times over. */
static bool settle_cubes(matrices *m, bool even, int said)
{
    uint32_t outer = m->blocks->siblings, rows = m->blocks->rows;
    for (uint32_t i = 0; i < m->count; i++)
        if (m->blocks[i].siblings != outer)
            return take_as_tokens(m);
    bool by_layer = said                             ? said < 0
                    : outer > UB_WORKLOAD_MAX_LAYERS ? false
                    : m->a->column->name.lists == UB_LABEL_LAYER || rows > UB_WORKLOAD_MAX_LAYERS ||
                            (!even && (m->count > outer || rows == 0))
                        ? true
                    : !even || rows == m->layers                  ? false
                    : fits_model(m, outer) != fits_model(m, rows) ? fits_model(m, outer)
                                                                  : rows_are_alike(m) > 0;
    return by_layer ? take_as_calls(m, outer, NULL) : take_as_tokens(m);
}

static bool settle(matrices *m)
{
    const ub_column *column = m->a->column;
    uint32_t rows = m->blocks->rows;
    bool even = true;
    for (uint32_t i = 0; i < m->count; i++)
        even &= m->blocks[i].rows == rows;
    int said = axes_say_tokens(m->a->g->hints->axes);
    if (m->a->g->reply_form)
        return take_as_tokens(m);
    if (m->blocks->siblings)
        return settle_cubes(m, even, said);
    if (even && rows == 1)
        return settle_vectors(m);
    if (said > 0 || column->name.lists == UB_LABEL_LAYER || ub_column_has(column, UB_LABEL_TOKEN) ||
        (even && rows == m->layers && m->count % rows))
        return take_as_tokens(m);
    if (m->count == 1)
        return take_as_calls(m, 1, NULL) && (m->a->form = "a list per token");
    int alike = even ? rows_are_alike(m) : 1;
    if (!said && rows <= UB_WORKLOAD_MAX_LAYERS &&
        (alike < 0 || (alike == 0 && fits_model(m, rows))))
        return take_as_tokens(m);
    if (!check_strangers(m))
        return false;
    if (said < 0 || alike > 0 || rows > UB_WORKLOAD_MAX_LAYERS || period_by_model(m, m->count) ||
        period_by_likeness(m, m->count))
        return find_period(m);
    return take_as_tokens(m);
}

/* Under a key per request, a row is a layer: it resembles that row under the next key more than
 * the row after it. Under a key per layer it is the other way round. */
static bool keys_are_requests(const ub_column *c, uint32_t topk)
{
    uint32_t next = c->blocks.items->siblings, rows = c->blocks.items->rows;
    double within = 0, across = 0;
    for (uint32_t i = 0; i < c->blocks.count; i++)
        if (c->blocks.items[i].rows != rows || !c->blocks.items[i].siblings)
            return false;
    for (uint32_t i = 0; i < SAMPLED_BLOCKS && i + next < c->blocks.count; i++) {
        if (c->blocks.items[i].label[UB_LABEL_LAYER] ==
            c->blocks.items[i + next].label[UB_LABEL_LAYER])
            continue;
        for (size_t row = 0; row + 1 < rows && row < 64; row++) {
            const int32_t *route = c->cells.items + ((size_t)i * rows + row) * topk;
            within += shared_experts(route, route + topk, topk);
            across += shared_experts(route, route + (size_t)next * rows * topk, topk);
        }
    }
    return exceeds(across, within);
}

void ub_assemble_check_keys(ub_assembly *a)
{
    ub_column *c = a->column;
    if (!c->keyed || c->depth < 3 || !keys_are_requests(c, a->topk))
        return;
    for (ub_block *b = c->blocks.items; b < c->blocks.items + c->blocks.count; b++)
        b->label[UB_LABEL_LAYER] = b->label[UB_LABEL_GROUP] = UB_UNLABELLED;
    c->keyed = false;
    ub_note(a->notes, "The same experts are hot under every numbered key, so the keys are taken "
                      "for requests, not layers.");
}

bool ub_assemble_layers(ub_assembly *a)
{
    const ub_column *column = a->column;
    int layers = a->g->hints->layers ? a->g->hints->layers : a->g->stated_layers;
    matrices m = {.a = a,
                  .blocks = column->blocks.items,
                  .count = column->blocks.count,
                  .layers = (uint32_t)layers};
    for (const int32_t *cell = column->cells.items;
         m.sampled < m.count && m.sampled < SAMPLED_BLOCKS; m.sampled++) {
        m.cells[m.sampled] = cell;
        cell += (size_t)m.blocks[m.sampled].rows * a->topk;
    }
    return settle(&m);
}
