/* The inputs that have hurt users of other dispatch libraries, through the public API, under each
 * preset and wire format. */
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { RANKS = 4, TOKENS = 4, TOPK = 2, EXPERTS = 8, SLOTS = 2, PICKS = TOKENS * TOPK };
enum { SETUPS = 7, SHORT_TIMEOUT_MS = 1000 };

static const ubep_config small = {.size = sizeof small,
                                  .ranks = RANKS,
                                  .lanes = 3,
                                  .max_tokens = TOKENS,
                                  .hidden = 40,
                                  .topk = TOPK,
                                  .experts = EXPERTS,
                                  .stamp_period = 2};

/* NULL only for `fused`, on a back end that has no variant for it. */
static ub_scenario *set_up(int setup, ubep_config config)
{
    static const char *const presets[SETUPS] = {"auto", "bsp",  "ubep", "onesided",
                                                "ubep", "ubep", "ubep"};
    config.protocol = presets[setup];
    config.sync = setup < 4 ? 0 : UBEP_SYNC_FUSED + setup - 4;
    for (int seed = setup; seed < setup + 12; seed++) {
        ub_scenario *drawn = scenario_make(seed, config);
        if (drawn) {
            scenario_tidy(drawn);
            return drawn;
        }
    }
    assert_int_equal(config.sync, UBEP_SYNC_FUSED);
    return NULL;
}

/* ---- awkward but legal input: every round must pass the reference ---- */

typedef void tweak(ub_scenario_round *round, int number);

/* Returns the digest of rank 1's sums under the last set-up. */
static uint64_t run_all(ubep_config config, tweak *change)
{
    uint64_t digest = 0;
    for (int setup = 0; setup < SETUPS; setup++) {
        ub_scenario *drawn = set_up(setup, config);
        if (!drawn)
            continue;
        for (int round = 0; change && round < ROUNDS; round++)
            change(drawn->rounds + round, round);
        ub_error error;
        if (!scenario_run(drawn, &error))
            fail_msg("set-up %d: %s", setup, error.text);
        digest = drawn->digests[1];
        ub_scenario_free(drawn);
    }
    return digest;
}

static void no_tokens_on_rank_1(ub_scenario_round *round, int number)
{
    round->tokens[1] = 0; /* the scenario then passes NULL for its buffers */
    for (int rank = 0; number == 5 && rank < RANKS; rank++)
        round->tokens[rank] = 0;
}

static void a_rank_has_no_tokens_and_null_pointers(void **state)
{
    (void)state;
    run_all(small, no_tokens_on_rank_1);
}

static void avoid_rank_1(ub_scenario_round *round, int number)
{
    (void)number;
    for (int pick = 0; pick < round->picks; pick++)
        round->ids[pick] = round->ids[pick] / SLOTS == 1 ? 0 : round->ids[pick];
}

static void split_attention_from_experts(ub_scenario_round *round, int number)
{
    (void)number;
    for (int slot = 0; slot < RANKS * 4; slot++)
        round->slot_expert[slot] = slot < EXPERTS ? -1 : slot - EXPERTS;
    round->tokens[2] = round->tokens[3] = 0;
}

static void a_rank_receives_nothing(void **state)
{
    (void)state;
    run_all(small, avoid_rank_1);
    ubep_config roomy = small;
    roomy.slots_per_rank = 4;
    run_all(roomy, split_attention_from_experts);
}

static void only_minus_one_on_rank_1(ub_scenario_round *round, int number)
{
    for (int pick = 0; pick < RANKS * PICKS; pick++)
        if (pick / PICKS == 1 || pick % 3 == number % 3)
            round->ids[pick] = -1;
}

static void ids_of_minus_one_are_skipped_and_combine_to_zeros(void **state)
{
    (void)state;
    assert_int_equal(run_all(small, only_minus_one_on_rank_1), 0);
    assert_int_not_equal(run_all(small, NULL), 0);
}

static void one_expert_for_all(ub_scenario_round *round, int number)
{
    for (int pick = 0; pick < round->picks; pick++)
        round->ids[pick] = number % 2 ? number % EXPERTS : pick / TOPK % EXPERTS;
}

static void a_token_names_an_expert_twice_and_all_picks_hit_one(void **state)
{
    (void)state;
    run_all(small, one_expert_for_all);
}

static void odd_shapes_work(void **state)
{
    (void)state;
    ubep_config config = {
        .size = sizeof config, .ranks = 3, .max_tokens = 1, .topk = 16, .experts = 20};
    config.hidden = 2880;
    run_all(config, NULL);
    config.hidden = 3584;
    config.payload = UBEP_PAYLOAD_FP8;
    run_all(config, NULL);
}

static void vary_tokens(ub_scenario_round *round, int number)
{
    for (int rank = 0; rank < RANKS; rank++)
        round->tokens[rank] = (3 * rank + number) % (TOKENS + 1);
}

static void token_counts_differ_by_rank_and_by_call(void **state)
{
    (void)state;
    run_all(small, vary_tokens);
}

/* Rounds 0, 4, 8 and 12 have the same stamp and buffer, and no round between touches their cells.
 */
static void idle_until_the_stamp_returns(ub_scenario_round *round, int number)
{
    for (int rank = 0; rank < RANKS; rank++)
        round->tokens[rank] = number % 4 ? 0 : TOKENS;
}

static void the_epoch_wraps_over_an_odd_number_of_rounds(void **state)
{
    (void)state;
    run_all(small, idle_until_the_stamp_returns);
}

static void imitate(ub_scenario_round *round, int number)
{
    /* Zero is the sentinel; 1 and 2 are the stamps; then the first key, NaN and subnormals. */
    static const uint32_t words[] = {0, 1, 2, 0x9e3779b9u, 0xffffffffu, 0x7fc07fc0u, 0x00018001u};
    round->reference.alphabet = words + number % 7;
    round->reference.alphabet_size = number < 7 ? 1 : 7 - number % 7;
}

static void payloads_of_flags_sentinels_zeros_subnormals_and_nan_arrive(void **state)
{
    (void)state;
    run_all(small, imitate);
}

/* Few ranks, as a loopback group has all on one GPU, where memory is not sparse. */
enum { HUGE_RANKS = 2, HUGE_TOKENS = 36, HUGE_SLOTS = 16, HUGE_TOPK = 16 };

static void one_row_to_the_last_slot(ub_scenario_round *round, int number)
{
    memset(round->tokens, 0, HUGE_RANKS * sizeof *round->tokens);
    memset(round->ids, -1, round->picks * sizeof *round->ids);
    round->tokens[0] = number == 1;
    round->ids[0] = HUGE_RANKS * HUGE_SLOTS - 1;
}

static void offsets_pass_4_gib(void **state)
{
    (void)state;
    ubep_config config = {.size = sizeof config,
                          .ranks = HUGE_RANKS,
                          .max_tokens = HUGE_TOKENS,
                          .hidden = 8,
                          .topk = HUGE_TOPK,
                          .experts = HUGE_RANKS * HUGE_SLOTS,
                          .payload = UBEP_PAYLOAD_OPAQUE,
                          .row_bytes = 4 << 20,
                          .slot_capacity = 100};
    ub_scenario *drawn = set_up(2, config);
    /* Round 1's buffer starts there, and so does the last slot of the output. */
    assert_true(drawn->design.plan.buffer.bytes > UINT32_MAX);
    for (int round = 0; round < ROUNDS; round++)
        one_row_to_the_last_slot(drawn->rounds + round, round);
    ub_error error;
    if (!scenario_run(drawn, &error))
        fail_msg("%s", error.text);
    ub_scenario_free(drawn);

    config.max_tokens = INT32_MAX;
    assert_null(scenario_make(0, config));
}

/* ---- misuse and faults ---- */

typedef struct {
    ub_scenario *drawn;
    ub_player *player;
    ub_exercise first, second; /* of rounds 0 and 1 */
    ub_error *error;
} actor;

typedef bool act(actor *self);

static bool call(actor *self, const ub_exercise *round, int first_step, int last_step)
{
    return ub_exercise_call(round, first_step, last_step, self->error);
}

static bool dispatch(actor *self, const ub_exercise *round)
{
    return call(self, round, UB_DISPATCH_SEND, UB_DISPATCH_RECEIVE);
}

static bool serve(actor *self, ub_exercise *round)
{
    return ub_exercise_check_rows(round, self->error) &&
           ub_exercise_run_experts(round, self->error);
}

static bool finish(actor *self, ub_exercise *round)
{
    return serve(self, round) && call(self, round, UB_COMBINE_SEND, UB_COMBINE_RECEIVE) &&
           ub_exercise_check_sums(round, self->error);
}

static bool whole_round(actor *self)
{
    return dispatch(self, &self->first) && finish(self, &self->first);
}

static bool is_refused(actor *self, bool accepted, ub_status status, const char *words)
{
    if (accepted)
        return ub_failed(self->error, "a call was accepted that should fail with '%s'", words);
    return self->error->status == status && strstr(self->error->text, words);
}

typedef struct {
    ub_scenario *drawn;
    act *script;
} incident;

static bool perform(ub_player *player, void *context, ub_error *error)
{
    const incident *what = context;
    actor self = {.drawn = what->drawn, .player = player, .error = error};
    bool ok = ub_exercise_open(&self.first, player, error) &&
              ub_exercise_open(&self.second, player, error);
    if (ok) {
        ub_exercise_begin(&self.first, &what->drawn->rounds[0].reference);
        ub_exercise_begin(&self.second, &what->drawn->rounds[1].reference);
        ok = what->script(&self);
    }
    ub_exercise_close(&self.first);
    ub_exercise_close(&self.second);
    return ok;
}

static bool stage(ub_scenario *drawn, act *script, ub_error *error)
{
    drawn->rounds[0].ids[PICKS + 5] = -1;
    return subject_run((int)drawn->seed, &drawn->design, perform, &(incident){drawn, script},
                       error);
}

static void play(ubep_config config, act *script)
{
    for (int setup = 0; setup < SETUPS; setup++) {
        ub_scenario *drawn = set_up(setup, config);
        ub_error error;
        if (drawn && !stage(drawn, script, &error))
            fail_msg("set-up %d: %s", setup, error.text);
        if (drawn)
            ub_scenario_free(drawn);
    }
}

static bool bad_id(actor *self)
{
    if (self->player->rank != 1)
        return whole_round(self);
    self->first.inputs.ids[5] = INT32_MAX; /* in place of a -1 */
    return is_refused(self, dispatch(self, &self->first), UB_BAD_ID,
                      "token 2 picks expert 2147483647") &&
           finish(self, &self->first);
}

static void an_id_out_of_range_is_named_and_never_an_address(void **state)
{
    (void)state;
    play(small, bad_id);
}

static bool too_many_tokens(actor *self)
{
    ub_exercise greedy = self->first;
    greedy.tokens.tokens = TOKENS + 1;
    return (self->player->rank != 1 ||
            is_refused(self, dispatch(self, &greedy), UB_BAD_INPUT,
                       "5 tokens, but the group was made for at most 4")) &&
           whole_round(self);
}

static void more_tokens_than_the_cap_send_nothing(void **state)
{
    (void)state;
    play(small, too_many_tokens);
}

static bool overlap(actor *self)
{
    ub_exercise *a = &self->first, *b = &self->second;
    for (int step = UB_DISPATCH_RECEIVE; step < UB_STEPS; step++)
        if (!is_refused(self, call(self, a, step, step), UB_BAD_INPUT, "out of order"))
            return false;
    return dispatch(self, a) && serve(self, a) &&
           call(self, b, UB_DISPATCH_SEND, UB_DISPATCH_SEND) &&
           is_refused(self, dispatch(self, a), UB_BAD_INPUT, "two rounds are in flight") &&
           call(self, a, UB_COMBINE_SEND, UB_COMBINE_RECEIVE) &&
           ub_exercise_check_sums(a, self->error) &&
           is_refused(self, dispatch(self, a), UB_BAD_INPUT, "an earlier send has yet to be") &&
           is_refused(self, ub_exercise_place(a, NULL, self->error), UB_BAD_INPUT, "unreceived") &&
           call(self, b, UB_DISPATCH_RECEIVE, UB_DISPATCH_RECEIVE) && finish(self, b);
}

static void a_dispatch_overlaps_a_combine_and_an_illegal_order_is_refused(void **state)
{
    (void)state;
    play(small, overlap);
}

static ubep_handle *handles; /* [RANKS], shared */

static bool leave_handle(actor *self)
{
    return ubep_export(self->player->group, handles + self->player->rank, NULL) == UBEP_OK;
}

/* Rank 2's handle is one that a group of another shape left. */
static bool connect_to_a_stranger(actor *self)
{
    ubep_error cause;
    if ((self->player->rank != 2 && !leave_handle(self)) || !ub_meet(self->player, self->error))
        return false;
    return ub_api_ok(ubep_connect(self->player->group, handles, &cause), &cause, self->error);
}

static void ranks_of_different_shapes_are_refused_by_the_field(void **state)
{
    (void)state;
    ubep_config own = small;
    own.dedup = UBEP_DEDUP_ON;
    ubep_config others[] = {own, own, own, own, own};
    others[0].hidden = 41;
    others[1].max_tokens = 3;
    others[2].topk = 1;
    others[3].dtype = UBEP_FP16;
    others[4].dedup = UBEP_DEDUP_OFF;
    const char *fields[] = {"differ in hidden", "differ in max_tokens", "differ in topk",
                            "differ in dtype", "or dedup"};
    ub_mapping shared;
    ub_error error;
    assert_true(ub_map(&shared, RANKS, sizeof *handles, UB_SHARED, "handles", &error));
    handles = (ubep_handle *)shared.base;
    for (int i = 0; i < 5; i++) {
        ub_scenario *stranger = set_up(0, others[i]), *ours = set_up(0, own);
        assert_true(stage(stranger, leave_handle, &error));
        assert_false(stage(ours, connect_to_a_stranger, &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
        assert_contains(error.text, fields[i]);
        ub_scenario_free(stranger);
        ub_scenario_free(ours);
    }
    ub_unmap(&shared);
}

static bool small_output(actor *self)
{
    if (self->player->rank != 1)
        return dispatch(self, &self->first);
    ub_exercise cramped = self->first;
    cramped.arrivals.capacity = 2;
    memset(cramped.arrivals.rows, 7, 1);
    return is_refused(self, dispatch(self, &cramped), UB_OVERFLOW, "its output has room for 2") &&
           *(char *)cramped.arrivals.rows == 7 &&
           is_refused(self, dispatch(self, &self->first), UB_BROKEN, "make a new group");
}

static void an_output_too_small_is_not_written(void **state)
{
    (void)state;
    play(small, small_output);
}

/* Ranks 1 and 3 do nothing more. */
static bool times_out(actor *self, bool accepted, const char *words)
{
    uint8_t missing[RANKS];
    ubep_counters counters = {.size = sizeof counters, .missing = missing};
    if (!is_refused(self, accepted, UB_TIMEOUT, words) ||
        !is_refused(self, dispatch(self, &self->second), UB_BROKEN, "make a new group"))
        return false;
    return (ubep_read_counters(self->player->group, &counters, NULL) == UBEP_OK &&
            memcmp(missing, "\0\1\0\1", RANKS) == 0) ||
           ub_failed(self->error, "the counters do not name the missing ranks");
}

/* Each first takes the half that waits for no one, so that the ranks that are there are not late.
 */
static bool two_never_dispatch(actor *self)
{
    bool silent = self->player->rank % 2;
    return (silent || call(self, &self->first, UB_DISPATCH_SEND, UB_DISPATCH_SEND)) &&
           ub_meet(self->player, self->error) &&
           (silent ||
            times_out(self, call(self, &self->first, UB_DISPATCH_RECEIVE, UB_DISPATCH_RECEIVE),
                      "waiting for ranks 1, 3 in dispatch receive"));
}

static bool two_never_combine(actor *self)
{
    bool silent = self->player->rank % 2;
    return dispatch(self, &self->first) && serve(self, &self->first) &&
           (silent || call(self, &self->first, UB_COMBINE_SEND, UB_COMBINE_SEND)) &&
           ub_meet(self->player, self->error) &&
           (silent ||
            times_out(self, call(self, &self->first, UB_COMBINE_RECEIVE, UB_COMBINE_RECEIVE),
                      "waiting for ranks 1, 3 in combine receive"));
}

static void peers_that_never_call_are_named_within_a_bounded_wait(void **state)
{
    (void)state;
    ubep_config hasty = small;
    hasty.timeout_ms = SHORT_TIMEOUT_MS;
    play(hasty, two_never_dispatch);
    play(hasty, two_never_combine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_rank_has_no_tokens_and_null_pointers),
        cmocka_unit_test(a_rank_receives_nothing),
        cmocka_unit_test(ids_of_minus_one_are_skipped_and_combine_to_zeros),
        cmocka_unit_test(a_token_names_an_expert_twice_and_all_picks_hit_one),
        cmocka_unit_test(an_id_out_of_range_is_named_and_never_an_address),
        cmocka_unit_test(odd_shapes_work),
        cmocka_unit_test(more_tokens_than_the_cap_send_nothing),
        cmocka_unit_test(ranks_of_different_shapes_are_refused_by_the_field),
        cmocka_unit_test(token_counts_differ_by_rank_and_by_call),
        cmocka_unit_test(offsets_pass_4_gib),
        cmocka_unit_test(a_dispatch_overlaps_a_combine_and_an_illegal_order_is_refused),
        cmocka_unit_test(the_epoch_wraps_over_an_odd_number_of_rounds),
        cmocka_unit_test(payloads_of_flags_sentinels_zeros_subnormals_and_nan_arrive),
        cmocka_unit_test(an_output_too_small_is_not_written),
        cmocka_unit_test(peers_that_never_call_are_named_within_a_bounded_wait),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
