/* The calendar against a heap. */
#include "simmodel/calendar.h"
#include "support/event_queue.h"
#include "tests/simmodel/random.h"
#include "tests/testing.h"

enum { EVENTS = 100000 };

/* Of any magnitude below 2^bits, and often 0. */
static int64_t random_span_ps(uint64_t *seed, int bits)
{
    return (int64_t)random_below(seed, 8) << random_below(seed, bits - 2);
}

static void compare_with_heap(int64_t now_ps, int span_bits, int most_burst)
{
    static ub_calendar calendar;
    memset(&calendar, 0, sizeof calendar);
    ub_event_queue heap = {0};
    uint64_t seed = (uint64_t)span_bits;
    for (uint32_t added = 0; added < EVENTS || heap.count;) {
        for (int burst = random_below(&seed, most_burst); burst > 0 && added < EVENTS; burst--) {
            int64_t time_ps = now_ps + random_span_ps(&seed, span_bits);
            assert_true(ub_calendar_add(&calendar, time_ps, added));
            assert_true(ub_event_push(&heap, time_ps, added++));
        }
        const ub_event *first = ub_calendar_first(&calendar);
        assert_int_equal(first != NULL, heap.count > 0);
        if (first && first->time_ps <= now_ps + random_span_ps(&seed, span_bits)) {
            ub_event expected = ub_event_pop(&heap), taken = ub_calendar_take(&calendar, first);
            assert_int_equal(taken.subject, expected.subject);
            now_ps = taken.time_ps;
        }
    }
    assert_null(ub_calendar_first(&calendar));
    ub_event_queue_free(&heap);
    ub_calendar_free(&calendar);
}

static void events_leave_as_from_a_stable_heap(void **state)
{
    (void)state;
    for (int most_burst = 2; most_burst <= 8; most_burst *= 2) {
        compare_with_heap(0, 4, most_burst);
        compare_with_heap(0, 18, most_burst); /* within a few days */
        compare_with_heap(0, 28, most_burst); /* round the year */
        compare_with_heap(INT64_C(1) << 60, 44, most_burst);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(events_leave_as_from_a_stable_heap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
