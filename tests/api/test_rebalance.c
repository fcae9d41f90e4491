/* ubep_rebalance, which needs no group. */
#include <math.h>
#include <string.h>

#include "tests/api/pair.h"

enum { RANKS = 8, EACH = 5, SLOTS = RANKS * EACH, ALL_EXPERTS = 32, MEAN_ROWS = 400 };

typedef struct {
    int32_t placement[SLOTS], next[SLOTS];
    uint64_t recent[ALL_EXPERTS], earlier[ALL_EXPERTS];
    double scratch[8 * SLOTS];
    ubep_traffic traffic;
} layer;

/* Each rank has four experts of its own, and a copy of the next rank's first. */
static void open_layer(layer *self)
{
    for (int slot = 0; slot < SLOTS; slot++)
        self->placement[slot] = (slot / EACH * (EACH - 1) + slot % EACH) % ALL_EXPERTS;
    for (int expert = 0; expert < ALL_EXPERTS; expert++)
        self->earlier[expert] = 4 * (self->recent[expert] = MEAN_ROWS);
    self->traffic = (ubep_traffic){.size = sizeof(ubep_traffic),
                                   .ranks = RANKS,
                                   .slots_per_rank = EACH,
                                   .experts = ALL_EXPERTS,
                                   .placement = self->placement,
                                   .recent_rows = self->recent,
                                   .earlier_rows = self->earlier,
                                   .row_ns = 10,
                                   .move_ns = 1000,
                                   .scratch = self->scratch,
                                   .scratch_bytes = ubep_rebalance_bytes(SLOTS)};
    memset(self->scratch, 0xff, sizeof self->scratch);
}

static ubep_rebalancing rebalance(layer *self)
{
    ubep_rebalancing outcome = UBEP_INIT(ubep_rebalancing);
    assert_ok(ubep_rebalance(&self->traffic, self->next, &outcome, &last_error));
    for (size_t i = self->traffic.scratch_bytes; i < sizeof self->scratch; i++)
        assert_int_equal(((const uint8_t *)self->scratch)[i], 0xff);
    int changed = 0;
    for (int slot = 0; slot < SLOTS; slot++)
        changed += self->next[slot] != self->placement[slot] && self->next[slot] >= 0;
    assert_int_equal(outcome.moves, changed);
    return outcome;
}

/* Of the recent rows. It checks that every expert has a slot, and no rank two of one. */
static double imbalance_of(const layer *self, const int32_t *placement)
{
    double loads[RANKS] = {0}, all = 0, most = 0;
    for (int expert = 0; expert < ALL_EXPERTS; expert++) {
        int held[RANKS] = {0}, copies = 0;
        for (int slot = 0; slot < SLOTS; slot++)
            if (placement[slot] == expert) {
                assert_int_equal(held[slot / EACH]++, 0);
                copies++;
            }
        assert_true(copies > 0);
        for (int rank = 0; rank < RANKS; rank++)
            loads[rank] += held[rank] * (double)self->recent[expert] / copies;
        all += (double)self->recent[expert];
    }
    for (int rank = 0; rank < RANKS; rank++)
        most = loads[rank] > most ? loads[rank] : most;
    return most * RANKS / all;
}

static uint32_t draw(uint64_t *rng, uint32_t below)
{
    *rng = *rng * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)(*rng >> 33) % below;
}

static void chance_moves_nothing(void **state)
{
    (void)state;
    uint64_t rng = 1;
    for (int trial = 0; trial < 200; trial++) {
        layer self;
        open_layer(&self);
        memset(self.recent, 0, sizeof self.recent);
        for (int row = 0; row < ALL_EXPERTS * (trial % 2 ? 8 : MEAN_ROWS); row++)
            self.recent[draw(&rng, ALL_EXPERTS)]++;
        self.traffic.move_ns = 0;
        assert_true(imbalance_of(&self, self.placement) > 1);
        assert_int_equal(rebalance(&self).moves, 0);
    }
}

static void a_new_hot_expert_is_relieved_in_few_moves_and_once(void **state)
{
    (void)state;
    layer self;
    open_layer(&self);
    self.recent[6] = (uint64_t)10 * MEAN_ROWS;
    ubep_rebalancing outcome = rebalance(&self);
    assert_in_range(outcome.moves, 3, SLOTS / 4);
    assert_true(imbalance_of(&self, self.placement) > 2.5 && imbalance_of(&self, self.next) < 1.1);
    assert_true(fabs(outcome.imbalance_after - imbalance_of(&self, self.next)) < 0.02);
    assert_true(outcome.saving_ns > outcome.copying_ns && outcome.copying_ns >= 1000);

    assert_ok(ubep_rebalance(&self.traffic, self.placement, NULL, &last_error));
    assert_memory_equal(self.placement, self.next, sizeof self.next);
    assert_int_equal(rebalance(&self).moves, 0);
}

static void dearer_copying_moves_fewer_and_then_none(void **state)
{
    (void)state;
    layer self;
    open_layer(&self);
    self.recent[6] = (uint64_t)10 * MEAN_ROWS;
    int64_t cheap = rebalance(&self).moves;
    self.traffic.move_ns = 10000;
    assert_in_range(rebalance(&self).moves, 1, cheap - 1);
    self.traffic.move_ns = 100000;
    assert_int_equal(rebalance(&self).moves, 0);
}

static void any_drift_leaves_a_sound_placement_that_is_no_worse(void **state)
{
    (void)state;
    uint64_t rng = 2;
    layer self;
    open_layer(&self);
    self.traffic.earlier_rows = NULL;
    self.placement[EACH - 1] = -1;
    int acted = 0;
    for (int trial = 0; trial < 300; trial++) {
        for (int expert = 0; expert < ALL_EXPERTS; expert++)
            self.recent[expert] = (uint64_t)draw(&rng, 100) << draw(&rng, 1 + trial % 9);
        acted += rebalance(&self).moves > 0;
        assert_true(imbalance_of(&self, self.next) <= imbalance_of(&self, self.placement));
        memcpy(self.placement, self.next, sizeof self.next);
    }
    assert_true(acted > 200);
    memset(self.recent, 0, sizeof self.recent);
    assert_int_equal(rebalance(&self).moves, 0);
}

static void a_shared_expert_keeps_its_slots(void **state)
{
    (void)state;
    layer self;
    open_layer(&self);
    for (int slot = EACH - 1; slot < SLOTS - EACH; slot += EACH)
        self.placement[slot] = ALL_EXPERTS - 1;
    self.recent[6] = (uint64_t)10 * MEAN_ROWS;
    self.traffic.experts--;
    self.traffic.shared_expert = 1;
    assert_true(rebalance(&self).moves > 0);
    for (int slot = 0; slot < SLOTS; slot++)
        assert_int_equal(self.next[slot] == ALL_EXPERTS - 1,
                         self.placement[slot] == ALL_EXPERTS - 1);
}

static void assert_invalid(layer *self, const char *message)
{
    assert_refused(ubep_rebalance(&self->traffic, self->next, NULL, &last_error), UBEP_INVALID,
                   message);
    open_layer(self);
}

static void bad_traffic_is_refused(void **state)
{
    (void)state;
    layer self;
    open_layer(&self);
    self.placement[1] = ALL_EXPERTS;
    assert_invalid(&self, "slot 1 holds expert 32");
    self.placement[1] = 0;
    assert_invalid(&self, "expert 1 has no slot");
    self.traffic.recent_rows = NULL;
    assert_invalid(&self, "recent_rows");
    self.traffic.row_ns = NAN;
    assert_invalid(&self, "row_ns must be above 0");
    self.traffic.scratch_bytes--;
    assert_invalid(&self, "scratch_bytes must be at least");
    self.traffic.scratch = NULL;
    assert_invalid(&self, "scratch is NULL");
    self.traffic.ranks = 0;
    assert_invalid(&self, "ranks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(chance_moves_nothing),
        cmocka_unit_test(a_new_hot_expert_is_relieved_in_few_moves_and_once),
        cmocka_unit_test(dearer_copying_moves_fewer_and_then_none),
        cmocka_unit_test(any_drift_leaves_a_sound_placement_that_is_no_worse),
        cmocka_unit_test(a_shared_expert_keeps_its_slots),
        cmocka_unit_test(bad_traffic_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
