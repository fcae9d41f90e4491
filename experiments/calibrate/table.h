/* A table of measurements as a spreadsheet may have saved it: with a byte order mark, CRLF,
 * semicolons or tabs, a title, a row of units, totals, and numbers as any locale writes them. A
 * later heading replaces the first. */
#ifndef UB_EXPERIMENTS_CALIBRATE_TABLE_H
#define UB_EXPERIMENTS_CALIBRATE_TABLE_H

#include <stddef.h>

#include "support/error.h"

enum { UB_MOST_COLUMNS = 20 };

typedef enum { UB_TEXT_COLUMN, UB_WHOLE_COLUMN, UB_REAL_COLUMN } ub_table_column_kind;

typedef struct {
    const char *name; /* only its letters and digits count, in any case */
    ub_table_column_kind kind;
    const char
        *unit; /* that may follow a number, or NULL; "%" divides it by 100, and "percent" not */
} ub_table_column;

/* `cells` are in the order of the columns that were asked for, with numbers as C spells them. An
 * optional one that is absent is "". */
typedef bool ub_row_reader(void *context, const char *const *cells, int line, ub_error *error);

typedef struct {
    const ub_table_column *columns; /* ends in one with no name; the file may have any order */
    int required;                   /* the first so many */
    ub_row_reader *read_row;        /* NULL only to look for the heading */
    void *context;
    const char *advice; /* for a file with no such heading, or NULL */
    /* Names between commas, or NULL. Any other column might be a setting of the run, and is refused
     * unless its name marks it as a remark or a result. */
    const char *ignored;
} ub_table_reader;

/* Errors name the line, and leave it to the caller to name the file. */
bool ub_table_parse(const ub_table_reader *reader, const char *text, size_t bytes, ub_error *error);
bool ub_table_load(const ub_table_reader *reader, const char *path, ub_error *error);

bool ub_cell_number(const char *column, const char *cell, double least, double most, double *value,
                    ub_error *error);
bool ub_cell_filled(const char *column, const char *cell, ub_error *error);
bool ub_cell_whole(const char *column, const char *cell, int least, int most, int *value,
                   ub_error *error);

#endif
