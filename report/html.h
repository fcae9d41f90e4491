/* The parts of a self-contained page: it loads nothing and runs no script. Every `const char *` but
 * a tag or a colour is text, and is escaped. */
#ifndef UB_REPORT_HTML_H
#define UB_REPORT_HTML_H

#include <stdio.h>

#include "support/notes.h"

/* Eight that colour-blind readers can tell apart; any index gives one of them. */
const char *ub_html_colour(int index);

/* Control characters and bytes that are not UTF-8 become '?'. Safe in a quoted attribute too. */
void ub_html_text(FILE *out, const char *text);
/* <tag>text</tag>. `tag` may have attributes, as "p class=aside" does. */
void ub_html_element(FILE *out, const char *tag, const char *format, ...) UB_PRINTF(3, 4);

/* `badge` says how the figures were got, such as "simulated". */
void ub_html_begin(FILE *out, const char *title, const char *badge);
void ub_html_end(FILE *out);

/* A card with a heading. `caption` may be NULL. */
void ub_html_section(FILE *out, const char *heading, const char *caption);
void ub_html_section_end(FILE *out);
/* Sections between these two stand side by side where there is room. */
void ub_html_columns(FILE *out);
void ub_html_columns_end(FILE *out);

/* `headings` ends in NULL; one that starts with < stands to the left, over words. Then come rows,
 * each a label and then cells. */
void ub_html_table(FILE *out, const char *const *headings);
void ub_html_row(FILE *out, const char *label);
void ub_html_number(FILE *out, const char *format, ...) UB_PRINTF(2, 3); /* to the right */
void ub_html_cell(FILE *out, const char *format, ...) UB_PRINTF(2, 3);
void ub_html_table_end(FILE *out);

/* What stacked bars share. */
typedef struct {
    int parts;
    const char *const *names;
    const char *const *colours; /* NULL for those of ub_html_colour */
    double full;                /* the sum that fills the width */
    const char *unit;
} ub_html_stack;

void ub_html_legend(FILE *out, const ub_html_stack *stack);
/* One bar of values[parts], with their sum at its end. */
void ub_html_bar(FILE *out, const ub_html_stack *stack, const char *label, const double *values);

/* A list; nothing if there are none. */
void ub_html_notes(FILE *out, const ub_notes *notes);
/* "ubep" and the words, quoted for a POSIX shell. */
void ub_html_command(FILE *out, int argc, char *const *argv);

#endif
