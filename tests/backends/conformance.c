/* One suite for every back end. */
#include <stdlib.h>

#include "scheduler/slot_rows.h"
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { TRIES = 12, MOST_RANKS = 6 };

/* Draws until the back end's variant and the lanes allow the switches. */
static ub_scenario *draw(int *seed, ub_switches switches)
{
    for (int try = 0; try < 10 * TRIES; try++) {
        ++*seed;
        ub_scenario *drawn = scenario_make(*seed, ub_scenario_config((uint64_t)*seed, switches, 0));
        if (drawn)
            return drawn;
    }
    return NULL;
}

static bool has_fused(void)
{
    for (int variant = 0; variant < TRIES; variant++)
        if (subject_variant(variant, &(ubep_config){0}) >= 16)
            return true;
    return false;
}

static void run_or_fail(ub_scenario *drawn, int pace)
{
    ub_error error;
    drawn->pace = (uint64_t)pace;
    if (!scenario_run(drawn, &error))
        fail_msg("%s: %s", ub_sync_names[drawn->design.layout.switches.sync], error.text);
}

static void every_combination_of_switches_delivers(void **state)
{
    (void)state;
    int repeats = getenv("UBEP_TEST_ONCE") ? 1 : 3; /* under a sanitizer, for time */
    int seed = 0, runs = 0;
    for (int number = 0; number < repeats * UB_COMBINATIONS; number++) {
        ub_scenario *drawn = draw(&seed, ub_combination(number % UB_COMBINATIONS));
        if (!drawn)
            continue;
        run_or_fail(drawn, 0);
        ub_scenario_free(drawn);
        runs++;
    }
    /* 36 with barrier (where `auto` count lanes are none), 54 each with flag and fused, and 27 with
     * each of the others; 48 with the token schedules, and 8 with `pick`. */
    assert_int_equal(runs, repeats * (has_fused() ? 254 : 200));
}

static void sums_repeat_bit_for_bit_at_any_pace_whole_or_in_halves(void **state)
{
    (void)state;
    for (int run = 0, seed = 0; run < 10; run++) {
        ub_switches switches = {.sync = UB_SYNC_FLAG, .count_lanes = 1, .dedup = run % 2};
        ub_scenario *drawn = draw(&seed, switches);
        run_or_fail(drawn, 1);
        uint64_t first[MOST_RANKS];
        size_t bytes = drawn->design.layout.shape.ranks * sizeof *first;
        assert_true(bytes <= sizeof first);
        memcpy(first, drawn->digests, bytes);
        run_or_fail(drawn, 2);
        assert_memory_equal(first, drawn->digests, bytes);
        drawn->always_in_halves = true;
        run_or_fail(drawn, 3);
        assert_true(first[0] != 0);
        assert_memory_equal(first, drawn->digests, bytes);
        ub_scenario_free(drawn);
    }
}

/* The rows of each slot, were the round's tokens routed in one place. */
static void predict_rows(const ub_scenario *drawn, ub_scenario_round *round, uint32_t *slot_rows)
{
    const ub_shape *shape = &drawn->design.layout.shape;
    int each = shape->max_tokens * shape->topk;
    for (int pick = 0; pick < round->picks; pick++)
        if (pick % each >= round->tokens[pick / each] * shape->topk)
            round->ids[pick] = -1;
    ub_placed_batch batch = {shape->ranks,
                             shape->slots_per_rank,
                             shape->experts,
                             shape->max_tokens,
                             shape->topk,
                             round->slot_expert,
                             round->ids,
                             drawn->design.layout.switches.replicas,
                             drawn->design.hop_classes,
                             shape->shared_expert};
    assert_true(ub_count_slot_rows(&batch, slot_rows));
}

/* The reference accepts any copy, so it cannot tell whether a rule was followed. */
static void each_replica_rule_sends_rows_where_it_says_at_any_pace(void **state)
{
    (void)state;
    enum { MOST_SLOTS = 4 * MOST_RANKS, RUNS = 6 * UB_REPLICA_RULES };
    for (int run = 0, seed = 0; run < RUNS; seed++) {
        ub_switches switches = {.sync = UB_SYNC_FLAG,
                                .schedule =
                                    seed % 2 ? UB_SCHEDULE_TOKEN_PULL : UB_SCHEDULE_BALANCED};
        ubep_config config = ub_scenario_config((uint64_t)seed, switches, 2 + seed % 4);
        config.replicas = UBEP_REPLICAS_ROTATE + run % UB_REPLICA_RULES;
        config.experts = (config.ranks * config.slots_per_rank + 3) / 4;
        config.shared_expert = run / UB_REPLICA_RULES % 2;
        ub_scenario *drawn = scenario_make(seed, config);
        if (!drawn)
            continue;
        run_or_fail(drawn, 1);
        uint64_t digest = drawn->digests[0];
        run_or_fail(drawn, 2);
        assert_int_equal(drawn->digests[0], digest);
        for (int i = 0; i < drawn->round_count; i++) {
            uint32_t due[MOST_SLOTS] = {0}, got[1 + MOST_SLOTS] = {0};
            predict_rows(drawn, drawn->rounds + i, due);
            for (int pick = 0; pick < drawn->rounds[i].picks; pick++)
                got[drawn->rounds[i].reference.deliveries[pick]]++;
            assert_memory_equal(got + 1, due, sizeof due);
        }
        ub_scenario_free(drawn);
        run++;
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_of_switches_delivers),
        cmocka_unit_test(sums_repeat_bit_for_bit_at_any_pace_whole_or_in_halves),
        cmocka_unit_test(each_replica_rule_sends_rows_where_it_says_at_any_pace),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
