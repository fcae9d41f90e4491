#include "tests/backends/scenario.h"

#include <stdlib.h>
#include <string.h>

#include "tests/backends/subject.h"
#include "tests/dice.h"

/* Zeros, which are the sentinel; every stamp in use; the first sentinel keys; NaN; a subnormal. */
static const uint32_t awkward_words[] = {0, 0, 1, 2, 3, 0x9e3779b9u, 0x3c6ef372u, ~0u, 0x00010001u};

static void draw_placement(uint64_t *dice, const ub_shape *shape, int32_t *slot_expert)
{
    int slots = shape->ranks * shape->slots_per_rank;
    for (int slot = 0; slot < slots; slot++)
        slot_expert[slot] = slot < shape->experts ? slot
                            : roll(dice, 2)       ? -1
                                                  : roll(dice, shape->experts);
    /* Unshuffled, the last ranks may have no experts. */
    for (int slot = roll(dice, 2) ? slots - 1 : 0; slot > 0; slot--) {
        int other = roll(dice, slot + 1), held = slot_expert[slot];
        slot_expert[slot] = slot_expert[other];
        slot_expert[other] = held;
    }
}

static void draw_round(uint64_t *dice, const ub_plan *plan, scenario_round *round)
{
    const ub_shape *shape = &plan->shape;
    draw_placement(dice, shape, round->slot_expert);
    int choices = roll(dice, 5) ? shape->experts : 1, skipped = roll(dice, 3) ? 1 : 7;
    bool sparse = roll(dice, 3) == 0; /* so that cells lie idle, and ranks owe each other nothing */
    for (int rank = 0; rank < shape->ranks; rank++)
        round->tokens[rank] = roll(dice, 8) < (sparse ? 7 : 1) ? 0
                              : roll(dice, 2)                  ? shape->max_tokens
                                                               : roll(dice, shape->max_tokens + 1);
    for (int pick = 0; pick < MOST_PICKS; pick++)
        round->ids[pick] = roll(dice, 10) < skipped ? -1 : roll(dice, choices);

    ub_reference *reference = &round->reference;
    *reference = ub_reference_for(plan);
    reference->tokens = round->tokens;
    reference->ids = round->ids;
    reference->slot_expert = round->slot_expert;
    reference->deliveries = round->deliveries;
    reference->seed = *dice;
    reference->alphabet = awkward_words;
    reference->alphabet_size =
        roll(dice, 2) ? 0 : 1 + roll(dice, sizeof awkward_words / sizeof *awkward_words);
}

ub_switches combination(int number)
{
    static const int splits[SPLITS] = {0, 2, UB_COUNT_LANES_AUTO};
    int layout = number / (SYNCS * SCHEDULES * SPLITS) % LAYOUTS;
    return (ub_switches){
        .sync = number % SYNCS,
        .schedule = number / SYNCS % SCHEDULES,
        .count_lanes = splits[number / (SYNCS * SCHEDULES) % SPLITS],
        .dedup = layout > 0,
        .layout = layout == 2 ? UB_LAYOUT_RANK : UB_LAYOUT_EXPERT,
        .combine = number / (SYNCS * SCHEDULES * SPLITS * LAYOUTS),
    };
}

static int either(int fixed, int drawn)
{
    return fixed ? fixed : drawn;
}

scenario *scenario_draw(int seed, ub_switches switches, ub_shape fixed)
{
    uint64_t dice = 0x9e3779b97f4a7c15u * (uint64_t)(seed + 1);
    ub_shape shape = {0};
    shape.ranks = either(fixed.ranks, 1 + roll(&dice, MOST_RANKS));
    shape.lanes = either(fixed.lanes, 1 + roll(&dice, 5));
    shape.max_tokens = either(fixed.max_tokens, 1 + roll(&dice, MOST_TOKENS));
    shape.topk = either(fixed.topk, 1 + roll(&dice, MOST_TOPK));
    shape.slots_per_rank = either(fixed.slots_per_rank, 1 + roll(&dice, MOST_SLOTS));
    shape.experts = either(fixed.experts, 1 + roll(&dice, shape.ranks * shape.slots_per_rank));
    shape.rows.row_bytes = 1 + (uint32_t)roll(&dice, roll(&dice, 4) ? 200 : 1200);
    shape.rows.hidden = 1 + (uint32_t)roll(&dice, roll(&dice, 4) ? 100 : 600);
    shape.rows.atomic_bytes = subject_atomic_bytes(seed);
    shape.stamp_period = roll(&dice, 4) ? 2 : 0;

    if (switches.combine == UB_COMBINE_PULL && roll(&dice, 2) &&
        (switches.sync == UB_SYNC_FLAG || switches.layout == UB_LAYOUT_RANK))
        shape.result_rows = MOST_PICKS;

    const ub_costs costs = {10, 500, 2, 100, 0.1};
    ub_plan plan;
    ub_mapping memory;
    ub_error error;
    if (!ub_plan_make(&plan, &shape, switches, &costs, &error))
        return NULL;
    if (!ub_map(&memory, 1, sizeof(scenario), UB_SHARED, "a scenario", &error))
        abort();
    scenario *drawn = (scenario *)memory.base;
    drawn->seed = seed;
    drawn->memory = memory;
    drawn->group = (ub_group){plan, drawn->hop_classes};
    for (int i = 0; i < shape.ranks * shape.ranks; i++)
        drawn->hop_classes[i] = (uint8_t)roll(&dice, 4);
    for (int round = 0; round < ROUNDS; round++)
        draw_round(&dice, &plan, drawn->rounds + round);
    return drawn;
}

void scenario_free(scenario *drawn)
{
    ub_mapping memory = drawn->memory;
    ub_unmap(&memory);
}

typedef struct {
    scenario *drawn;
    int pace;
} performance;

static bool is_due(const int *passed, int step)
{
    if (step == UB_DISPATCH_SEND)
        return passed[step] < ROUNDS && passed[step] < passed[UB_COMBINE_RECEIVE] + 2;
    return passed[step] < passed[step - 1];
}

static bool take_steps(scenario *drawn, ub_exercise *exercise, int round, int first, int last,
                       ub_error *error)
{
    const ub_reference *reference = &drawn->rounds[round].reference;
    if (first == UB_DISPATCH_SEND) {
        ub_exercise_begin(exercise, reference);
        if (!ub_member_place(exercise->member, reference->slot_expert, error))
            return false;
    }
    if (first == UB_COMBINE_SEND)
        ub_exercise_run_experts(exercise);
    /* A rank with no tokens need not have any buffers for them. */
    ub_exercise bare = *exercise;
    int tokens = exercise->call.tokens.tokens;
    if (tokens == 0) {
        bare.call.tokens = (ub_tokens){0};
        bare.call.sums = NULL;
    }
    if (!ub_exercise_call(&bare, first, last, NULL, error))
        return false;
    if (last == UB_DISPATCH_RECEIVE)
        return ub_exercise_check_rows(exercise, error);
    if (last != UB_COMBINE_RECEIVE)
        return true;
    uint64_t *digest = drawn->digests + exercise->member->rank.index;
    for (int i = 0; i < tokens * reference->hidden; i++)
        *digest = *digest * 1000003 + ((const uint16_t *)exercise->call.sums)[i];
    return ub_exercise_check_sums(exercise, error);
}

static bool program(ub_member *member, void *context, ub_error *error)
{
    const performance *show = context;
    uint64_t order = (uint64_t)show->drawn->seed; /* the same on every rank */
    uint64_t pace = order * 977 + (uint64_t)(show->pace * MOST_RANKS + member->rank.index);
    ub_exercise exercises[2] = {{0}};
    bool ok = ub_exercise_open(exercises, member, error) &&
              ub_exercise_open(exercises + 1, member, error);
    for (int passed[UB_STEPS] = {0}; ok && passed[UB_COMBINE_RECEIVE] < ROUNDS;) {
        int first = roll(&order, UB_STEPS), round = passed[first];
        if (!is_due(passed, first))
            continue;
        bool with_receive = first % 2 == 0 && passed[first + 1] == round && roll(&order, 2);
        if (roll(&pace, 6) == 0)
            ub_member_pause(member, roll(&pace, 400000));
        ok = take_steps(show->drawn, exercises + round % 2, round, first, first + with_receive,
                        error);
        if (!ok)
            ub_error_prefix(error, "seed %d, round %d", show->drawn->seed, round);
        for (int step = first; step <= first + with_receive; step++)
            passed[step]++;
    }
    ub_exercise_close(exercises);
    ub_exercise_close(exercises + 1);
    return ok;
}

bool scenario_run(scenario *drawn, int pace, ub_error *error)
{
    memset(drawn->digests, 0, sizeof drawn->digests);
    for (int round = 0; round < ROUNDS; round++)
        memset(drawn->rounds[round].deliveries, 0, sizeof drawn->rounds[round].deliveries);
    performance show = {drawn, pace};
    return subject_run(drawn->seed, false, &drawn->group, program, &show, error);
}
