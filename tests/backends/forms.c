/* The forms in which serving engines give and take a round: 64-bit ids, weights and ids that come
 * with the combine, a slot capacity for each call, and fp8 scales that are powers of two, by
 * column, or packed. Then NVFP4 and MXFP8, with scales by row and in tiles. */
#include <math.h>
#include <stdlib.h>

#include "experiments/harness/reference_numbers.h"
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { RANKS = 2, TOKENS = 3, TOPK = 3, EXPERTS = 4, SLOTS = 3 /* with the shared expert's */ };
enum { GROUP = 128, MOST_GROUPS = 129, MOST_HIDDEN = GROUP * MOST_GROUPS };
enum { CAPACITY = RANKS * TOKENS, ROWS = SLOTS * CAPACITY };
enum { ONE = 0x3f80, PLUS_INFINITY = 0x7f80, MINUS_INFINITY = 0xff80, THE_NAN = 0x7fff };

typedef struct {
    _Alignas(64) uint16_t x[TOKENS * MOST_HIDDEN];
    uint16_t results[ROWS * MOST_HIDDEN], sums[TOKENS * MOST_HIDDEN];
    uint8_t rows[ROWS * MOST_HIDDEN];
    int64_t ids[TOKENS][TOPK], late_ids[TOKENS][TOPK];
    float weights[TOKENS][TOPK];
    uint32_t scales[ROWS * MOST_GROUPS], slot_rows[SLOTS];
    ubep_origin origins[ROWS];
} buffers;

/* Each group of channels is 1.5 * 2^power. That over 448 rounds up to 2^(power - 8), which makes
 * each channel 384. */
static int power_of(ubep_origin origin, int group)
{
    return 7 * origin.rank + 2 * origin.token - group % 67;
}

/* Channel 0 of the results is infinite, with the other sign for the shared expert. Channel 1 is, in
 * slot 1, a NaN with a sign and a payload. Else they are 1 in slot 0, 2 in slot 1, and 4. */
static uint16_t result_of(int slot, int channel)
{
    if (channel == 0)
        return slot == SLOTS - 1 ? MINUS_INFINITY : PLUS_INFINITY;
    return channel == 1 && slot == 1 ? 0xffc1 : (uint16_t)(ONE + 128 * slot);
}

/* Token 0 swaps two picks and drops the one with the NaN, token 1 drops its second pick of expert
 * 3, and token 2 asks for an expert that it was not sent to. */
static const int64_t late_ids[TOKENS][TOPK] = {{2, -1, 0}, {3, -1, -1}, {-1, 1, -1}};

static bool has_late_ids(int layout)
{
    return layout == UBEP_SCALES_BY_COLUMN;
}

static uint16_t late_sum_of(int token, int channel)
{
    const uint16_t sums[TOKENS] = {0x4110 /* 1 + 4 + 4 */, 0x41a0 /* 8 * 2 + 4 */, THE_NAN};
    return channel <= token ? THE_NAN : sums[token];
}

static uint16_t sum_of(int token, int channel)
{
    const uint16_t sums[TOKENS] = {0x4150 /* 1 + 2 * 2 + 4 + 4 */, 0x4250 /* 24 * 2 + 4 */, 0};
    return channel < 2 && sums[token] ? THE_NAN : sums[token];
}

static void fill(buffers *own, int rank, int hidden)
{
    static const int64_t ids[TOKENS][TOPK] = {{0, 3, 2}, {3, -1, 3}, {-1, -1, -1}};
    static const float weights[TOKENS][TOPK] = {{1, 2, 4}, {8, NAN, 16}, {1, 1, 1}};
    memset(own, 0, sizeof *own);
    memcpy(own->ids, ids, sizeof ids);
    memcpy(own->late_ids, late_ids, sizeof late_ids);
    memcpy(own->weights, weights, sizeof weights);
    for (int token = 0; token < TOKENS; token++)
        for (int c = 0; c < hidden; c++)
            own->x[token * hidden + c] =
                (uint16_t)(0x3fc0 + 128 * power_of((ubep_origin){rank, token}, c / GROUP));
    for (int row = 0; row < ROWS; row++)
        for (int c = 0; c < hidden; c++)
            own->results[row * hidden + c] = result_of(row / CAPACITY, c);
}

static uint32_t exponent_at(const buffers *own, int layout, int groups, int row, int group)
{
    int slot = row / CAPACITY, i = row % CAPACITY;
    if (layout == UBEP_SCALES_UE8M0)
        return own->scales[(slot * ((groups + 3) / 4) + group / 4) * CAPACITY + i] >>
                   8 * (group % 4) &
               0xff;
    uint32_t bits = layout == UBEP_SCALES_BY_ROW
                        ? own->scales[row * groups + group]
                        : own->scales[(slot * groups + group) * CAPACITY + i];
    return bits % (1 << 23) ? 0 : bits >> 23;
}

static bool check(const buffers *own, int rank, int hidden, int layout, ub_error *error)
{
    const uint32_t counts[RANKS][SLOTS] = {{2, 0, 2}, {2, 4, 2}};
    int groups = (hidden + GROUP - 1) / GROUP;
    if (memcmp(own->slot_rows, counts[rank], sizeof *counts) != 0)
        return ub_failed(error, "rank %d has the wrong counts", rank);
    for (int row = 0; row < ROWS; row++) {
        bool is_padding = row % CAPACITY >= (int)counts[rank][row / CAPACITY];
        for (int c = 0; c < hidden; c++) {
            int exponent = is_padding ? 0 : 127 + power_of(own->origins[row], c / GROUP) - 8;
            if (own->rows[row * hidden + c] != (is_padding ? 0 : 0x7c) ||
                (int)exponent_at(own, layout, groups, row, c / GROUP) != exponent)
                return ub_failed(error, "rank %d, row %d: wrong channel %d", rank, row, c);
        }
    }
    for (int token = 0; token < TOKENS; token++)
        for (int c = 0; c < hidden; c++)
            if (own->sums[token * hidden + c] !=
                (has_late_ids(layout) ? late_sum_of : sum_of)(token, c))
                return ub_failed(error, "rank %d, token %d: wrong sum in channel %d", rank, token,
                                 c);
    return true;
}

/* `at` is where the rank's lanes find the buffers. */
static bool run_round(ub_player *player, buffers *at, int layout, ub_error *error)
{
    ubep_tokens tokens = {
        .size = sizeof tokens, .rows = at->x, .wide_ids = *at->ids, .tokens = TOKENS};
    ubep_arrivals arrivals = {.size = sizeof arrivals,
                              .capacity = ROWS,
                              .rows = at->rows,
                              .scales = at->scales,
                              .slot_rows = at->slot_rows,
                              .origins = at->origins,
                              .scale_layout = layout,
                              .slot_capacity = CAPACITY};
    ubep_results results = {.size = sizeof results, .rows = at->results};
    ubep_sums sums = {sizeof sums, at->sums, *at->weights,
                      .wide_ids = has_late_ids(layout) ? *at->late_ids : NULL};
    ub_device *gpu = player->device;
    ubep_error cause;
    return (!gpu || gpu->start(gpu, error)) &&
           ub_api_ok(ubep_dispatch(player->group, &tokens, &arrivals, &cause), &cause, error) &&
           (!gpu || (gpu->finish(gpu, error) && gpu->start(gpu, error))) &&
           ub_api_ok(ubep_combine(player->group, &results, &sums, &cause), &cause, error) &&
           (!gpu || gpu->finish(gpu, error));
}

static bool play(ub_player *player, void *context, ub_error *error)
{
    int hidden = *(const int *)context;
    ub_device *gpu = player->device;
    buffers *own = aligned_alloc(_Alignof(buffers), sizeof *own);
    buffers *at = gpu ? (buffers *)gpu->allocate(gpu, sizeof *own, error) : own;
    bool ok = own && at;
    for (int layout = 0; ok && layout <= UBEP_SCALES_UE8M0; layout++) {
        fill(own, player->rank, hidden);
        ok = (!gpu || gpu->write(gpu, at, own, sizeof *own, error)) &&
             run_round(player, at, layout, error) &&
             (!gpu || gpu->read(gpu, own, at, sizeof *own, error)) &&
             check(own, player->rank, hidden, layout, error);
    }
    if (gpu && at)
        gpu->release(gpu, (char *)at);
    free(own);
    return ok;
}

static void run(int schedule, int sync, int hidden)
{
    ubep_config config = {.size = sizeof config,
                          .ranks = RANKS,
                          .lanes = 3,
                          .max_tokens = TOKENS,
                          .hidden = hidden,
                          .topk = TOPK,
                          .experts = EXPERTS,
                          .shared_expert = 1,
                          .payload = UBEP_PAYLOAD_FP8,
                          .round_scales = 1,
                          .slot_capacity = CAPACITY + 3,
                          .sync = sync,
                          .schedule = schedule,
                          .dedup = UBEP_DEDUP_OFF};
    ub_scenario *drawn =
        scenario_find(config.sync + hidden, config, schedule >= UBEP_SCHEDULE_TOKEN);
    if (!drawn) {
        assert_int_equal(sync, UBEP_SYNC_FUSED);
        return;
    }
    ub_error error;
    if (!subject_run((int)drawn->seed, &drawn->design, play, &hidden, &error))
        fail_msg("schedule %d, sync %d, hidden %d: %s", schedule, sync, hidden, error.text);
    ub_scenario_free(drawn);
}

/* Whole groups; a last group of three channels, so that no row is aligned; and rows that are cut
 * into pieces, with more scales than a warp keeps in registers. */
static const int hiddens[] = {5 * GROUP, 9 * GROUP + 3, MOST_HIDDEN};

static void every_form_works_with_each_wire_format(void **state)
{
    (void)state;
    for (int sync = UBEP_SYNC_BARRIER; sync <= UBEP_SYNC_SENTINEL; sync++)
        for (int i = 0; i < 2; i++)
            run(UBEP_SCHEDULE_HIERARCHICAL, sync, hiddens[i]);
}

static void every_form_works_with_each_token_schedule(void **state)
{
    (void)state;
    for (int schedule = UBEP_SCHEDULE_TOKEN; schedule <= UBEP_SCHEDULE_PICK; schedule++)
        for (int sync = UBEP_SYNC_BARRIER; sync <= UBEP_SYNC_FLAG; sync++)
            for (int i = 0; i < 3; i++)
                run(schedule, sync, hiddens[i]);
}

/* ---- NVFP4 and MXFP8 ---- */

/* Three rounds, checked by the reference: scales in tiles, by row, and in tiles again. */
static void run_blocks(int seed, ubep_config config)
{
    enum { BLOCK_ROUNDS = 3 };
    config.size = sizeof config;
    config.ranks = config.topk = RANKS;
    config.lanes = 3;
    config.experts = EXPERTS;
    config.combine_hidden = 24;
    ub_scenario *found = scenario_find(seed, config, config.schedule >= UBEP_SCHEDULE_TOKEN);
    if (!found) {
        assert_int_equal(config.sync, UBEP_SYNC_FUSED);
        return;
    }
    ub_error error;
    ub_scenario *drawn =
        ub_scenario_make(found->seed, found->design.config,
                         (int)found->design.layout.shape.rows.atomic_bytes, BLOCK_ROUNDS, &error);
    ub_scenario_free(found);
    assert_non_null(drawn);
    for (int i = 0; i < BLOCK_ROUNDS; i++) {
        ub_scenario_round *round = drawn->rounds + i;
        round->reference.tiled_scales = i != 1;
        round->tokens[0] = round->tokens[1] = config.max_tokens - i / 2;
        /* Expert 0 has all tokens, expert 1 has none, and the others have some. */
        for (int slot = 0; slot < EXPERTS; slot++)
            round->slot_expert[slot] = slot;
        for (int pick = 0; pick < round->picks; pick++)
            round->ids[pick] = pick % 2 ? 2 + (pick % 3 == 0) : 0;
    }
    if (!scenario_run(drawn, &error))
        fail_msg("payload %d, schedule %d, sync %d, hidden %d: %s", config.payload, config.schedule,
                 config.sync, config.hidden, error.text);
    ub_scenario_free(drawn);
}

static void blocks_arrive_under_every_schedule_and_wire_format(void **state)
{
    (void)state;
    /* Rows that are cut into pieces; a last block of 8 channels; and one of 3, so that no row is
     * aligned. */
    static const int widths[] = {7168, 4096 + 64 + 8, 2048 + 35};
    int seed = 0;
    for (int schedule = UBEP_SCHEDULE_EXPERT; schedule <= UBEP_SCHEDULE_PICK; schedule++)
        for (int i = 0; i < 6; i++, seed++) {
            int syncs = schedule >= UBEP_SCHEDULE_TOKEN ? UBEP_SYNC_FLAG : UBEP_SYNC_SENTINEL;
            run_blocks(seed, (ubep_config){.payload = UBEP_PAYLOAD_NVFP4 + i / 3,
                                           .hidden = widths[i % 3],
                                           .dtype = (schedule + i) % 2,
                                           .max_tokens = TOKENS,
                                           .alignment = seed / 2 % 2 ? 0 : 128,
                                           .slot_capacity = seed / 2 % 2 ? 256 : 0,
                                           .schedule = schedule,
                                           .sync = 1 + seed % syncs});
        }
}

/* A slot fills one tile exactly, or goes on into a second. */
static void a_slot_may_have_several_tiles_of_scales(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++)
        run_blocks(i,
                   (ubep_config){.payload = UBEP_PAYLOAD_NVFP4 + i % 2,
                                 .hidden = 160,
                                 .max_tokens = i % 3 ? 64 : 83,
                                 .alignment = 128,
                                 .schedule = i / 2 ? UBEP_SCHEDULE_TOKEN : UBEP_SCHEDULE_BALANCED,
                                 .sync = UBEP_SYNC_FLAG});
}

/* Every 16-bit value twice: in order, and then behind the format's largest, so that all lesser ones
 * meet a scale of 1 and every tie is tried. */
enum { SWEEP_TOKENS = 17, SWEEP_HIDDEN = 8192, SWEEP_VALUES = SWEEP_TOKENS * SWEEP_HIDDEN };

typedef struct {
    _Alignas(64) uint16_t x[SWEEP_VALUES];
    uint8_t rows[SWEEP_VALUES], scales[SWEEP_VALUES / 16];
    int32_t ids[SWEEP_TOKENS];
} sweep;

static bool check_sweep(const sweep *own, bool fp4, bool fp16, ub_error *error)
{
    int block = fp4 ? 16 : 32;
    for (int c = 0; c < SWEEP_VALUES; c += block) {
        uint8_t codes[32];
        uint8_t scale = fp4 ? ub_plain_nvfp4(own->x + c, block, fp16, 1, codes)
                            : ub_plain_mxfp8(own->x + c, block, fp16, codes);
        if (own->scales[c / block] != scale ||
            memcmp(own->rows + (fp4 ? c / 2 : c), codes, fp4 ? 8 : 32) != 0)
            return ub_failed(error, "the block that ends in 0x%04x is wrong",
                             own->x[c + block - 1]);
    }
    return true;
}

static bool play_sweep(ub_player *player, void *context, ub_error *error)
{
    const ubep_config *config = context;
    bool fp4 = config->payload == UBEP_PAYLOAD_NVFP4, fp16 = config->dtype == UBEP_FP16;
    ub_device *gpu = player->device;
    sweep *own = aligned_alloc(_Alignof(sweep), sizeof *own);
    sweep *at = gpu ? (sweep *)gpu->allocate(gpu, sizeof *own, error) : own;
    bool ok = own && at;
    if (ok) {
        memset(own, 0, sizeof *own);
        for (int c = 0, next = 0; c < SWEEP_VALUES; c++)
            own->x[c] = c >= 1 << 16 && c % 16 == 0 ? ub_plain_to_half(fp4 ? 6 : 448, fp16)
                                                    : (uint16_t)next++;
        ubep_tokens tokens = {
            .size = sizeof tokens, .rows = at->x, .ids = at->ids, .tokens = SWEEP_TOKENS};
        ubep_arrivals arrivals = {.size = sizeof arrivals,
                                  .capacity = SWEEP_TOKENS,
                                  .rows = at->rows,
                                  .scales = at->scales};
        ubep_error cause;
        ok = (!gpu || (gpu->write(gpu, at, own, sizeof *own, error) && gpu->start(gpu, error))) &&
             ub_api_ok(ubep_dispatch(player->group, &tokens, &arrivals, &cause), &cause, error) &&
             (!gpu || (gpu->finish(gpu, error) && gpu->read(gpu, own, at, sizeof *own, error))) &&
             check_sweep(own, fp4, fp16, error);
    }
    if (gpu && at)
        gpu->release(gpu, (char *)at);
    free(own);
    return ok;
}

static void every_value_takes_the_plain_codes_of_nvfp4_and_mxfp8(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        ubep_config config = {.size = sizeof config,
                              .ranks = 1,
                              .lanes = 2,
                              .max_tokens = SWEEP_TOKENS,
                              .hidden = SWEEP_HIDDEN,
                              .combine_hidden = 8,
                              .topk = 1,
                              .experts = 1,
                              .dtype = i % 2,
                              .payload = UBEP_PAYLOAD_NVFP4 + i / 2};
        ub_scenario *drawn = scenario_find(i, config, false);
        ub_error error;
        assert_non_null(drawn);
        if (!subject_run((int)drawn->seed, &drawn->design, play_sweep, &config, &error))
            fail_msg("payload %d, dtype %d: %s", config.payload, config.dtype, error.text);
        ub_scenario_free(drawn);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_form_works_with_each_wire_format),
        cmocka_unit_test(every_form_works_with_each_token_schedule),
        cmocka_unit_test(blocks_arrive_under_every_schedule_and_wire_format),
        cmocka_unit_test(a_slot_may_have_several_tiles_of_scales),
        cmocka_unit_test(every_value_takes_the_plain_codes_of_nvfp4_and_mxfp8),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
