#include "traces/text/layout.h"

#include "traces/labels.h"
#include "traces/text/cell.h"
#include "traces/text/rows.h"

enum { SAMPLE_ROWS = 200 };

typedef struct {
    uint32_t line, filled, width, numbers;
    bool comment;
    bool numbered; /* its numbers are 0, 1, 2, ... or 1, 2, 3, ... to the end */
    bool starts_with_number;
} row_summary;

typedef struct {
    char delimiter;
    uint32_t count;
    row_summary rows[SAMPLE_ROWS];
} sample;

bool ub_layout_is_total(const char *heading)
{
    return ub_label_is_among(heading, "total totals grandtotal sum all mean average avg");
}

static bool summarise(void *context, ub_row *row)
{
    sample *s = context;
    row_summary *summary = &s->rows[s->count++];
    *summary = (row_summary){
        .line = row->line, .filled = row->filled, .width = row->width, .numbered = true};
    double value, last = 0;
    for (uint32_t i = 0; i < row->width; i++) {
        const char *text = ub_row_text(row, i);
        uint32_t length = ub_row_length(row, i);
        if (ub_spelled_number(text, length, s->delimiter != ',', &value)) {
            summary->numbered &= summary->numbers ? value == last + 1 : value == 0 || value == 1;
            summary->starts_with_number |= i == 0;
            summary->numbers++;
            last = value;
        } else {
            bool list = ub_spells_list(text, length);
            summary->numbered &= !list && (!summary->numbers || ub_layout_is_total(text));
            summary->numbers += list;
        }
    }
    summary->comment = *ub_row_text(row, 0) == '#' &&
                       (!summary->numbers || ub_row_text(row, 0)[1] == ' ' || s->delimiter == ' ');
    if (summary->comment && s->delimiter == ' ' && ub_row_length(row, 0) == 1)
        summary->filled--, summary->width--;
    return s->count < SAMPLE_ROWS;
}

static void take_sample(sample *s, const ub_source *source, char delimiter, char line_end)
{
    ub_error ignored; /* the real reading meets it again */
    ub_rows rows = {.take = summarise,
                    .context = s,
                    .error = &ignored,
                    .delimiter = delimiter,
                    .line_end = line_end,
                    .line = 1};
    s->delimiter = delimiter;
    s->count = 0;
    ub_rows_start(&rows);
    if (ub_rows_feed(&rows, source->bytes, source->length) && source->ended)
        ub_rows_end(&rows);
    ub_rows_free(&rows);
}

/* A row of the commonest width among those with numbers, and how many have it. */
static const row_summary *typical_row(const sample *s, uint32_t *votes)
{
    const row_summary *typical = NULL;
    *votes = 0;
    for (const row_summary *row = s->rows; row < s->rows + s->count; row++) {
        uint32_t alike = 0;
        for (uint32_t i = 0; row->numbers && !row->comment && i < s->count; i++)
            alike += s->rows[i].width == row->width && s->rows[i].numbers && !s->rows[i].comment;
        if (alike && (alike > *votes || (alike == *votes && row->numbers >= typical->numbers)))
            typical = row, *votes = alike;
    }
    return typical;
}

static bool is_data(const row_summary *row, const row_summary *typical)
{
    return !row->comment && row->numbers &&
           (row->width >= typical->width || 2 * row->numbers > typical->numbers + 1);
}

static void find_header(ub_layout *layout, const sample *s, const row_summary *typical)
{
    const row_summary *first = s->rows, *header = NULL;
    for (; !is_data(first, typical); first++) {
        bool wide = first->width >= typical->width && 2 * first->filled >= typical->filled;
        bool second = header && !header->comment && typical->width > 2 &&
                      header->width == typical->width && header->filled >= first->filled;
        if (wide && !second && (!first->comment || (!header && first->width == typical->width)))
            header = first;
    }
    /* Headings may be numbers: "layer,0,1,2" or pandas's ",0,1,2" and "0,1,2,3". */
    bool lead = !first->starts_with_number && (first->filled < first->width || !typical->numbered);
    bool numbered = first->numbered && first != typical &&
                    first->numbers >= (lead && first->numbers < typical->numbers ? 1U
                                       : lead                                    ? 2U
                                                                                 : 4U);
    if (numbered && (!header || header->comment || header->filled + 1 < first->filled))
        header = first;
    layout->header_line = header ? header->line : 0;
    layout->first_line = (header ? header : first)->line;
    layout->width = typical->width;
}

static char stated_delimiter(const char *text)
{
    text += *text == '"';
    return (char)(!strncasecmp(text, "sep=", 4) && text[4] && strchr(",;\t| ", text[4]) ? text[4]
                                                                                        : 0);
}

bool ub_layout_find(ub_layout *layout, const ub_source *source, ub_error *error)
{
    char stated[2] = {stated_delimiter(source->bytes)};
    char line_end = memchr(source->bytes, '\n', source->length) ? '\n' : '\r';
    uint32_t best = 0;
    sample s;
    /* In order of preference: a comma may also be a decimal sign, or part a list's items. */
    for (const char *delimiter = *stated ? stated : "\t;,| "; *delimiter; delimiter++) {
        uint32_t votes;
        take_sample(&s, source, *delimiter, line_end);
        const row_summary *typical = typical_row(&s, &votes);
        if (!typical)
            continue;
        ub_layout tried = {.delimiter = *delimiter, .line_end = line_end};
        find_header(&tried, &s, typical);
        /* Unsplit, a row passes for a list, so one column is the last resort. */
        bool split = typical->width > 1;
        uint32_t score =
            split ? 4 + 2 * votes + (tried.header_line ? votes + 1 : 0) : 1 + (*delimiter == ',');
        if (*delimiter == ' ' && split && best > 2)
            continue;
        if (score > best)
            best = score, *layout = tried;
    }
    return best ||
           ub_bad_input(error, "it is neither JSON nor a table of numbers; a trace holds each "
                               "token's expert ids, or each expert's load");
}
