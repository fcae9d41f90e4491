/* Reads back the rows that an interrupted replay or sweep left in its CSV. */
#include <errno.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "cli/replay/csv.h"
#include "cli/replay/setting.h"
#include "io/csv.h"
#include "io/input.h"
#include "io/replace.h"

enum { MOST_MIB = 2047 };

typedef struct {
    ub_data_row sample; /* of its rows, for the columns that they all share */
    bool *has_row;      /* for each call */
} replay_rows;

typedef struct {
    ub_combinations *all;
    replay_rows *rows; /* of each replay */
    ub_error *error;
    const char *text;
    size_t whole_bytes; /* of the text, up to the end of the last row taken */
    ub_data_row names;
    int *places; /* of each of `names` in the file */
    const ub_csv_record *found;
    bool *has_row; /* for each call of all replays */
    int taken;
    bool is_as_written; /* so that rows can be added to it */
} resume_reader;

static int column_of(const resume_reader *self, const char *name)
{
    for (uint32_t i = 0; i < self->names.fields.count; i++)
        if (strcmp(self->names.fields.items[i].name, name) == 0)
            return (int)i;
    return -1;
}

/* "" if the row, or this command, has no such column. */
static const char *cell_of(const resume_reader *self, const char *name)
{
    int column = column_of(self, name);
    return column >= 0 ? ub_csv_cell(self->found, (uint32_t)self->places[column]) : "";
}

/* Whether the found row has the very bytes that the replay would write for `round`, or for its
 * heading. */
static bool is_as_written(const resume_reader *self, const ub_replay *replay,
                          const ub_protocol_result *protocol, const ub_round_result *round)
{
    char *line = NULL;
    size_t bytes;
    ub_error ignored; /* for want of memory, the file is only written again */
    FILE *memory = open_memstream(&line, &bytes);
    if (!memory)
        return false;
    bool is_printed = ub_print_call(memory, self->all, replay, protocol, round, &ignored);
    bool is_same = fclose(memory) == 0 && is_printed &&
                   self->found->end_byte - self->whole_bytes == bytes &&
                   memcmp(self->text + self->whole_bytes, line, bytes) == 0;
    free(line);
    return is_same;
}

/* With a decimal point or comma; NAN for anything else. */
static double number_in(const char *cell)
{
    char text[64], *end;
    snprintf(text, sizeof text, "%s", cell);
    char *comma = strchr(text, ',');
    if (comma)
        *comma = '.';
    double value = strtod(text, &end);
    return end != text && !*end && isfinite(value) ? value : NAN;
}

/* A spreadsheet writes TRUE for true, and 2.5 for 2.500000. An apostrophe keeps text from being
 * taken for a formula. */
static bool says_the_same(const char *found, const ub_datum *wanted)
{
    double value = number_in(wanted->text);
    return strcmp(found, wanted->text) == 0 ||
           (wanted->kind == UB_DATUM_TEXT && *found == '\'' &&
            strcmp(found + 1, wanted->text) == 0) ||
           (wanted->kind == UB_DATUM_BOOL && strcasecmp(found, wanted->text) == 0) ||
           (value == number_in(found) && value < 0x1p53);
}

static bool matches(const resume_reader *self, const ub_data_row *row, ub_error *error)
{
    if (row->is_out_of_memory)
        return ub_failed(error, "out of memory");
    for (uint32_t i = 0; i < row->fields.count; i++) {
        const ub_datum *wanted = row->fields.items + i;
        const char *name = wanted->name,
                   *found = ub_csv_cell(self->found, (uint32_t)self->places[i]);
        if (strstr(name, "_us") && *wanted->text && isnan(number_in(found)))
            return ub_bad_input(error, "its %s is '%.80s', which is no time", name, found);
        if (!says_the_same(found, wanted))
            return strcmp(name, "inputs") == 0
                       ? ub_bad_input(error, "it came from another trace, placement or system "
                                             "file, or from a release that timed it otherwise")
                       : ub_bad_input(error, "its %s is %.80s, and this command's is %.80s", name,
                                      *found ? found : "empty", wanted->text);
    }
    return self->found->cells.count <= row->fields.count ||
           ub_bad_input(error, "it has more cells than the heading");
}

/* 0 for a cell that is absent or no time; the row then fails to match. */
static double number(const resume_reader *self, const char *operation, const char *part,
                     const char *unit)
{
    char name[64];
    snprintf(name, sizeof name, "%s_%s%s", operation, part, unit);
    return fmax(number_in(cell_of(self, name)), 0);
}

static void read_times(const resume_reader *self, int ranks, ub_round_result *round)
{
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        const char *name = ub_operation_names[operation];
        ub_measure *measure = round->operations + operation;
        measure->time_us = number(self, name, "us", "");
        measure->floor_us = number(self, name, "floor", "_us");
        measure->slowest_rank = (int)fmin(number(self, name, "slowest_rank", ""), ranks - 1);
        for (int phase = 0; phase < UB_PHASES; phase++)
            measure->phase_us[phase] = number(self, name, ub_phase_names[phase], "_us");
        round->healthy_us[operation] = number(self, name, "without_faults", "_us");
    }
}

/* A spreadsheet saves numbers as it shows them. Rounded, the phases no longer add up to the time.
 */
static bool check_sums(const ub_round_result *round, ub_error *error)
{
    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        const ub_measure *measure = round->operations + operation;
        double sum_us = 0;
        for (int phase = 0; phase < UB_PHASES; phase++)
            sum_us += measure->phase_us[phase];
        if (fabs(sum_us - measure->time_us) > UB_PHASES * 1e-6)
            return ub_bad_input(error,
                                "its %s_us is %.6f, but the phases add up to %.6f; the times were "
                                "rounded or changed",
                                ub_operation_names[operation], measure->time_us, sum_us);
    }
    return true;
}

static bool is_row_of(const resume_reader *self, const replay_rows *rows)
{
    static const char *const keys[] = {"system", "system_file", "ranks", "tokens", "placement"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        int column = column_of(self, keys[i]);
        if (column >= 0 &&
            !says_the_same(cell_of(self, keys[i]), rows->sample.fields.items + column))
            return false;
    }
    return true;
}

/* Its place, or -1. A lone replay takes any row, and can then say which cell differs. */
static int find_replay(const resume_reader *self)
{
    for (int i = 0; i < self->all->replay_count; i++)
        if (self->all->replay_count == 1 || is_row_of(self, self->rows + i))
            return i;
    return -1;
}

/* The first call without a row that has this row's protocol, layer and step; or -1. */
static int find_call(const resume_reader *self, const ub_replay *replay, const bool *has_row)
{
    const ub_workload *work = &replay->workload;
    double layer = number_in(cell_of(self, "layer")), step = number_in(cell_of(self, "step"));
    for (int i = 0; i < replay->protocol_count && step >= 0 && step < work->steps; i++)
        for (int place = 0; place < work->layer_count; place++) {
            int call = i * replay->calls + place * work->steps + (int)step;
            if (work->layers[place] == layer && !has_row[call] &&
                strcmp(replay->protocols[i].name, cell_of(self, "protocol")) == 0)
                return call;
        }
    return -1;
}

static bool take_row(resume_reader *self, ub_error *error)
{
    int index = find_replay(self);
    if (index < 0)
        return ub_bad_input(error,
                            "this command has no combination of system '%.80s', ranks '%.20s', "
                            "tokens '%.20s' and placement '%.200s'",
                            cell_of(self, "system"), cell_of(self, "ranks"),
                            cell_of(self, "tokens"), cell_of(self, "placement"));
    ub_replay *replay = self->all->replays + index;
    const ub_workload *work = &replay->workload;
    bool *has_row = self->rows[index].has_row;
    int call = find_call(self, replay, has_row), own = call % replay->calls;
    if (call < 0)
        return ub_bad_input(error,
                            "this command makes no further row for protocol '%.40s', layer '%.20s' "
                            "and step '%.20s'",
                            cell_of(self, "protocol"), cell_of(self, "layer"),
                            cell_of(self, "step"));
    ub_round_result *round = replay->saved + call;
    *round = (ub_round_result){.layer = work->layers[own / work->steps], .step = own % work->steps};
    read_times(self, replay->machine.ranks, round);
    const ub_protocol_result *protocol = replay->protocols + call / replay->calls;
    if (!ub_digest_call(replay, protocol, round->layer, round->step, &round->inputs, error))
        return false;
    ub_data_row wanted = ub_call_row(self->all, replay, protocol, round);
    bool ok = matches(self, &wanted, error),
         is_unchanged = is_as_written(self, replay, protocol, round);
    ub_data_row_free(&wanted);
    if (!ok || (!is_unchanged && !check_sums(round, error)))
        return false;
    self->is_as_written &= is_unchanged && has_row + call == self->has_row + self->taken;
    has_row[call] = true;
    self->taken++;
    replay->saved_count++;
    return true;
}

static int place_in(const ub_csv_record *heading, const char *name)
{
    for (uint32_t i = 0; i < heading->cells.count; i++)
        if (strcmp(ub_csv_cell(heading, i), name) == 0)
            return (int)i;
    return -1;
}

/* A column of the user's own is refused, since writing the file again would lose it. */
static bool take_heading(resume_reader *self, ub_error *error)
{
    const ub_csv_record *found = self->found;
    for (uint32_t i = 0; i < self->names.fields.count; i++)
        if ((self->places[i] = place_in(found, self->names.fields.items[i].name)) < 0)
            return ub_bad_input(error, "it has no column %s, which this command writes",
                                self->names.fields.items[i].name);
    for (uint32_t i = 0; i < found->cells.count; i++) {
        const char *name = ub_csv_cell(found, i);
        if (column_of(self, name) < 0 || place_in(found, name) != (int)i)
            return ub_bad_input(error, "it has a column '%.80s' that this command does not write",
                                name);
    }
    self->is_as_written =
        is_as_written(self, self->all->replays, self->all->replays->protocols, NULL);
    return true;
}

static bool take_record(void *context, const ub_csv_record *record)
{
    resume_reader *self = context;
    bool is_heading = self->whole_bytes == 0;
    if (is_heading && place_in(record, "inputs") < 0)
        return ub_bad_input(self->error, "it is no CSV of a replay");
    self->found = record;
    if (!(is_heading ? take_heading : take_row)(self, self->error)) {
        ub_error_prefix(self->error, "line %u", record->line);
        return false;
    }
    self->whole_bytes = record->end_byte;
    return true;
}

static bool parse(resume_reader *self, size_t length, bool is_whole)
{
    char delimiter = self->text[strcspn(self->text, ",;\t")];
    ub_csv_reader reader = {take_record, self, self->error,
                            .delimiter = (char)(delimiter ? delimiter : ',')};
    self->whole_bytes = 0;
    self->taken = 0;
    for (int i = 0; i < self->all->replay_count; i++)
        self->all->replays[i].saved_count = 0;
    memset(self->has_row, 0, (size_t)self->all->calls * sizeof *self->has_row);
    return ub_csv_parse(&reader, self->text, length, is_whole) &&
           (self->whole_bytes > 0 || ub_bad_input(self->error, "it is no CSV of a replay"));
}

static bool check_no_gap(const resume_reader *self, ub_error *error)
{
    const ub_replay *replay = self->all->replays;
    int call = 0;
    while (call < self->taken && self->has_row[call])
        call++;
    if (call == self->taken)
        return true;
    for (; call >= ub_total_calls(replay); replay++)
        call -= ub_total_calls(replay);
    const char *label = replay->options.label;
    return ub_bad_input(
        error, "it has later rows, but none for %s%sprotocol %s, layer %d and step %d",
        label ? label : "", label ? ", " : "", replay->protocols[call / replay->calls].name,
        replay->workload.layers[call % replay->calls / replay->workload.steps],
        call % replay->workload.steps);
}

static bool read_rows(resume_reader *self, size_t length, ub_error *error)
{
    /* A kill or a full disk may have cut our own last line short. A spreadsheet's is whole, even
     * with no line end. */
    if (!parse(self, length, false) ||
        (!self->is_as_written && self->whole_bytes < length && !parse(self, length, true)))
        return false;
    return check_no_gap(self, error);
}

static bool write_saved(FILE *out, const void *context, ub_error *error)
{
    const ub_combinations *all = context;
    const ub_replay *replay = all->replays;
    bool ok = ub_print_call(out, all, replay, replay->protocols, NULL, error);
    for (; replay < all->replays + all->replay_count; replay++)
        for (int call = 0; ok && call < replay->saved_count; call++)
            ok = ub_print_call(out, all, replay, replay->protocols + call / replay->calls,
                               replay->saved + call, error);
    return ok;
}

/* False if out of memory. */
static bool open_reader(resume_reader *self)
{
    const ub_combinations *all = self->all;
    self->rows = calloc((size_t)all->replay_count, sizeof *self->rows);
    self->has_row = calloc((size_t)all->calls, sizeof *self->has_row);
    if (!self->rows || !self->has_row)
        return false;
    bool *has_row = self->has_row;
    for (int i = 0; i < all->replay_count; i++) {
        ub_replay *replay = all->replays + i;
        self->rows[i] = (replay_rows){
            ub_call_row(all, replay, replay->protocols, &(ub_round_result){0}), has_row};
        has_row += ub_total_calls(replay);
        replay->saved = calloc((size_t)ub_total_calls(replay), sizeof *replay->saved);
        if (!replay->saved || self->rows[i].sample.is_out_of_memory)
            return false;
    }
    self->names = ub_call_row(all, all->replays, all->replays->protocols, &(ub_round_result){0});
    self->places = calloc(self->names.fields.count, sizeof *self->places);
    return self->places && !self->names.is_out_of_memory;
}

static void close_reader(resume_reader *self)
{
    for (int i = 0; self->rows && i < self->all->replay_count; i++)
        ub_data_row_free(&self->rows[i].sample);
    ub_data_row_free(&self->names);
    free(self->rows);
    free(self->places);
    free(self->has_row);
}

static bool resume_from(ub_combinations *all, const char *path, const char *text, size_t length,
                        off_t *whole_bytes, ub_error *error)
{
    resume_reader self = {.all = all, .error = error, .text = text};
    bool ok = (open_reader(&self) || ub_failed(error, "out of memory")) &&
              read_rows(&self, length, error);
    *whole_bytes = (off_t)self.whole_bytes;
    if (ok && !self.is_as_written) {
        struct stat status;
        ok = ub_replace_file(path, write_saved, all, error) &&
             (stat(path, &status) == 0 || ub_failed(error, "%s", strerror(errno)));
        *whole_bytes = ok ? status.st_size : 0;
    }
    close_reader(&self);
    return ok;
}

bool ub_csv_resume(ub_combinations *all, const char *path, off_t *whole_bytes, ub_error *error)
{
    struct stat status;
    *whole_bytes = 0;
    if (stat(path, &status) != 0 && errno == ENOENT)
        return true;
    FILE *file = stat(path, &status) == 0 && S_ISREG(status.st_mode) ? fopen(path, "re") : NULL;
    if (!file)
        return ub_bad_input(error, "cannot resume from %s: it is no file that can be read", path);
    size_t length;
    char *text = ub_input_read_all(file, MOST_MIB, &length, error);
    fclose(file);
    bool ok = text && (length == 0 || resume_from(all, path, text, length, whole_bytes, error));
    if (!ok)
        ub_error_prefix(error, "cannot resume from %s, which is left as it is", path);
    free(text);
    return ok;
}
