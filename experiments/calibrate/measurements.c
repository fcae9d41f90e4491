#include "experiments/calibrate/measurements.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "experiments/calibrate/table.h"

const char *const ub_use_names[] = {"fit", "test", "context", NULL};
const char *const ub_run_keys[UB_RUN_KEYS] = {"lanes", "atomic_bytes"};

enum {
    SYSTEM,
    PROTOCOL,
    OP,
    RANKS,
    TOKENS,
    HIDDEN,
    TOPK,
    EXPERTS,
    DTYPE,
    ROUTING,
    LATENCY,
    USE,
    SOURCE,
    BASELINE,
    GAIN,
    MEAN_OF,
    COUNT_LANES
};
static const ub_table_column columns[] = {
    {"system", UB_TEXT_COLUMN, NULL},
    {"protocol", UB_TEXT_COLUMN, NULL},
    {"op", UB_TEXT_COLUMN, NULL},
    {"ranks", UB_WHOLE_COLUMN, NULL},
    {"tokens", UB_WHOLE_COLUMN, NULL},
    {"hidden", UB_WHOLE_COLUMN, NULL},
    {"topk", UB_WHOLE_COLUMN, NULL},
    {"experts", UB_WHOLE_COLUMN, NULL},
    {"dtype", UB_TEXT_COLUMN, NULL},
    {"routing", UB_TEXT_COLUMN, NULL},
    {"latency_us", UB_REAL_COLUMN, "us"},
    {"use", UB_TEXT_COLUMN, NULL},
    {"source", UB_TEXT_COLUMN, NULL},
    {"baseline", UB_TEXT_COLUMN, NULL},
    {"gain_percent", UB_REAL_COLUMN, "percent"},
    {"mean_of", UB_TEXT_COLUMN, NULL},
    {"count_lanes", UB_WHOLE_COLUMN, NULL},
    {0},
};

enum { MOST = 1 << 24, MOST_ROWS = 10000, MOST_STEPS = 8 };

static bool choose(const char *const *cells, int column, const char *const *names, int *choice,
                   ub_error *error)
{
    char list[64] = "";
    for (*choice = 0; names[*choice]; ++*choice) {
        if (strcasecmp(cells[column], names[*choice]) == 0)
            return true;
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", *choice ? ", " : "",
                 names[*choice]);
    }
    return ub_bad_input(error, "%s must be one of %s, not '%.40s'", columns[column].name, list,
                        cells[column]);
}

static bool keep(const char *const *cells, int column, char *text, size_t size, ub_error *error)
{
    return (size_t)snprintf(text, size, "%s", cells[column]) < size ||
           ub_bad_input(error, "%s is over %zu bytes long", columns[column].name, size - 1);
}

static void lower(char *text)
{
    for (; *text; text++)
        *text = (char)tolower((unsigned char)*text);
}

static bool read_as_run(const char *source, int *as_run, ub_error *error)
{
    static const char *const labels[UB_RUN_KEYS] = {"; lanes ", "; atomic bytes "};
    for (int i = 0; i < UB_RUN_KEYS && strstr(source, "ubep bench") == source; i++) {
        const char *found = strstr(source, labels[i]);
        if (!found)
            continue;
        char number[32];
        found += strlen(labels[i]);
        snprintf(number, sizeof number, "%.*s", (int)strcspn(found, ";\t\r\n"), found);
        if (!ub_cell_whole(ub_run_keys[i], number, 1, MOST, as_run + i, error))
            return false;
    }
    return true;
}

static bool is_same_mean(const ub_measurement *a, const ub_measurement *b)
{
    return a->mean_of[0] && strcmp(a->mean_of, b->mean_of) == 0 &&
           strcasecmp(a->system, b->system) == 0;
}

static bool check_mean(const ub_measurements *rows, const ub_measurement *row, ub_error *error)
{
    UB_EACH (other, *rows)
        if (is_same_mean(other, row) &&
            (other->measured != row->measured || other->use != row->use ||
             strcmp(other->protocol, row->protocol) != 0 ||
             strcmp(other->baseline, row->baseline) != 0))
            return ub_bad_input(error,
                                "line %d has the mean '%s' too, with another gain, use or preset",
                                other->line, row->mean_of);
    return true;
}

static bool read_value(const char *const *cells, ub_measurement *row, ub_error *error)
{
    if (!cells[GAIN][0] && !cells[BASELINE][0] && !cells[MEAN_OF][0])
        return ub_cell_number(columns[LATENCY].name, cells[LATENCY], 1e-3, 1e9, &row->measured,
                              error);
    if (cells[LATENCY][0])
        return ub_bad_input(error, "a row with a baseline, a gain or a mean has no latency_us");
    if (!ub_cell_filled(columns[BASELINE].name, cells[BASELINE], error) ||
        !keep(cells, BASELINE, row->baseline, sizeof row->baseline, error) ||
        !keep(cells, MEAN_OF, row->mean_of, sizeof row->mean_of, error) ||
        !ub_cell_number(columns[GAIN].name, cells[GAIN], -99, 1e4, &row->measured, error))
        return false;
    lower(row->baseline);
    row->measured = 1 + row->measured / 100;
    return true;
}

/* Of a library that no preset is near. It need not give its shape either. */
static bool is_bare_context(const char *const *cells)
{
    return !cells[PROTOCOL][0] && strcasecmp(cells[USE], ub_use_names[UB_USE_CONTEXT]) == 0;
}

static bool read_row(void *context, const char *const *cells, int line, ub_error *error)
{
    static const char *const operations[] = {"dispatch", "combine", NULL};
    ub_measurements *rows = context;
    ub_measurement row = {.line = line};
    if (is_bare_context(cells))
        return true;
    int *const wholes[] = {&row.ranks, &row.tokens, &row.hidden, &row.topk, &row.experts};
    for (int i = RANKS; i <= EXPERTS; i++)
        if (!ub_cell_whole(columns[i].name, cells[i], 1, MOST, wholes[i - RANKS], error))
            return false;
    if (!ub_cell_filled(columns[SYSTEM].name, cells[SYSTEM], error) ||
        !keep(cells, SYSTEM, row.system, sizeof row.system, error) ||
        !keep(cells, PROTOCOL, row.protocol, sizeof row.protocol, error) ||
        !keep(cells, ROUTING, row.routing, sizeof row.routing, error) ||
        !choose(cells, OP, operations, &row.operation, error) ||
        !choose(cells, DTYPE, ub_dtype_names, &row.dtype, error) ||
        !choose(cells, USE, ub_use_names, &row.use, error) || !read_value(cells, &row, error) ||
        !check_mean(rows, &row, error) ||
        (cells[COUNT_LANES][0] && !ub_cell_whole(columns[COUNT_LANES].name, cells[COUNT_LANES], 1,
                                                 UB_MAX_LANES, &row.count_lanes, error)) ||
        !read_as_run(cells[SOURCE], row.as_run, error))
        return false;
    if (row.operation == UB_COMBINE && row.dtype != UB_DTYPE_BF16)
        return ub_bad_input(error, "a combine is bf16, not %s", ub_dtype_names[row.dtype]);
    row.is_from_bench = strstr(cells[SOURCE], "ubep bench") == cells[SOURCE];
    row.has_switches = row.is_from_bench && strstr(cells[SOURCE], "; switches");
    lower(row.protocol);
    if (strcasecmp(row.routing, "uniform") == 0 || strcasecmp(row.routing, "balanced") == 0)
        lower(row.routing); /* any other may be a path */
    snprintf(row.source, sizeof row.source, "%s", cells[SOURCE]);
    if (rows->count == MOST_ROWS || !UB_LIST_RESERVE(*rows, 1))
        return ub_bad_input(error, "there are over %d rows", MOST_ROWS);
    rows->items[rows->count++] = row;
    return true;
}

bool ub_measurements_load(ub_measurements *rows, const char *path, const char *ignored,
                          ub_error *error)
{
    ub_table_reader reader = {
        columns, SOURCE, read_row, rows, "for times per output token, give --tpot", ignored};
    *rows = (ub_measurements){0};
    for (const char *const *text = ub_published_calls; !path && *text; text++)
        if (!ub_table_parse(&reader, *text, strlen(*text), error))
            return false;
    if (!path)
        return true;
    if (ub_table_load(&reader, path, error) &&
        (rows->count || ub_bad_input(error, "it has no rows")))
        return true;
    ub_error_prefix(error, "%.400s", path);
    return false;
}

ub_case ub_case_of(const ub_measurement *row, const ub_system_choice *system, int tokens)
{
    bool varies = strcmp(row->routing, "balanced") != 0;
    int64_t steps = varies ? tokens / ((int64_t)row->ranks * row->tokens) : 1;
    ub_case what = {
        .system = system,
        .protocol = row->protocol,
        .routing = row->routing,
        .ranks = row->ranks,
        .tokens = row->tokens,
        .hidden = row->hidden,
        .topk = row->topk,
        .experts = row->experts,
        .dtype = row->dtype,
        .steps = steps < 1            ? 1
                 : steps < MOST_STEPS ? (int)steps
                                      : MOST_STEPS,
        .switches = UB_NO_SWITCHES,
        .is_prequantised = row->is_from_bench,
    };
    what.switches.count_lanes = row->count_lanes ? row->count_lanes : UB_UNSET;
    return what;
}

typedef struct {
    ub_system_choice choice;
    char settings[UB_RUN_KEYS][32];
} row_system;

static ub_case case_as_run(const ub_measurement *row, const ub_system_choice *system, int tokens,
                           row_system *room)
{
    room->choice = *system;
    for (int i = 0; i < UB_RUN_KEYS; i++) {
        if (!row->as_run[i])
            continue;
        snprintf(room->settings[i], sizeof room->settings[i], "%s=%d", ub_run_keys[i],
                 row->as_run[i]);
        room->choice.settings[room->choice.setting_count++] = room->settings[i];
    }
    return ub_case_of(row, &room->choice, tokens);
}

static ub_measurement baseline_of(ub_measurement row)
{
    memcpy(row.protocol, row.baseline, sizeof row.protocol);
    row.count_lanes = 0;
    return row;
}

bool ub_measurement_check(const ub_measurement *row, const ub_system_choice *system,
                          ub_error *error)
{
    row_system room;
    ub_case what = case_as_run(row, system, 1, &room);
    if (!ub_case_check(&what, error))
        return false;
    ub_measurement baseline = baseline_of(*row);
    what = case_as_run(&baseline, system, 1, &room);
    return !ub_is_gain(row) || ub_case_check(&what, error);
}

/* A combine's time does not depend on the type of its dispatch. */
static bool serves(const ub_measurement *lead, const ub_measurement *row)
{
    return lead->ranks == row->ranks && lead->tokens == row->tokens &&
           lead->hidden == row->hidden && lead->topk == row->topk &&
           lead->experts == row->experts && lead->count_lanes == row->count_lanes &&
           lead->is_from_bench == row->is_from_bench &&
           (lead->dtype == row->dtype || row->operation == UB_COMBINE) &&
           memcmp(lead->as_run, row->as_run, sizeof row->as_run) == 0 &&
           strcmp(lead->protocol, row->protocol) == 0 && strcmp(lead->routing, row->routing) == 0;
}

/* Returns how many cases the rows need. `leads` gets the row that each is made from. */
static int list_cases(const ub_measurement *rows, int count, int *leads, int *case_of)
{
    int listed = 0;
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        for (int i = 0; i < count; i++) {
            if (rows[i].operation != operation || !rows[i].protocol[0])
                continue;
            for (case_of[i] = 0;
                 case_of[i] < listed && !serves(rows + leads[case_of[i]], rows + i);)
                case_of[i]++;
            if (case_of[i] == listed)
                leads[listed++] = i;
        }
    return listed;
}

bool ub_measurements_simulate(const ub_predictor *predictor, const ub_measurement *rows, int count,
                              const ub_system_choice *systems, int system_count, int tokens,
                              double *times_us, ub_error *error)
{
    int call_count = UB_TIMES_A_ROW * count;
    size_t most = (size_t)call_count * system_count + 1;
    ub_measurement *calls = calloc((size_t)call_count + 1, sizeof *calls);
    ub_case *cases = calloc(most, sizeof *cases);
    row_system *rooms = calloc(most, sizeof *rooms);
    ub_prediction *predictions = calloc(most, sizeof *predictions);
    int *leads = calloc(most, sizeof *leads), *case_of = calloc(most, sizeof *case_of);
    bool ok = (calls && cases && rooms && predictions && leads && case_of) ||
              ub_failed(error, "out of memory");
    for (int i = 0; ok && i < call_count; i++)
        calls[i] =
            i % UB_TIMES_A_ROW ? baseline_of(rows[i / UB_TIMES_A_ROW]) : rows[i / UB_TIMES_A_ROW];
    int each = ok && system_count ? list_cases(calls, call_count, leads, case_of) : 0;
    for (int i = 0; i < each * system_count; i++)
        cases[i] = case_as_run(calls + leads[i % each], systems + i / each, tokens, rooms + i);
    ok = ok && ub_predict(predictor, cases, each * system_count, predictions, error);
    for (int i = 0; ok && i < call_count * system_count; i++) {
        const ub_measurement *call = calls + i % call_count;
        const ub_prediction *made =
            predictions + (size_t)(i / call_count) * each + case_of[i % call_count];
        times_us[i] = call->protocol[0] ? made->operations[call->operation].mean : 0;
    }
    free(calls);
    free(cases);
    free(rooms);
    free(predictions);
    free(leads);
    free(case_of);
    return ok;
}

bool ub_is_further_point(const ub_measurement *rows, int index)
{
    for (int i = 0; i < index && rows[index].mean_of[0]; i++)
        if (is_same_mean(rows + i, rows + index))
            return true;
    return false;
}

double ub_simulated_value(const ub_measurement *rows, int count, int index, const double *times_us)
{
    if (!ub_is_gain(rows + index))
        return times_us[(size_t)UB_TIMES_A_ROW * index];
    double sum = 0;
    int points = 0;
    for (int i = 0; i < count; i++, times_us += UB_TIMES_A_ROW) {
        bool is_point = i == index || is_same_mean(rows + i, rows + index);
        sum += is_point ? times_us[1] / times_us[0] : 0;
        points += is_point;
    }
    return sum / points;
}
