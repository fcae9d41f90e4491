/* The few shapes that plots are made of. Text is escaped; colours are the program's own. */
#ifndef UB_REPORT_SVG_H
#define UB_REPORT_SVG_H

#include <stdbool.h>
#include <stdio.h>

typedef struct {
    double x, y;
} ub_spot;

typedef enum { UB_FROM_SPOT, UB_AROUND_SPOT, UB_UP_TO_SPOT } ub_anchor;

/* The page is white, so that it can be read on a dark one. */
void ub_svg_begin(FILE *out, ub_spot size, const char *title);
void ub_svg_end(FILE *out);

/* `text` is UTF-8. */
void ub_svg_text(FILE *out, ub_spot at, ub_anchor anchor, int size, const char *text);
void ub_svg_line(FILE *out, ub_spot from, ub_spot to, const char *colour, bool is_dashed);
void ub_svg_box(FILE *out, ub_spot corner, ub_spot opposite, const char *colour);
void ub_svg_dot(FILE *out, ub_spot at, const char *colour);
void ub_svg_diamond(FILE *out, ub_spot at, const char *colour);

#endif
