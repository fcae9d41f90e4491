/* Both network models, on cases worked by hand and on random traffic. */
#include <math.h>
#include <stdio.h>
#include <sys/stat.h>

#include "simmodel/network.h"
#include "support/memory.h"
#include "support/pool.h"
#include "tests/simmodel/fixtures.h"
#include "tests/simmodel/random.h"

enum { RANKS = 16, MOST_TRANSFERS = 600, CHILD_LIMIT_S = 120 };
#define NS INT64_C(1000)

static const ub_network_model models[] = {UB_NETWORK_PORT, UB_NETWORK_FLOW};

typedef struct {
    int from, to;
    uint32_t bytes;
    int64_t start_ps;
} transfer;

typedef struct {
    int64_t arrival_ps[MOST_TRANSFERS], last_ps;
} timing;

typedef struct {
    const ub_fabric *fabric;
    ub_network_model model;
    const transfer *transfers; /* in order of start */
    int count;
    int64_t look_every_ps; /* 0 books everything first, then runs until the network is empty */
    timing *result;
} experiment;

static bool collect(const experiment *run, ub_network *network, int64_t after_ps, int64_t until_ps,
                    int *arrived, ub_error *error)
{
    int64_t arrival_ps;
    for (uint32_t ticket; ub_network_advance(network, until_ps, &arrival_ps, &ticket); ++*arrived) {
        if (ticket >= (uint32_t)run->count || run->result->arrival_ps[ticket] >= 0)
            return ub_failed(error, "ticket %u is unknown or came twice", ticket);
        if (arrival_ps < run->result->last_ps || arrival_ps <= after_ps || arrival_ps > until_ps)
            return ub_failed(error, "ticket %u came out of time order", ticket);
        run->result->last_ps = run->result->arrival_ps[ticket] = arrival_ps;
    }
    return true;
}

static bool drive(const experiment *run, ub_network *network, ub_error *error)
{
    int64_t after_ps = -1, until_ps = run->look_every_ps ? 0 : UB_NEVER_PS;
    for (int sent = 0, arrived = 0;; after_ps = until_ps, until_ps += run->look_every_ps) {
        for (; sent < run->count && run->transfers[sent].start_ps <= until_ps; sent++) {
            const transfer *next = &run->transfers[sent];
            if (!ub_network_send(network, &(ub_message){next->start_ps, next->from, next->to,
                                                        next->bytes, (uint32_t)sent, 0}))
                return ub_failed(error, "out of memory");
        }
        if (!collect(run, network, after_ps, until_ps, &arrived, error))
            return false;
        if (arrived == run->count)
            return true;
        if (until_ps == UB_NEVER_PS)
            return ub_failed(error, "only %d of %d transfers arrived", arrived, run->count);
    }
}

static bool run_silently(void *context, ub_error *error)
{
    FILE *output = tmpfile();
    if (!output)
        return ub_failed(error, "no temporary file");
    dup2(fileno(output), STDOUT_FILENO);
    dup2(fileno(output), STDERR_FILENO);
    fclose(output);

    const experiment *run = context;
    ub_network *network = ub_network_create(run->fabric, run->model, error);
    bool done = network && drive(run, network, error);
    ub_network_destroy(network);
    fflush(NULL);
    struct stat written;
    if (done && (fstat(STDOUT_FILENO, &written) != 0 || written.st_size > 0))
        return ub_failed(error, "the model printed something");
    return done;
}

static timing simulate(const ub_fabric *fabric, ub_network_model model, const transfer *transfers,
                       int count, int64_t look_every_ps)
{
    ub_mapping memory;
    assert_true(ub_map(&memory, 1, sizeof(timing), UB_SHARED, "the times", &(ub_error){0}));
    timing *shared = (timing *)memory.base;
    assert_non_null(shared);
    memset(shared, -1, sizeof *shared);
    experiment run = {fabric, model, transfers, count, look_every_ps, shared};
    ub_error error;
    assert_succeeds(ub_run_in_child("the network", run_silently, &run, CHILD_LIMIT_S, &error),
                    error);
    timing result = *shared;
    ub_unmap(&memory);
    return result;
}

static ub_fabric *toy_fabric(const char *const *settings, int count)
{
    ub_system toy = load_system(TOY_SYSTEM, settings, count);
    ub_error error;
    ub_fabric *fabric = ub_fabric_create(&toy, RANKS, &error);
    assert_succeeds(fabric, error);
    return fabric;
}

static void assert_arrivals(const ub_fabric *fabric, ub_network_model model,
                            const transfer *transfers, int count, const int64_t *expected_ps)
{
    timing result = simulate(fabric, model, transfers, count, 0);
    for (int i = 0; i < count; i++)
        if (result.arrival_ps[i] != expected_ps[i])
            fail_msg("model %d: transfer %d arrived at %lld ps, not %lld", (int)model, i,
                     (long long)result.arrival_ps[i], (long long)expected_ps[i]);
}

static void assert_alone(ub_fabric *fabric, transfer lone, int64_t expected_ps)
{
    for (int i = 0; i < COUNT(models); i++)
        assert_arrivals(fabric, models[i], &lone, 1, &expected_ps);
    ub_fabric_destroy(fabric);
}

static void a_lone_transfer_takes_latency_plus_bytes_over_the_slowest_rate(void **state)
{
    (void)state;
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){0, 1, 1000, 0}, (100 + 50) * NS);
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){3, 0, 1000, 0}, (400 + 100) * NS);
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){2, 15, 1000, 7}, (1000 + 100) * NS + 7);
    /* The slowest link is in the middle: 4 x 10 / 8 = 5 B/ns. */
    assert_alone(toy_fabric(SETTINGS("pod.oversubscription=8")), (transfer){2, 15, 1000, 0},
                 (1000 + 200) * NS);
    assert_alone(toy_fabric(SETTINGS("efficiency=0.8")), (transfer){0, 2, 1000, 0},
                 (400 + 125) * NS);
    assert_alone(toy_fabric(SETTINGS("latency_ns=0")), (transfer){2, 15, 1000, 0}, 100 * NS);
    /* 333.3 ps of wire is rounded up. */
    assert_alone(toy_fabric(SETTINGS("link_gb_per_s=3")), (transfer){0, 2, 1, 0}, 400 * NS + 334);
}

static void extreme_transfers_keep_to_that_rule(void **state)
{
    (void)state;
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){0, 4, 0, 0}, 1000 * NS);
    assert_alone(toy_fabric(SETTINGS("latency_ns=0")), (transfer){0, 4, 0, 0}, 0);
    assert_alone(toy_fabric(SETTINGS("latency_ns=0", "link_gb_per_s=1e9")), (transfer){0, 4, 1, 5},
                 6);
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){0, 4, UINT32_MAX, 0},
                 1000 * NS + INT64_C(100) * UINT32_MAX);
    int64_t second_ps = 1000000000 * NS;
    assert_alone(toy_fabric(NO_SETTINGS), (transfer){0, 4, 1000, second_ps}, second_ps + 1100 * NS);
}

/* Each needs 100 ns of rank 0's down link. A FIFO ends them in turn, and sharing all at once. */
static void many_senders_queue_for_one_receiver(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    const transfer transfers[] = {{4, 0, 1000, 0}, {8, 0, 1000, 0}, {12, 0, 1000, 0}};
    assert_arrivals(fabric, UB_NETWORK_PORT, transfers, 3,
                    (int64_t[]){1100 * NS, 1200 * NS, 1300 * NS});
    assert_arrivals(fabric, UB_NETWORK_FLOW, transfers, 3,
                    (int64_t[]){1300 * NS, 1300 * NS, 1300 * NS});
    ub_fabric_destroy(fabric);
}

/* Each needs 200 ns of node 0's up link, which carries 5 B/ns. */
static void a_saturated_upper_tier_sets_the_time(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(SETTINGS("pod.oversubscription=8"));
    const transfer transfers[] = {
        {0, 4, 1000, 0}, {1, 5, 1000, 0}, {2, 8, 1000, 0}, {3, 12, 1000, 0}};
    assert_arrivals(fabric, UB_NETWORK_PORT, transfers, 4,
                    (int64_t[]){1200 * NS, 1400 * NS, 1600 * NS, 1800 * NS});
    assert_arrivals(fabric, UB_NETWORK_FLOW, transfers, 4,
                    (int64_t[]){1800 * NS, 1800 * NS, 1800 * NS, 1800 * NS});
    ub_fabric_destroy(fabric);
}

/* The two ways of a link, and a pair's own links, are separate. */
static void transfers_on_different_links_do_not_meet(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    const transfer transfers[] = {{0, 4, 1000, 0}, {4, 0, 1000, 0}, {0, 1, 1000, 0}};
    for (int i = 0; i < COUNT(models); i++)
        assert_arrivals(fabric, models[i], transfers, 3,
                        (int64_t[]){1100 * NS, 1100 * NS, 150 * NS});
    ub_fabric_destroy(fabric);
}

/* The far head reaches rank 0's down link at 800 ns. The near one, sent later, is there at 750 ns
 * and holds it until 850. */
static void a_port_serves_in_order_of_arrival_there(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    const transfer transfers[] = {{4, 0, 1000, 0}, {2, 0, 1000, 550 * NS}};
    assert_arrivals(fabric, UB_NETWORK_PORT, transfers, 2, (int64_t[]){1150 * NS, 1050 * NS});
    ub_fabric_destroy(fabric);
}

/* 500 B go alone, then each sends 500 B at half the rate, then the second ends alone. */
static void a_flow_slows_while_another_shares_its_link(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    const transfer transfers[] = {{2, 0, 1000, 0}, {3, 0, 1000, 50 * NS}};
    assert_arrivals(fabric, UB_NETWORK_FLOW, transfers, 2, (int64_t[]){550 * NS, 600 * NS});
    ub_fabric_destroy(fabric);
}

static bool bounce(void *context, ub_error *error)
{
    const experiment *run = context;
    ub_network *network = ub_network_create(run->fabric, run->model, error);
    if (!network)
        return false;
    int64_t now_ps = 0;
    uint32_t ticket;
    bool right = !ub_network_advance(network, UB_NEVER_PS, &now_ps, &ticket);
    for (int trip = 1; right && trip <= 100; trip++) {
        int from = 4 * (trip % 2);
        right = ub_network_send(network, &(ub_message){now_ps, from, 4 - from, 1000, 0, 0}) &&
                ub_network_advance(network, UB_NEVER_PS, &now_ps, &ticket) &&
                now_ps == 1100 * NS * trip &&
                !ub_network_advance(network, UB_NEVER_PS, &now_ps, &ticket);
    }
    ub_network_destroy(network);
    return right || ub_failed(error, "a trip went wrong by %lld ps", (long long)now_ps);
}

static void an_empty_network_keeps_its_clock(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    for (int i = 0; i < COUNT(models); i++) {
        experiment run = {.fabric = fabric, .model = models[i]};
        ub_error error;
        assert_succeeds(ub_run_in_child("the network", bounce, &run, CHILD_LIMIT_S, &error), error);
    }
    ub_fabric_destroy(fabric);
}

/* Odd seeds aim half of the traffic at rank 0; every third spreads the starts. */
static void draw_traffic(uint64_t seed, transfer *transfers, uint64_t *bytes)
{
    bool skewed = seed % 2, spread = seed % 3 == 0;
    int64_t start_ps = 0;
    for (int i = 0; i < MOST_TRANSFERS; i++) {
        int to = skewed && random_below(&seed, 2) ? 0 : random_below(&seed, RANKS);
        int from = (to + 1 + random_below(&seed, RANKS - 1)) % RANKS;
        transfers[i] = (transfer){from, to, 1 + (uint32_t)random_below(&seed, 8000), start_ps};
        bytes[from * RANKS + to] += transfers[i].bytes;
        start_ps += spread ? random_below(&seed, 20000) : 0;
    }
}

static void random_traffic_is_never_under_the_floor(void **state)
{
    (void)state;
    static const char *const settings[] = {"link_gb_per_s=17", "pod.oversubscription=7",
                                           "latency_ns=0", "direct=false"};
    for (int seed = 0; seed < 6 * COUNT(settings); seed++) {
        ub_fabric *fabric = toy_fabric(&settings[seed / 6], 1);
        transfer transfers[MOST_TRANSFERS];
        uint64_t bytes[RANKS * RANKS] = {0};
        draw_traffic((uint64_t)seed, transfers, bytes);
        double floor_ns;
        ub_error error;
        assert_succeeds(ub_fabric_floor_ns(fabric, bytes, &floor_ns, &error), error);
        for (int i = 0; i < COUNT(models); i++) {
            timing result = simulate(fabric, models[i], transfers, MOST_TRANSFERS, 0);
            int64_t floor_ps = llround(floor_ns * 1e3);
            assert_in_range(result.last_ps, floor_ps, floor_ps * 3 / 2);
        }
        ub_fabric_destroy(fabric);
    }
}

static void results_do_not_depend_on_when_the_caller_books_or_looks(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(SETTINGS("link_gb_per_s=170"));
    transfer transfers[MOST_TRANSFERS];
    uint64_t bytes[RANKS * RANKS] = {0};
    draw_traffic(3, transfers, bytes);
    static const int64_t periods_ps[] = {0, 1, 4097};
    for (int i = 0; i < COUNT(models); i++) {
        timing first = simulate(fabric, models[i], transfers, MOST_TRANSFERS, 0);
        for (int p = 0; p < COUNT(periods_ps); p++) {
            timing again = simulate(fabric, models[i], transfers, MOST_TRANSFERS, periods_ps[p]);
            assert_memory_equal(first.arrival_ps, again.arrival_ps, sizeof first.arrival_ps);
        }
    }
    ub_fabric_destroy(fabric);
}

static bool create_two_flows(void *fabric, ub_error *error)
{
    ub_network *first = ub_network_create(fabric, UB_NETWORK_FLOW, error);
    ub_network_destroy(first);
    return first && ub_network_create(fabric, UB_NETWORK_FLOW, error);
}

static void a_second_flow_network_is_refused(void **state)
{
    (void)state;
    ub_fabric *fabric = toy_fabric(NO_SETTINGS);
    ub_error error;
    assert_false(ub_run_in_child("the network", create_two_flows, fabric, CHILD_LIMIT_S, &error));
    assert_contains(error.text, "cannot start twice");
    ub_fabric_destroy(fabric);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_lone_transfer_takes_latency_plus_bytes_over_the_slowest_rate),
        cmocka_unit_test(extreme_transfers_keep_to_that_rule),
        cmocka_unit_test(many_senders_queue_for_one_receiver),
        cmocka_unit_test(a_saturated_upper_tier_sets_the_time),
        cmocka_unit_test(transfers_on_different_links_do_not_meet),
        cmocka_unit_test(a_port_serves_in_order_of_arrival_there),
        cmocka_unit_test(a_flow_slows_while_another_shares_its_link),
        cmocka_unit_test(an_empty_network_keeps_its_clock),
        cmocka_unit_test(random_traffic_is_never_under_the_floor),
        cmocka_unit_test(results_do_not_depend_on_when_the_caller_books_or_looks),
        cmocka_unit_test(a_second_flow_network_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
