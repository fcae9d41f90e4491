#include <unistd.h>

#include "backends/host/wait.h"
#include "report/report.h"

enum { BAR_WIDTH = 30 };

ub_progress ub_progress_start(int total, const char *noun)
{
    return (ub_progress){
        .total = total, .noun = noun, .start_ns = ub_now_ns(), .shown = isatty(STDERR_FILENO)};
}

void ub_progress_draw(const ub_progress *progress)
{
    if (!progress->shown || progress->done == progress->total)
        return;
    char bar[BAR_WIDTH + 1] = {0};
    for (int64_t i = 0; i < BAR_WIDTH; i++)
        bar[i] = (i + 1) * progress->total <= (int64_t)progress->done * BAR_WIDTH ? '#' : '.';
    fprintf(stderr, "\r[%s] %d/%d %s", bar, progress->done, progress->total, progress->noun);
    if (progress->done > 0)
        fprintf(stderr, ", about %.0f s left",
                (double)(ub_now_ns() - progress->start_ns) / 1e9 *
                    (progress->total - progress->done) / progress->done);
}

void ub_progress_clear(const ub_progress *progress)
{
    if (progress->shown)
        fputs("\r\033[K", stderr);
}
