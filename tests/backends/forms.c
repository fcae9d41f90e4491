/* The forms in which serving engines give and take a round: 64-bit ids, weights that come with the
 * combine, and fp8 scales that are powers of two, by column, or packed. */
#include <math.h>
#include <stdlib.h>

#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { RANKS = 2, TOKENS = 3, TOPK = 3, EXPERTS = 4, SLOTS = 3 /* with the shared expert's */ };
enum { GROUPS = 5, HIDDEN = 128 * GROUPS, CAPACITY = RANKS * TOKENS, ROWS = SLOTS * CAPACITY };
enum { ONE = 0x3f80 };

typedef struct {
    _Alignas(64) uint16_t x[TOKENS][HIDDEN];
    uint16_t results[ROWS][HIDDEN], sums[TOKENS][HIDDEN];
    uint8_t rows[ROWS][HIDDEN];
    int64_t ids[TOKENS][TOPK];
    float weights[TOKENS][TOPK];
    uint32_t scales[ROWS * GROUPS], slot_rows[SLOTS];
    ubep_origin origins[ROWS];
} buffers;

/* Each group of channels is 1.5 * 2^power. That over 448 rounds up to 2^(power - 8), which makes
 * each channel 384. */
static int power_of(ubep_origin origin, int group)
{
    return 7 * origin.rank + 2 * origin.token - 3 * group;
}

static void fill(buffers *own, int rank)
{
    *own = (buffers){.ids = {{0, 3, 2}, {3, -1, 3}, {-1, -1, -1}},
                     .weights = {{1, 2, 4}, {8, NAN, 16}, {1, 1, 1}}};
    for (int token = 0; token < TOKENS; token++)
        for (int c = 0; c < HIDDEN; c++)
            own->x[token][c] =
                (uint16_t)(0x3fc0 + 128 * power_of((ubep_origin){rank, token}, c / 128));
    for (int row = 0; row < ROWS; row++)
        for (int c = 0; c < HIDDEN; c++) /* 1 in slot 0, 2 in slot 1, and 4 for the shared expert */
            own->results[row][c] = (uint16_t)(ONE + 128 * (row / CAPACITY));
}

static uint32_t exponent_at(const buffers *own, int layout, int slot, int i, int group)
{
    if (layout == UBEP_SCALES_UE8M0)
        return own->scales[(slot * 2 + group / 4) * CAPACITY + i] >> 8 * (group % 4) & 0xff;
    uint32_t bits = layout == UBEP_SCALES_BY_ROW
                        ? own->scales[(slot * CAPACITY + i) * GROUPS + group]
                        : own->scales[(slot * GROUPS + group) * CAPACITY + i];
    return bits % (1 << 23) ? 0 : bits >> 23;
}

static bool check(const buffers *own, int rank, int layout, ub_error *error)
{
    const uint32_t counts[RANKS][SLOTS] = {{2, 0, 2}, {2, 4, 2}};
    const uint16_t sums[TOKENS] = {0x4150 /* 1 + 2 * 2 + 4 + 4 */, 0x4250 /* 24 * 2 + 4 */, 0};
    if (memcmp(own->slot_rows, counts[rank], sizeof *counts) != 0)
        return ub_failed(error, "rank %d has the wrong counts", rank);
    for (int slot = 0; slot < SLOTS; slot++)
        for (int i = 0; i < (int)counts[rank][slot]; i++)
            for (int group = 0, row = slot * CAPACITY + i; group < GROUPS; group++)
                if (own->rows[row][128 * group + 5] != 0x7c ||
                    (int)exponent_at(own, layout, slot, i, group) !=
                        127 + power_of(own->origins[row], group) - 8)
                    return ub_failed(error, "rank %d, row %d: wrong group %d", rank, row, group);
    for (int token = 0; token < TOKENS; token++)
        if (own->sums[token][HIDDEN - 1] != sums[token])
            return ub_failed(error, "rank %d, token %d: wrong sum", rank, token);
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
                              .scale_layout = layout};
    ubep_results results = {sizeof results, at->results};
    ubep_sums sums = {sizeof sums, at->sums, *at->weights};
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
    (void)context;
    ub_device *gpu = player->device;
    buffers *own = aligned_alloc(_Alignof(buffers), sizeof *own);
    buffers *at = gpu ? (buffers *)gpu->allocate(gpu, sizeof *own, error) : own;
    bool ok = own && at;
    for (int layout = 0; ok && layout <= UBEP_SCALES_UE8M0; layout++) {
        fill(own, player->rank);
        ok = (!gpu || gpu->write(gpu, at, own, sizeof *own, error)) &&
             run_round(player, at, layout, error) &&
             (!gpu || gpu->read(gpu, own, at, sizeof *own, error)) &&
             check(own, player->rank, layout, error);
    }
    if (gpu && at)
        gpu->release(gpu, (char *)at);
    free(own);
    return ok;
}

static void every_form_works_with_each_wire_format(void **state)
{
    (void)state;
    ubep_config config = {.size = sizeof config,
                          .ranks = RANKS,
                          .lanes = 3,
                          .max_tokens = TOKENS,
                          .hidden = HIDDEN,
                          .topk = TOPK,
                          .experts = EXPERTS,
                          .shared_expert = 1,
                          .payload = UBEP_PAYLOAD_FP8,
                          .round_scales = 1,
                          .slot_capacity = CAPACITY,
                          .dedup = UBEP_DEDUP_OFF};
    for (config.sync = UBEP_SYNC_BARRIER; config.sync <= UBEP_SYNC_SENTINEL; config.sync++) {
        ub_scenario *drawn = NULL;
        for (int seed = config.sync; !drawn && seed < config.sync + 12; seed++)
            drawn = scenario_make(seed, config);
        if (!drawn) {
            assert_int_equal(config.sync, UBEP_SYNC_FUSED);
            continue;
        }
        ub_error error;
        if (!subject_run((int)drawn->seed, &drawn->design, play, NULL, &error))
            fail_msg("sync %d: %s", config.sync, error.text);
        ub_scenario_free(drawn);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_form_works_with_each_wire_format)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
