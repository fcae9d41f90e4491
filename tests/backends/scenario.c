#include "tests/backends/scenario.h"

#include <stdlib.h>
#include <string.h>

#include "api/api.h"
#include "backends/host/host.h"
#include "support/dice.h"
#include "tests/backends/subject.h"

/* Zeros, which are the sentinel; every stamp in use; the first sentinel keys; NaN; a subnormal. */
static const uint32_t awkward_words[] = {0, 0, 1, 2, 3, 0x9e3779b9u, 0x3c6ef372u, ~0u, 0x00010001u};

static void draw_placement(uint64_t *dice, const ub_shape *shape, int32_t *slot_expert)
{
    int slots = shape->ranks * shape->slots_per_rank;
    for (int slot = 0; slot < slots; slot++)
        slot_expert[slot] = slot < shape->experts ? slot
                            : ub_roll(dice, 2)    ? -1
                                                  : ub_roll(dice, shape->experts);
    /* Unshuffled, the last ranks may have no experts. */
    for (int slot = ub_roll(dice, 2) ? slots - 1 : 0; slot > 0; slot--) {
        int other = ub_roll(dice, slot + 1), held = slot_expert[slot];
        slot_expert[slot] = slot_expert[other];
        slot_expert[other] = held;
    }
}

/* The reference is told of the shared expert as of any other. */
static void add_shared_picks(const ub_shape *shape, int32_t *ids)
{
    for (int first = 0; shape->shared_expert && first + shape->topk <= MOST_PICKS;
         first += shape->topk) {
        int32_t *last = ids + first + shape->topk - 1;
        *last = -1;
        for (const int32_t *id = ids + first; id < last; id++)
            *last = *id >= 0 ? shape->experts - 1 : *last;
    }
}

static void draw_round(uint64_t *dice, const ub_plan *plan, scenario_round *round)
{
    const ub_shape *shape = &plan->shape;
    draw_placement(dice, shape, round->slot_expert);
    int choices = ub_roll(dice, 5) ? shape->experts - shape->shared_expert : 1,
        skipped = ub_roll(dice, 3) ? 1 : 7;
    bool sparse =
        ub_roll(dice, 3) == 0; /* so that cells lie idle, and ranks owe each other nothing */
    for (int rank = 0; rank < shape->ranks; rank++)
        round->tokens[rank] = ub_roll(dice, 8) < (sparse ? 7 : 1) ? 0
                              : ub_roll(dice, 2)                  ? shape->max_tokens
                                                 : ub_roll(dice, shape->max_tokens + 1);
    for (int pick = 0; pick < MOST_PICKS; pick++)
        round->ids[pick] = ub_roll(dice, 10) < skipped ? -1 : ub_roll(dice, choices);
    add_shared_picks(shape, round->ids);

    ub_reference *reference = &round->reference;
    *reference = ub_reference_for(plan);
    reference->tokens = round->tokens;
    reference->ids = round->ids;
    reference->slot_expert = round->slot_expert;
    reference->deliveries = round->deliveries;
    reference->seed = *dice;
    reference->alphabet = awkward_words;
    reference->alphabet_size =
        ub_roll(dice, 2) ? 0 : 1 + ub_roll(dice, sizeof awkward_words / sizeof *awkward_words);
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

ubep_config scenario_config(int seed, ub_switches switches)
{
    uint64_t dice = 0x9e3779b97f4a7c15u * (uint64_t)(seed + 1);
    ubep_config config = UBEP_INIT(ubep_config);
    ub_config_choose(&config, switches);
    config.ranks = 1 + ub_roll(&dice, MOST_RANKS);
    config.lanes = 1 + ub_roll(&dice, 5);
    config.max_tokens = 1 + ub_roll(&dice, MOST_TOKENS);
    config.topk = 1 + ub_roll(&dice, 6);
    config.slots_per_rank = 1 + ub_roll(&dice, 4);
    int slots = config.ranks * config.slots_per_rank;
    config.shared_expert = slots > 1 && ub_roll(&dice, 4) == 0;
    config.experts = 1 + ub_roll(&dice, slots - config.shared_expert);
    config.hidden = 1 + ub_roll(&dice, ub_roll(&dice, 4) ? 100 : 600);
    config.dtype = ub_roll(&dice, 2);
    config.payload = ub_roll(&dice, 4);
    if (config.payload == UBEP_PAYLOAD_OPAQUE) {
        config.row_bytes = 1 + ub_roll(&dice, ub_roll(&dice, 4) ? 200 : 1200);
        config.scale_bytes = ub_roll(&dice, 2) * ub_roll(&dice, 70);
    }
    int padding = switches.layout == UB_LAYOUT_EXPERT ? ub_roll(&dice, 3) : 0;
    config.alignment = padding == 1 ? 1 + ub_roll(&dice, 8) : 0;
    config.slot_capacity = padding == 2 ? config.ranks * config.max_tokens + ub_roll(&dice, 3) : 0;
    config.stamp_period = ub_roll(&dice, 4) ? 2 : 0;
    if (switches.combine == UB_COMBINE_PULL && ub_roll(&dice, 2) &&
        (switches.sync == UB_SYNC_FLAG || switches.layout == UB_LAYOUT_RANK))
        config.result_rows = UBEP_WORST_CASE;
    return config;
}

static bool is_due(const int *passed, int step)
{
    if (step == UB_DISPATCH_SEND)
        return passed[step] < ROUNDS && passed[step] < passed[UB_COMBINE_RECEIVE] + 2;
    return passed[step] < passed[step - 1];
}

static void draw_calls(uint64_t *dice, scenario *drawn)
{
    for (int passed[UB_STEPS] = {0}; passed[UB_COMBINE_RECEIVE] < ROUNDS;) {
        int first = ub_roll(dice, UB_STEPS), round = passed[first];
        if (!is_due(passed, first))
            continue;
        bool is_only_send = first % 2 == 0 && passed[first + 1] == round;
        int last = first + (is_only_send && ub_roll(dice, 2));
        bool places = first == UB_DISPATCH_SEND && is_only_send;
        if (first == UB_DISPATCH_SEND && !places)
            memcpy(drawn->rounds[round].slot_expert, drawn->rounds[round - 1].slot_expert,
                   sizeof drawn->rounds->slot_expert);
        drawn->calls[drawn->call_count++] = (scenario_call){round, first, last, places};
        for (int step = first; step <= last; step++)
            passed[step]++;
    }
}

scenario *scenario_make(int seed, ubep_config config)
{
    uint64_t dice = 0xc2b2ae3d27d4eb4fu * (uint64_t)(seed + 1);
    ub_mapping memory;
    ub_error error;
    if (!ub_map(&memory, 1, sizeof(scenario), UB_SHARED, "a scenario", &error))
        abort();
    scenario *drawn = (scenario *)memory.base;
    drawn->seed = seed;
    drawn->memory = memory;
    for (int i = 0; i < MOST_RANKS * MOST_RANKS; i++)
        drawn->hop_classes[i] = (uint8_t)ub_roll(&dice, 4);
    drawn->topology =
        (ubep_topology){sizeof(ubep_topology), drawn->hop_classes, 10, 500, 100, 0.1, 2};
    config.topology = &drawn->topology;
    int atomic_bytes = subject_variant(seed, &config);
    if (!ub_design_make(&drawn->design, &config, atomic_bytes, &ub_host_costs, NULL, &error)) {
        scenario_free(drawn);
        return NULL;
    }
    for (int round = 0; round < ROUNDS; round++)
        draw_round(&dice, &drawn->design.plan, drawn->rounds + round);
    draw_calls(&dice, drawn);
    return drawn;
}

void scenario_tidy(scenario *drawn)
{
    const ub_shape *shape = &drawn->design.plan.shape;
    for (scenario_round *round = drawn->rounds; round < drawn->rounds + ROUNDS; round++) {
        for (int rank = 0; rank < shape->ranks; rank++)
            round->tokens[rank] = shape->max_tokens;
        for (int slot = 0; slot < shape->ranks * shape->slots_per_rank; slot++)
            round->slot_expert[slot] = slot % shape->experts;
        for (int pick = 0; pick < MOST_PICKS; pick++)
            round->ids[pick] = (pick + (int)(round - drawn->rounds)) % shape->experts;
        round->reference.alphabet_size = 0;
    }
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

/* A rank needs no buffers for tokens that it does not have, or for rows that cannot come. */
static ub_exercise without_unused_buffers(const ub_exercise *exercise)
{
    const ub_reference *reference = exercise->reference;
    ub_exercise bare = *exercise;
    if (exercise->tokens.tokens == 0) {
        bare.tokens = UBEP_INIT(ubep_tokens);
        bare.sums = UBEP_INIT(ubep_sums);
    }
    bool has_experts = false;
    for (int slot = 0; slot < reference->slots_per_rank; slot++)
        has_experts |=
            reference->slot_expert[exercise->rank * reference->slots_per_rank + slot] >= 0;
    if (!has_experts) {
        bare.arrivals = (ubep_arrivals){.size = sizeof bare.arrivals,
                                        .slot_rows = exercise->arrivals.slot_rows,
                                        .source_rows = exercise->arrivals.source_rows};
        bare.results = UBEP_INIT(ubep_results);
    }
    return bare;
}

static bool make_call(scenario *drawn, ub_exercise *exercise, scenario_call call, ub_error *error)
{
    const ub_reference *reference = &drawn->rounds[call.round].reference;
    if (call.first_step == UB_DISPATCH_SEND)
        ub_exercise_begin(exercise, reference);
    if ((call.places && !ub_exercise_place(exercise, reference->slot_expert, error)) ||
        (call.first_step == UB_COMBINE_SEND && !ub_exercise_run_experts(exercise, error)))
        return false;
    ub_exercise bare = without_unused_buffers(exercise);
    if (!ub_exercise_call(&bare, call.first_step, call.last_step, error))
        return false;
    if (call.last_step == UB_DISPATCH_RECEIVE)
        return ub_exercise_check_rows(exercise, error);
    if (call.last_step != UB_COMBINE_RECEIVE)
        return true;
    uint64_t *digest = drawn->digests + exercise->rank;
    for (int i = 0; i < exercise->tokens.tokens * reference->hidden; i++)
        *digest = *digest * 1000003 + ((const uint16_t *)exercise->sums.rows)[i];
    return ub_exercise_check_sums(exercise, error);
}

static bool check_load_counters(const scenario *drawn, const ub_player *player, ub_error *error)
{
    uint64_t rows[MOST_RANKS * MOST_SLOTS] = {0};
    ubep_counters counters = {.size = sizeof counters, .expert_rows = rows};
    ubep_error cause;
    if (!ub_api_ok(ubep_read_counters(player->group, &counters, &cause), &cause, error))
        return false;
    for (const scenario_round *round = drawn->rounds; round < drawn->rounds + ROUNDS; round++)
        for (int pick = 0; pick < MOST_PICKS; pick++) {
            int slot = round->deliveries[pick] - 1;
            if (slot >= 0 && slot / drawn->design.plan.shape.slots_per_rank == player->rank)
                rows[round->slot_expert[slot]]--;
        }
    for (int expert = 0; expert < MOST_RANKS * MOST_SLOTS; expert++)
        if (rows[expert] != 0)
            return ub_failed(error, "seed %d: the load of expert %d is miscounted", drawn->seed,
                             expert);
    return true;
}

static bool program(ub_player *player, void *context, ub_error *error)
{
    const performance *show = context;
    scenario *drawn = show->drawn;
    uint64_t pace =
        (uint64_t)drawn->seed * 977 + (uint64_t)(show->pace * MOST_RANKS + player->rank);
    ub_exercise exercises[2] = {{0}};
    bool ok = ub_exercise_open(exercises, player->group, error) &&
              ub_exercise_open(exercises + 1, player->group, error);
    for (int i = 0; ok && i < drawn->call_count; i++) {
        scenario_call call = drawn->calls[i];
        if (ub_roll(&pace, 6) == 0)
            player->pause(player, ub_roll(&pace, 400000));
        if (show->pace == ALWAYS_IN_HALVES && call.first_step < call.last_step) {
            scenario_call send = {call.round, call.first_step, call.first_step, call.places};
            ok = make_call(drawn, exercises + call.round % 2, send, error);
            call = (scenario_call){call.round, call.last_step, call.last_step, false};
        }
        ok = ok && make_call(drawn, exercises + call.round % 2, call, error);
        if (!ok)
            ub_error_prefix(error, "seed %d, round %d", drawn->seed, call.round);
    }
    ub_exercise_close(exercises);
    ub_exercise_close(exercises + 1);
    return ok && check_load_counters(drawn, player, error);
}

bool scenario_run(scenario *drawn, int pace, ub_error *error)
{
    memset(drawn->digests, 0, sizeof drawn->digests);
    for (int round = 0; round < ROUNDS; round++)
        memset(drawn->rounds[round].deliveries, 0, sizeof drawn->rounds[round].deliveries);
    performance show = {drawn, pace};
    return subject_run(drawn->seed, &drawn->design, program, &show, error);
}
