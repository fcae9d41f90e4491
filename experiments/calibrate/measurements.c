#include "experiments/calibrate/measurements.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "experiments/calibrate/table.h"

const char *const ub_use_names[] = {"fit", "test", "context", NULL};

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
    SOURCE
};
static const char *const columns[] = {"system",     "protocol", "op",      "ranks", "tokens",
                                      "hidden",     "topk",     "experts", "dtype", "routing",
                                      "latency_us", "use",      "source",  NULL};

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
    return ub_bad_input(error, "%s must be one of %s, not '%.40s'", columns[column], list,
                        cells[column]);
}

static bool keep(const char *const *cells, int column, char *text, size_t size, ub_error *error)
{
    return (size_t)snprintf(text, size, "%s", cells[column]) < size ||
           ub_bad_input(error, "%s is over %zu bytes long", columns[column], size - 1);
}

static bool read_row(void *context, const char *const *cells, int line, ub_error *error)
{
    static const char *const operations[] = {"dispatch", "combine", NULL};
    ub_measurements *rows = context;
    ub_measurement row = {.line = line};
    int *const wholes[] = {&row.ranks, &row.tokens, &row.hidden, &row.topk, &row.experts};
    for (int i = RANKS; i <= EXPERTS; i++)
        if (!ub_cell_whole(columns[i], cells[i], 1, MOST, wholes[i - RANKS], error))
            return false;
    if (!keep(cells, SYSTEM, row.system, sizeof row.system, error) ||
        !keep(cells, PROTOCOL, row.protocol, sizeof row.protocol, error) ||
        !keep(cells, ROUTING, row.routing, sizeof row.routing, error) ||
        !choose(cells, OP, operations, &row.operation, error) ||
        !choose(cells, DTYPE, ub_dtype_names, &row.dtype, error) ||
        !choose(cells, USE, ub_use_names, &row.use, error) ||
        !ub_cell_number(columns[LATENCY], cells[LATENCY], 1e-3, 1e9, &row.measured_us, error))
        return false;
    if (row.operation == UB_COMBINE && row.dtype != UB_DTYPE_BF16)
        return ub_bad_input(error, "a combine is bf16, not %s", ub_dtype_names[row.dtype]);
    for (char *c = row.protocol; *c; c++)
        *c = (char)tolower((unsigned char)*c);
    snprintf(row.source, sizeof row.source, "%s", cells[SOURCE]);
    if (rows->count == MOST_ROWS || !UB_LIST_RESERVE(*rows, 1))
        return ub_bad_input(error, "there are over %d rows", MOST_ROWS);
    rows->items[rows->count++] = row;
    return true;
}

bool ub_measurements_load(ub_measurements *rows, const char *path, ub_error *error)
{
    ub_table_reader reader = {columns, SOURCE, read_row, rows};
    *rows = (ub_measurements){0};
    if (!path)
        return ub_table_parse(&reader, ub_published_alltoall, strlen(ub_published_alltoall), error);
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
    return (ub_case){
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
    };
}

/* A combine's time does not depend on the type of its dispatch. */
static bool serves(const ub_case *what, const ub_measurement *row)
{
    return what->ranks == row->ranks && what->tokens == row->tokens &&
           what->hidden == row->hidden && what->topk == row->topk &&
           what->experts == row->experts &&
           (what->dtype == row->dtype || row->operation == UB_COMBINE) &&
           strcmp(what->protocol, row->protocol) == 0 && strcmp(what->routing, row->routing) == 0;
}

/* Returns how many cases the rows need. */
static int list_cases(const ub_measurement *rows, int count, int tokens, ub_case *cases,
                      int *case_of)
{
    int listed = 0;
    for (int operation = 0; operation < UB_OPERATIONS; operation++)
        for (int i = 0; i < count; i++) {
            if (rows[i].operation != operation)
                continue;
            for (case_of[i] = 0; case_of[i] < listed && !serves(cases + case_of[i], rows + i);)
                case_of[i]++;
            if (case_of[i] == listed)
                cases[listed++] = ub_case_of(rows + i, NULL, tokens);
        }
    return listed;
}

bool ub_measurements_simulate(const ub_predictor *predictor, const ub_measurement *rows, int count,
                              const ub_system_choice *systems, int system_count, int tokens,
                              double *times_us, ub_error *error)
{
    size_t most = (size_t)count * system_count + 1;
    ub_case *cases = calloc(most, sizeof *cases);
    ub_prediction *predictions = calloc(most, sizeof *predictions);
    int *case_of = calloc(most, sizeof *case_of);
    bool ok = (cases && predictions && case_of) || ub_failed(error, "out of memory");
    int each = ok ? list_cases(rows, count, tokens, cases, case_of) : 0;
    for (int i = 0; i < each * system_count; i++) {
        cases[i] = cases[i % each];
        cases[i].system = systems + i / each;
    }
    ok = ok && ub_predict(predictor, cases, each * system_count, predictions, error);
    for (int i = 0; ok && i < count * system_count; i++)
        times_us[i] = predictions[i / count * each + case_of[i % count]]
                          .operations[rows[i % count].operation]
                          .mean;
    free(cases);
    free(predictions);
    free(case_of);
    return ok;
}
