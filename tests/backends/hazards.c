/* The inputs that have hurt users of other dispatch libraries, through the public API, under each
 * preset, wire format and token schedule. */
#include "backends/cuda/job.h"
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { RANKS = 4, TOKENS = 4, TOPK = 2, EXPERTS = 8, SLOTS = 2, PICKS = TOKENS * TOPK };
enum { SHORT_TIMEOUT_MS = 1000 };

static const ubep_config small = {.size = sizeof small,
                                  .ranks = RANKS,
                                  .lanes = 3,
                                  .max_tokens = TOKENS,
                                  .hidden = 40,
                                  .topk = TOPK,
                                  .experts = EXPERTS,
                                  .stamp_period = 2};

/* Three tiles or more, in a rank that has up to three workgroups. */
enum { MANY_TOKENS = 300 };
static const ubep_config large = {.size = sizeof large,
                                  .ranks = 2,
                                  .lanes = 3,
                                  .max_tokens = MANY_TOKENS,
                                  .hidden = 8,
                                  .topk = TOPK,
                                  .experts = EXPERTS,
                                  .stamp_period = 2};

/* More than a CUDA loopback group can give their calls in a kernel's parameters. */
static const ubep_config crowd = {.size = sizeof crowd,
                                  .ranks = UB_CALLS_IN_JOB + 2,
                                  .lanes = 2,
                                  .max_tokens = 2,
                                  .hidden = 8,
                                  .topk = 3,
                                  .experts = 2 * (UB_CALLS_IN_JOB + 2),
                                  .stamp_period = 2};

static const struct {
    const char *protocol;
    int sync, schedule, dedup, combine;
    bool is_wide;
} setups[] = {
    {.protocol = "auto"},
    {.protocol = "bsp"},
    {.protocol = "ubep"},
    {.protocol = "ubep", .sync = UBEP_SYNC_FUSED},
    {.protocol = "ubep", .sync = UBEP_SYNC_CHECKSUM},
    {.protocol = "ubep", .sync = UBEP_SYNC_SENTINEL},
    {.protocol = "onesided"},
    {.sync = UBEP_SYNC_FLAG, .schedule = UBEP_SCHEDULE_TOKEN, .dedup = UBEP_DEDUP_OFF},
    {.sync = UBEP_SYNC_BARRIER, .schedule = UBEP_SCHEDULE_TOKEN, .is_wide = true},
    {.sync = UBEP_SYNC_BARRIER, .schedule = UBEP_SCHEDULE_TOKEN_PULL, .combine = UBEP_COMBINE_PULL},
    {.sync = UBEP_SYNC_FLAG, .schedule = UBEP_SCHEDULE_TOKEN_PULL, .is_wide = true},
    {.protocol = "deepep"},
};

enum { AUTO, BSP, PAPER, FIRST_BY_TOKEN = 6, SETUPS = sizeof setups / sizeof *setups };

/* NULL only for `fused`, on a back end that has no variant for it. */
static ub_scenario *set_up(int setup, ubep_config config)
{
    config.protocol = setups[setup].protocol;
    config.sync = setups[setup].sync;
    config.schedule = setups[setup].schedule;
    config.combine = setups[setup].combine;
    config.dedup = config.dedup ? config.dedup : setups[setup].dedup;
    ub_scenario *drawn =
        scenario_find(setup, config, setups[setup].is_wide && config.ranks <= RANKS);
    if (!drawn) {
        assert_int_equal(config.sync, UBEP_SYNC_FUSED);
        return NULL;
    }
    assert_true(setup == AUTO || drawn->design.layout.by_token == (setup >= FIRST_BY_TOKEN));
    scenario_tidy(drawn);
    return drawn;
}

/* ---- awkward but legal input: every round must pass the reference ---- */

typedef void tweak(ub_scenario_round *round, int number);

/* Returns the digest of rank 1's sums. */
static uint64_t run_one(int setup, ubep_config config, tweak *change)
{
    ub_scenario *drawn = set_up(setup, config);
    if (!drawn)
        return 0;
    for (int round = 0; change && round < ROUNDS; round++)
        change(drawn->rounds + round, round);
    if (config.window_tokens)
        ub_scenario_draw_calls(drawn);
    ub_error error;
    if (!scenario_run(drawn, &error))
        fail_msg("set-up %d%s: %s", setup, config.routes ? ", with a queue" : "", error.text);
    uint64_t digest = drawn->digests[1];
    ub_scenario_free(drawn);
    return digest;
}

/* A small group ends with rounds that stream, and routes. Returns 0 if rank 1's sums were all
 * zeros. */
static uint64_t run_from(int first_setup, ubep_config config, tweak *change)
{
    uint64_t digest = 0;
    for (int setup = first_setup; setup < SETUPS; setup++)
        digest = run_one(setup, config, change);
    if (config.max_tokens != TOKENS || config.result_rows || config.rows_in_window)
        return digest;
    config.window_tokens = config.routes = 1;
    return digest | run_one(AUTO, config, change);
}

static uint64_t run_all(ubep_config config, tweak *change)
{
    return run_from(0, config, change);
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

/* A full batch beside one token or none, and batches that end just at and just after a tile. */
static void mismatch_sizes(ub_scenario_round *round, int number)
{
    static const int tokens[ROUNDS][2] = {{MANY_TOKENS, 1}, {0, 129}, {1, 2}, {128, 0}, {2, 65}};
    memcpy(round->tokens, tokens[number], sizeof *tokens);
    /* From the second tile on, some tokens pick an expert twice, and some none. */
    for (int token = 130; token < MANY_TOKENS; token += 23) {
        int32_t *ids = round->ids + (size_t)token * TOPK;
        ids[0] = ids[1] = token % 3 ? ids[1] : -1;
    }
}

static void ranks_bring_very_different_sizes_of_up_to_several_tiles(void **state)
{
    (void)state;
    run_from(FIRST_BY_TOKEN, large, mismatch_sizes);
}

enum { MOST_PICKS = 64 };

/* Every third round, a rank's one token repeats an early pick in a late one. */
static void repeat_late(ub_scenario_round *round, int number)
{
    round->tokens[0] = round->tokens[1] = number < 4;
    if (number % 3 == 1)
        round->ids[MOST_PICKS - 2] = round->ids[1];
}

static void a_token_has_more_picks_on_one_rank_than_a_warp_has_threads(void **state)
{
    (void)state;
    ubep_config config = large;
    config.max_tokens = 1;
    config.topk = MOST_PICKS;
    config.experts = 2 * MOST_PICKS;
    run_all(config, repeat_late);
}

static void more_ranks_than_a_launch_has_calls_for(void **state)
{
    (void)state;
    run_from(SETUPS - 2, crowd, NULL);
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

/* Pairs of channels. The first ones are infinite or NaN as bf16 and NaN as fp16; then come fp16's
 * infinities, and numbers. So some groups have no finite channel, and others have every kind. */
static void mix_in_infinities(ub_scenario_round *round, int number)
{
    static const uint32_t words[] = {0x7f80ff80u, 0x7fc0ffc1u, 0x7c00fc00u, 0x3f807f80u,
                                     0x7c004049u, 0x7fffc2f7u, 0x3c00bd01u, 0x00013e55u};
    static const int sizes[ROUNDS] = {1, 3, 8, 8};
    round->reference.alphabet = words;
    round->reference.alphabet_size = sizes[number];
    round->tokens[0] = round->tokens[1] = sizes[number] ? 2 : 0;
}

static void infinities_and_nan_do_not_spoil_their_quantised_group(void **state)
{
    (void)state;
    ubep_config config = large;
    config.max_tokens = 2;
    for (int i = 0; i < 4; i++) {
        config.payload = i < 3 ? UBEP_PAYLOAD_FP8 : UBEP_PAYLOAD_INT8;
        config.dtype = i % 2 ? UBEP_FP16 : UBEP_BF16;
        config.hidden = i == 2 ? 131 : 136;
        run_from(FIRST_BY_TOKEN + 1, config, mix_in_infinities);
    }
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
    for (int by_token = 0; by_token < 2; by_token++) {
        ub_scenario *drawn = set_up(by_token ? SETUPS - 1 : PAPER, config);
        /* The last slot of the output starts there, and in the paper's window so does round 1's
         * buffer. */
        assert_true(by_token || drawn->design.layout.buffer.bytes > UINT32_MAX);
        for (int round = 0; round < ROUNDS; round++)
            one_row_to_the_last_slot(drawn->rounds + round, round);
        ub_error error;
        if (!scenario_run(drawn, &error))
            fail_msg("%s", error.text);
        ub_scenario_free(drawn);
    }

    config.max_tokens = INT32_MAX;
    assert_null(scenario_make(0, config));
}

/* ---- misuse and faults ---- */

typedef struct {
    ub_scenario *drawn;
    ub_player *player;
    ub_driver first, second; /* of rounds 0 and 1 */
    ub_error *error;
} actor;

typedef bool act(actor *self);

static bool call(actor *self, const ub_driver *round, int first_step, int last_step)
{
    return ub_driver_call(round, first_step, last_step, self->error);
}

static bool dispatch(actor *self, const ub_driver *round)
{
    return call(self, round, UB_DISPATCH_SEND, UB_DISPATCH_RECEIVE);
}

static bool serve(actor *self, ub_driver *round)
{
    return ub_driver_check_rows(round, self->error) && ub_driver_run_experts(round, self->error);
}

static bool finish(actor *self, ub_driver *round)
{
    return serve(self, round) && call(self, round, UB_COMBINE_SEND, UB_COMBINE_RECEIVE) &&
           ub_driver_check_sums(round, self->error);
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
    bool ok =
        ub_driver_open(&self.first, player, error) && ub_driver_open(&self.second, player, error);
    if (ok) {
        ub_driver_begin(&self.first, &what->drawn->rounds[0].reference);
        ub_driver_begin(&self.second, &what->drawn->rounds[1].reference);
        ok = what->script(&self);
    }
    ub_driver_close(&self.first);
    ub_driver_close(&self.second);
    return ok;
}

static bool stage(ub_scenario *drawn, act *script, ub_error *error)
{
    return subject_run((int)drawn->seed, &drawn->design, perform, &(incident){drawn, script},
                       error);
}

static void play_one(int setup, ubep_config config, tweak *change, act *script)
{
    ub_scenario *drawn = set_up(setup, config);
    ub_error error;
    if (!drawn)
        return;
    change(drawn->rounds, 0);
    if (!stage(drawn, script, &error))
        fail_msg("set-up %d: %s", setup, error.text);
    ub_scenario_free(drawn);
}

static void skip_a_pick(ub_scenario_round *round, int number)
{
    (void)number;
    round->ids[PICKS + 5] = -1;
}

static void play(ubep_config config, act *script)
{
    for (int setup = 0; setup < SETUPS; setup++)
        play_one(setup, config, skip_a_pick, script);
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

enum { FIRST_BAD = 170 * TOPK + 1, REPEATED = 171 * TOPK, SECOND_BAD = 290 * TOPK };

static void skip_late_picks(ub_scenario_round *round, int number)
{
    (void)number;
    round->tokens[1] = 1;
    round->ids[FIRST_BAD] = round->ids[SECOND_BAD] = -1;
    round->ids[REPEATED + 1] = round->ids[REPEATED];
}

static bool late_bad_ids(actor *self)
{
    if (self->player->rank != 0)
        return whole_round(self);
    self->first.inputs.ids[FIRST_BAD] = EXPERTS;
    self->first.inputs.ids[SECOND_BAD] = INT32_MIN;
    return is_refused(self, dispatch(self, &self->first), UB_BAD_ID, "token 170 picks expert 8") &&
           finish(self, &self->first);
}

static void the_first_bad_id_is_named_though_it_is_in_a_later_tile(void **state)
{
    (void)state;
    for (int setup = FIRST_BY_TOKEN; setup < SETUPS; setup++)
        play_one(setup, large, skip_late_picks, late_bad_ids);
}

/* No GPU has so much shared memory for a block. */
enum { TOO_MANY_BYTES = 256 << 10 };

static void two_tokens_each(ub_scenario_round *round, int number)
{
    (void)number;
    round->tokens[0] = round->tokens[1] = 2;
}

static bool round_with_large_tables(actor *self)
{
    const ub_group_layout *layout = self->first.layout;
    return layout->table_bytes + layout->shared.bytes >= TOO_MANY_BYTES
               ? whole_round(self)
               : ub_failed(self->error, "the tables are small");
}

/* The paper's schedules have tables by pick, and the token schedules by slot. */
static void tables_may_outgrow_shared_memory(void **state)
{
    (void)state;
    ubep_config by_pick = large, by_slot = large;
    by_pick.max_tokens = TOO_MANY_BYTES / 8 / TOPK;
    by_slot.slots_per_rank = 6000;
    play_one(BSP, by_pick, two_tokens_each, round_with_large_tables);
    play_one(SETUPS - 1, by_slot, two_tokens_each, round_with_large_tables);
}

static bool too_many_tokens(actor *self)
{
    ub_driver greedy = self->first;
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
    ub_driver *a = &self->first, *b = &self->second;
    for (int step = UB_DISPATCH_RECEIVE; step < UB_STEPS; step++)
        if (!is_refused(self, call(self, a, step, step), UB_BAD_INPUT, "out of order"))
            return false;
    return dispatch(self, a) && serve(self, a) &&
           call(self, b, UB_DISPATCH_SEND, UB_DISPATCH_SEND) &&
           is_refused(self, dispatch(self, a), UB_BAD_INPUT, "two rounds are in flight") &&
           call(self, a, UB_COMBINE_SEND, UB_COMBINE_RECEIVE) &&
           ub_driver_check_sums(a, self->error) &&
           is_refused(self, dispatch(self, a), UB_BAD_INPUT, "an earlier send has yet to be") &&
           is_refused(self, ub_driver_place(a, NULL, self->error), UB_BAD_INPUT, "unreceived") &&
           call(self, b, UB_DISPATCH_RECEIVE, UB_DISPATCH_RECEIVE) && finish(self, b);
}

static void a_dispatch_overlaps_a_combine_and_an_illegal_order_is_refused(void **state)
{
    (void)state;
    play(small, overlap);
}

/* Neighbouring ranks take each pair of halves in opposite orders. A loopback group launches the
 * calls of ranks that have come equally far together, so these launches have both kinds. */
static bool cross(actor *self)
{
    ub_driver *a = &self->first, *b = &self->second;
    bool ok = dispatch(self, a) && serve(self, a);
    for (int i = 0; ok && i < UB_STEPS; i++) {
        bool combines = (i + self->player->rank) % 2;
        int step = (combines ? UB_COMBINE_SEND : UB_DISPATCH_SEND) + i / 2;
        ok = call(self, combines ? a : b, step, step);
    }
    return ok && ub_driver_check_sums(a, self->error) && finish(self, b);
}

static void some_ranks_dispatch_while_others_combine(void **state)
{
    (void)state;
    play(small, cross);
    play(crowd, cross);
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
        ub_scenario *stranger = set_up(AUTO, others[i]), *ours = set_up(AUTO, own);
        assert_true(stage(stranger, leave_handle, &error));
        assert_false(stage(ours, connect_to_a_stranger, &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
        assert_contains(error.text, fields[i]);
        ub_scenario_free(stranger);
        ub_scenario_free(ours);
    }
    ub_unmap(&shared);
}

static bool has_no_rows(const actor *self, const ub_driver *round)
{
    const ubep_arrivals *out = &round->arrivals;
    static const uint32_t zeros[RANKS];
    return (!memcmp(out->slot_rows, zeros, SLOTS * sizeof *zeros) &&
            !memcmp(out->source_rows, zeros, sizeof zeros)) ||
           ub_failed(self->error, "a failed dispatch left counts of rows");
}

static bool has_no_sums(const actor *self, const ub_driver *round)
{
    const uint16_t *sums = round->sums.rows;
    for (int i = 0; i < round->tokens.tokens * small.hidden; i++)
        if (sums[i] != UB_NAN_BITS)
            return ub_failed(self->error, "a failed combine left a number in channel %d", i);
    return round->tokens.tokens > 0 || ub_failed(self->error, "the round has no tokens to check");
}

static bool combine_is_void(actor *self, const ub_driver *round)
{
    return is_refused(self, call(self, round, UB_COMBINE_SEND, UB_COMBINE_RECEIVE), UB_BROKEN,
                      "make a new group") &&
           has_no_sums(self, round);
}

static bool dispatch_is_void(actor *self, const ub_driver *round)
{
    return is_refused(self, dispatch(self, round), UB_BROKEN, "make a new group") &&
           has_no_rows(self, round);
}

static bool small_output(actor *self)
{
    if (self->player->rank != 1)
        return dispatch(self, &self->first);
    ub_driver cramped = self->first;
    cramped.arrivals.capacity = 2;
    memset(cramped.arrivals.rows, 7, 1);
    return is_refused(self, dispatch(self, &cramped), UB_OVERFLOW, "its output has room for 2") &&
           *(char *)cramped.arrivals.rows == 7 && has_no_rows(self, &cramped) &&
           combine_is_void(self, &self->first) && dispatch_is_void(self, &self->first);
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
    if (!is_refused(self, accepted, UB_TIMEOUT, words))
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
            (times_out(self, call(self, &self->first, UB_DISPATCH_RECEIVE, UB_DISPATCH_RECEIVE),
                       "waiting for ranks 1, 3 in dispatch receive") &&
             has_no_rows(self, &self->first) && dispatch_is_void(self, &self->second) &&
             combine_is_void(self, &self->first) && combine_is_void(self, &self->second)));
}

static bool two_never_combine(actor *self)
{
    bool silent = self->player->rank % 2;
    return dispatch(self, &self->first) && serve(self, &self->first) &&
           (silent || call(self, &self->first, UB_COMBINE_SEND, UB_COMBINE_SEND)) &&
           ub_meet(self->player, self->error) &&
           (silent ||
            (times_out(self, call(self, &self->first, UB_COMBINE_RECEIVE, UB_COMBINE_RECEIVE),
                       "waiting for ranks 1, 3 in combine receive") &&
             has_no_sums(self, &self->first) && dispatch_is_void(self, &self->first)));
}

static void peers_that_never_call_are_named_and_no_output_looks_valid(void **state)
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
        cmocka_unit_test(the_first_bad_id_is_named_though_it_is_in_a_later_tile),
        cmocka_unit_test(odd_shapes_work),
        cmocka_unit_test(a_token_has_more_picks_on_one_rank_than_a_warp_has_threads),
        cmocka_unit_test(more_ranks_than_a_launch_has_calls_for),
        cmocka_unit_test(more_tokens_than_the_cap_send_nothing),
        cmocka_unit_test(ranks_of_different_shapes_are_refused_by_the_field),
        cmocka_unit_test(token_counts_differ_by_rank_and_by_call),
        cmocka_unit_test(ranks_bring_very_different_sizes_of_up_to_several_tiles),
        cmocka_unit_test(tables_may_outgrow_shared_memory),
        cmocka_unit_test(offsets_pass_4_gib),
        cmocka_unit_test(a_dispatch_overlaps_a_combine_and_an_illegal_order_is_refused),
        cmocka_unit_test(some_ranks_dispatch_while_others_combine),
        cmocka_unit_test(the_epoch_wraps_over_an_odd_number_of_rounds),
        cmocka_unit_test(payloads_of_flags_sentinels_zeros_subnormals_and_nan_arrive),
        cmocka_unit_test(infinities_and_nan_do_not_spoil_their_quantised_group),
        cmocka_unit_test(an_output_too_small_is_not_written),
        cmocka_unit_test(peers_that_never_call_are_named_and_no_output_looks_valid),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
