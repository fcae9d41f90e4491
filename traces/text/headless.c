/* A table without a header: counters on the left, then ids or counts, then perhaps weights. */
#include <math.h>

#include "traces/text/cell.h"
#include "traces/text/layout.h"
#include "traces/text/rows.h"

enum { MIN_ROWS_FOR_COUNTER = 4 };

typedef struct {
    uint32_t rows, texts, lists, fractions;
    uint32_t rises, stays, restarts; /* by one; by none; to where it began or lower */
    double first, last, least, most;
    bool names_layers;
} column_summary;

typedef struct {
    const ub_layout *layout;
    column_summary *columns;
} study;

static void count_cell(column_summary *c, const char *text, uint32_t length, bool decimal_comma)
{
    double value;
    if (!ub_spelled_number(text, length, decimal_comma, &value)) {
        bool list = ub_spells_list(text, length);
        c->lists += list;
        c->texts += !list;
        c->fractions += list && strstr(text, "0.") &&
                        strpbrk(strchr(text, '.'), "123456789") == strchr(text, '.') + 1;
        c->names_layers |= strcasestr(text, "layer") && c->texts == 1 && !c->rows;
        return;
    }
    c->fractions += value != floor(value);
    if (c->rows++ == 0) {
        c->first = c->least = c->most = value;
    } else {
        c->rises += value == c->last + 1;
        c->stays += value == c->last;
        c->restarts += value < c->last && value <= c->first;
    }
    c->least = fmin(c->least, value);
    c->most = fmax(c->most, value);
    c->last = value;
}

static bool count_row(void *context, ub_row *row)
{
    const study *s = context;
    if (row->line < s->layout->first_line || row->width != s->layout->width)
        return true;
    for (uint32_t i = 0; i < row->width; i++)
        count_cell(&s->columns[i], ub_row_text(row, i), ub_row_length(row, i),
                   s->layout->delimiter != ',');
    return true;
}

static bool is_counter(const column_summary *c)
{
    return c->rows >= MIN_ROWS_FOR_COUNTER && !c->texts &&
           c->rises + c->stays + c->restarts == c->rows - 1 &&
           (c->rises > c->restarts || c->stays == c->rows - 1);
}

static double span(const column_summary *c)
{
    return c->most - c->least + 1;
}

/* 1 if the counter is surely the layer, -1 if it surely is not, else 0. */
static int layer_evidence(const column_summary *c, const ub_trace_hints *hints)
{
    if (c->most >= (hints->layers ? hints->layers + 1 : UB_WORKLOAD_MAX_LAYERS))
        return -1;
    return hints->layers && (span(c) == hints->layers || c->most == hints->layers - 1);
}

/* The column of the layer; `count` for none; UINT32_MAX if that cannot be told. */
static uint32_t find_layer(const column_summary *columns, uint32_t count,
                           const ub_trace_hints *hints)
{
    uint32_t sure = 0, possible = 0, counters = 0, layer = count;
    for (uint32_t i = 0; i < count; i++) {
        const column_summary *c = &columns[i];
        if (c->names_layers)
            return i;
        bool varies = is_counter(c) && c->rises && (c->stays || c->restarts);
        int evidence = varies ? layer_evidence(c, hints) : -1;
        counters += varies;
        sure += evidence == 1;
        possible += evidence >= 0;
        layer = evidence == 1 || (evidence == 0 && !sure) ? i : layer;
    }
    bool texts = count && columns[0].texts;
    return sure == 1 || possible == 0 || (possible == 1 && (counters > 1 || texts)) ? layer
                                                                                    : UINT32_MAX;
}

static const char *word_for(const column_summary *c, bool leading, bool layer)
{
    if (layer)
        return "layer";
    if (c->lists > c->texts + c->rows)
        return c->fractions ? "weights" : "values";
    if (c->texts)
        return "text";
    if (leading)
        return !c->rises ? "time" : c->stays || c->restarts ? "position" : "";
    return c->fractions ? "weight" : "value";
}

static bool name_all(const study *s, ub_gather *g, ub_name *names, ub_notes *notes)
{
    uint32_t width = s->layout->width, lead = 0;
    for (uint32_t i = 0; i + 1 < width; i++)
        if (s->columns[i].texts || s->columns[i + 1].lists ||
            (lead == i && is_counter(&s->columns[i])))
            lead = lead < i && !s->columns[i + 1].lists ? lead : s->columns[i].lists ? lead : i + 1;
    uint32_t layer = g->hints->fields && strstr(g->hints->fields, "layer=")
                         ? lead
                         : find_layer(s->columns, lead, g->hints);
    if (layer == UINT32_MAX)
        return ub_bad_input(
            g->error,
            "line %u: there is no header, and which of the first %u columns is the "
            "layer cannot be told; give --model, or number the columns from 1, as in "
            "--fields token=1,layer=2,ids=3-%u",
            s->layout->first_line, lead, width);
    for (uint32_t i = 0; i < width; i++) {
        char text[32];
        const char *word = word_for(&s->columns[i], i < lead, i == layer && i < lead);
        bool several = !strcmp(word, "value") || !strcmp(word, "weight");
        int length = several ? snprintf(text, sizeof text, "%s%u", word, i)
                             : snprintf(text, sizeof text, "%s", word);
        ub_name_read(&names[i], text, (size_t)length, (int)i + 1, &g->fields);
        snprintf(names[i].text, sizeof names[i].text, "column %u", i + 1);
    }
    if (!g->hints->fields)
        ub_note(notes, "The table has no header; took its columns from %u on for the routing.",
                lead + 1);
    return true;
}

bool ub_layout_name_columns(const ub_layout *layout, const ub_source *source, ub_gather *g,
                            ub_name *names, ub_notes *notes)
{
    study s = {layout, calloc(layout->width, sizeof *s.columns)};
    if (!s.columns)
        return ub_text_out_of_memory(g->error);
    ub_error ignored; /* the real reading meets it again */
    ub_rows rows = {.take = count_row,
                    .context = &s,
                    .error = &ignored,
                    .delimiter = layout->delimiter,
                    .line_end = layout->line_end,
                    .line = 1};
    ub_rows_start(&rows);
    if (ub_rows_feed(&rows, source->bytes, source->length) && source->ended)
        ub_rows_end(&rows);
    ub_rows_free(&rows);
    bool ok = name_all(&s, g, names, notes);
    free(s.columns);
    return ok;
}
