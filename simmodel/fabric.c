#include "simmodel/fabric.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "simmodel/routes.h"
#include "support/memory.h"
#include "support/pool.h"

enum { BUILD_LIMIT_S = 300 }; /* The largest platforms take seconds. */

/* Some rank that meets `rank` at this tier, or -1. */
static int peer_at(const ub_fabric *fabric, int tier, int rank)
{
    const ub_tier *tiers = fabric->system.tiers;
    int first = rank - rank % tiers[tier].ranks, inner_ranks = tier ? tiers[tier - 1].ranks : 1;
    int peer = rank - first < inner_ranks ? first + inner_ranks : first;
    return peer < fabric->ranks && peer < first + tiers[tier].ranks ? peer : -1;
}

static bool read_halves(ub_half_routes *halves, int rank, int peer, ub_error *error)
{
    uint16_t out[UB_MAX_HOPS], back[UB_MAX_HOPS];
    int length = ub_engine_route(rank, peer, out, UB_MAX_HOPS);
    int back_length = ub_engine_route(peer, rank, back, UB_MAX_HOPS);
    if (length != back_length || length < 2 || length > UB_MAX_HOPS || length % 2 != 0)
        return ub_failed(error,
                         "SimGrid routes ranks %d and %d over %d links one way and %d the other, "
                         "which no tree does",
                         rank, peer, length, back_length);
    halves->length = (uint16_t)(length / 2);
    memcpy(halves->up, out, halves->length * sizeof *out);
    memcpy(halves->down, back + halves->length, halves->length * sizeof *back);
    return true;
}

static bool read_from_simgrid(void *context, ub_error *error)
{
    ub_fabric *fabric = context;
    if (!ub_engine_start(&fabric->system, fabric->ranks, error))
        return false;
    fabric->link_count = ub_engine_link_count();
    for (int i = 0; i < fabric->link_count; i++)
        fabric->links[i] = ub_engine_link(i);
    for (int tier = 0; tier < fabric->system.tier_count; tier++) {
        for (int rank = 0; rank < fabric->ranks; rank++) {
            int peer = peer_at(fabric, tier, rank);
            if (peer >= 0 && !read_halves(&fabric->halves[tier][rank], rank, peer, error))
                return false;
        }
    }
    return true;
}

ub_fabric *ub_fabric_create(const ub_system *system, int ranks, ub_error *error)
{
    if (!ub_system_check_ranks(system, ranks, error))
        return NULL;
    ub_mapping memory;
    if (!ub_map(&memory, 1, sizeof(ub_fabric), UB_SHARED, "the fabric", error))
        return NULL;
    ub_fabric *fabric = (ub_fabric *)memory.base;
    fabric->system = *system;
    fabric->ranks = ranks;
    if (ub_run_in_child("SimGrid, building the platform,", read_from_simgrid, fabric, BUILD_LIMIT_S,
                        error))
        return fabric;
    ub_fabric_destroy(fabric);
    return NULL;
}

void ub_fabric_destroy(ub_fabric *fabric)
{
    ub_unmap(&(ub_mapping){(char *)fabric, sizeof *fabric});
}

typedef struct {
    uint64_t bytes;
    int64_t shortest_latency_ps;
} link_load;

static void add_load(const ub_fabric *fabric, int from, int to, uint64_t bytes, link_load *loads)
{
    uint16_t links[UB_MAX_HOPS];
    int length = ub_fabric_route(fabric, from, to, links);
    int64_t latency_ps = ub_route_latency_ps(fabric, links, length);
    for (int i = 0; i < length; i++) {
        link_load *load = &loads[links[i]];
        if (load->bytes == 0 || latency_ps < load->shortest_latency_ps)
            load->shortest_latency_ps = latency_ps;
        load->bytes += bytes;
    }
}

bool ub_fabric_floor_ns(const ub_fabric *fabric, const uint64_t *bytes, double *floor_ns,
                        ub_error *error)
{
    link_load *loads = calloc((size_t)fabric->link_count, sizeof *loads);
    if (!loads)
        return ub_failed(error, "out of memory for the floor");
    for (int from = 0; from < fabric->ranks; from++)
        for (int to = 0; to < fabric->ranks; to++, bytes++)
            if (*bytes && from != to)
                add_load(fabric, from, to, *bytes, loads);

    /* Rounded down to the clock's tick, as simulated times are rounded up to it. */
    double floor_ps = 0;
    for (int i = 0; i < fabric->link_count; i++) {
        double wire_ps = (double)loads[i].bytes * 1e12 / fabric->links[i].nominal_bytes_per_s;
        floor_ps = fmax(floor_ps, floor(wire_ps * (1 + UB_ROUNDING_SLACK)) +
                                      (double)loads[i].shortest_latency_ps);
    }
    free(loads);
    *floor_ns = floor_ps / 1e3;
    return true;
}
