/* Turns the walk's counts into times. The experts' are known for every batch. Dispatch and combine
 * are simulated for the samples, and carried to the other batches along a line in the busiest
 * rank's rows. Each balancing has its own line, but all have one slope. */
#include <math.h>
#include <string.h>

#include "experiments/balance/balance.h"
#include "experiments/cluster/sweep.h"
#include "experiments/plan/layer.h"

typedef struct {
    const ub_balance *balance;
    const ub_predictor *predictor;
    ub_layer *layers; /* shared: [sample][balancing] */
} jobs;

static const int32_t *placement_in(const ub_balance *self, const ub_balance_sample *sample, int i)
{
    return sample->placements + (size_t)ub_balancings[i].placing * ub_balance_slots(self);
}

/* The first balancing that does the same to a sample. */
static int twin_of(const ub_balance *self, const ub_balance_sample *sample, int i)
{
    int twin = 0;
    while (ub_balancings[twin].rule != ub_balancings[i].rule ||
           memcmp(placement_in(self, sample, twin), placement_in(self, sample, i),
                  ub_balance_slots(self) * sizeof *sample->placements) != 0)
        twin++;
    return twin;
}

static bool simulate(void *context, int task, ub_error *error)
{
    const jobs *self = context;
    const ub_balance_sample *sample = self->balance->samples + task / UB_BALANCINGS;
    int i = task % UB_BALANCINGS;
    ub_deployment what = self->balance->what;
    what.replicas = ub_balancings[i].rule;
    ub_placed_batch batch =
        ub_placed_batch_of(&what, placement_in(self->balance, sample, i), sample->ids);
    return twin_of(self->balance, sample, i) != i ||
           ub_layer_play(&what, &batch, self->layers + task, error);
}

static bool tell(void *context, int task, ub_error *error)
{
    (void)error;
    const jobs *self = context;
    if (self->predictor->tell)
        self->predictor->tell(self->predictor->context, task + 1,
                              self->balance->sample_count * UB_BALANCINGS);
    return true;
}

static bool simulate_samples(ub_balance *self, const ub_predictor *predictor, ub_error *error)
{
    int count = self->sample_count * UB_BALANCINGS, width;
    ub_mapping shared;
    if (!ub_layers_at_once(predictor->jobs, ub_layer_bytes(&self->what), &width, error) ||
        !ub_map(&shared, (uint64_t)count, sizeof(ub_layer), UB_SHARED, "the layers' times", error))
        return false;
    jobs all = {self, predictor, (ub_layer *)shared.base};
    bool ok = ub_pool_run(&(ub_pool){"layer", count, width, simulate, tell, &all, 0}, error);
    for (int task = 0; ok && task < count; task++) {
        ub_balance_sample *sample = self->samples + task / UB_BALANCINGS;
        int i = task % UB_BALANCINGS;
        sample->layers[i] = all.layers[task - i + twin_of(self, sample, i)];
    }
    ub_unmap(&shared);
    return ok;
}

/* ---- the lines ---- */

enum { DISPATCH, COMBINE, EXCHANGES };

typedef struct {
    double rows[UB_BALANCINGS], us[UB_BALANCINGS]; /* the samples' means */
    double us_a_row;
} lines;

static double time_in(const ub_layer *layer, int exchange)
{
    return exchange == DISPATCH ? layer->dispatch_us : layer->combine_us;
}

static lines fit_lines(const ub_balance *self, int exchange)
{
    lines made = {0};
    const ub_balance_sample *end = self->samples + self->sample_count;
    double products = 0, squares = 0;
    for (int i = 0; i < UB_BALANCINGS; i++) {
        for (const ub_balance_sample *sample = self->samples; sample < end; sample++) {
            made.rows[i] += sample->busiest_rows[i] / self->sample_count;
            made.us[i] += time_in(sample->layers + i, exchange) / self->sample_count;
        }
        for (const ub_balance_sample *sample = self->samples; sample < end; sample++) {
            double more = sample->busiest_rows[i] - made.rows[i];
            products += more * (time_in(sample->layers + i, exchange) - made.us[i]);
            squares += more * more;
        }
    }
    made.us_a_row = squares > 1e-9 ? fmax(0, products / squares) : 0;
    return made;
}

static double time_on(const lines *line, int i, double rows)
{
    return fmax(0, line->us[i] + line->us_a_row * (rows - line->rows[i]));
}

/* ---- scores ---- */

/* The copying stalls all layers, once an interval. */
static void time_score(const ub_balance *self, const lines *line, ub_balance_window *window, int i)
{
    ub_balance_score *score = window->scores + i;
    double layers = self->served.model.body.moe_layers;
    score->layer.dispatch_us = time_on(line + DISPATCH, i, score->busiest_rows);
    score->layer.combine_us = time_on(line + COMBINE, i, score->busiest_rows);
    ub_step step = ub_step_of(&self->what, &score->layer, 1);
    const double *ms = step.part_ms;
    score->experts_us = 1e3 * (ms[UB_PART_EXPERTS] + ms[UB_PART_IMBALANCE]) / layers;
    score->dispatch_us = 1e3 * ms[UB_PART_DISPATCH] / layers;
    score->combine_us = 1e3 * ms[UB_PART_COMBINE] / layers;
    score->copying_us =
        window->copying[ub_balancings[i].placing].us / self->interval / self->workload.layer_count;
    score->tpot_ms = step.tpot_ms + layers * score->copying_us / 1e3;
}

ub_balance_score ub_bound_of(const ub_balance_score *scores)
{
    ub_balance_score bound = scores[UB_POLICIES];
    double imbalance = bound.imbalance;
    for (const ub_balance_score *each = scores; each < scores + UB_BALANCINGS; each++) {
        bound = ub_layer_us(each) < ub_layer_us(&bound) ? *each : bound;
        imbalance = fmin(imbalance, each->imbalance);
    }
    bound.imbalance = imbalance;
    return bound;
}

static void add_score(ub_balance_score *to, double weight, const ub_balance_score *score)
{
    to->imbalance += weight * score->imbalance;
    to->busiest_rows += weight * score->busiest_rows;
    to->experts_us += weight * score->experts_us;
    to->dispatch_us += weight * score->dispatch_us;
    to->combine_us += weight * score->combine_us;
    to->copying_us += weight * score->copying_us;
    to->tpot_ms += weight * score->tpot_ms;
}

bool ub_balance_time(ub_balance *self, const ub_predictor *predictor, ub_error *error)
{
    if (!simulate_samples(self, predictor, error))
        return false;
    const lines line[EXCHANGES] = {fit_lines(self, DISPATCH), fit_lines(self, COMBINE)};
    for (ub_balance_sample *each = self->samples; each < self->samples + self->sample_count; each++)
        for (int i = 0; i < UB_BALANCINGS; i++)
            for (int exchange = 0; exchange < EXCHANGES; exchange++)
                each->off_line_us[i] += time_in(each->layers + i, exchange) -
                                        time_on(line + exchange, i, each->busiest_rows[i]);
    for (ub_balance_window *window = self->windows; window < self->windows + self->window_count;
         window++) {
        for (int i = 0; i < UB_BALANCINGS; i++) {
            time_score(self, line, window, i);
            add_score(self->scores + i, (double)window->batches / ub_judged_batches(self),
                      window->scores + i);
        }
        for (int placing = 0; placing < UB_PLACING_KINDS; placing++) {
            const ub_copying *copying = window->copying + placing;
            self->copying[placing].experts += copying->experts;
            self->copying[placing].bytes += copying->bytes;
            self->copying[placing].us += copying->us;
            self->rebalances[placing] += copying->experts > 0;
        }
    }
    self->bound = ub_bound_of(self->scores);
    return true;
}
