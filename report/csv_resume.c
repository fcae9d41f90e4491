#include "report/csv_resume.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "experiments/digest.h"
#include "report/report.h"

enum { MOST_LINE_BYTES = 1 << 16, MOST_COLUMNS = 128 };

/* The cells keep their quotes, since they are only compared with what would be written. */
typedef struct {
    char text[MOST_LINE_BYTES];
    const char *cells[MOST_COLUMNS];
    int count;
} line;

typedef struct {
    ub_replay *replay;
    line names, found, wanted;
} reader;

/* False at the end of the file, which a kill or a full disk may have left within a line. */
static bool read_line(line *out, FILE *file)
{
    bool is_quoted = false;
    out->cells[0] = out->text;
    out->count = 1;
    for (int used = 0, c; (c = getc_unlocked(file)) != EOF;) {
        is_quoted ^= c == '"';
        bool is_full = used == MOST_LINE_BYTES - 1 || out->count == MOST_COLUMNS;
        bool ends_line = is_full || (c == '\n' && !is_quoted), ends_cell = c == ',' && !is_quoted;
        out->text[used++] = (char)(ends_line || ends_cell ? '\0' : c);
        if (ends_line)
            return true;
        if (ends_cell)
            out->cells[out->count++] = out->text + used;
    }
    return false;
}

/* The line that the replay would write for `round`, or its header. */
static bool render(line *out, const ub_replay *replay, const ub_protocol_result *protocol,
                   const ub_round_result *round, ub_error *error)
{
    FILE *file = fmemopen(NULL, MOST_LINE_BYTES, "w+");
    if (!file)
        return ub_failed(error, "out of memory");
    round ? ub_csv_row(file, replay, protocol, round) : ub_csv_begin(file, replay);
    rewind(file);
    read_line(out, file);
    fclose(file);
    return true;
}

static bool matches(const reader *self, const line *wanted, ub_error *error)
{
    const line *found = &self->found;
    for (int i = 0; i < wanted->count && i < found->count; i++)
        if (strcmp(found->cells[i], wanted->cells[i]) != 0)
            return strcmp(self->names.cells[i], "inputs") == 0
                       ? ub_bad_input(error, "it came from another trace, placement or system file")
                       : ub_bad_input(error, "its %s is %.80s, and this command's is %.80s",
                                      wanted == &self->names ? "column" : self->names.cells[i],
                                      found->cells[i], wanted->cells[i]);
    return found->count == wanted->count ||
           ub_bad_input(error, "it has %d columns, and this command writes %d", found->count,
                        wanted->count);
}

/* 0 for a cell that is absent or no time; the row then fails to match. */
static double number(const reader *self, const char *operation, const char *part, const char *unit)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s%s", operation, part, unit);
    for (int i = 0; i < self->names.count && i < self->found.count; i++)
        if (strcmp(self->names.cells[i], name) == 0) {
            double value = strtod(self->found.cells[i], NULL);
            return isfinite(value) && value > 0 ? value : 0;
        }
    return 0;
}

static void read_times(const reader *self, ub_round_result *round)
{
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        const char *name = ub_operation_names[operation];
        ub_measure *measure = round->operations + operation;
        measure->time_us = number(self, name, "us", "");
        measure->floor_us = number(self, name, "floor", "_us");
        measure->slowest_rank =
            (int)fmin(number(self, name, "slowest_rank", ""), self->replay->machine.ranks - 1);
        for (int phase = 0; phase < UB_PHASES; phase++)
            measure->phase_us[phase] = number(self, name, ub_phase_names[phase], "_us");
        round->healthy_us[operation] = number(self, name, "without_faults", "_us");
    }
}

static bool take_row(reader *self, ub_error *error)
{
    ub_replay *replay = self->replay;
    const ub_workload *work = &replay->workload;
    int row = replay->saved_count, call = row % replay->calls;
    if (row == replay->protocol_count * replay->calls)
        return ub_bad_input(error, "this command makes only %d rows", row);
    ub_round_result *round = replay->saved + row;
    *round =
        (ub_round_result){.layer = work->layers[call / work->steps], .step = call % work->steps};
    read_times(self, round);
    if (!ub_digest_call(replay, round->layer, round->step, &round->inputs, error) ||
        !render(&self->wanted, replay, replay->protocols + row / replay->calls, round, error) ||
        !matches(self, &self->wanted, error))
        return false;
    replay->saved_count++;
    return true;
}

static bool read_rows(reader *self, FILE *file, off_t *whole_bytes, ub_error *error)
{
    if (!render(&self->names, self->replay, NULL, NULL, error))
        return false;
    int lines = 0;
    for (; read_line(&self->found, file); lines++, *whole_bytes = ftello(file))
        if (!(lines ? take_row(self, error) : matches(self, &self->names, error))) {
            ub_error_prefix(error, "line %d", lines + 1);
            return false;
        }
    if (ferror(file))
        return ub_failed(error, "cannot read it: %s", strerror(errno));
    /* The header is written in one piece. */
    return lines > 0 || ftello(file) == 0 || ub_bad_input(error, "it is no CSV of a replay");
}

bool ub_csv_resume(ub_replay *replay, const char *path, off_t *whole_bytes, ub_error *error)
{
    struct stat status;
    *whole_bytes = 0;
    if (stat(path, &status) != 0 && errno == ENOENT)
        return true;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return ub_bad_input(error, "cannot resume from %s: it is no file that can be read", path);
    reader *self = calloc(1, sizeof *self);
    replay->saved = calloc((size_t)replay->protocol_count * replay->calls, sizeof *replay->saved);
    bool ok = (self && replay->saved) || ub_failed(error, "out of memory");
    if (ok) {
        self->replay = replay;
        ok = read_rows(self, file, whole_bytes, error);
    }
    if (!ok)
        ub_error_prefix(error, "cannot resume from %s, which is left as it is", path);
    free(self);
    fclose(file);
    return ok;
}
