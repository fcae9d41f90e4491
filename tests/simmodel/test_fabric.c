/* The platform, the routes read back from it, and the floor. */
#include <math.h>

#include "simmodel/fabric.h"
#include "simmodel/platform.h"
#include "simmodel/routes.h"
#include "support/pool.h"
#include "tests/simmodel/fixtures.h"

enum { TOY_RANKS = 16, CHILD_LIMIT_S = 120 };

static ub_fabric *make_fabric(const ub_system *system, int ranks)
{
    ub_error error;
    ub_fabric *fabric = ub_fabric_create(system, ranks, &error);
    assert_succeeds(fabric, error);
    return fabric;
}

static void a_route_has_the_links_of_its_tiers(void **state)
{
    (void)state;
    ub_system toy = load_system(TOY_SYSTEM, SETTINGS("pod.efficiency=0.75"));
    ub_fabric *fabric = make_fabric(&toy, TOY_RANKS);
    assert_int_equal(fabric->link_count, 2 * (16 + 16 + 4));
    static const ub_link expected[] = {
        {10e9, 10e9, 200000}, {15e9, 20e9, 300000}, {15e9, 20e9, 300000}, {10e9, 10e9, 200000}};
    uint16_t far[UB_MAX_HOPS], near[UB_MAX_HOPS], paired[UB_MAX_HOPS];
    assert_int_equal(ub_fabric_route(fabric, 0, 9, far), 4);
    for (int i = 0; i < 4; i++) {
        const ub_link *link = &fabric->links[far[i]];
        assert_true(link->bytes_per_s == expected[i].bytes_per_s);
        assert_true(link->nominal_bytes_per_s == expected[i].nominal_bytes_per_s);
        assert_int_equal(link->latency_ps, expected[i].latency_ps);
    }
    assert_int_equal(ub_fabric_route(fabric, 0, 2, near), 2);
    assert_int_equal(ub_fabric_route(fabric, 0, 1, paired), 2);
    assert_int_equal(near[0], far[0]);
    assert_int_not_equal(paired[0], far[0]);
    ub_fabric_destroy(fabric);
}

typedef struct {
    const ub_fabric *fabric;
    const char *path;
} export;

static bool compare_pair(const ub_fabric *fabric, int from, int to, ub_error *error)
{
    uint16_t ours[UB_MAX_HOPS], theirs[UB_MAX_HOPS];
    int length = ub_fabric_route(fabric, from, to, ours);
    if (ub_engine_route(from, to, theirs, UB_MAX_HOPS) != length ||
        memcmp(ours, theirs, (size_t)length * sizeof *ours) != 0)
        return ub_failed(error, "SimGrid has another route from %d to %d", from, to);
    const ub_tier *tier = &fabric->system.tiers[ub_system_hop_class(&fabric->system, from, to) - 1];
    if (ub_route_latency_ps(fabric, ours, length) != llround(tier->latency_ns * 1e3))
        return ub_failed(error, "the route from %d to %d lacks its tier's latency", from, to);
    return true;
}

static bool compare_every_pair(void *context, ub_error *error)
{
    const export *exported = context;
    const ub_fabric *fabric = exported->fabric;
    if (!ub_engine_start_from_file(exported->path, fabric->ranks, error))
        return false;
    for (int from = 0; from < fabric->ranks; from++)
        for (int to = 0; to < fabric->ranks; to++)
            if (from != to && !compare_pair(fabric, from, to, error))
                return false;
    return true;
}

static void assert_export_has_the_same_routes(ub_system system, int ranks)
{
    ub_fabric *fabric = make_fabric(&system, ranks);
    scratch_file xml = write_scratch("", 0);
    FILE *out = fopen(xml.path, "w");
    ub_error error;
    assert_succeeds(ub_platform_write(out, &system, ranks, &error), error);
    fclose(out);
    export exported = {fabric, xml.path};
    bool same = ub_run_in_child("SimGrid", compare_every_pair, &exported, CHILD_LIMIT_S, &error);
    unlink(xml.path);
    ub_fabric_destroy(fabric);
    assert_succeeds(same, error);
}

static void simgrid_finds_the_same_routes_in_the_export(void **state)
{
    (void)state;
    assert_export_has_the_same_routes(load_system("cm384", NO_SETTINGS), 384);
    assert_export_has_the_same_routes(load_system("nvl576", NO_SETTINGS), 145);
    assert_export_has_the_same_routes(load_system("h100x8", NO_SETTINGS), 8);
    for (int ranks = 1; ranks <= TOY_RANKS; ranks++)
        assert_export_has_the_same_routes(load_system(TOY_SYSTEM, NO_SETTINGS), ranks);
}

static void odd_systems_have_routes_too(void **state)
{
    (void)state;
    static const char *const settings[] = {"name=<a href=\"x\">&amp; 'caf\xc3\xa9' -->",
                                           "latency_ns=0",
                                           "node.latency_ns=0.001",
                                           "pair.latency_ns=5000",
                                           "pair.ranks=1",
                                           "node.ranks=2",
                                           "node.ranks=16",
                                           "node.direct=true",
                                           "direct=true",
                                           "direct=false",
                                           "link_gb_per_s=1e9"};
    for (int i = 0; i < COUNT(settings); i++)
        assert_export_has_the_same_routes(load_system(TOY_SYSTEM, &settings[i], 1), 13);

    ub_system deep = load_system(TOY_SYSTEM, NO_SETTINGS);
    deep.tier_count = UB_MAX_TIERS;
    for (int i = 0; i < UB_MAX_TIERS; i++) {
        deep.tiers[i] =
            (ub_tier){{(char)('a' + i)}, 2 << i, 100.001 * (i + 1), 10, 1, .oversubscription = 1};
        deep.max_ranks = 2 << i;
    }
    assert_export_has_the_same_routes(deep, 101);
}

static void more_ranks_than_the_system_has_is_bad_input(void **state)
{
    (void)state;
    ub_system nvl72 = load_system("nvl72", NO_SETTINGS);
    ub_error error;
    assert_null(ub_fabric_create(&nvl72, 73, &error));
    assert_int_equal(error.status, UB_BAD_INPUT);
    assert_contains(error.text, "nvl72 has 72 ranks");
    assert_null(ub_fabric_create(&nvl72, 0, &error));
}

static void assert_floor(const ub_fabric *fabric, const uint64_t *bytes, double expected_ns)
{
    double floor_ns;
    ub_error error;
    assert_succeeds(ub_fabric_floor_ns(fabric, bytes, &floor_ns, &error), error);
    if (floor_ns != expected_ns)
        fail_msg("the floor is %.17g ns, not %.17g", floor_ns, expected_ns);
}

static void the_floor_is_as_worked_by_hand(void **state)
{
    (void)state;
    /* The floor is at the nominal rate, so the efficiency must not show. */
    ub_system toy = load_system(TOY_SYSTEM, SETTINGS("efficiency=0.5"));
    ub_fabric *fabric = make_fabric(&toy, TOY_RANKS);
    uint64_t bytes[TOY_RANKS * TOY_RANKS] = {0};
    bytes[3 * TOY_RANKS + 3] = 1000000;
    assert_floor(fabric, bytes, 0);

    bytes[0 * TOY_RANKS + 1] = 1000; /* over the pair's own links */
    assert_floor(fabric, bytes, 100 + 50);

    bytes[0 * TOY_RANKS + 4] = 10000; /* rank 0's up link, on a route through the pod */
    assert_floor(fabric, bytes, 1000 + 1000);

    bytes[0 * TOY_RANKS + 2] = 10000; /* that link now has a shorter route as well */
    assert_floor(fabric, bytes, 400 + 2000);

    for (int from = 1; from < 4; from++) /* node 0's up link carries 40,000 B at 20 B/ns */
        bytes[from * TOY_RANKS + 4 + from] = 10000;
    assert_floor(fabric, bytes, 1000 + 2000);
    ub_fabric_destroy(fabric);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_route_has_the_links_of_its_tiers),
        cmocka_unit_test(simgrid_finds_the_same_routes_in_the_export),
        cmocka_unit_test(odd_systems_have_routes_too),
        cmocka_unit_test(more_ranks_than_the_system_has_is_bad_input),
        cmocka_unit_test(the_floor_is_as_worked_by_hand)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
