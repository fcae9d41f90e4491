/* A plan's report is written once, to a page that is either a terminal or HTML. */
#ifndef UB_REPORT_PLAN_PAGE_H
#define UB_REPORT_PLAN_PAGE_H

#include "report/plan.h"

enum { UB_GRID_ROWS = 32, UB_GRID_COLUMNS = UB_MOST_SYSTEMS + 2, UB_CELL_BYTES = 80 };

/* Its first row is the heading. One that starts with < is of words, which stand to the left. */
typedef struct {
    int rows, columns;
    int filled; /* of the last row */
    char cells[UB_GRID_ROWS + 1][UB_GRID_COLUMNS][UB_CELL_BYTES];
} ub_grid;

/* A paragraph in the making. Starts zeroed. */
typedef struct {
    char text[4096];
} ub_prose;

void ub_say(ub_prose *prose, const char *format, ...) UB_PRINTF(2, 3);

typedef struct ub_page ub_page;
struct ub_page {
    FILE *out;
    const ub_sizing *sizing;
    void (*section)(ub_page *page, const char *heading);
    void (*paragraph)(ub_page *page, const char *text);
    void (*table)(ub_page *page, const ub_grid *grid);
    void (*front)(ub_page *page); /* the plot of it */
    void (*steps)(ub_page *page); /* a picture of their parts; may be NULL */
    bool has_section;
};

/* In plan_answer.c: the sections in words. */
void ub_write_question(ub_page *page);
void ub_write_answer(ub_page *page);
ub_prose ub_verdict_of(const ub_sizing *sizing); /* one sentence */
void ub_say_group(ub_prose *prose, const ub_candidate *candidate);

/* In plan_system.c and plan_trust.c. */
void ub_write_contender(ub_page *page, const ub_contender *contender);
void ub_write_trust(ub_page *page);

/* In plan_tables.c: all sections, in order. */
void ub_write_plan(ub_page *page);

static inline const char *ub_system_name_of(const ub_candidate *candidate)
{
    return candidate->forecast.what.site->system.name;
}

static inline const char *ub_basis_name_of(const ub_candidate *candidate)
{
    return candidate->forecast.is_simulated ? "simulated" : "estimated";
}

extern const char *const ub_part_labels[UB_PARTS];

/* What stops a larger batch, or which limit it fails; "" if neither. */
const char *ub_bound_name_of(const ub_candidate *candidate);

/* The axes of the front: tokens a second for a user, on a logarithmic scale, and for a chip. */
typedef struct {
    double least_x, most_x, most_y; /* the last is 0 if nothing is on the front */
} ub_front_frame;

ub_front_frame ub_front_frame_of(const ub_sizing *sizing);

/* From 0 to 1. */
double ub_front_across(const ub_front_frame *frame, double tpot_ms);
double ub_front_up(const ub_front_frame *frame, const ub_candidate *candidate);

#endif
