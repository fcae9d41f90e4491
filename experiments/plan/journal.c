#include "experiments/plan/journal.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char header[] = "unfinished_plan_schema,inputs,dispatch_us,combine_us,busiest_us,"
                             "mean_us,deviation_us,ranks,batch,protocol\n";
static const char finished_header[] = "schema,model,routing,";

static bool is_stream(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static bool parse_row(const char *line, ub_journal_row *row)
{
    ub_layer *layer = &row->layer;
    double *times[] = {&layer->dispatch_us, &layer->combine_us, &layer->busiest_us, &layer->mean_us,
                       &layer->deviation_us};
    if (strncmp(line, "1,x", 3) != 0)
        return false;
    char *at;
    row->inputs = strtoull(line + 3, &at, 16);
    for (size_t i = 0; i < sizeof times / sizeof *times; i++) {
        const char *cell = at + 1;
        if (*at != ',')
            return false;
        *times[i] = strtod(cell, &at);
        if (at == cell || !isfinite(*times[i]) || *times[i] < 0)
            return false;
    }
    return *at == ',' && strchr(at, '\n');
}

static bool read_rows(ub_journal *journal, FILE *file, ub_error *error)
{
    char line[512];
    if (!fgets(line, sizeof line, file) || !strncmp(line, finished_header, strlen(finished_header)))
        return true;
    if (strcmp(line, header) != 0)
        return ub_bad_input(error, "it is no CSV of a plan");
    journal->kept_bytes = ftello(file);
    /* A last line with no end was cut short by the interruption. */
    for (int number = 2; fgets(line, sizeof line, file) && !feof(file); number++) {
        if (!UB_LIST_RESERVE(journal->saved, 1))
            return ub_failed(error, "out of memory");
        if (!parse_row(line, journal->saved.items + journal->saved.count))
            return ub_bad_input(error, "line %d is no finished simulation", number);
        journal->saved.count++;
        journal->kept_bytes = ftello(file);
    }
    return !ferror(file) || ub_failed(error, "%s", strerror(errno));
}

bool ub_journal_resume(ub_journal *journal, ub_error *error)
{
    if (access(journal->path, F_OK) != 0)
        return true;
    FILE *file = is_stream(journal->path) ? NULL : fopen(journal->path, "re");
    bool ok = file ? read_rows(journal, file, error)
                   : ub_bad_input(error, "it is no file that can be read");
    if (file)
        fclose(file);
    if (!ok)
        ub_error_prefix(error, "cannot resume from %s, which is left as it is", journal->path);
    return ok;
}

bool ub_journal_find(ub_journal *journal, uint64_t inputs, ub_layer *layer)
{
    for (uint32_t i = 0; i < journal->saved.count; i++)
        if (journal->saved.items[i].inputs == inputs) {
            *layer = journal->saved.items[i].layer;
            journal->found++;
            return true;
        }
    return false;
}

static bool start(ub_journal *journal)
{
    journal->file = fopen(journal->path, "ae");
    return journal->file && ftruncate(fileno(journal->file), journal->kept_bytes) == 0 &&
           (journal->kept_bytes || fputs(header, journal->file) >= 0);
}

bool ub_journal_add(ub_journal *journal, const ub_deployment *what, const ub_journal_row *row,
                    ub_error *error)
{
    const ub_layer *layer = &row->layer;
    if (!journal->path || is_stream(journal->path))
        return true;
    return ((journal->file || start(journal)) &&
            fprintf(journal->file, "1,x%016" PRIx64 ",%.17g,%.17g,%.17g,%.17g,%.17g,%d,%d,%s\n",
                    row->inputs, layer->dispatch_us, layer->combine_us, layer->busiest_us,
                    layer->mean_us, layer->deviation_us, what->ranks, what->batch,
                    ub_plan_protocols[what->protocol]) > 0 &&
            fflush(journal->file) == 0) ||
           ub_failed(error, "cannot write %s: %s", journal->path, strerror(errno));
}

void ub_journal_close(ub_journal *journal)
{
    if (journal->file)
        fclose(journal->file);
    free(journal->saved.items);
    *journal = (ub_journal){0};
}
