#include "experiments/calibrate/table.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "io/csv.h"
#include "io/input.h"
#include "simmodel/system_keys.h"

enum { MOST_FILE_MIB = 16, CELL_BYTES = 1024, MOST_TITLE_LINES = 10 };
enum { MOST_PLACES = 256, NAME_BYTES = 64 };
static const char digits[] = "0123456789";

/* Names. */

typedef struct {
    char text[NAME_BYTES];
} name;

/* Its letters and digits, so that `Latency (µs)` is `latency_us`. */
static name key_of(const char *text, size_t bytes)
{
    name key = {""};
    size_t used = 0;
    for (size_t i = 0; i < bytes && used < NAME_BYTES - 1; i++) {
        if (strncmp(text + i, "\xef\xbb\xbf", 3) == 0 || strncmp(text + i, "\xc2\xa0", 2) == 0) {
            i += text[i] == '\xef' ? 2 : 1; /* a later file's byte order mark; a no-break space */
        } else if (strncmp(text + i, "\xc2\xb5", 2) == 0 || strncmp(text + i, "\xce\xbc", 2) == 0) {
            key.text[used++] = 'u';
            i++;
        } else if (text[i] == '\xb5' && (i == 0 || !(text[i - 1] & 0x80))) {
            key.text[used++] = 'u'; /* in Windows-1252, which Excel saves by default */
        } else if (isalnum((unsigned char)text[i]) || text[i] & 0x80) {
            key.text[used++] = (char)tolower((unsigned char)text[i]);
        }
    }
    return key;
}

static name key_of_all(const char *text)
{
    return key_of(text, strlen(text));
}

/* `list` has names between commas. */
static bool is_among(name key, const char *list)
{
    for (size_t bytes; list && *list; list += bytes + (list[bytes] == ',')) {
        bytes = strcspn(list, ",");
        if (strcmp(key.text, key_of(list, bytes).text) == 0)
            return true;
    }
    return false;
}

static bool has_word_among(const char *text, const char *list)
{
    for (size_t bytes; *text; text += bytes + (text[bytes] != '\0')) {
        bytes = strcspn(text, " _-.:/()[]");
        if (is_among(key_of(text, bytes), list))
            return true;
    }
    return false;
}

/* Whether a column tells about a run or what came of it, and so cannot be one of its settings. */
static bool is_remark(const char *heading)
{
    return is_among(key_of_all(heading), "id,index,row,no,name,label,tag,link,run,run id,run name,"
                                         "time,min,max,min us,max us,min ms,max ms,repeats,"
                                         "iterations,samples") ||
           has_word_among(heading, "note,notes,comment,comments,remark,remarks,description,source,"
                                   "reference,url,date,timestamp,author,owner,by,ttft,itl,e2el,"
                                   "throughput,goodput,algbw,busbw,median,p50,p90,p95,p99,std,"
                                   "stdev,stddev,library,timing");
}

/* Numbers. */

typedef struct {
    char text[NAME_BYTES]; /* with no unit, and no spaces or apostrophes between thousands */
    char decimal_mark;     /* that its own form proves, or 0 */
    char open_mark;        /* that could be either, as in 1,250; or 0 */
    bool is_percentage;
} numeral;

static size_t space_bytes(const char *text)
{
    static const char *const spaces[] = {
        " ", "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x89", "\xe2\x80\x99"};
    for (size_t i = 0; i < sizeof spaces / sizeof *spaces; i++)
        if (strncmp(text, spaces[i], strlen(spaces[i])) == 0)
            return strlen(spaces[i]);
    return 0;
}

/* Whether the first `bytes` of `text` are such as 12,345,678. */
static bool is_grouped(const char *text, size_t bytes, char mark)
{
    size_t at = strspn(text, digits);
    if (at < 1 || at > 3 || text[0] == '0')
        return false;
    while (at < bytes && text[at] == mark && strspn(text + at + 1, digits) == 3)
        at += 4;
    return at == bytes;
}

static char other_mark(char mark)
{
    return mark == ',' ? '.' : ',';
}

/* False for what is no number in any locale. */
static bool read_numeral(const char *cell, const char *unit, numeral *number)
{
    *number = (numeral){0};
    char *text = number->text;
    size_t used = 0;
    while (used < NAME_BYTES - 5) {
        size_t space = space_bytes(cell);
        if (space && !strpbrk(text, ".,") && strspn(cell + space, digits) == 3)
            cell += space;
        if (!*cell || !strchr("0123456789.,eE+-", *cell))
            break;
        text[used++] = *cell++;
    }
    cell += space_bytes(cell);
    number->is_percentage = unit && strcmp(unit, "%") == 0 && strcmp(cell, "%") == 0;
    bool has_unit = unit && isalpha((unsigned char)*unit) && is_among(key_of_all(cell), unit);
    has_unit |= unit && strcmp(unit, "percent") == 0 && strcmp(cell, "%") == 0;
    if (!used || (*cell && !has_unit && !number->is_percentage))
        return false;

    const char *first = strpbrk(text, ".,"), *last = first;
    if (!first)
        return true;
    for (const char *next; (next = strpbrk(last + 1, ".,"));)
        last = next;
    if (!is_grouped(text, used, *last))
        number->decimal_mark = *last;
    else if (first == last)
        number->open_mark = *last;
    else
        number->decimal_mark = other_mark(*last);
    return first == last || number->decimal_mark != *last ||
           is_grouped(text, (size_t)(last - text), other_mark(*last));
}

static void spell_plainly(const numeral *number, char decimal_mark, char *cell)
{
    for (const char *at = number->text; *at; at++)
        if (*at != other_mark(decimal_mark))
            *cell++ = (char)(*at == decimal_mark ? '.' : *at);
    snprintf(cell, sizeof "e-2", "%s", number->is_percentage ? "e-2" : "");
}

/* Rows. */

typedef struct {
    const ub_table_reader *reader;
    char delimiter;
    /* A first pass finds the decimal marks, so that a row's place in the file does not matter. */
    bool is_first_pass, has_decimal_point, has_decimal_comma;
    int places[UB_MOST_COLUMNS]; /* of each column under the last heading, or -1 */
    name headings[MOST_PLACES];
    int width, line, rows_under_heading, most_found;
    const char *missing; /* from the line that was most like a heading */
    bool has_heading;
    ub_error *error;
    /* Only at its end is it known whether a row is a heading: files may have been concatenated. */
    struct {
        char cells[UB_MOST_COLUMNS][CELL_BYTES];
        name starts[MOST_PLACES];   /* of all its cells */
        int named[UB_MOST_COLUMNS]; /* where it has each column's name, or -1 */
        int place;
        const char *named_twice, *unreadable; /* columns */
        bool is_too_wide, says_total;
    } row;
} parse;

/* Cells that were pasted from a web page have no-break spaces around them. */
static const char *trim(const char *text, size_t *bytes)
{
    while (*bytes >= 2 && memcmp(text + *bytes - 2, "\xc2\xa0", 2) == 0)
        *bytes -= 2;
    for (; *bytes >= 2 && memcmp(text, "\xc2\xa0", 2) == 0; *bytes -= 2)
        text += 2;
    return text;
}

static void read_cell(parse *self, const char *text, size_t bytes)
{
    text = trim(text, &bytes);
    const name key = key_of(text, strnlen(text, bytes));
    int place = self->row.place++;
    self->row.is_too_wide |= (place >= self->width || place >= MOST_PLACES) && bytes > 0;
    self->row.says_total |= has_word_among(text, "total,totals,subtotal,sum,average,avg,mean");
    if (place < MOST_PLACES)
        snprintf(self->row.starts[place].text, NAME_BYTES, "%.*s", (int)bytes, text);
    for (int i = 0; self->reader->columns[i].name; i++) {
        const char *column = self->reader->columns[i].name;
        if (is_among(key, column)) {
            if (self->row.named[i] >= 0)
                self->row.named_twice = column;
            self->row.named[i] = place;
        }
        if (!self->has_heading || self->places[i] != place)
            continue;
        if (bytes >= CELL_BYTES || strlen(text) < bytes)
            self->row.unreadable = column;
        else
            memcpy(self->row.cells[i], text, bytes);
    }
}

static bool is_heading(parse *self)
{
    int found = 0;
    const char *missing = NULL;
    for (int i = self->reader->required; i-- > 0;) {
        found += self->row.named[i] >= 0;
        missing = self->row.named[i] >= 0 ? missing : self->reader->columns[i].name;
    }
    if (found >= self->most_found) {
        self->most_found = found;
        self->missing = missing;
    }
    return !missing;
}

/* A blank row, a comment, a total, or the units under the heading. */
static bool holds_no_measurement(const parse *self)
{
    const ub_table_column *columns = self->reader->columns;
    int blanks = 0;
    bool could_be_units = self->rows_under_heading == 1;
    for (int i = 0; i < self->reader->required; i++) {
        const char *cell = self->row.cells[i];
        name key = key_of_all(cell);
        blanks += !key.text[0];
        could_be_units &= !key.text[0] || is_among(key, columns[i].unit) ||
                          (columns[i].kind == UB_WHOLE_COLUMN && !strpbrk(cell, digits));
    }
    const char *start = self->row.starts[0].text; /* #REF! is no comment */
    bool is_comment = start[0] == '#' && (start[1] == ' ' || islower((unsigned char)start[1]));
    return blanks == self->reader->required || could_be_units || is_comment ||
           (self->row.says_total && blanks > 1);
}

static bool is_read(const parse *self, int place)
{
    for (int i = 0; self->reader->columns[i].name; i++)
        if (self->places[i] == place)
            return true;
    return false;
}

static bool refuse_columns(const parse *self, ub_name_list unknown)
{
    ub_name_list absent = {0};
    for (int i = 0; self->reader->columns[i].name; i++)
        if (self->places[i] < 0 && !is_remark(self->reader->columns[i].name))
            ub_name_list_add(&absent, self->reader->columns[i].name);
    return ub_bad_input(
        self->error,
        "a column that is not known could change the result: %s. %s%s%s"
        " --ignore-columns '%s'",
        unknown.text, absent.text[0] ? "Rename it if it is one of " : "", absent.text,
        absent.text[0] ? "; to fit without it, give" : "To fit without it, give", unknown.text);
}

/* Names all that the heading has, so that one flag settles the file. */
static bool check_other_columns(const parse *self)
{
    ub_name_list unknown = {0};
    bool is_filled = false;
    for (int place = 0; place < self->width && place < MOST_PLACES; place++) {
        const char *heading = self->headings[place].text, *cell = self->row.starts[place].text;
        name key = key_of_all(heading);
        if (!key.text[0] || strncmp(key.text, "unnamed", 7) == 0) {
            /* An index, or remarks in the margin. A number may have slipped from its column. */
            if (place > 0 && read_numeral(cell, NULL, &(numeral){0}) && strpbrk(cell, digits))
                return ub_bad_input(self->error,
                                    "column %d has the number %s, but no name; name it", place + 1,
                                    cell);
        } else if (!is_read(self, place) && !is_remark(heading) &&
                   !is_among(key, self->reader->ignored)) {
            name shown = self->headings[place];
            for (char *at = shown.text; (at = strpbrk(at, ",'"));)
                *at = ' '; /* which is the same name, and can stand in the flag */
            ub_name_list_add(&unknown, shown.text);
            is_filled |= *cell != '\0';
        }
    }
    return !is_filled || refuse_columns(self, unknown);
}

/* For a number such as 1,250. 0 if nothing in the file settles it. */
static char decimal_mark_for(const parse *self, const numeral *number, bool is_whole)
{
    if (self->has_decimal_point != self->has_decimal_comma)
        return self->has_decimal_point ? '.' : ',';
    /* Only where commas mark decimals do spreadsheets put semicolons between cells. */
    if (number->open_mark == '.' && self->delimiter != ';' && !self->has_decimal_comma)
        return '.';
    bool has_fraction = strcmp(strchr(number->text, number->open_mark) + 1, "000") != 0;
    return (char)(is_whole && has_fraction ? other_mark(number->open_mark) : 0);
}

/* What is no number stays as it is, for the row's reader to refuse. */
static bool take_number(parse *self, const ub_table_column *column, char *cell)
{
    numeral number;
    if (column->kind == UB_TEXT_COLUMN || !read_numeral(cell, column->unit, &number))
        return true;
    if (self->is_first_pass) {
        self->has_decimal_point |= number.decimal_mark == '.';
        self->has_decimal_comma |= number.decimal_mark == ',';
        return true;
    }
    char mark = number.decimal_mark;
    if (number.open_mark) {
        mark = decimal_mark_for(self, &number, column->kind == UB_WHOLE_COLUMN);
        if (!mark)
            return ub_bad_input(self->error,
                                "%s is '%s', whose %s may mark thousands or decimals; write it "
                                "with no mark, or with other than three decimals",
                                column->name, cell, number.open_mark == ',' ? "comma" : "point");
    }
    spell_plainly(&number, mark, cell);
    return true;
}

static bool take_row(parse *self)
{
    const ub_table_reader *reader = self->reader;
    if (is_heading(self)) {
        self->has_heading = true;
        self->width = self->row.place;
        self->rows_under_heading = 0;
        memcpy(self->places, self->row.named, sizeof self->places);
        memcpy(self->headings, self->row.starts, sizeof self->headings);
        return self->is_first_pass || !self->row.named_twice ||
               ub_bad_input(self->error, "two columns are named %s", self->row.named_twice);
    }
    self->rows_under_heading++;
    if (!self->has_heading || (!self->row.unreadable && holds_no_measurement(self)))
        return true;
    if (!self->is_first_pass && self->row.is_too_wide)
        return ub_bad_input(self->error, "it has more cells than the heading");
    if (!self->is_first_pass && self->row.unreadable)
        return ub_bad_input(self->error, "%s is too long, or not text", self->row.unreadable);
    const char *cells[UB_MOST_COLUMNS];
    for (int i = 0; reader->columns[i].name; i++) {
        cells[i] = self->row.cells[i];
        if (!take_number(self, reader->columns + i, self->row.cells[i]))
            return false;
    }
    return self->is_first_pass ||
           (check_other_columns(self) &&
            reader->read_row(reader->context, cells, self->line, self->error));
}

static bool take_record(void *context, const ub_csv_record *record)
{
    parse *self = context;
    self->line = (int)record->line;
    if (!self->has_heading && self->line > MOST_TITLE_LINES)
        return false;
    memset(&self->row, 0, sizeof self->row);
    memset(self->row.named, -1, sizeof self->row.named);
    for (uint32_t i = 0; i < record->cells.count; i++)
        read_cell(self, ub_csv_cell(record, i), ub_csv_cell_bytes(record, i));
    if (take_row(self))
        return true;
    ub_error_prefix(self->error, "line %d", self->line);
    return false;
}

static bool parse_all(parse *self, const char *text, size_t bytes)
{
    ub_csv_reader csv = {.take = take_record,
                         .context = self,
                         .error = self->error,
                         .delimiter = self->delimiter,
                         .is_strict = true};
    self->has_heading = false;
    return ub_csv_parse(&csv, text, bytes, true);
}

bool ub_table_parse(const ub_table_reader *reader, const char *text, size_t bytes, ub_error *error)
{
    parse self = {.reader = reader, .is_first_pass = true, .error = &(ub_error){0}};
    self.missing = reader->columns->name;
    for (const char *delimiter = ",;\t"; *delimiter && !self.has_heading; delimiter++) {
        self.delimiter = *delimiter;
        parse_all(&self, text, bytes); /* the second pass meets any fault again */
    }
    if (!self.has_heading)
        return ub_bad_input(error, "no heading has a column %s%s%s", self.missing,
                            reader->advice ? "; " : "", reader->advice ? reader->advice : "");
    self.is_first_pass = false;
    self.error = error;
    return !reader->read_row || parse_all(&self, text, bytes);
}

bool ub_table_load(const ub_table_reader *reader, const char *path, ub_error *error)
{
    FILE *file = ub_input_open(path, NULL, error);
    if (!file)
        return false;
    size_t bytes;
    char *text = ub_input_read_text(file, MOST_FILE_MIB, &bytes, error);
    bool ok = fclose(file) == 0 && text && ub_table_parse(reader, text, bytes, error);
    free(text);
    return ok;
}

bool ub_cell_number(const char *column, const char *cell, double least, double most, double *value,
                    ub_error *error)
{
    char *end;
    *value = strtod(cell, &end);
    /* strtod alone would also take "nan", "inf" and hexadecimal. */
    return (end != cell && !cell[strspn(cell, "0123456789+-.eE")] && !*end && *value >= least &&
            *value <= most) ||
           ub_bad_input(error, "%s must be a number from %.10g to %.10g, not '%.40s'", column,
                        least, most, cell);
}

bool ub_cell_filled(const char *column, const char *cell, ub_error *error)
{
    return *cell || ub_bad_input(error, "%s is empty; write it in every row", column);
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
