/* A plan in a terminal. */
#include <math.h>
#include <string.h>

#include "report/plan_page.h"
#include "report/report.h"

enum { LINE_WIDTH = 100, PLOT_WIDTH = 72, PLOT_HEIGHT = 14, TICKS = 5 };

static void section(ub_page *page, const char *heading)
{
    fprintf(page->out, "\n== %s ==\n", heading);
    page->has_section = true;
}

static void paragraph(ub_page *page, const char *text)
{
    fputs(page->has_section ? "\n" : "", page->out);
    for (size_t column = 0; *text; text += strspn(text, " ")) {
        ub_prose word = {0};
        size_t length = strcspn(text, " ");
        bool wraps = column > 0 && column + 1 + length > LINE_WIDTH;
        fputs(wraps ? "\n" : column ? " " : "", page->out);
        column = (wraps ? 0 : column + (column > 0)) + length;
        ub_say(&word, "%.*s", (int)length, text);
        ub_print_text(page->out, word.text);
        text += length;
    }
    fputc('\n', page->out);
}

static const char *text_of(const ub_grid *grid, int row, int column)
{
    const char *text = grid->cells[row][column];
    return text + (row == 0 && *text == '<');
}

static void table(ub_page *page, const ub_grid *grid)
{
    int widths[UB_GRID_COLUMNS] = {0};
    for (int row = 0; row <= grid->rows; row++)
        for (int column = 0; column < grid->columns; column++)
            widths[column] = (int)fmax(widths[column], (double)strlen(text_of(grid, row, column)));
    fputc('\n', page->out);
    for (int row = 0; row <= grid->rows; row++) {
        for (int column = 0; column < grid->columns; column++) {
            bool is_words = grid->cells[0][column][0] == '<', is_last = column == grid->columns - 1;
            int width = !is_words ? widths[column] : is_last ? 0 : -widths[column];
            fprintf(page->out, "%s%*s", column ? "  " : "", width, text_of(grid, row, column));
        }
        fputc('\n', page->out);
    }
}

static int column_of(const ub_front_frame *frame, double tpot_ms)
{
    return (int)lround(ub_front_across(frame, tpot_ms) * (PLOT_WIDTH - 1));
}

/* The best come first among the candidates, and so are drawn last. */
static void draw(const ub_sizing *sizing, const ub_front_frame *frame,
                 char canvas[PLOT_HEIGHT][PLOT_WIDTH])
{
    int limit = sizing->limit_ms > 0 ? column_of(frame, sizing->limit_ms) : -1;
    memset(canvas, ' ', (size_t)PLOT_HEIGHT * PLOT_WIDTH);
    for (int row = 0; row < PLOT_HEIGHT && limit >= 0 && limit < PLOT_WIDTH; row++)
        canvas[row][limit] = ':';
    for (uint32_t i = sizing->candidates.count; i-- > 0;) {
        const ub_candidate *each = sizing->candidates.items + i;
        if (!each->on_front)
            continue;
        bool is_best = each == sizing->contenders[each->system].best && ub_is_feasible(each);
        long row = lround((1 - ub_front_up(frame, each)) * (PLOT_HEIGHT - 1));
        canvas[row][column_of(frame, each->forecast.step.tpot_ms)] =
            (char)((is_best ? 'A' : 'a') + each->system);
    }
}

static void front(ub_page *page)
{
    const ub_sizing *sizing = page->sizing;
    ub_front_frame frame = ub_front_frame_of(sizing);
    char canvas[PLOT_HEIGHT][PLOT_WIDTH];
    draw(sizing, &frame, canvas);
    fputs("\ntokens/s a chip\n", page->out);
    for (int row = 0; row < PLOT_HEIGHT; row++) {
        int width = PLOT_WIDTH;
        while (width > 0 && canvas[row][width - 1] == ' ')
            width--;
        if (row % 4 == 0 || row == PLOT_HEIGHT - 1)
            fprintf(page->out, "%7.0f", frame.most_y * (PLOT_HEIGHT - 1 - row) / (PLOT_HEIGHT - 1));
        else
            fprintf(page->out, "%7s", "");
        fprintf(page->out, " |%.*s\n", width, canvas[row]);
    }
    fprintf(page->out, "%7s +", "");
    for (int column = 0; column < PLOT_WIDTH; column++)
        fputc(column % (PLOT_WIDTH / TICKS) ? '-' : '+', page->out);
    fprintf(page->out, "\n%9s", "");
    for (int column = 0; column < PLOT_WIDTH; column += PLOT_WIDTH / TICKS)
        fprintf(page->out, "%-*.3g",
                column + PLOT_WIDTH / TICKS < PLOT_WIDTH ? PLOT_WIDTH / TICKS : 0,
                frame.least_x * pow(frame.most_x / frame.least_x, column / (PLOT_WIDTH - 1.0)));
    fprintf(page->out, "\n%9stokens/s a user.", "");
    for (int i = 0; i < sizing->contender_count; i++)
        fprintf(page->out, " %c is %s,", 'a' + i, sizing->contenders[i].given.site.system.name);
    fprintf(page->out, " a capital the best%s.\n", sizing->limit_ms > 0 ? ", and : the limit" : "");
}

void ub_plan_print_text(FILE *out, const ub_sizing *sizing)
{
    ub_page page = {out, sizing, section, paragraph, table, front, NULL, false};
    ub_write_plan(&page);
    paragraph(&page, ub_verdict_of(sizing).text); /* again, as the first has scrolled away */
}
