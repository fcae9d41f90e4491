#include "experiments/plan/engine_fit.h"

#include <gsl/gsl_fit.h>
#include <gsl/gsl_linalg.h>
#include <gsl/gsl_sort.h>
#include <math.h>
#include <string.h>

/* ---- the fit: each row's layer is simulated once, and an engine's overheads follow ---- */

enum { OVERHEADS = 6, ROUNDS = 6, MOST_PREFILL_ROWS = 100000 };

/* The form that predicted left-out fit rows best. */
static const double serial_share = 1;
enum { SATURATION_TOKENS = 1024 };

/* A row's noise, and a weak pull that settles what few rows leave open. It is towards what the fit
 * rows of all NVIDIA engines give together. The order is that of ub_overheads. */
static const double noise = 0.03;
static const double usual[OVERHEADS] = {80, 6, 0.45, 1700, 0, 3.5};
static const double doubt[OVERHEADS] = {25, 4, 0.25, 700, 0.5, 1};

/* One engine's fit rows, but for those that are left out. */
typedef struct {
    ub_step_rows *self;
    int engine;
    const bool *is_left_out; /* of each row, or NULL */
} fitting;

static bool shapes(const fitting *in, const ub_step_row *row)
{
    return row->engine == in->engine && row->use == UB_USE_FIT &&
           !(in->is_left_out && in->is_left_out[row - in->self->rows.items]);
}

/* The overheads are kept as so many doubts from the usual values. */
static void set_overheads(const fitting *in, const double *at)
{
    double values[OVERHEADS];
    for (int i = 0; i < OVERHEADS; i++)
        values[i] = usual[i] + doubt[i] * at[i];
    in->self->engines.items[in->engine].overheads =
        (ub_overheads){fmax(values[0], 0), fmax(values[1], 0), values[2],
                       fmax(values[3], 0), values[4],          fmax(values[5], 0)};
    ub_step_rows_update_sites(in->self);
}

/* It leaves the row's faster forecast first. */
static double model_row(ub_step_row *row)
{
    for (ub_forecast *each = row->forecasts; each < row->forecasts + row->forecast_count; each++)
        each->step = ub_step_of(&each->what, &each->layer, 1);
    ub_forecast first = row->forecasts[0];
    if (row->forecast_count > 1 && row->forecasts[1].step.tpot_ms < first.step.tpot_ms) {
        row->forecasts[0] = row->forecasts[1];
        row->forecasts[1] = first;
    }
    return row->modelled_ms =
               row->forecasts->step.tpot_ms / (first.what.is_prefill ? first.what.batch : 1);
}

static double miss_at(const fitting *in, ub_step_row *row, const double *at)
{
    set_overheads(in, at);
    return (model_row(row) / row->measured_ms - 1) / noise;
}

/* The least squares, made linear at one point: it is least where curvature * x = pull. */
typedef struct {
    double curvature[OVERHEADS][OVERHEADS], pull[OVERHEADS];
} quadratic;

static quadratic quadratic_at(const fitting *in, const double *at)
{
    const double nudge = 1e-4;
    quadratic made = {0};
    for (int i = 0; i < OVERHEADS; i++)
        made.curvature[i][i] = 1;
    UB_EACH (row, in->self->rows) {
        if (!shapes(in, row))
            continue;
        double miss = miss_at(in, row, at), slopes[OVERHEADS], target = -miss;
        for (int i = 0; i < OVERHEADS; i++) {
            double moved[OVERHEADS];
            memcpy(moved, at, sizeof moved);
            moved[i] += nudge;
            slopes[i] = (miss_at(in, row, moved) - miss) / nudge;
            target += slopes[i] * at[i];
        }
        for (int i = 0; i < OVERHEADS; i++) {
            made.pull[i] += slopes[i] * target;
            for (int j = 0; j < OVERHEADS; j++)
                made.curvature[i][j] += slopes[i] * slopes[j];
        }
    }
    return made;
}

/* Solves with the overheads in the set `held` at their least. Gives the value of the quadratic
 * there, or infinity if another is under its least. */
static double solve_holding(const quadratic *whole, int held, const double *least, double *at)
{
    quadratic left = *whole;
    for (int i = 0; i < OVERHEADS; i++)
        for (int j = 0; j < OVERHEADS && held >> i & 1; j++) {
            left.curvature[i][j] = i == j;
            left.pull[i] = least[i];
        }
    gsl_matrix_view curvature = gsl_matrix_view_array(*left.curvature, OVERHEADS, OVERHEADS);
    gsl_vector_view pull = gsl_vector_view_array(left.pull, OVERHEADS);
    gsl_vector_view answer = gsl_vector_view_array(at, OVERHEADS);
    gsl_permutation order = {OVERHEADS, (size_t[OVERHEADS]){0}};
    int sign;
    gsl_linalg_LU_decomp(&curvature.matrix, &order, &sign);
    for (int i = 0; i < OVERHEADS; i++)
        if (!isnormal(left.curvature[i][i])) /* GSL would abort */
            return INFINITY;
    gsl_linalg_LU_solve(&curvature.matrix, &order, &pull.vector, &answer.vector);
    double height = 0;
    for (int i = 0; i < OVERHEADS; i++) {
        at[i] = held >> i & 1 ? least[i] : at[i];
        if (at[i] < least[i])
            return INFINITY;
    }
    for (int i = 0; i < OVERHEADS; i++)
        for (int j = 0; j < OVERHEADS; j++)
            height += at[i] * (whole->curvature[i][j] * at[j] / 2 - (i == j) * whole->pull[i]);
    return height;
}

/* A time is linear in the overheads but for the overlap of micro-batches, so few rounds do. */
static void fit_engine(const fitting *in)
{
    const double floors[OVERHEADS] = {0, 0, ub_least_matmul_share, 0, -0.5, 0};
    double least[OVERHEADS], at[OVERHEADS] = {0};
    for (int i = 0; i < OVERHEADS; i++)
        least[i] = (floors[i] - usual[i]) / doubt[i];
    for (int round = 0; round < ROUNDS; round++) {
        quadratic here = quadratic_at(in, at);
        double lowest = INFINITY;
        for (int held = 0; held < 1 << OVERHEADS; held++) {
            double tried[OVERHEADS], height = solve_holding(&here, held, least, tried);
            for (int i = 0; i < OVERHEADS && height < lowest; i++)
                at[i] = tried[i];
            lowest = fmin(lowest, height);
        }
    }
    set_overheads(in, at);
}

/* ---- bands: the errors of fit rows when the fit is made without them ---- */

enum { MOST_FOLDS = 32, FEW_ROWS = 10 };
static const double coverage = 0.9;

/* In per cent: what few rows cannot show to be less. */
static const double band_of_few_rows = 15;

typedef UB_LIST(double) misses;

typedef struct {
    misses near, far, prefill;
    bool *is_left_out;
    bool is_out_of_memory;
} trials;

static double miss_of(const ub_step_row *row)
{
    return fabs(row->measured_ms / row->modelled_ms - 1);
}

static void add_miss(trials *self, misses *list, ub_step_row *row)
{
    model_row(row);
    if (UB_LIST_RESERVE(*list, 1))
        list->items[list->count++] = miss_of(row);
    else
        self->is_out_of_memory = true;
}

static int count_fit_rows(const fitting *in, bool is_prefill)
{
    int count = 0;
    UB_EACH (row, in->self->rows)
        count += shapes(in, row) && ub_row_deployment(row)->is_prefill == is_prefill;
    return count;
}

/* Fits without the marked rows, and notes how far off they then are. It clears the marks. */
static void try_without(trials *self, ub_step_rows *rows, int engine, misses *decode,
                        misses *prefill)
{
    fit_engine(&(fitting){rows, engine, self->is_left_out});
    for (uint32_t i = 0; i < rows->rows.count; i++) {
        ub_step_row *row = rows->rows.items + i;
        if (self->is_left_out[i])
            add_miss(self, ub_row_deployment(row)->is_prefill ? prefill : decode, row);
        self->is_left_out[i] = false;
    }
}

static void leave_out_rows(trials *self, ub_step_rows *rows, int engine)
{
    const fitting all = {rows, engine, NULL};
    int count = count_fit_rows(&all, false) + count_fit_rows(&all, true);
    for (int fold = 0; fold < count && fold < MOST_FOLDS; fold++) {
        for (uint32_t i = 0, seen = 0; i < rows->rows.count; i++)
            self->is_left_out[i] =
                shapes(&all, rows->rows.items + i) && (int)(seen++ % MOST_FOLDS) == fold;
        try_without(self, rows, engine, &self->near, &self->prefill);
    }
}

/* Each pair of system and model in turn, where the engine has decode rows of another. */
static void leave_out_subjects(trials *self, ub_step_rows *rows, int engine)
{
    const fitting all = {rows, engine, NULL};
    int count = count_fit_rows(&all, false);
    for (int pair = 0; pair < rows->site_count * rows->model_count; pair++) {
        int marked = 0;
        for (uint32_t i = 0; i < rows->rows.count; i++) {
            const ub_deployment *what = ub_row_deployment(rows->rows.items + i);
            marked += self->is_left_out[i] =
                shapes(&all, rows->rows.items + i) && !what->is_prefill &&
                what->site == &rows->sites[pair % rows->site_count].site &&
                what->served == &rows->models[pair / rows->site_count].served;
        }
        if (marked > 0 && marked < count)
            try_without(self, rows, engine, &self->far, &self->far);
    }
}

static double per_cent(double share)
{
    return round(1000 * share) / 10;
}

/* In per cent; 0 if there are none. */
static double covering(misses *list)
{
    if (list->count == 0)
        return 0;
    gsl_sort(list->items, 1, list->count);
    double band = per_cent(list->items[(int)ceil(coverage * list->count) - 1]);
    return list->count < FEW_ROWS ? fmax(band, band_of_few_rows) : band;
}

/* The engines' errors are pooled, as none has enough of its own. One with few rows may be anywhere
 * between them as far off as another system would be. */
static bool find_bands(ub_step_rows *rows, ub_error *error)
{
    trials self = {.is_left_out = calloc(rows->rows.count, sizeof(bool))};
    self.is_out_of_memory = !self.is_left_out;
    for (int engine = 0; engine < rows->engines.count && self.is_left_out; engine++) {
        leave_out_rows(&self, rows, engine);
        leave_out_subjects(&self, rows, engine);
    }
    double near = covering(&self.near), far = covering(&self.far);
    for (int i = 0; i < rows->engines.count; i++) {
        ub_serving_engine *engine = rows->engines.items + i;
        bool has_few = count_fit_rows(&(fitting){rows, i, NULL}, false) < FEW_ROWS;
        engine->band = has_few ? fmax(fmax(near, far), band_of_few_rows) : near;
        engine->far_band = far;
        engine->prefill_band = covering(&self.prefill);
    }
    free(self.near.items);
    free(self.far.items);
    free(self.prefill.items);
    free(self.is_left_out);
    return !self.is_out_of_memory || ub_failed(error, "out of memory");
}

/* ---- judging ---- */

/* Through the fit rows of the same engine, system, model and weights or, if those have one batch,
 * of any weights. */
static double straight_line_ms(const ub_step_rows *rows, const ub_deployment *what, double *room)
{
    double *batches = room, *times = room + rows->rows.count, level = NAN, slope, unused;
    for (int any_weights = 0; any_weights < 2 && !what->is_prefill; any_weights++) {
        size_t count = 0;
        bool varies = false;
        UB_EACH (row, rows->rows) {
            const ub_deployment *other = ub_row_deployment(row);
            if (row->use != UB_USE_FIT || other->site != what->site || other->is_prefill ||
                other->served != what->served || (!any_weights && other->weights != what->weights))
                continue;
            batches[count] = other->batch;
            varies |= batches[count] != batches[0];
            level = times[count++] = row->measured_ms;
        }
        if (varies) {
            gsl_fit_linear(batches, 1, times, 1, count, &level, &slope, &unused, &unused, &unused,
                           &unused);
            return level + slope * what->batch;
        }
    }
    return level;
}

double ub_row_error(const ub_step_row *row)
{
    double ratio = row->modelled_ms / row->measured_ms;
    return (ub_row_deployment(row)->is_prefill ? 1 / ratio : ratio) - 1;
}

static void add_error(ub_errors *errors, double error)
{
    if (isnan(error))
        return;
    errors->mean += (fabs(error) - errors->mean) / ++errors->rows;
    errors->worst = fmax(errors->worst, fabs(error));
}

static void count_row(ub_step_errors *to, const ub_step_row *row)
{
    add_error(to->errors + row->use, ub_row_error(row));
    add_error(to->line_errors + row->use, row->line_ms / row->measured_ms - 1);
    if (row->use != UB_USE_TEST || isnan(row->band))
        return;
    to->mean_band += (row->band - to->mean_band) / ++to->banded_rows;
    to->inside_rows += miss_of(row) <= row->band;
}

static bool judge(ub_step_rows *rows, ub_engine_verdict *verdict, ub_error *error)
{
    double *room = calloc(2 * (size_t)rows->rows.count, sizeof *room);
    if (!room)
        return ub_failed(error, "out of memory");
    UB_EACH (row, rows->rows) {
        const ub_deployment *what = ub_row_deployment(row);
        row->line_ms = straight_line_ms(rows, what, room);
        row->band = ub_step_band(what, &row->forecasts->step);
        count_row(&verdict->all, row);
        count_row(what->is_prefill ? &verdict->prefill : &verdict->decode, row);
    }
    free(room);
    return true;
}

/* Gives an engine the range and the errors of these rows, in place of any that it came with. */
static void record_rows(ub_step_rows *rows, int place)
{
    ub_serving_engine *engine = rows->engines.items + place;
    ub_errors errors[UB_USES] = {{0}};
    engine->system[0] = engine->weights[0] = engine->layers[0] = '\0';
    engine->other_models[0] = engine->prefill_systems[0] = '\0';
    engine->model_millions = engine->prefill_model_millions = 0;
    UB_EACH (row, rows->rows) {
        if (row->engine != place || row->use == UB_USE_CONTEXT)
            continue;
        ub_engine_add_measured(engine, ub_row_deployment(row));
        add_error(errors + row->use, ub_row_error(row));
    }
    engine->fit_rows = errors[UB_USE_FIT].rows;
    engine->fit_error = per_cent(errors[UB_USE_FIT].mean);
    engine->fit_worst = per_cent(errors[UB_USE_FIT].worst);
    engine->test_rows = errors[UB_USE_TEST].rows;
    engine->test_error = per_cent(errors[UB_USE_TEST].mean);
    engine->test_worst = per_cent(errors[UB_USE_TEST].worst);
}

/* ---- the whole ---- */

static bool prepare_engine(ub_step_rows *rows, int place, ub_error *error)
{
    const fitting all = {rows, place, NULL};
    ub_serving_engine *engine = rows->engines.items + place;
    int count = count_fit_rows(&all, false) + count_fit_rows(&all, true);
    bool is_judged = false;
    UB_EACH (row, rows->rows)
        is_judged |= row->engine == place && row->use == UB_USE_TEST;
    if (count == 0 && (is_judged || rows->engines.count == 1))
        return ub_bad_input(error,
                            "engine %s has no row whose use is 'fit'; mark some, or give --judge",
                            engine->name);
    if (count < OVERHEADS)
        ub_note(&rows->notes, "%s has %d fit row%s for %d overheads, so their split is a guess.",
                engine->name, count, ub_plural(count), OVERHEADS);
    engine->serial_share = serial_share;
    engine->saturation_tokens = SATURATION_TOKENS;
    set_overheads(&all, (const double[OVERHEADS]){0});
    return true;
}

/* A pass of prefill takes time in proportion to its rows, so a part of it is simulated. */
static bool simulate_rows(ub_step_rows *rows, bool is_prefill, const ub_predictor *predictor,
                          ub_error *error)
{
    ub_forecaster forecaster = {.most_rows = is_prefill ? MOST_PREFILL_ROWS : 0};
    bool ok = true;
    UB_EACH (row, rows->rows)
        for (int i = 0; ok && i < row->forecast_count; i++)
            ok = ub_row_deployment(row)->is_prefill != is_prefill ||
                 ub_forecaster_ask(&forecaster, &row->forecasts[i].what, error);
    ok = ok && ub_forecaster_run(&forecaster, predictor, error);
    UB_EACH (row, rows->rows) {
        if (ub_row_deployment(row)->is_prefill != is_prefill)
            continue;
        for (int i = 0; ok && i < row->forecast_count; i++) {
            ub_deployment what = row->forecasts[i].what;
            ok = ub_forecast_of(&forecaster, &what, row->forecasts + i, error);
        }
        double needed_gb = row->forecasts->memory.total_gb;
        if (ok && needed_gb > ub_row_deployment(row)->site->system.memory_gb)
            ub_assume(&rows->notes, "Line %d ran, though a plan would say that it needs %.0f GB.",
                      row->line, needed_gb);
    }
    ub_forecaster_close(&forecaster);
    return ok;
}

bool ub_fit_engines(ub_step_rows *rows, bool only_judges, const ub_predictor *predictor,
                    ub_engine_verdict *verdict, ub_error *error)
{
    int fitted = only_judges ? 0 : rows->engines.count;
    *verdict = (ub_engine_verdict){0};
    for (int engine = 0; engine < fitted; engine++)
        if (!prepare_engine(rows, engine, error))
            return false;
    if (!simulate_rows(rows, false, predictor, error) ||
        !simulate_rows(rows, true, predictor, error) || (fitted && !find_bands(rows, error)))
        return false;
    for (int engine = 0; engine < fitted; engine++)
        fit_engine(&(fitting){rows, engine, NULL});
    UB_EACH (row, rows->rows)
        model_row(row);
    for (int engine = 0; engine < fitted; engine++)
        record_rows(rows, engine);
    ub_step_rows_update_sites(rows);
    return judge(rows, verdict, error);
}
