#include "experiments/batches.h"

#include <math.h>

#include "experiments/exercise.h"

enum { PAGE_BYTES = 4096 };
enum { IDS, DELIVERIES, PLACEMENT, TIMINGS, TRAFFIC, MAPPINGS };

static const int send_steps[UB_OPERATIONS] = {UB_DISPATCH_SEND, UB_COMBINE_SEND};

typedef struct {
    const ub_batches *batches;
    size_t picks; /* in one batch, over all ranks */
    ub_mapping memory[MAPPINGS];
} job;

/* Cells are ordered by position and then source. The pages at the far positions, which only a few
 * sources reach, are mostly waste. */
static double cells_bytes(const ub_plan *plan, double rows, double stride)
{
    double pairs = (double)plan->shape.ranks * plan->shape.ranks;
    return fmin(pairs * plan->rows_per_peer * stride,
                rows * stride + fmin(rows * PAGE_BYTES, (rows / 2 + 8 * pairs) * stride));
}

double ub_batches_memory_bytes(const ub_batches *batches)
{
    const ub_plan *plan = batches->plan;
    const ub_shape *shape = &plan->shape;
    double ranks = shape->ranks, tokens = ranks * shape->max_tokens, picks = tokens * shape->topk;
    double rows = plan->switches.dedup ? fmin(picks, tokens * ranks) : picks;
    bool by_rank = plan->switches.layout == UB_LAYOUT_RANK;
    double both_bodies = (double)plan->dispatch.body.bytes + plan->combine.body.bytes;

    double buffer = cells_bytes(plan, rows, plan->buffer.rows.stride) +
                    cells_bytes(plan, rows, plan->buffer.offers.stride) +
                    cells_bytes(plan, rows, plan->dispatch.label.bytes) +
                    picks * plan->buffer.returns.stride +
                    ranks * (double)(plan->buffer.returns.at + plan->ledger.labels);
    double outputs = by_rank ? rows * (both_bodies + 8.0 * shape->topk) : picks * both_bodies;
    double per_pick = sizeof(ub_origin) + sizeof(float) + 8 + 8.0 * batches->steps;
    double tables = ranks * 4 * (ranks * (3 + shape->slots_per_rank) + shape->experts);
    double buffers = batches->machine->backend == UB_BACKEND_SIM ? 1 : UB_BUFFERS;
    return tables + buffers * buffer + outputs + tokens * both_bodies + picks * per_pick +
           batches->machine->ops->memory_bytes(batches->machine, plan);
}

static ub_reference reference_of(const job *self, int step)
{
    const ub_batches *batches = self->batches;
    ub_reference reference = ub_reference_for(batches->plan);
    reference.ids = (int32_t *)self->memory[IDS].base + step * self->picks;
    reference.deliveries = (_Atomic int32_t *)self->memory[DELIVERIES].base + step * self->picks;
    reference.slot_expert = (int32_t *)self->memory[PLACEMENT].base;
    reference.seed =
        batches->seed ^ (uint64_t)batches->layer << 32 ^ (uint64_t)(batches->first_step + step);
    return reference;
}

/* [ranks] */
static ub_timing *timings_of(const job *self, int step, int operation)
{
    size_t call = (size_t)step * UB_OPERATIONS + operation;
    return (ub_timing *)self->memory[TIMINGS].base + call * self->batches->plan->shape.ranks;
}

static bool call(ub_exercise *exercise, int operation, ub_timing *timing, ub_error *error)
{
    return ub_exercise_call(exercise, send_steps[operation], send_steps[operation] + 1, timing,
                            error);
}

/* Ranks also meet afterwards, so that no rank's checking takes a core from another's call. */
static bool timed_call(const job *self, ub_exercise *exercise, int step, int operation,
                       ub_error *error)
{
    ub_timing *timing = timings_of(self, step, operation) + exercise->member->rank.index;
    return ub_member_meet(exercise->member, error) && call(exercise, operation, timing, error) &&
           ub_member_meet(exercise->member, error);
}

/* Sends every batch through both buffers with other bytes, so that no timed call pays for the first
 * touch of a page. */
static bool rehearse(const job *self, ub_exercise *exercise, ub_error *error)
{
    for (int step = 0; step < self->batches->steps; step++) {
        ub_reference reference = reference_of(self, step);
        reference.seed = ~reference.seed;
        ub_exercise_begin(exercise, &reference);
        for (int buffer = 0; buffer < UB_BUFFERS; buffer++)
            if (!call(exercise, UB_DISPATCH, NULL, error) ||
                !call(exercise, UB_COMBINE, NULL, error))
                return false;
    }
    return true;
}

static bool program(ub_member *member, void *context, ub_error *error)
{
    const job *self = context;
    ub_exercise exercise;
    if (!ub_exercise_open(&exercise, member, error))
        return false;
    bool ok =
        ub_member_place(member, (int32_t *)self->memory[PLACEMENT].base, error) &&
        (self->batches->machine->backend == UB_BACKEND_SIM || rehearse(self, &exercise, error));
    for (int step = 0; ok && step < self->batches->steps; step++) {
        ub_reference reference = reference_of(self, step);
        ub_exercise_begin(&exercise, &reference);
        ok = timed_call(self, &exercise, step, UB_DISPATCH, error) &&
             ub_exercise_check_rows(&exercise, error);
        if (ok)
            ub_exercise_run_experts(&exercise);
        ok = ok && timed_call(self, &exercise, step, UB_COMBINE, error) &&
             ub_exercise_check_sums(&exercise, error);
        if (!ok)
            ub_error_prefix(error, "step %d", self->batches->first_step + step);
    }
    ub_exercise_close(&exercise);
    return ok;
}

static ub_measure measure(const ub_timing *timings, int ranks)
{
    int64_t start_ps = timings[0].start_ps;
    int slowest = 0;
    for (int rank = 1; rank < ranks; rank++) {
        start_ps = timings[rank].start_ps < start_ps ? timings[rank].start_ps : start_ps;
        slowest = timings[rank].end_ps > timings[slowest].end_ps ? rank : slowest;
    }
    ub_timing last = timings[slowest];
    last.phase_ps[UB_PHASE_WAIT] += last.start_ps - start_ps; /* if it was late to start */
    ub_measure result = {.time_us = (double)(last.end_ps - start_ps) / 1e6,
                         .slowest_rank = slowest};
    for (int phase = 0; phase < UB_PHASES; phase++)
        result.phase_us[phase] = (double)last.phase_ps[phase] / 1e6;
    return result;
}

static bool add_floors(const job *self, int step, ub_round_result *result, ub_error *error)
{
    const ub_machine *machine = self->batches->machine;
    const ub_plan *plan = self->batches->plan;
    size_t ranks = (size_t)plan->shape.ranks;
    uint64_t *rows = (uint64_t *)self->memory[TRAFFIC].base, *bytes = rows + ranks * ranks;
    ub_reference reference = reference_of(self, step);
    ub_reference_traffic(&reference, rows);

    for (int operation = 0; operation < UB_OPERATIONS; operation++) {
        for (size_t from = 0; from < ranks; from++)
            for (size_t to = 0; to < ranks; to++)
                bytes[from * ranks + to] =
                    operation == UB_DISPATCH ? rows[from * ranks + to] * plan->dispatch.body.nominal
                                             : rows[to * ranks + from] * plan->combine.body.nominal;
        ub_measure *measured = result->operations + operation;
        double floor_ns;
        if (!machine->ops->floor_ns(machine, bytes, &floor_ns, error))
            return false;
        measured->floor_us = floor_ns / 1e3;
        if (measured->time_us < measured->floor_us - 1e-6)
            return ub_failed(error, "the simulator is wrong: %.6f us is under the floor of %.6f us",
                             measured->time_us, measured->floor_us);
    }
    return true;
}

static bool prepare(job *self, ub_error *error)
{
    const ub_batches *batches = self->batches;
    const ub_shape *shape = &batches->plan->shape;
    uint64_t ranks = (uint64_t)shape->ranks, steps = (uint64_t)batches->steps;
    ub_sharing sharing = batches->machine->backend == UB_BACKEND_SIM ? UB_PRIVATE : UB_SHARED;
    const uint64_t bytes[MAPPINGS] = {
        [IDS] = steps * self->picks * sizeof(int32_t),
        [DELIVERIES] = steps * self->picks * sizeof(int32_t),
        [PLACEMENT] = ranks * (uint64_t)shape->slots_per_rank * sizeof(int32_t),
        [TIMINGS] = steps * UB_OPERATIONS * ranks * sizeof(ub_timing),
        [TRAFFIC] = 2 * ranks * ranks * sizeof(uint64_t),
    };
    for (int i = 0; i < MAPPINGS; i++)
        if (!ub_map(self->memory + i, 1, bytes[i], sharing, "the routing", error))
            return false;
    for (int step = 0; step < batches->steps; step++)
        if (!ub_workload_batch(batches->workload, batches->layer, batches->first_step + step,
                               (int32_t *)self->memory[IDS].base + step * self->picks, error))
            return false;
    return ub_workload_placement(batches->workload, batches->layer,
                                 (int32_t *)self->memory[PLACEMENT].base, error);
}

bool ub_batches_run(const ub_batches *batches, ub_round_result *results, ub_error *error)
{
    const ub_machine *machine = batches->machine;
    const ub_shape *shape = &batches->plan->shape;
    job self = {batches, (size_t)shape->ranks * shape->max_tokens * shape->topk, {{0}}};
    ub_group group = {*batches->plan, machine->hop_classes};
    bool ok = prepare(&self, error) && machine->ops->run(machine, &group, program, &self, error);

    for (int step = 0; ok && step < batches->steps; step++) {
        ub_round_result *result = results + step;
        result->layer = batches->layer;
        result->step = batches->first_step + step;
        for (int operation = 0; operation < UB_OPERATIONS; operation++)
            result->operations[operation] =
                measure(timings_of(&self, step, operation), shape->ranks);
        ok = !machine->ops->floor_ns || add_floors(&self, step, result, error);
    }
    for (int i = 0; i < MAPPINGS; i++)
        ub_unmap(self.memory + i);
    return ok;
}
