/* One suite for every back end. */
#include <stdlib.h>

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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_of_switches_delivers),
        cmocka_unit_test(sums_repeat_bit_for_bit_at_any_pace_whole_or_in_halves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
