#include "experiments/harness/run_buffer.h"

const char *const ub_operation_names[UB_OPERATIONS] = {"dispatch", "combine"};

enum { TIMINGS, DELAYS, TOKENS, IDS, WEIGHTS, DELIVERIES, PLACEMENT, END };

static size_t picks_of(const ub_group_layout *layout)
{
    return (size_t)layout->shape.ranks * layout->shape.max_tokens * layout->shape.topk;
}

static uint64_t offset_of(const ub_group_layout *layout, int steps, int part)
{
    uint64_t ranks = (uint64_t)layout->shape.ranks, at = sizeof(ub_run_buffer);
    const uint64_t bytes[END] = {
        [TIMINGS] = (uint64_t)steps * UB_OPERATIONS * ranks * sizeof(ub_timing),
        [DELAYS] = (uint64_t)steps * UB_OPERATIONS * ranks * sizeof(int64_t),
        [TOKENS] = (uint64_t)steps * ranks * sizeof(int),
        [IDS] = (uint64_t)steps * picks_of(layout) * sizeof(int32_t),
        [WEIGHTS] = (uint64_t)steps * picks_of(layout) * sizeof(float),
        [DELIVERIES] = (uint64_t)steps * picks_of(layout) * sizeof(int32_t),
        [PLACEMENT] = ranks * (uint64_t)layout->shape.slots_per_rank * sizeof(int32_t),
    };
    for (int i = 0; i < part; i++)
        at += bytes[i];
    return at;
}

uint64_t ub_run_buffer_bytes(const ub_group_layout *layout, int steps)
{
    return offset_of(layout, steps, END);
}

static void *part_of(const ub_run_buffer *buffer, int part)
{
    return (char *)buffer + offset_of(&buffer->layout, buffer->steps, part);
}

int32_t *ub_run_buffer_ids(const ub_run_buffer *buffer, int step)
{
    return (int32_t *)part_of(buffer, IDS) + step * picks_of(&buffer->layout);
}

int *ub_run_buffer_tokens(const ub_run_buffer *buffer, int step)
{
    return (int *)part_of(buffer, TOKENS) + (size_t)step * buffer->layout.shape.ranks;
}

float *ub_run_buffer_weights(const ub_run_buffer *buffer, int step)
{
    return (float *)part_of(buffer, WEIGHTS) + step * picks_of(&buffer->layout);
}

int32_t *ub_run_buffer_placement(const ub_run_buffer *buffer)
{
    return part_of(buffer, PLACEMENT);
}

ub_timing *ub_run_buffer_timings(const ub_run_buffer *buffer, int step, int operation)
{
    size_t call = (size_t)step * UB_OPERATIONS + operation;
    return (ub_timing *)part_of(buffer, TIMINGS) + call * buffer->layout.shape.ranks;
}

int64_t *ub_run_buffer_delays_ns(const ub_run_buffer *buffer, int step, int operation)
{
    size_t call = (size_t)step * UB_OPERATIONS + operation;
    return (int64_t *)part_of(buffer, DELAYS) + call * buffer->layout.shape.ranks;
}

ub_reference ub_run_buffer_reference(const ub_run_buffer *buffer, int step)
{
    ub_reference reference = ub_reference_for(&buffer->layout);
    reference.ids = ub_run_buffer_ids(buffer, step);
    reference.tokens = buffer->is_ragged ? ub_run_buffer_tokens(buffer, step) : NULL;
    reference.weights = buffer->has_weights ? ub_run_buffer_weights(buffer, step) : NULL;
    reference.deliveries =
        (_Atomic int32_t *)part_of(buffer, DELIVERIES) + step * picks_of(&buffer->layout);
    reference.slot_expert = ub_run_buffer_placement(buffer);
    reference.seed = buffer->seed ^ (uint64_t)(buffer->first_step + step);
    /* Among numbers of every size, quantising would leave a row little but zeros to be told by. */
    reference.only_normal_numbers = buffer->is_real || buffer->layout.shape.quantise;
    return reference;
}

/* Holds a rank back for its delay before a call. Gives the time that passed, in picoseconds. */
static uint64_t be_late(const ub_run_buffer *buffer, ub_player *player, int step, int operation)
{
    int64_t delay_ns = ub_run_buffer_delays_ns(buffer, step, operation)[player->rank];
    if (delay_ns == 0)
        return 0;
    if (!buffer->is_real) {
        player->pause(player, delay_ns);
        return ub_clock_ps(delay_ns);
    }
    /* A sleep would overshoot a short delay by tens of microseconds. */
    ub_patience patience = {.timeout_ns = delay_ns, .crowded = buffer->is_crowded};
    int64_t since_ns = ub_now_ns();
    while (ub_pause(&patience, &since_ns))
        continue;
    return ub_clock_ps(ub_now_ns() - since_ns);
}

typedef struct {
    const ub_run_buffer *buffer;
    ub_player *player;
    ub_driver *driver;
    ub_baseline *baseline;
    ub_reference reference;
} play;

static void begin(play *self, int step, bool in_earnest)
{
    self->reference = ub_run_buffer_reference(self->buffer, step);
    if (!in_earnest)
        self->reference.seed = ~self->reference.seed;
    if (self->baseline && self->baseline->begin)
        self->baseline->begin(self->baseline, &self->reference, self->driver);
    ub_driver_begin(self->driver, &self->reference);
}

static bool call(const play *self, int operation, ub_error *error)
{
    int send = operation == UB_DISPATCH ? UB_DISPATCH_SEND : UB_COMBINE_SEND;
    if (self->driver->recordings) /* rehearsals too, which so touch the event logs' pages first */
        self->player->group->recording = self->driver->recordings + operation;
    if (!self->baseline)
        return ub_driver_call(self->driver, send, send + 1, error);
    self->baseline->run[operation](self->baseline, self->driver);
    return true;
}

static bool time_call(const play *self, int step, int operation, ub_error *error)
{
    uint64_t late_ps = be_late(self->buffer, self->player, step, operation);
    uint64_t start_ps = ub_clock_ps(ub_now_ns());
    bool ok = call(self, operation, error);
    uint64_t end_ps = ub_clock_ps(ub_now_ns());

    ub_timing timing = self->baseline ? (ub_timing){0} : self->player->group->timing;
    if (self->buffer->is_real) { /* as the caller sees it, by one clock for all that is timed */
        timing.phase_ps[UB_PHASE_FIXED] +=
            (int64_t)((end_ps - start_ps) - (timing.end_ps - timing.start_ps));
        timing.start_ps = start_ps;
        timing.end_ps = end_ps;
    }
    timing.start_ps -= late_ps; /* the common start, even if every rank is late */
    timing.phase_ps[UB_PHASE_WAIT] += (int64_t)late_ps;
    ub_run_buffer_timings(self->buffer, step, operation)[self->player->rank] = timing;
    return ok;
}

bool ub_run_buffer_call(const ub_run_buffer *buffer, ub_player *player, ub_driver *driver, int step,
                        int operation, ub_error *error)
{
    return time_call(&(play){buffer, player, driver, NULL, {0}}, step, operation, error);
}

/* Ranks also meet afterwards, so that no rank's checking takes a core from another's call. */
static bool timed_call(const play *self, int step, int operation, ub_error *error)
{
    return ub_meet(self->player, error) && time_call(self, step, operation, error) &&
           ub_meet(self->player, error);
}

/* Sends every batch through both buffers with other bytes, so that no timed call pays for the first
 * touch of a page. */
static bool rehearse(play *self, ub_error *error)
{
    for (int step = 0; step < self->buffer->steps; step++) {
        begin(self, step, false);
        for (int buffer = 0; buffer < UB_BUFFERS; buffer++)
            if (!call(self, UB_DISPATCH, error) || !ub_driver_find_results(self->driver, error) ||
                !call(self, UB_COMBINE, error))
                return false;
    }
    return true;
}

static bool play_round(play *self, int step, ub_error *error)
{
    begin(self, step, true);
    if (!timed_call(self, step, UB_DISPATCH, error))
        return false;
    if (self->baseline && self->baseline->add_metadata)
        self->baseline->add_metadata(self->baseline, self->driver);
    return ub_driver_check_rows(self->driver, error) &&
           ub_driver_run_experts(self->driver, error) &&
           timed_call(self, step, UB_COMBINE, error) && ub_driver_check_sums(self->driver, error);
}

static bool play_steps(play *self, int steps, ub_error *error)
{
    if (!self->buffer->is_real && ub_results_fit_rows(&self->buffer->layout))
        self->driver->own_results = self->driver->arrivals.rows;
    bool ok = !self->buffer->is_real || rehearse(self, error);
    for (int step = 0; ok && step < steps; step++) {
        ok = play_round(self, step, error);
        if (!ok)
            ub_error_prefix(error, "step %d", self->buffer->first_step + step);
    }
    self->driver->reference = NULL;
    return ok;
}

bool ub_run_buffer_play(const ub_run_buffer *buffer, ub_player *player, ub_driver *driver,
                        ub_baseline *baseline, ub_error *error)
{
    return play_steps(&(play){buffer, player, driver, baseline, {0}}, buffer->steps, error);
}

bool ub_run_buffer_play_first(const ub_run_buffer *buffer, int steps, ub_player *player,
                              ub_driver *driver, ub_error *error)
{
    return play_steps(&(play){buffer, player, driver, NULL, {0}}, steps, error);
}
