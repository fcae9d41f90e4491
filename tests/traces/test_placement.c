#include "scheduler/placement.h"
#include "tests/testing.h"

enum { MAX_SIDE = 12 };

static void assert_sound(const int32_t *slot_expert, int experts, int ranks, int slots_per_rank)
{
    int copies[MAX_SIDE] = {0};
    for (int rank = 0; rank < ranks; rank++) {
        bool held[MAX_SIDE] = {false};
        for (int slot = 0; slot < slots_per_rank; slot++) {
            int expert = *slot_expert++;
            if (slot >= experts) {
                assert_true(expert == -1);
                continue;
            }
            assert_in_range(expert, 0, experts - 1);
            assert_false(held[expert]);
            held[expert] = true;
            copies[expert]++;
        }
    }
    for (int expert = 0; expert < experts; expert++)
        assert_true(copies[expert] > 0);
}

static void every_expert_has_a_slot_and_no_rank_has_it_twice(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (int i = 0; i < 30 * MAX_SIDE * MAX_SIDE * MAX_SIDE; i++) {
        int experts = 1 + i % MAX_SIDE, ranks = 1 + i / MAX_SIDE % MAX_SIDE;
        int slots_per_rank = 1 + i / MAX_SIDE / MAX_SIDE % MAX_SIDE;
        if (ranks * slots_per_rank < experts)
            continue;
        uint64_t load[MAX_SIDE];
        for (int expert = 0; expert < experts; expert++) {
            random = random * 6364136223846793005u + 1442695040888963407u;
            load[expert] = random >> 54 >> (random >> 32) % 11;
        }
        int32_t slot_expert[MAX_SIDE * MAX_SIDE];
        ub_place_contiguous(experts, ranks, slots_per_rank, slot_expert);
        assert_sound(slot_expert, experts, ranks, slots_per_rank);
        assert_true(ub_place_balanced(load, experts, ranks, slots_per_rank, slot_expert));
        assert_sound(slot_expert, experts, ranks, slots_per_rank);
    }
}

static void the_heaviest_per_copy_is_replicated(void **state)
{
    (void)state;
    /* The three spare slots go to 90, then 50, then 90 / 2. */
    int32_t slot_expert[6];
    assert_true(ub_place_balanced((uint64_t[]){10, 90, 50}, 3, 6, 1, slot_expert));
    assert_memory_equal(slot_expert, ((int32_t[]){1, 1, 1, 2, 2, 0}), sizeof slot_expert);
}

static void the_heaviest_go_first_to_the_lightest_rank_with_room(void **state)
{
    (void)state;
    /* 9, 8 and 7 fill the rank that 20 is not on, so 2 and 1 join 20. */
    int32_t slot_expert[6];
    assert_true(ub_place_balanced((uint64_t[]){1, 2, 7, 8, 9, 20}, 6, 2, 3, slot_expert));
    assert_memory_equal(slot_expert, ((int32_t[]){0, 1, 5, 2, 3, 4}), sizeof slot_expert);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_expert_has_a_slot_and_no_rank_has_it_twice),
        cmocka_unit_test(the_heaviest_per_copy_is_replicated),
        cmocka_unit_test(the_heaviest_go_first_to_the_lightest_rank_with_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
