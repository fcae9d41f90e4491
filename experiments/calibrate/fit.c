#include "experiments/calibrate/fit.h"

#include <gsl/gsl_errno.h>
#include <gsl/gsl_multifit_nlinear.h>
#include <math.h>
#include <string.h>

enum { MOST_ROUNDS = 6, MOST_HALVINGS = 2, MOST_ITERATIONS = 200 };

static const double noise = 0.03;      /* of a measurement, as a share of it */
static const double probe = 1.2;       /* by which a cost grows to show its slope */
static const double reach = 2.5;       /* the most that a round may multiply or divide a value by */
static const double least_gain = 0.97; /* of the squares, for a round to be worth another */
static const double least_effect = 0.001;
/* A value is a logistic function of a free number, between the logarithms of its bounds. This is
 * the spread of that number if any place between them is as likely: a weak pull to the middle. */
static const double prior_spread = 1.8;

typedef struct {
    const ub_predictor *predictor;
    const ub_system_choice *system;
    const ub_measurement *rows;
    int count, tokens;
    int times; /* of all rows: see UB_TIMES_A_ROW */
    ub_parameters *parameters;
    double values[UB_MOST_PARAMETERS];
    double *times_us;   /* [time], at those values */
    double *slopes;     /* [parameter][time], by its cost */
    double *probed_us;  /* [parameter][time] */
    double *guessed_us; /* [time], by the surrogate */
    bool moves[UB_MOST_PARAMETERS];
} fit;

static double value_at(const ub_parameter *parameter, double free)
{
    return parameter->least * pow(parameter->most / parameter->least, 1 / (1 + exp(-free)));
}

static double free_at(const ub_parameter *parameter, double value)
{
    double share = log(value / parameter->least) / log(parameter->most / parameter->least);
    share = fmin(fmax(share, 0.001), 0.999);
    return log(share / (1 - share));
}

static double cost_of(const ub_parameter *parameter, double value)
{
    return parameter->is_rate ? 1 / value : value;
}

static void guess_times(const fit *self, const double *values)
{
    memcpy(self->guessed_us, self->times_us, self->times * sizeof *self->times_us);
    for (int i = 0; i < self->parameters->count; i++) {
        const ub_parameter *parameter = self->parameters->items + i;
        double change = cost_of(parameter, values[i]) - cost_of(parameter, self->values[i]);
        for (int time = 0; time < self->times; time++)
            self->guessed_us[time] += self->slopes[i * self->times + time] * change;
    }
}

/* In units of the noise. A published mean counts once. */
static double miss_of(const fit *self, int row, const double *times_us)
{
    double value = ub_simulated_value(self->rows, self->count, row, times_us);
    return ub_is_further_point(self->rows, row) ? 0
                                                : (value / self->rows[row].measured - 1) / noise;
}

static void read_values(const fit *self, const gsl_vector *free, double *values)
{
    for (int i = 0; i < self->parameters->count; i++)
        values[i] = self->moves[i] ? value_at(self->parameters->items + i, gsl_vector_get(free, i))
                                   : self->values[i];
}

static int residuals(const gsl_vector *free, void *context, gsl_vector *out)
{
    const fit *self = context;
    double values[UB_MOST_PARAMETERS];
    read_values(self, free, values);
    guess_times(self, values);
    for (int row = 0; row < self->count; row++)
        gsl_vector_set(out, row, miss_of(self, row, self->guessed_us));
    for (int i = 0; i < self->parameters->count; i++)
        gsl_vector_set(out, self->count + i, gsl_vector_get(free, i) / prior_spread);
    return GSL_SUCCESS;
}

/* Of the rows alone, or with the pull on each value too. */
static double squares(const fit *self, bool with_prior)
{
    double sum = 0;
    for (int row = 0; row < self->count; row++)
        sum += pow(miss_of(self, row, self->times_us), 2);
    for (int i = 0; with_prior && i < self->parameters->count; i++)
        sum += pow(free_at(self->parameters->items + i, self->values[i]) / prior_spread, 2);
    return sum;
}

/* The best values on the surrogate, and the standard deviations of their free numbers. */
static bool solve(fit *self, double *values, double *spreads, ub_error *error)
{
    size_t count = (size_t)self->parameters->count, equations = self->count + count;
    gsl_multifit_nlinear_parameters method = gsl_multifit_nlinear_default_parameters();
    gsl_multifit_nlinear_fdf problem = {.f = residuals, .n = equations, .p = count, .params = self};
    gsl_multifit_nlinear_workspace *solver =
        gsl_multifit_nlinear_alloc(gsl_multifit_nlinear_trust, &method, equations, count);
    if (!solver)
        return ub_failed(error, "out of memory");
    double start[UB_MOST_PARAMETERS], covariance[UB_MOST_PARAMETERS * UB_MOST_PARAMETERS];
    for (size_t i = 0; i < count; i++)
        start[i] = free_at(self->parameters->items + i, self->values[i]);
    gsl_vector_view first = gsl_vector_view_array(start, count);
    gsl_matrix_view matrix = gsl_matrix_view_array(covariance, count, count);
    int reason;
    gsl_multifit_nlinear_init(&first.vector, &problem, solver);
    /* However it stops, it is at the best place that it found. */
    gsl_multifit_nlinear_driver(MOST_ITERATIONS, 1e-8, 1e-8, 1e-8, NULL, NULL, &reason, solver);
    read_values(self, gsl_multifit_nlinear_position(solver), values);
    gsl_multifit_nlinear_covar(gsl_multifit_nlinear_jac(solver), 0, &matrix.matrix);
    for (size_t i = 0; i < count; i++)
        spreads[i] = sqrt(covariance[i * count + i]);
    gsl_multifit_nlinear_free(solver);
    return true;
}

static bool simulate(fit *self, ub_error *error)
{
    ub_spelled_values room;
    ub_system_choice system = ub_system_with(self->system, self->parameters, self->values, &room);
    return ub_measurements_simulate(self->predictor, self->rows, self->count, &system, 1,
                                    self->tokens, self->times_us, error);
}

static double probed_value(const ub_parameter *parameter, double value)
{
    double up = ub_parameter_round(parameter, parameter->is_rate ? value / probe : value * probe);
    return up != value
               ? up
               : ub_parameter_round(parameter, parameter->is_rate ? value * probe : value / probe);
}

/* A fixed cost adds to its calls and to nothing else, so it needs no simulation. */
static bool take_slopes(fit *self, bool is_first, ub_error *error)
{
    ub_parameter *parameters = self->parameters->items;
    ub_spelled_values rooms[UB_MOST_PARAMETERS];
    ub_system_choice systems[UB_MOST_PARAMETERS];
    int probes = 0;
    for (int i = 0; i < self->parameters->count; i++) {
        double values[UB_MOST_PARAMETERS];
        memcpy(values, self->values, sizeof values);
        values[i] = probed_value(parameters + i, values[i]);
        if (parameters[i].operation == UB_UNSET && !parameters[i].is_undetermined)
            systems[probes++] = ub_system_with(self->system, self->parameters, values, rooms + i);
    }
    if (!ub_measurements_simulate(self->predictor, self->rows, self->count, systems, probes,
                                  self->tokens, self->probed_us, error))
        return false;
    const double *probed_us = self->probed_us;
    for (int i = 0; i < self->parameters->count; i++) {
        ub_parameter *parameter = parameters + i;
        double step = cost_of(parameter, probed_value(parameter, self->values[i])) -
                      cost_of(parameter, self->values[i]);
        double *slopes = self->slopes + (size_t)i * self->times;
        bool has_effect = false;
        for (int time = 0; time < self->times && !parameter->is_undetermined; time++) {
            bool is_fixed = parameter->operation != UB_UNSET;
            bool pays = self->rows[time / UB_TIMES_A_ROW].operation == parameter->operation &&
                        self->times_us[time] > 0;
            double change_us = is_fixed ? pays * step / 1e3 : *probed_us++ - self->times_us[time];
            slopes[time] = change_us / step;
            has_effect |= fabs(change_us) > (is_fixed ? 0 : least_effect * self->times_us[time]);
        }
        parameter->is_undetermined |= is_first && !has_effect;
    }
    return true;
}

static void let_move(fit *self, bool only_fixed_costs)
{
    for (int i = 0; i < self->parameters->count; i++) {
        const ub_parameter *parameter = self->parameters->items + i;
        self->moves[i] =
            !parameter->is_undetermined && (!only_fixed_costs || parameter->operation != UB_UNSET);
    }
}

/* For these the surrogate is exact. */
static bool settle_fixed_costs(fit *self, ub_error *error)
{
    double values[UB_MOST_PARAMETERS] = {0}, spreads[UB_MOST_PARAMETERS];
    let_move(self, true);
    if (!solve(self, values, spreads, error))
        return false;
    for (int i = 0; i < self->parameters->count; i++)
        values[i] = ub_parameter_round(self->parameters->items + i, values[i]);
    guess_times(self, values);
    memcpy(self->times_us, self->guessed_us, self->times * sizeof *self->times_us);
    memcpy(self->values, values, sizeof values);
    return true;
}

/* Moves towards the surrogate's best, if the simulator finds that better. */
static bool advance(fit *self, ub_error *error)
{
    double best[UB_MOST_PARAMETERS], spreads[UB_MOST_PARAMETERS], from[UB_MOST_PARAMETERS];
    double before = squares(self, true), share = 1;
    size_t time_bytes = self->times * sizeof *self->times_us;
    let_move(self, false);
    if (!solve(self, best, spreads, error))
        return false;
    memcpy(from, self->values, sizeof from);
    memcpy(self->probed_us, self->times_us, time_bytes);
    for (int halvings = 0; halvings <= MOST_HALVINGS; halvings++, share /= 2) {
        for (int i = 0; i < self->parameters->count; i++) {
            double ratio = pow(fmin(fmax(best[i] / from[i], 1 / reach), reach), share);
            self->values[i] = ub_parameter_round(self->parameters->items + i, from[i] * ratio);
        }
        if (!simulate(self, error) || !settle_fixed_costs(self, error))
            return false;
        if (squares(self, true) < before)
            return true;
    }
    memcpy(self->values, from, sizeof from);
    memcpy(self->times_us, self->probed_us, time_bytes);
    return true;
}

/* Rows that miss by more than their noise widen the uncertainty as much. */
static bool conclude(fit *self, ub_error *error)
{
    double best[UB_MOST_PARAMETERS], spreads[UB_MOST_PARAMETERS] = {0};
    int spare_rows = -self->parameters->count;
    for (int row = 0; row < self->count; row++)
        spare_rows += !ub_is_further_point(self->rows, row);
    double widening = sqrt(fmax(1, squares(self, false) / (spare_rows > 1 ? spare_rows : 1)));
    let_move(self, false);
    if (!solve(self, best, spreads, error))
        return false;
    for (int i = 0; i < self->parameters->count; i++) {
        ub_parameter *parameter = self->parameters->items + i;
        const double nudge = 1e-4;
        double free = free_at(parameter, self->values[i]);
        double slope = (value_at(parameter, free + nudge) - value_at(parameter, free)) / nudge;
        double spread = widening * spreads[i] * slope;
        parameter->value = self->values[i];
        parameter->low = ub_parameter_round(parameter, parameter->value - spread);
        parameter->high = ub_parameter_round(parameter, parameter->value + spread);
    }
    return true;
}

static bool run(fit *self, ub_error *error)
{
    for (int i = 0; i < self->parameters->count; i++)
        self->values[i] = self->parameters->items[i].value;
    if (!simulate(self, error))
        return false;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (!take_slopes(self, round == 0, error) || !settle_fixed_costs(self, error))
            return false;
        double before = squares(self, true);
        if (!advance(self, error))
            return false;
        if (squares(self, true) > least_gain * before)
            break;
    }
    return conclude(self, error);
}

bool ub_fit(const ub_predictor *predictor, const ub_system_choice *system,
            const ub_measurement *rows, int count, int tokens, ub_parameters *parameters,
            ub_error *error)
{
    size_t times = (size_t)UB_TIMES_A_ROW * count, each = times * parameters->count;
    double *numbers = calloc(2 * (each + times), sizeof *numbers);
    if (!numbers)
        return ub_failed(error, "out of memory");
    fit self = {predictor,
                system,
                rows,
                count,
                tokens,
                (int)times,
                parameters,
                .slopes = numbers,
                .probed_us = numbers + each,
                .times_us = numbers + 2 * each,
                .guessed_us = numbers + 2 * each + times};
    gsl_error_handler_t *handler = gsl_set_error_handler_off();
    bool ok = run(&self, error);
    gsl_set_error_handler(handler);
    free(numbers);
    return ok;
}
