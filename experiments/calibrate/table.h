/* A CSV file as a spreadsheet may have saved it: with a byte order mark, CRLF, semicolons or tabs,
 * a title above the heading, and blank lines. A later heading replaces the first. */
#ifndef UB_EXPERIMENTS_CALIBRATE_TABLE_H
#define UB_EXPERIMENTS_CALIBRATE_TABLE_H

#include <stddef.h>

#include "support/error.h"

enum { UB_MOST_COLUMNS = 16 };

/* `cells` are in the order of the columns that were asked for; an optional one that is absent is
 * "".
 */
typedef bool ub_row_reader(void *context, const char *const *cells, int line, ub_error *error);

typedef struct {
    const char *const *columns; /* ends in NULL; the file may have them in any order and case */
    int required;               /* the first so many */
    ub_row_reader *read_row;
    void *context;
    const char *advice; /* for a file with no such heading, or NULL */
} ub_table_reader;

/* Errors name the line, and leave it to the caller to name the file. */
bool ub_table_parse(const ub_table_reader *reader, const char *text, size_t bytes, ub_error *error);
bool ub_table_load(const ub_table_reader *reader, const char *path, ub_error *error);

/* Takes a decimal comma too. */
bool ub_cell_number(const char *column, const char *cell, double least, double most, double *value,
                    ub_error *error);
bool ub_cell_whole(const char *column, const char *cell, int least, int most, int *value,
                   ub_error *error);

#endif
