/* Another thread peeks at each rank's counters while it makes its calls. Ranks are threads here, so
 * ThreadSanitizer sees both sides. */
#include <pthread.h>
#include <stdatomic.h>

#include "backends/host/wait.h"
#include "tests/backends/scenario.h"
#include "tests/backends/subject.h"
#include "tests/testing.h"

enum { RANKS = 3, EXPERTS = 6, LAYERS = 2, NAP_NS = 20000 };

/* Nothing but counters, after the first word. */
typedef struct {
    ubep_totals totals;
    uint64_t expert_rows[EXPERTS], layer_rows[LAYERS * EXPERTS], peer_wait_ns[RANKS];
} reading;

typedef struct {
    const ubep_group *group;
    _Atomic bool has_begun, is_over;
    reading last;
    bool went_wrong;
} watcher;

static _Atomic int glimpses; /* of a rank between its first dispatch and its last combine */

static bool take(reading *into, const ubep_group *group, bool peeks)
{
    into->totals = UBEP_INIT(ubep_totals);
    ubep_counters counters = {sizeof counters,  into->expert_rows, into->peer_wait_ns, NULL,
                              into->layer_rows, &into->totals};
    return (peeks ? ubep_peek_counters : ubep_read_counters)(group, &counters, NULL) == UBEP_OK;
}

static bool has_fallen(const reading *before, const reading *now)
{
    uint64_t words[2][sizeof *now / sizeof(uint64_t)];
    memcpy(words[0], before, sizeof *before);
    memcpy(words[1], now, sizeof *now);
    for (size_t i = 0; i < sizeof *now / sizeof(uint64_t); i++)
        if (words[1][i] < words[0][i])
            return true;
    return false;
}

static void *watch(void *argument)
{
    watcher *self = argument;
    for (bool is_last = false; !is_last; ub_sleep_ns(NAP_NS)) {
        reading now;
        is_last = self->is_over;
        self->went_wrong |= !take(&now, self->group, true) || has_fallen(&self->last, &now);
        self->last = now;
        self->has_begun = true;
        glimpses += now.totals.dispatches > 0 && now.totals.combines < ROUNDS;
    }
    return NULL;
}

static bool play_watched(ub_player *player, void *context, ub_error *error)
{
    watcher self = {.group = player->group};
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, &self) != 0)
        return ub_failed(error, "cannot start a thread");
    while (!self.has_begun)
        ub_sleep_ns(NAP_NS);
    bool ok = ub_scenario_play(player, context, error);
    self.is_over = true;
    pthread_join(thread, NULL);
    reading settled;
    if (ok && (self.went_wrong || !take(&settled, player->group, false) ||
               has_fallen(&settled, &self.last) || has_fallen(&self.last, &settled)))
        return ub_failed(error, "rank %d: a counter fell, or did not end at its total",
                         player->rank);
    return ok;
}

static void counters_only_rise_while_another_thread_peeks(void **state)
{
    (void)state;
    for (int schedule = UBEP_SCHEDULE_EXPERT; schedule <= UBEP_SCHEDULE_PICK; schedule++) {
        ubep_config config = {.size = sizeof config,
                              .ranks = RANKS,
                              .lanes = 2,
                              .max_tokens = 12,
                              .window_tokens = 3,
                              .hidden = 32,
                              .topk = 2,
                              .experts = EXPERTS,
                              .schedule = schedule,
                              .routes = 1,
                              .layers = LAYERS};
        ub_scenario *drawn = scenario_find(schedule, config, false);
        ub_error error;
        assert_non_null(drawn);
        if (!subject_run((int)drawn->seed, &drawn->design, play_watched, drawn, &error))
            fail_msg("schedule %d: %s", schedule, error.text);
        ub_scenario_free(drawn);
    }
    assert_true(glimpses > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counters_only_rise_while_another_thread_peeks)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
