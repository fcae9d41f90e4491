#include "experiments/replay/batches.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "experiments/harness/load.h"

enum { PAGE_BYTES = 4096 };
enum { QUEUED_PICK_BYTES = 48 }; /* of routing state at its source */

/* Cells are ordered by position and then source. The pages at the far positions, which only a few
 * sources reach, are mostly waste. */
static double cells_bytes(const ub_group_layout *layout, double rows, double stride)
{
    double pairs = (double)layout->shape.ranks * layout->shape.ranks;
    return fmin(pairs * layout->rows_per_peer * stride,
                rows * stride + fmin(rows * PAGE_BYTES, (rows / 2 + 8 * pairs) * stride));
}

/* What a round touches of all ranks' windows and routing state. */
static double round_bytes(const ub_group_layout *layout, double tokens, double rows)
{
    double ranks = layout->shape.ranks, picks = tokens * layout->shape.topk;
    if (!layout->by_token)
        return cells_bytes(layout, rows, layout->buffer.rows.stride) +
               cells_bytes(layout, rows * layout->results_per_row, layout->buffer.offers.stride) +
               cells_bytes(layout, rows, layout->dispatch.metadata.bytes) +
               picks * layout->buffer.returns.stride +
               ranks * (double)(layout->buffer.returns.at + layout->routing.metadata);

    bool pushes_rows = layout->switches.schedule != UB_SCHEDULE_TOKEN_PULL;
    double row_stride = (double)layout->buffer.rows.stride * layout->copies_per_row;
    double results =
        layout->switches.combine == UB_COMBINE_PUSH ? picks : rows * layout->results_per_row;
    return cells_bytes(layout, rows, layout->buffer.metadata.stride) +
           (pushes_rows ? cells_bytes(layout, rows, row_stride)
                        : tokens * layout->buffer.staged.stride) +
           results * layout->buffer.returns.stride + picks * sizeof(uint64_t) +
           rows * (double)(sizeof(ub_arrived) + sizeof(ub_served) * (size_t)layout->picks_per_row) +
           ranks * (double)(layout->buffer.metadata.at + layout->routing.arrived);
}

double ub_batches_memory_bytes(const ub_batches *batches)
{
    const ub_group_layout *layout = &batches->design->layout;
    const ub_shape *shape = &layout->shape;
    double ranks = shape->ranks, tokens = ranks * shape->max_tokens, picks = tokens * shape->topk;
    double rows = layout->switches.dedup || layout->by_token ? fmin(picks, tokens * ranks) : picks;
    bool by_rank = layout->switches.output_layout == UB_LAYOUT_RANK;
    double both_bodies = (double)layout->dispatch.body.bytes + layout->combine.body.bytes;

    const ub_machine *machine = batches->machine;
    bool overwrites = machine->backend->is_simulated && ub_results_fit_rows(layout);
    double output_bytes = overwrites ? layout->dispatch.body.bytes : both_bodies;
    double outputs = by_rank ? rows * (output_bytes + 8.0 * shape->topk) : picks * output_bytes;
    double per_pick = sizeof(ub_origin) + sizeof(float) + 12 +
                      (batches->workload->has_weights ? 12.0 : 8.0) * batches->steps;
    double tables = ranks * 4 * (ranks * (5 + 3.0 * shape->slots_per_rank) + 3.0 * shape->experts);
    double callers = outputs + tokens * both_bodies;
    if (machine->backend->is_on_gpus) /* the rest is on the GPUs, or on other hosts */
        return callers / (machine->gpus.mpi ? ranks : 1) + picks * per_pick;
    double buffers = machine->backend->is_simulated ? 1 : UB_BUFFERS;
    double windows = buffers * round_bytes(layout, tokens, rows);
    if (ub_can_stream(shape))
        windows = fmin(windows, ranks * (double)layout->window_bytes) + picks * QUEUED_PICK_BYTES +
                  rows * ub_route_row_bytes(layout);
    return tables + windows + callers + picks * per_pick +
           machine->ops->memory_bytes(machine, layout);
}

/* About the most address space that one of the machine's processes will reserve. */
static double reserved_bytes(const ub_machine *machine, const ub_group_layout *layout)
{
    double rows = (double)layout->max_rows + layout->shape.max_tokens;
    double own =
        (double)ub_group_bytes(layout) + rows * ((double)layout->dispatch.body.bytes +
                                                 layout->combine.body.bytes + sizeof(ub_origin));
    double windows = machine->ranks * (double)layout->window_bytes;
    return machine->backend->is_simulated
               ? windows + machine->ranks * own + machine->ops->memory_bytes(machine, layout)
               : windows + own;
}

/* Without the dead ranks of `faults`, which may be NULL. */
static ub_measure measure(const ub_timing *timings, int ranks, const ub_faults *faults)
{
    int slowest = 0;
    while (faults && ub_is_dead(faults, slowest))
        slowest++;
    uint64_t start_ps = timings[slowest].start_ps;
    for (int rank = slowest + 1; rank < ranks; rank++) {
        if (faults && ub_is_dead(faults, rank))
            continue;
        if ((int64_t)(timings[rank].start_ps - start_ps) < 0)
            start_ps = timings[rank].start_ps;
        if ((int64_t)(timings[rank].end_ps - timings[slowest].end_ps) > 0)
            slowest = rank;
    }
    ub_timing last = timings[slowest];
    last.phase_ps[UB_PHASE_WAIT] += (int64_t)(last.start_ps - start_ps); /* if it started late */
    ub_measure result = {.time_us = (double)(last.end_ps - start_ps) / 1e6,
                         .slowest_rank = slowest};
    for (int phase = 0; phase < UB_PHASES; phase++)
        result.phase_us[phase] = (double)last.phase_ps[phase] / 1e6;
    for (int rank = 0; rank < ranks; rank++)
        result.longest_send_us =
            fmax(result.longest_send_us, (double)timings[rank].longest_send_ps / 1e6);
    return result;
}

static bool add_floor(const ub_machine *machine, const uint64_t *bytes, ub_measure *measured,
                      ub_error *error)
{
    double floor_ns;
    if (!machine->ops->floor_ns(machine, bytes, &floor_ns, error))
        return false;
    measured->floor_us = floor_ns / 1e3;
    if (measured->time_us < measured->floor_us - 1e-6)
        return ub_failed(error, "the simulator is wrong: %.6f us is under the floor of %.6f us",
                         measured->time_us, measured->floor_us);
    return true;
}

static bool add_floors(const ub_machine *machine, const ub_run_buffer *buffer, int step,
                       ub_round_result *result, ub_error *error)
{
    const ub_group_layout *layout = &buffer->layout;
    size_t ranks = (size_t)layout->shape.ranks;
    uint64_t *rows = malloc(2 * ranks * ranks * sizeof *rows);
    if (!rows)
        return ub_failed(error, "out of memory");
    uint64_t *bytes = rows + ranks * ranks;
    ub_reference reference = ub_run_buffer_reference(buffer, step);
    ub_reference_traffic(&reference, rows);

    bool ok = true;
    for (int operation = 0; ok && operation < UB_OPERATIONS; operation++) {
        for (size_t from = 0; from < ranks; from++)
            for (size_t to = 0; to < ranks; to++)
                bytes[from * ranks + to] =
                    operation == UB_DISPATCH
                        ? rows[from * ranks + to] *
                              (layout->dispatch.body.nominal + layout->shape.nominal_scale_bytes)
                        : rows[to * ranks + from] * layout->combine.body.nominal;
        ok = add_floor(machine, bytes, result->operations + operation, error);
    }
    free(rows);
    return ok;
}

static void fill_delays(const ub_batches *batches, ub_run_buffer *buffer)
{
    for (int step = 0; step < batches->steps; step++)
        for (int operation = 0; operation < UB_OPERATIONS; operation++) {
            int64_t *delays_ns = ub_run_buffer_delays_ns(buffer, step, operation);
            uint64_t call = (uint64_t)(batches->first_step + step) * UB_OPERATIONS + operation;
            for (int rank = 0; rank < batches->machine->ranks; rank++)
                delays_ns[rank] = ub_faults_delay_ns(batches->faults, buffer->seed, call, rank);
        }
}

static bool has_dead_rank(const ub_batches *batches)
{
    return batches->faults && batches->faults->dead.count;
}

static bool fill_step(const ub_batches *batches, ub_run_buffer *buffer, int step, ub_error *error)
{
    const ub_workload *workload = batches->workload;
    const ub_providers *providers = batches->machine->providers;
    int layer = batches->layer, own_step = batches->first_step + step;
    if (!providers->batch(workload, layer, own_step, ub_run_buffer_ids(buffer, step), error))
        return false;
    return !(workload->is_ragged || workload->has_weights) ||
           providers->recorded(workload, layer, own_step, ub_run_buffer_tokens(buffer, step),
                               ub_run_buffer_weights(buffer, step), error);
}

static bool fill_buffer(const ub_batches *batches, ub_run_buffer *buffer, ub_error *error)
{
    const ub_machine *machine = batches->machine;
    const ub_group_layout *layout = &batches->design->layout;
    *buffer = (ub_run_buffer){
        .bytes = ub_run_buffer_bytes(layout, batches->steps),
        .layout = *layout,
        .first_step = batches->first_step,
        .steps = batches->steps,
        .seed = batches->seed ^ (uint64_t)batches->layer << 32,
        .is_real = !machine->backend->is_simulated,
        .is_ragged = batches->workload->is_ragged,
        .has_weights = batches->workload->has_weights,
        .timeout_ms = machine->timeout_ms,
        .is_crowded = machine->ranks > ub_core_count(),
    };
    snprintf(buffer->vector, sizeof buffer->vector, "%s",
             machine->vector ? machine->vector->name : "");
    if (batches->faults)
        fill_delays(batches, buffer);
    for (int step = 0; step < batches->steps; step++)
        if (!fill_step(batches, buffer, step, error))
            return false;
    return machine->providers->placement(batches->workload, batches->layer,
                                         ub_run_buffer_placement(buffer), error);
}

/* A real group is run as its users have it. And after a death, the placement may change. */
static bool narrow_to_batches(const ub_batches *batches, const ub_run_buffer *buffer,
                              ub_group_layout *layout, ub_error *error)
{
    if (!batches->machine->backend->is_simulated || has_dead_rank(batches))
        return true;
    ub_load load = {0};
    for (int step = 0; step < buffer->steps; step++) {
        ub_reference batch = ub_run_buffer_reference(buffer, step);
        if (!ub_load_cover(&load, &batch, &layout->shape, error))
            return false;
    }
    return ub_group_layout_narrow(layout, load, error);
}

bool ub_batches_check_address_space(const ub_batches *batches, ub_error *error)
{
    const double gib = 1 << 30, limit = ub_address_space_bytes();
    ub_group_layout layout = batches->design->layout;
    if (reserved_bytes(batches->machine, &layout) <= limit)
        return true;
    ub_mapping memory = {0};
    bool ok = ub_map(&memory, 1, ub_run_buffer_bytes(&layout, batches->steps), UB_PRIVATE,
                     "the routing", error) &&
              fill_buffer(batches, (ub_run_buffer *)memory.base, error) &&
              narrow_to_batches(batches, (ub_run_buffer *)memory.base, &layout, error);
    ub_unmap(&memory);
    double reserved = reserved_bytes(batches->machine, &layout);
    return ok && (reserved <= limit ||
                  ub_bad_input(error,
                               "this job reserves about %.1f GiB of virtual memory, much of it "
                               "never touched, and the limit (ulimit -v) is %.1f GiB",
                               reserved / gib, limit / gib));
}

static bool play(const ub_batches *batches, ub_run_buffer *buffer, int descriptor, ub_error *error)
{
    ub_design design = *batches->design;
    design.config.placement = ub_run_buffer_placement(buffer);
    if (!narrow_to_batches(batches, buffer, &design.layout, error))
        return false;
    if (has_dead_rank(batches))
        return ub_dead_rank_run(batches->machine, &design, buffer, batches->faults,
                                batches->recovery, error);
    ub_run run = {&design, batches->implementation, buffer, descriptor, batches->recordings};
    return batches->machine->ops->play(batches->machine, &run, error);
}

static int stage_of(const ub_batches *batches, int step)
{
    if (!has_dead_rank(batches) || step < batches->faults->death_step)
        return UB_BEFORE;
    return step < batches->recovery->resumed_step ? UB_DURING : UB_AFTER;
}

static bool read_buffer(const ub_batches *batches, const ub_run_buffer *buffer,
                        ub_round_result *results, ub_error *error)
{
    const ub_machine *machine = batches->machine;
    for (int step = 0; step < batches->steps; step++) {
        ub_round_result *result = results + step;
        result->layer = batches->layer;
        result->step = batches->first_step + step;
        result->stage = stage_of(batches, step);
        if (result->stage == UB_DURING)
            continue;
        for (int operation = 0; operation < UB_OPERATIONS; operation++)
            result->operations[operation] =
                measure(ub_run_buffer_timings(buffer, step, operation), machine->ranks,
                        result->stage == UB_AFTER ? batches->faults : NULL);
        if (machine->backend->is_simulated && !add_floors(machine, buffer, step, result, error))
            return false;
    }
    return true;
}

bool ub_batches_run(const ub_batches *batches, ub_round_result *results, ub_error *error)
{
    uint64_t bytes = ub_run_buffer_bytes(&batches->design->layout, batches->steps);
    int descriptor = memfd_create("ubep-run-buffer", MFD_CLOEXEC);
    void *buffer = descriptor < 0 || ftruncate(descriptor, (off_t)bytes) != 0
                       ? MAP_FAILED
                       : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    bool has_times = !has_dead_rank(batches) || batches->faults->serves_on;
    bool ok = buffer != MAP_FAILED
                  ? fill_buffer(batches, buffer, error) &&
                        play(batches, buffer, descriptor, error) &&
                        (!has_times || read_buffer(batches, buffer, results, error))
                  : ub_failed(error, "cannot make room for the routing: %s", strerror(errno));
    if (ok && batches->reader)
        batches->reader(batches->reader_context, buffer);
    if (buffer != MAP_FAILED)
        munmap(buffer, bytes);
    if (descriptor >= 0)
        close(descriptor);
    return ok;
}
