#include "experiments/calibrate/table.h"

#include <csv.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "traces/input.h"

enum { MOST_FILE_MIB = 16, CELL_BYTES = 1024, MOST_TITLE_LINES = 10 };

typedef struct {
    const ub_table_reader *reader;
    int places[UB_MOST_COLUMNS]; /* of each column under the last heading, or -1 */
    int width, line, most_found;
    const char *missing; /* from the line that was most like a heading */
    bool has_heading, failed;
    ub_error *error;
    /* Only at its end is it known whether a row is a heading: files may have been concatenated. */
    struct {
        char cells[UB_MOST_COLUMNS][CELL_BYTES];
        int named[UB_MOST_COLUMNS]; /* where it has each column's name, or -1 */
        int place;
        const char *named_twice, *unreadable; /* columns */
        bool has_text, is_too_wide;
    } row;
} parse;

static void start_row(parse *self)
{
    memset(&self->row, 0, sizeof self->row);
    memset(self->row.named, -1, sizeof self->row.named);
}

static void read_cell(void *data, size_t bytes, void *context)
{
    parse *self = context;
    const char *text = data ? data : "";
    const char *name = strncmp(text, "\xef\xbb\xbf", 3) == 0 ? text + 3 : text; /* a later file's */
    self->row.has_text |= bytes > 0;
    self->row.is_too_wide |= self->row.place >= self->width && bytes > 0;
    for (int i = 0; self->reader->columns[i]; i++) {
        const char *column = self->reader->columns[i];
        if (strcasecmp(name, column) == 0) {
            if (self->row.named[i] >= 0)
                self->row.named_twice = column;
            self->row.named[i] = self->row.place;
        }
        if (!self->has_heading || self->places[i] != self->row.place)
            continue;
        if (bytes >= CELL_BYTES || strlen(text) != bytes)
            self->row.unreadable = column;
        else
            memcpy(self->row.cells[i], text, bytes + 1);
    }
    self->row.place++;
}

static bool is_heading(parse *self)
{
    int found = 0;
    const char *missing = NULL;
    for (int i = self->reader->required; i-- > 0;) {
        found += self->row.named[i] >= 0;
        missing = self->row.named[i] >= 0 ? missing : self->reader->columns[i];
    }
    if (found >= self->most_found) {
        self->most_found = found;
        self->missing = missing;
    }
    return !missing;
}

static bool take_row(parse *self)
{
    if (is_heading(self)) {
        self->has_heading = true;
        self->width = self->row.place;
        memcpy(self->places, self->row.named, sizeof self->places);
        return !self->row.named_twice ||
               ub_bad_input(self->error, "two columns are named %s", self->row.named_twice);
    }
    if (!self->has_heading || !self->row.has_text)
        return true;
    if (self->row.is_too_wide)
        return ub_bad_input(self->error, "it has more cells than the heading");
    if (self->row.unreadable)
        return ub_bad_input(self->error, "%s is too long, or not text", self->row.unreadable);
    const char *cells[UB_MOST_COLUMNS];
    for (int i = 0; i < UB_MOST_COLUMNS; i++)
        cells[i] = self->row.cells[i];
    return self->reader->read_row(self->reader->context, cells, self->line, self->error);
}

static void end_row(int terminator, void *context)
{
    parse *self = context;
    (void)terminator;
    self->failed = self->failed || !take_row(self);
    start_row(self);
}

/* A line at a time, so that errors can name theirs. */
static void parse_with(parse *self, char delimiter, const char *text, const char *end)
{
    struct csv_parser parser;
    csv_init(&parser, CSV_APPEND_NULL | CSV_STRICT_FINI | CSV_STRICT);
    csv_set_delim(&parser, (unsigned char)delimiter);
    start_row(self);
    self->line = 0;
    bool is_whole = true;
    while (text < end && is_whole && !self->failed &&
           (self->has_heading || self->line < MOST_TITLE_LINES)) {
        const char *newline = memchr(text, '\n', (size_t)(end - text));
        size_t bytes = (size_t)((newline ? newline + 1 : end) - text);
        self->line++;
        is_whole = csv_parse(&parser, text, bytes, read_cell, end_row, self) == bytes;
        text += bytes;
    }
    is_whole = is_whole && (self->failed || csv_fini(&parser, read_cell, end_row, self) == 0);
    if (!is_whole && self->has_heading && !self->failed)
        self->failed = !ub_bad_input(self->error, "a quote is misplaced or not closed");
    csv_free(&parser);
}

bool ub_table_parse(const ub_table_reader *reader, const char *text, size_t bytes, ub_error *error)
{
    parse self = {.reader = reader, .missing = reader->columns[0], .error = error};
    for (const char *delimiter = ",;\t"; *delimiter && !self.has_heading && !self.failed;
         delimiter++)
        parse_with(&self, *delimiter, text, text + bytes);
    if (self.failed)
        ub_error_prefix(error, "line %d", self.line);
    return !self.failed &&
           (self.has_heading ||
            ub_bad_input(error, "no heading has a column %s%s%s", self.missing,
                         reader->advice ? "; " : "", reader->advice ? reader->advice : ""));
}

bool ub_table_load(const ub_table_reader *reader, const char *path, ub_error *error)
{
    FILE *file = ub_input_open(path, NULL, error);
    if (!file)
        return false;
    size_t bytes;
    char *text = ub_input_start_text(file, error)
                     ? ub_input_read_all(file, MOST_FILE_MIB, &bytes, error)
                     : NULL;
    bool ok = fclose(file) == 0 && text && ub_table_parse(reader, text, bytes, error);
    free(text);
    return ok;
}

bool ub_cell_number(const char *column, const char *cell, double least, double most, double *value,
                    ub_error *error)
{
    char text[64] = "", *end = text;
    if (strlen(cell) < sizeof text && !cell[strspn(cell, "0123456789+-.,eE")]) {
        memcpy(text, cell, strlen(cell) + 1);
        char *comma = strchr(text, ',');
        if (comma && strlen(comma + 1) == 3 && comma - text <= 3 && text[0] != '0')
            return ub_bad_input(
                error,
                "%s is '%s', whose comma may mark thousands or decimals; use a point, or none",
                column, cell);
        if (comma)
            *comma = '.';
        *value = strtod(text, &end);
    }
    return (end != text && !*end && *value >= least && *value <= most) ||
           ub_bad_input(error, "%s must be a number from %g to %g, not '%.40s'", column, least,
                        most, cell);
}

bool ub_cell_whole(const char *column, const char *cell, int least, int most, int *value,
                   ub_error *error)
{
    double number;
    if (!ub_cell_number(column, cell, least, most, &number, error))
        return false;
    *value = (int)number;
    return *value == number ||
           ub_bad_input(error, "%s must be a whole number, not '%.40s'", column, cell);
}
