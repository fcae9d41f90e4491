/* The time wheel against a heap. */
#include "simmodel/time_wheel.h"
#include "support/event_queue.h"
#include "tests/simmodel/random.h"
#include "tests/testing.h"

enum { TIMERS = 200000 };

/* Of any magnitude below 2^bits, and often 0. */
static int64_t random_span_ps(uint64_t *seed, int bits)
{
    return (int64_t)random_below(seed, 8) << random_below(seed, bits - 2);
}

static void compare_with_heap(int64_t now_ps, int span_bits)
{
    static ub_timer timers[TIMERS];
    static ub_time_wheel wheel;
    memset(&wheel, 0, sizeof wheel);
    ub_event_queue heap = {0};
    uint64_t seed = (uint64_t)span_bits;
    for (uint32_t added = 0; added < TIMERS || heap.count;) {
        for (int burst = random_below(&seed, 4); burst > 0 && added < TIMERS; burst--, added++) {
            timers[added].time_ps = now_ps + random_span_ps(&seed, span_bits);
            ub_wheel_add(&wheel, &timers[added]);
            assert_true(ub_event_push(&heap, timers[added].time_ps, added));
        }
        int64_t until_ps = now_ps + random_span_ps(&seed, span_bits), idle_ps = -1;
        ub_timer *taken = ub_wheel_take(&wheel, until_ps, &idle_ps);
        int64_t first_ps = heap.count ? heap.events[0].time_ps : INT64_MAX;
        if (heap.count && first_ps <= until_ps) {
            assert_ptr_equal(taken, &timers[ub_event_pop(&heap).subject]);
            now_ps = first_ps;
        } else {
            assert_null(taken);
            assert_in_range(idle_ps, until_ps + 1, first_ps);
            now_ps = until_ps;
        }
    }
    ub_event_queue_free(&heap);
}

static void timers_leave_as_from_a_stable_heap(void **state)
{
    (void)state;
    compare_with_heap(0, 4);
    compare_with_heap(0, 26);
    compare_with_heap(0, 52);
    compare_with_heap((INT64_C(1) << 60) - 1000000, 20); /* across the top level's digit */
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(timers_leave_as_from_a_stable_heap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
