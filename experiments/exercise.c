#include "experiments/exercise.h"

ub_reference ub_reference_for(const ub_plan *plan)
{
    const ub_shape *shape = &plan->shape;
    return (ub_reference){
        .ranks = shape->ranks,
        .max_tokens = shape->max_tokens,
        .topk = shape->topk,
        .slots_per_rank = shape->slots_per_rank,
        .row_bytes = shape->rows.row_bytes,
        .hidden = (int)shape->rows.hidden,
        .dedup = plan->switches.dedup,
        .by_rank = plan->switches.layout == UB_LAYOUT_RANK,
    };
}

bool ub_exercise_open(ub_exercise *exercise, ub_member *member, ub_error *error)
{
    const ub_plan *plan = &member->rank.plan;
    const ub_shape *shape = &plan->shape;
    bool by_rank = plan->switches.layout == UB_LAYOUT_RANK;
    uint64_t tokens = (uint64_t)shape->max_tokens, topk = (uint64_t)shape->topk;
    uint64_t capacity = (uint64_t)shape->ranks * plan->rows_per_peer *
                        (uint64_t)(by_rank ? 1 : plan->picks_per_row);
    uint64_t listed = by_rank ? capacity * topk : 0;

    enum { ROWS, WEIGHTS, SUMS, PER_SLOT, PER_SOURCE, OUT, ORIGINS, SLOTS, SHARES, RESULTS, PARTS };
    const uint64_t bytes[PARTS] = {
        [ROWS] = tokens * plan->dispatch.body.bytes,
        [WEIGHTS] = tokens * topk * sizeof(float),
        [SUMS] = tokens * plan->combine.body.bytes,
        [PER_SLOT] = (uint64_t)shape->slots_per_rank * sizeof(uint32_t),
        [PER_SOURCE] = (uint64_t)shape->ranks * sizeof(uint32_t),
        [OUT] = capacity * plan->dispatch.body.bytes,
        [ORIGINS] = capacity * sizeof(ub_origin),
        [SLOTS] = listed * sizeof(int32_t),
        [SHARES] = listed * sizeof(float),
        [RESULTS] = capacity * plan->combine.body.bytes,
    };
    uint64_t at[PARTS + 1] = {0};
    for (int i = 0; i < PARTS; i++)
        at[i + 1] = at[i] + (bytes[i] + UB_LINE_BYTES - 1) / UB_LINE_BYTES * UB_LINE_BYTES;
    *exercise = (ub_exercise){.member = member};
    if (!ub_map(&exercise->memory, 1, at[PARTS], UB_PRIVATE, "a rank's inputs and outputs", error))
        return false;

    char *base = exercise->memory.base;
    exercise->rows = base + at[ROWS];
    exercise->weights = (float *)(base + at[WEIGHTS]);
    exercise->results = (uint16_t *)(base + at[RESULTS]);
    exercise->call = (ub_call){
        .tokens = {.rows = exercise->rows, .weights = exercise->weights},
        .arrivals = {.capacity = (uint32_t)capacity,
                     .rows = base + at[OUT],
                     .origins = (ub_origin *)(base + at[ORIGINS]),
                     .slots = (int32_t *)(base + at[SLOTS]),
                     .weights = (float *)(base + at[SHARES]),
                     .slot_rows = (uint32_t *)(base + at[PER_SLOT]),
                     .source_rows = (uint32_t *)(base + at[PER_SOURCE])},
        .results = exercise->results,
        .sums = base + at[SUMS],
    };
    return true;
}

void ub_exercise_close(ub_exercise *exercise)
{
    ub_unmap(&exercise->memory);
}

void ub_exercise_begin(ub_exercise *exercise, const ub_reference *reference)
{
    int rank = exercise->member->rank.index;
    exercise->reference = reference;
    exercise->call.tokens.tokens = ub_reference_tokens(reference, rank);
    exercise->call.tokens.ids =
        reference->ids + (size_t)rank * reference->max_tokens * reference->topk;
    ub_reference_inputs(reference, rank, exercise->rows, exercise->weights);
}

bool ub_exercise_call(ub_exercise *exercise, int first_step, int last_step, ub_timing *timing,
                      ub_error *error)
{
    exercise->call.first_step = first_step;
    exercise->call.last_step = last_step;
    return ub_member_call(exercise->member, &exercise->call, timing, error);
}

static ub_received received_by(const ub_exercise *exercise)
{
    const ub_arrivals *arrivals = &exercise->call.arrivals;
    return (ub_received){
        .capacity = arrivals->capacity,
        .rows = arrivals->rows,
        .origins = (const int32_t *)arrivals->origins,
        .slots = arrivals->slots,
        .weights = arrivals->weights,
        .slot_rows = arrivals->slot_rows,
        .source_rows = arrivals->source_rows,
    };
}

bool ub_exercise_check_rows(const ub_exercise *exercise, ub_error *error)
{
    ub_received received = received_by(exercise);
    return ub_check_dispatch(exercise->reference, exercise->member->rank.index, &received, error);
}

void ub_exercise_run_experts(const ub_exercise *exercise)
{
    const ub_member *member = exercise->member;
    ub_received received = received_by(exercise);
    ub_reference_experts(exercise->reference, member->rank.index, &received,
                         member->rank.plan.shape.result_rows ? ub_member_results(member)
                                                             : exercise->results);
}

bool ub_exercise_check_sums(const ub_exercise *exercise, ub_error *error)
{
    return ub_check_combine(exercise->reference, exercise->member->rank.index, exercise->call.sums,
                            error);
}
