/* One suite for every back end. */
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { TRIES = 12 };

/* Draws until the back end's variant and the lanes allow the switches. */
static scenario *draw(int *seed, ub_switches switches, ub_shape fixed)
{
    for (int try = 0; try < 10 * TRIES; try++) {
        scenario *drawn = scenario_draw(++*seed, switches, fixed);
        if (drawn)
            return drawn;
    }
    return NULL;
}

static bool has_fused(void)
{
    for (int variant = 0; variant < TRIES; variant++)
        if (subject_atomic_bytes(variant) >= 16)
            return true;
    return false;
}

static void run_or_fail(scenario *drawn, int pace)
{
    ub_error error;
    if (!scenario_run(drawn, pace, &error))
        fail_msg("%s: %s", ub_sync_names[drawn->group.plan.switches.sync], error.text);
}

static void every_combination_of_switches_delivers(void **state)
{
    (void)state;
    int repeats = 3, seed = 0, runs = 0;
    for (int number = 0; number < repeats * COMBINATIONS; number++) {
        scenario *drawn = draw(&seed, combination(number % COMBINATIONS), (ub_shape){0});
        if (!drawn)
            continue;
        run_or_fail(drawn, 0);
        scenario_free(drawn);
        runs++;
    }
    /* 18 with barrier, 54 with flag, and 27 with each of the others. */
    assert_int_equal(runs, repeats * (has_fused() ? 153 : 126));
}

static void sums_repeat_bit_for_bit_at_any_pace(void **state)
{
    (void)state;
    for (int dedup = 0, seed = 0; dedup < 2; dedup++) {
        ub_switches switches = {.sync = UB_SYNC_FLAG, .count_lanes = 1, .dedup = dedup};
        scenario *drawn = draw(&seed, switches, (ub_shape){.ranks = 4, .topk = 6, .max_tokens = 8});
        run_or_fail(drawn, 1);
        scenario first = *drawn;
        run_or_fail(drawn, 2);
        assert_true(first.digests[0] != 0);
        assert_memory_equal(first.digests, drawn->digests, sizeof first.digests);
        scenario_free(drawn);
    }
}

/* ---- misuse and faults, on rank 1 of 3 ---- */

typedef bool mishap(ub_exercise *exercise, ub_error *error);

typedef struct {
    scenario *drawn;
    mishap *act;
} incident;

static bool dispatch(ub_exercise *exercise, ub_error *error)
{
    return ub_exercise_call(exercise, UB_DISPATCH_SEND, UB_DISPATCH_RECEIVE, NULL, error);
}

static bool finish_round(ub_exercise *exercise, ub_error *error)
{
    if (!ub_exercise_check_rows(exercise, error))
        return false;
    ub_exercise_run_experts(exercise);
    return ub_exercise_call(exercise, UB_COMBINE_SEND, UB_COMBINE_RECEIVE, NULL, error) &&
           ub_exercise_check_sums(exercise, error);
}

static bool whole_round(ub_exercise *exercise, ub_error *error)
{
    return dispatch(exercise, error) && finish_round(exercise, error);
}

static bool is_refused(bool accepted, const char *words, ub_error *error)
{
    if (accepted)
        return ub_failed(error, "a call was accepted that should fail with '%s'", words);
    return strstr(error->text, words) != NULL;
}

static bool incident_program(ub_member *member, void *context, ub_error *error)
{
    const incident *what = context;
    const ub_reference *reference = &what->drawn->rounds[0].reference;
    ub_exercise exercise;
    if (!ub_exercise_open(&exercise, member, error))
        return false;
    ub_exercise_begin(&exercise, reference);
    bool ok = ub_member_place(member, reference->slot_expert, error) &&
              (member->rank.index == 1 ? what->act : whole_round)(&exercise, error);
    ub_exercise_close(&exercise);
    return ok;
}

/* `expected` is part of the group's error, or NULL if the round must still succeed. */
static void play(mishap *act, const char *expected)
{
    const ub_shape shape = {
        .ranks = 3, .lanes = 3, .max_tokens = 4, .topk = 2, .experts = 3, .slots_per_rank = 1};
    for (int sync = 0, seed = 0; sync < SYNCS; sync++) {
        if (sync == UB_SYNC_FUSED && !has_fused())
            continue;
        ub_switches switches = {.sync = sync, .count_lanes = sync != UB_SYNC_BARRIER};
        incident what = {draw(&seed, switches, shape), act};
        scenario_round *round = what.drawn->rounds;
        for (int rank = 0; rank < shape.ranks; rank++) {
            round->tokens[rank] = shape.max_tokens;
            round->slot_expert[rank] = rank;
        }
        for (int pick = 0; pick < MOST_PICKS; pick++)
            round->ids[pick] = pick % 8 == 5 ? -1 : pick % 3;

        ub_error error = {0};
        bool ok = subject_run(seed, expected != NULL, &what.drawn->group, incident_program, &what,
                              &error);
        if (expected)
            assert_contains(ok ? "success" : error.text, expected);
        else if (!ok)
            fail_msg("%s: %s", ub_sync_names[sync], error.text);
        scenario_free(what.drawn);
    }
}

static bool bad_id(ub_exercise *exercise, ub_error *error)
{
    int32_t ids[8];
    memcpy(ids, exercise->call.tokens.ids, sizeof ids);
    ids[5] = INT32_MAX; /* in place of a -1 */
    exercise->call.tokens.ids = ids;
    bool refused = is_refused(dispatch(exercise, error), "token 2 picks expert 2147483647", error);
    exercise->call.tokens.ids = NULL;
    return refused && finish_round(exercise, error);
}

static void a_bad_id_is_named_and_skipped(void **state)
{
    (void)state;
    play(bad_id, NULL);
}

static bool too_many_tokens(ub_exercise *exercise, ub_error *error)
{
    ub_exercise greedy = *exercise;
    greedy.call.tokens.tokens = 5;
    return is_refused(dispatch(&greedy, error), "5 tokens, but the group was made for at most 4",
                      error) &&
           whole_round(exercise, error);
}

static void too_many_tokens_send_nothing(void **state)
{
    (void)state;
    play(too_many_tokens, NULL);
}

static bool out_of_order(ub_exercise *exercise, ub_error *error)
{
    for (int step = UB_DISPATCH_RECEIVE; step < UB_STEPS; step++)
        if (!is_refused(ub_exercise_call(exercise, step, step, NULL, error), "out of order", error))
            return false;
    return is_refused(ub_exercise_call(exercise, UB_DISPATCH_SEND, UB_COMBINE_SEND, NULL, error),
                      "a send and its receive", error) &&
           dispatch(exercise, error) &&
           ub_exercise_call(exercise, UB_DISPATCH_SEND, UB_DISPATCH_SEND, NULL, error) &&
           is_refused(dispatch(exercise, error), "two rounds are in flight", error) &&
           finish_round(exercise, error) &&
           is_refused(dispatch(exercise, error), "an earlier send has yet to be received", error);
}

static void calls_out_of_order_are_refused(void **state)
{
    (void)state;
    play(out_of_order, NULL);
}

static bool small_output(ub_exercise *exercise, ub_error *error)
{
    exercise->call.arrivals.capacity = 2;
    exercise->call.arrivals.rows = NULL;
    return !is_refused(dispatch(exercise, error), "its output has room for 2", error) ||
           dispatch(exercise, error);
}

static void an_output_too_small_is_not_written_and_ends_the_rank(void **state)
{
    (void)state;
    for (int sync = 0, seed = 0; sync < 2; sync++) {
        incident what = {draw(&seed, (ub_switches){.sync = sync},
                              (ub_shape){.ranks = 2, .max_tokens = 4, .experts = 1}),
                         small_output};
        scenario_round *round = what.drawn->rounds;
        int slots = what.drawn->group.plan.shape.slots_per_rank;
        round->tokens[0] = round->tokens[1] = 4;
        memset(round->ids, 0, sizeof round->ids);
        memset(round->slot_expert, -1, sizeof round->slot_expert);
        round->slot_expert[slots] = 0;
        ub_error error;
        assert_false(subject_run(seed, false, &what.drawn->group, incident_program, &what, &error));
        assert_contains(error.text, "rank 1 failed in an earlier call");
        scenario_free(what.drawn);
    }
}

/* The pause keeps the rank's own last wait from being the first to time out. */
static bool never_dispatches(ub_exercise *exercise, ub_error *error)
{
    (void)error;
    ub_member_pause(exercise->member, 10000000000);
    return true;
}

static bool never_combines(ub_exercise *exercise, ub_error *error)
{
    return dispatch(exercise, error) && ub_exercise_check_rows(exercise, error) &&
           never_dispatches(exercise, error);
}

static void a_silent_peer_is_named(void **state)
{
    (void)state;
    play(never_dispatches, "gave up waiting for rank 1 in dispatch receive");
    play(never_combines, "gave up waiting for rank 1 in combine receive");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_combination_of_switches_delivers),
        cmocka_unit_test(sums_repeat_bit_for_bit_at_any_pace),
        cmocka_unit_test(a_bad_id_is_named_and_skipped),
        cmocka_unit_test(too_many_tokens_send_nothing),
        cmocka_unit_test(calls_out_of_order_are_refused),
        cmocka_unit_test(an_output_too_small_is_not_written_and_ends_the_rank),
        cmocka_unit_test(a_silent_peer_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
