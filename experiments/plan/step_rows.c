#include "experiments/plan/step_rows.h"

#include <math.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "experiments/calibrate/table.h"
#include "experiments/plan/hardware.h"
#include "simmodel/system_keys.h"

enum { SYSTEM, ENGINE, MODEL, WEIGHTS, RANKS, ISL, USE, REQUIRED };
enum { TPOT = REQUIRED, RATE, OSL, BATCH, CHUNK, DRAFTS, ACCEPTANCE, MICROBATCHES };
enum { PROTOCOL = MICROBATCHES + 1, KV, REDUNDANT, LENGTH_SHARE };
static const ub_table_column columns[] = {
    {"system", UB_TEXT_COLUMN, NULL},
    {"engine", UB_TEXT_COLUMN, NULL},
    {"model", UB_TEXT_COLUMN, NULL},
    {"weights", UB_TEXT_COLUMN, NULL},
    {"ranks", UB_WHOLE_COLUMN, NULL},
    {"isl", UB_WHOLE_COLUMN, NULL},
    {"use", UB_TEXT_COLUMN, NULL},
    {"tpot_ms", UB_REAL_COLUMN, "ms"},
    {"tokens_per_s_per_rank", UB_REAL_COLUMN, NULL},
    {"osl", UB_WHOLE_COLUMN, NULL},
    {"batch", UB_WHOLE_COLUMN, NULL},
    {"tokens_per_rank_per_pass", UB_WHOLE_COLUMN, NULL},
    {"drafts", UB_WHOLE_COLUMN, NULL},
    {"acceptance", UB_REAL_COLUMN, "%"},
    {"microbatches", UB_WHOLE_COLUMN, NULL},
    {"protocol", UB_TEXT_COLUMN, NULL},
    {"kv", UB_TEXT_COLUMN, NULL},
    {"redundant", UB_WHOLE_COLUMN, NULL},
    {"mean_length_share", UB_REAL_COLUMN, "%"},
    {0},
};

enum { MOST_ROWS = 10000, MOST_SITES = 128, MOST_MODELS = 32 };

typedef struct {
    ub_step_rows *self;
    const ub_step_rows_options *options;
    ub_engines known;
} reading;

bool ub_is_step_file(const char *path)
{
    ub_error error;
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) /* a pipe is read only once */
        return false;
    for (int column = TPOT; column <= RATE; column++)
        if (ub_table_load(&(ub_table_reader){.columns = columns + column, .required = 1}, path,
                          &error))
            return true;
    return false;
}

/* ---- what a row names */

static bool find_engine(const reading *in, const char *name, int *place, ub_error *error)
{
    static const ub_key key = {"engine", UB_KEY_WORD,       offsetof(ub_serving_engine, name),
                               1,        UB_NAME_BYTES - 1, NULL};
    ub_engines *engines = &in->self->engines;
    const ub_serving_engine *seen = ub_engines_find(engines, name);
    const ub_serving_engine *known = ub_engines_find(&in->known, name);
    *place = seen ? (int)(seen - engines->items) : engines->count;
    if (seen)
        return true;
    if (!known && in->options->only_judges)
        return ub_bad_input(error, "--judge knows no engine '%.64s'; give its file as --engines",
                            name);
    if (*place == UB_MOST_ENGINES)
        return ub_bad_input(error, "there are over %d engines", UB_MOST_ENGINES);
    ub_serving_engine *engine = engines->items + *place;
    *engine = known ? *known : (ub_serving_engine){.protocol = "onesided", .has_8bit_kv = true};
    if (!known && !ub_key_assign(&key, engine, name, error))
        return false;
    engines->count++;
    return true;
}

static bool find_site(const reading *in, const char *system, int engine, const ub_site **site,
                      ub_error *error)
{
    ub_step_rows *self = in->self;
    ub_named_site *named = self->sites, *end = named + self->site_count;
    while (named < end && (named->engine != engine || strcasecmp(named->system, system) != 0))
        named++;
    *site = &named->site;
    if (named < end)
        return true;
    if (self->site_count == MOST_SITES)
        return ub_bad_input(error, "there are over %d pairs of system and engine", MOST_SITES);
    if (in->options->system.name && self->site_count &&
        strcasecmp(system, self->sites->system) != 0)
        return ub_bad_input(error, "--system stands for one system, but the rows are of %s and %s",
                            self->sites->system, system);
    *named = (ub_named_site){.engine = engine, .site.choice = in->options->system};
    ub_system_choice *choice = &named->site.choice;
    snprintf(named->system, sizeof named->system, "%s", system);
    choice->name = choice->name ? choice->name : named->system;
    if (!ub_system_load(&named->site.system, choice->name, choice->settings, choice->setting_count,
                        error))
        return false;
    self->site_count++;
    return true;
}

static bool find_model(ub_step_rows *self, const char *name, ub_served_model **served,
                       ub_error *error)
{
    ub_named_model *named = self->models, *end = named + self->model_count;
    while (named < end && strcmp(named->name, name) != 0)
        named++;
    *served = &named->served;
    if (named < end)
        return true;
    if (self->model_count == MOST_MODELS)
        return ub_bad_input(error, "there are over %d models", MOST_MODELS);
    snprintf(named->name, sizeof named->name, "%s", name);
    if (!ub_served_open(*served, &(ub_workload_options){.model = named->name, .seed = 1},
                        &self->notes, error)) {
        ub_served_close(*served);
        return false;
    }
    self->model_count++;
    return true;
}

static bool take_names(const reading *in, const char *const *cells, ub_step_row *row,
                       ub_error *error)
{
    ub_deployment *what = &row->forecasts->what;
    if (strlen(cells[SYSTEM]) >= UB_TEXT_BYTES || strlen(cells[MODEL]) >= UB_TEXT_BYTES)
        return ub_bad_input(error, "system and model may have %d bytes each", UB_TEXT_BYTES - 1);
    return find_engine(in, cells[ENGINE], &row->engine, error) &&
           find_site(in, cells[SYSTEM], row->engine, &what->site, error) &&
           find_model(in->self, cells[MODEL], &what->served, error);
}

/* ---- a row's numbers. An optional one that is empty keeps its value */

static bool take_whole(const char *const *cells, int column, int least, int most, int *value,
                       ub_error *error)
{
    return (column >= REQUIRED && !cells[column][0]) ||
           ub_cell_whole(columns[column].name, cells[column], least, most, value, error);
}

static bool take_real(const char *const *cells, int column, double least, double most,
                      double *value, ub_error *error)
{
    return !cells[column][0] ||
           ub_cell_number(columns[column].name, cells[column], least, most, value, error);
}

static bool take_name(const char *const *cells, int column, const char *const *names, int *choice,
                      ub_error *error)
{
    return (column >= REQUIRED && !cells[column][0]) ||
           ub_choose_name(columns[column].name, cells[column], names, choice, error);
}

static bool take_decode(const char *const *cells, ub_step_row *row, ub_error *error)
{
    ub_deployment *what = &row->forecasts->what;
    if (!take_real(cells, TPOT, 1e-2, 1e6, &row->measured_ms, error) ||
        !ub_cell_filled(columns[OSL].name, cells[OSL], error) ||
        !ub_cell_filled(columns[BATCH].name, cells[BATCH], error) ||
        !take_whole(cells, BATCH, what->microbatches, UB_MOST_BATCH, &what->batch, error) ||
        !take_whole(cells, DRAFTS, 0, UB_MOST_DRAFTS, &what->drafts, error) ||
        !take_real(cells, ACCEPTANCE, 0, 1, &what->acceptance, error))
        return false;
    return what->drafts == 0 || cells[ACCEPTANCE][0] ||
           ub_bad_input(error,
                        "drafts is %d, so the time depends on how many were accepted; give that "
                        "share in a column named acceptance",
                        what->drafts);
}

static bool take_prefill(const char *const *cells, ub_step_row *row, ub_error *error)
{
    ub_deployment *what = &row->forecasts->what;
    double rate = 0;
    int chunk = UB_USUAL_CHUNK;
    if (!cells[RATE][0] || cells[BATCH][0])
        return ub_bad_input(error,
                            "a row of decode needs its %s, and one of prefill its %s and no %s",
                            columns[TPOT].name, columns[RATE].name, columns[BATCH].name);
    if (!take_real(cells, RATE, 1e-2, 1e9, &rate, error) ||
        !take_whole(cells, CHUNK, UB_LEAST_CHUNK, UB_MOST_CHUNK, &chunk, error))
        return false;
    what->is_prefill = true;
    what->batch = ub_chunk_within(chunk, what->isl);
    row->measured_ms = 1e3 / rate;
    row->forecast_count = cells[MICROBATCHES][0] ? 1 : 2;
    return true;
}

static bool take_deployment(const char *const *cells, ub_step_row *row, ub_error *error)
{
    ub_deployment *what = &row->forecasts->what;
    int redundant = 0;
    double length_share = 1;
    what->microbatches = what->osl = 1;
    what->kv = what->protocol = UB_UNSET; /* until all rows are read */
    if (!take_name(cells, WEIGHTS, ub_format_names, &what->weights, error) ||
        !take_name(cells, KV, ub_kv_names, &what->kv, error) ||
        !take_name(cells, PROTOCOL, ub_preset_names().items, &what->protocol, error) ||
        !take_whole(cells, RANKS, 1, what->site->system.max_ranks, &what->ranks, error) ||
        !take_whole(cells, ISL, 1, UB_MOST_LENGTH, &what->isl, error) ||
        !take_whole(cells, OSL, 1, UB_MOST_LENGTH, &what->osl, error) ||
        !take_whole(cells, MICROBATCHES, 1, 2, &what->microbatches, error) ||
        !take_whole(cells, REDUNDANT, 0, UB_MOST_REDUNDANT, &redundant, error) ||
        !take_real(cells, LENGTH_SHARE, 0.01, 1, &length_share, error))
        return false;
    what->isl = (int)ceil(length_share * what->isl);
    what->osl = (int)ceil(length_share * what->osl);
    what->slots_per_rank = ub_slots_for(what->served, what->ranks, redundant);
    return (cells[TPOT][0] ? take_decode : take_prefill)(cells, row, error) &&
           ub_check_weights(what->served, &what->site->system, what->weights, error);
}

static bool read_row(void *context, const char *const *cells, int line, ub_error *error)
{
    const reading *in = context;
    ub_step_rows *self = in->self;
    ub_step_row row = {.line = line, .forecast_count = 1};
    int engines = self->engines.count, sites = self->site_count;
    for (int i = SYSTEM; i <= MODEL; i++)
        if (!ub_cell_filled(columns[i].name, cells[i], error))
            return false;
    if (!take_name(cells, USE, ub_use_names, &row.use, error))
        return false;
    if (!take_names(in, cells, &row, error) || !take_deployment(cells, &row, error)) {
        if (row.use != UB_USE_CONTEXT)
            return false;
        ub_note(&self->notes, "Context rows are left out where %.*s.",
                (int)strcspn(error->text, ";"), error->text);
        self->engines.count = engines;
        self->site_count = sites;
        return true;
    }
    if (self->rows.count == MOST_ROWS || !UB_LIST_RESERVE(self->rows, 1))
        return ub_bad_input(error, "there are over %d rows", MOST_ROWS);
    self->rows.items[self->rows.count++] = row;
    return true;
}

/* ---- what the rows leave unsaid */

/* The value with the most votes. `usual` wins a tie. */
static int most_stated(const int *votes, int count, int usual)
{
    for (int value = 0; value < count; value++)
        usual = votes[value] > votes[usual] ? value : usual;
    return usual;
}

/* An engine's habits are those that most of its rows state. */
static void settle_habits(ub_step_rows *self, int place)
{
    ub_serving_engine *engine = self->engines.items + place;
    int protocols[UB_PRESET_COUNT] = {0}, kvs[UB_WEIGHT_FORMATS] = {0};
    UB_EACH (row, self->rows) {
        const ub_deployment *what = ub_row_deployment(row);
        if (row->engine != place)
            continue;
        if (what->protocol != UB_UNSET && !ub_nic_of(&what->site->system, what->ranks))
            protocols[what->protocol]++;
        if (what->kv != UB_UNSET)
            kvs[what->kv]++;
    }
    int protocol = most_stated(protocols, UB_PRESET_COUNT, ub_usual_protocol(engine));
    int kv = engine->has_8bit_kv ? UB_FORMAT_FP8 : UB_FORMAT_BF16;
    snprintf(engine->protocol, sizeof engine->protocol, "%s", ub_preset_table[protocol].name);
    engine->has_8bit_kv = most_stated(kvs, UB_WEIGHT_FORMATS, kv) == UB_FORMAT_FP8;
}

static void complete(ub_step_rows *self)
{
    for (int engine = 0; engine < self->engines.count; engine++)
        settle_habits(self, engine);
    ub_step_rows_update_sites(self);
    UB_EACH (row, self->rows) {
        ub_deployment *what = &row->forecasts->what;
        if (what->protocol == UB_UNSET)
            what->protocol = ub_group_protocol(what->site, what->ranks);
        if (what->kv == UB_UNSET)
            what->kv = ub_published_kv(what);
        row->forecasts[1].what = *what;
        row->forecasts[1].what.microbatches = 2;
    }
}

void ub_step_rows_update_sites(ub_step_rows *self)
{
    for (ub_named_site *named = self->sites; named < self->sites + self->site_count; named++)
        named->site.engine = self->engines.items[named->engine];
}

static bool load_table(const ub_step_rows *self, ub_table_reader *reader, const char *path,
                       ub_error *error)
{
    uint32_t before = self->rows.count;
    return ub_table_load(reader, path, error) &&
           (self->rows.count > before ||
            ub_bad_input(error, "it has no rows%s%s", self->notes.count ? ". " : "",
                         self->notes.count ? self->notes.lines[0] : ""));
}

bool ub_step_rows_load(ub_step_rows *self, const ub_step_rows_options *options, ub_error *error)
{
    *self = (ub_step_rows){.sites = calloc(MOST_SITES, sizeof *self->sites),
                           .models = calloc(MOST_MODELS, sizeof *self->models)};
    reading in = {.self = self, .options = options};
    ub_table_reader reader = {columns, REQUIRED, read_row, &in, NULL, options->ignored_columns};
    int own;
    if (!self->sites || !self->models)
        return ub_failed(error, "out of memory");
    if (!ub_engines_load(&in.known, options->engines, &own, error))
        return false;
    for (const char *const *path = options->tables; *path; path++)
        if (!load_table(self, &reader, *path, error)) {
            ub_error_prefix(error, "%.400s", *path);
            return false;
        }
    for (const char *const *text = ub_published_steps; !*options->tables && *text; text++)
        if (!ub_table_parse(&reader, *text, strlen(*text), error)) {
            ub_error_prefix(error, "the published rows");
            return false;
        }
    complete(self);
    return true;
}

void ub_step_rows_close(ub_step_rows *self)
{
    for (int i = 0; i < self->model_count; i++)
        ub_served_close(&self->models[i].served);
    free(self->models);
    free(self->sites);
    free(self->rows.items);
    ub_notes_free(&self->notes);
}
