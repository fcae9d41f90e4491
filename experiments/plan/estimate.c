/* A layer in closed form: quick enough for thousands of candidates, and only used to rank them. */
#include <gsl/gsl_cdf.h>
#include <math.h>

#include "experiments/plan/hardware.h"
#include "experiments/plan/layer.h"
#include "simmodel/platform.h"

/* A count that varies from batch to batch. */
typedef struct {
    double mean, deviation;
} count;

typedef struct {
    count rows, experts; /* the second is of those that get a row */
} rank_load;

static rank_load load_of(const ub_layer_placement *placement, int rank, double tokens)
{
    rank_load load = {{0, 0}, {0, 0}};
    const double *shares = placement->slot_share + (size_t)rank * placement->slots_per_rank;
    for (int slot = 0; slot < placement->slots_per_rank; slot++) {
        double share = fmin(shares[slot], 1), idle = pow(1 - share, tokens);
        /* Tokens take turns among the shared expert's copies, each of which has a rank to itself.
         */
        bool is_shared =
            placement->routes_shared && placement->slot_expert[rank] == placement->experts - 1;
        load.rows.mean += tokens * share;
        load.rows.deviation += is_shared ? 0 : tokens * share * (1 - share);
        load.experts.mean += 1 - idle;
        load.experts.deviation += idle * (1 - idle);
    }
    load.rows.deviation = sqrt(load.rows.deviation);
    load.experts.deviation = sqrt(load.experts.deviation);
    return load;
}

/* The largest of independent normal counts: that of the likeliest, raised as if it had as many
 * equals as there are others within reach of it. The first factor is Blom's. */
static count largest_of(const count *counts, int ranks)
{
    count top = counts[0];
    for (int rank = 1; rank < ranks; rank++)
        if (counts[rank].mean + 2 * counts[rank].deviation > top.mean + 2 * top.deviation)
            top = counts[rank];
    double rivals = 0;
    for (int rank = 0; rank < ranks && top.deviation > 1e-9; rank++) {
        double lag = top.mean - counts[rank].mean + 2 * (top.deviation - counts[rank].deviation);
        rivals += exp(-2 * lag / top.deviation);
    }
    rivals = fmax(rivals, 1);
    double z = gsl_cdf_ugaussian_Pinv((rivals - 0.375) / (rivals + 0.25));
    return (count){top.mean + z * top.deviation, top.deviation / sqrt(1 + 0.75 * z * z)};
}

/* Gives the rows of the busiest rank. */
static double estimate_experts(const ub_deployment *what, const ub_exchange *exchange,
                               ub_layer *layer)
{
    count rows[UB_MAX_SYSTEM_RANKS], experts[UB_MAX_SYSTEM_RANKS];
    double tokens = (double)what->ranks * ub_tokens_of(what);
    int rank = 0;
    do {
        rank_load load = load_of(exchange->placement, rank, tokens);
        rows[rank] = load.rows;
        experts[rank] = load.experts;
        layer->mean_us += ub_experts_us(what, load.experts.mean, load.rows.mean) / what->ranks;
    } while (++rank < what->ranks);
    count most_rows = largest_of(rows, what->ranks), most = largest_of(experts, what->ranks);
    double busiest_us = ub_experts_us(what, fmin(most.mean, what->slots_per_rank), most_rows.mean);
    layer->deviation_us =
        ub_experts_us(what, fmin(most.mean + most.deviation, what->slots_per_rank),
                      most_rows.mean + most_rows.deviation) -
        busiest_us;
    layer->busiest_us = fmax(busiest_us, exchange->slowest_factor * layer->mean_us);
    return most_rows.mean;
}

/* The fabric as the average transfer meets it. */
typedef struct {
    double latency_ns;
    double ns_a_byte; /* on the link that binds */
} path;

/* By how much the worst of a tier's links is slowed. */
static double degradation_of(const ub_exchange *exchange, int tier)
{
    const ub_fault_spans *degraded = &exchange->faults.slowdowns.links;
    double factor = 1;
    for (const ub_fault_span *span = degraded->items; span < degraded->items + degraded->count;
         span++)
        if (span->tier == tier || span->tier == UB_NO_TIER)
            factor = fmax(factor, span->value);
    return factor;
}

static path path_of(const ub_system *system, const ub_exchange *exchange, int ranks)
{
    path made = {0, 0};
    for (int i = 0, inside = 1; i < system->tier_count && inside < ranks; i++) {
        const ub_tier *tier = system->tiers + i;
        int reached = tier->ranks < ranks ? tier->ranks : ranks;
        double crossing = (double)((tier->direct ? reached : ranks) - inside) / ranks;
        double factor = degradation_of(exchange, i);
        made.latency_ns += tier->latency_ns * (reached - inside) / ranks;
        made.ns_a_byte = fmax(made.ns_a_byte,
                              crossing * factor * tier->oversubscription /
                                  (tier->link_gb_per_s * ub_platform_efficiency(system, i, ranks)));
        inside = reached;
    }
    return made;
}

typedef struct {
    const ub_system_costs *costs;
    const ub_group_layout *layout;
    path fabric;
    double slowest_factor;
    double hottest_share; /* of a slot */
} setting;

/* `work` is what the workgroups' ports do for a row, as a multiple of copying it. A lane that
 * stands alone does that itself. */
static double copying_ns(const setting *in, double rows, double bytes, double work)
{
    const ub_system_costs *costs = in->costs;
    const ub_group_layout *layout = in->layout;
    bool cuts_rows = layout->by_token && layout->shape.workgroup_lanes > 1 &&
                     layout->switches.schedule != UB_SCHEDULE_PICK;
    double turns = cuts_rows ? rows / layout->shape.lanes : ceil(rows / layout->shape.lanes);
    double lane_ns = turns * bytes / costs->lane_gb_per_s;
    double own_ns = costs->workgroup_gb_per_s == 0
                        ? work * lane_ns
                        : fmax(lane_ns, 2 * rows * bytes * work /
                                            (layout->workgroups * costs->workgroup_gb_per_s));
    return in->slowest_factor * fmax(own_ns, 2 * rows * bytes / costs->memory_gb_per_s);
}

/* One rank moves `rows`, and the busiest link carries `link_rows`. */
static double moving_ns(const setting *in, double rows, double link_rows, double bytes,
                        double rows_a_transfer)
{
    int places = in->costs->rank_in_flight;
    double flight_ns =
        in->fabric.latency_ns * (1 + in->costs->return_trip) + bytes * in->fabric.ns_a_byte;
    double queueing_ns = places ? rows / rows_a_transfer / places * flight_ns : 0;
    return fmax(link_rows * bytes * in->fabric.ns_a_byte, queueing_ns);
}

static int barriers_in(const ub_group_layout *layout, int operation)
{
    if ((operation == UB_DISPATCH ? layout->dispatch : layout->combine).sync != UB_SYNC_BARRIER)
        return 0;
    if (!layout->by_token)
        return operation == UB_DISPATCH ? 3 : 2;
    return operation == UB_DISPATCH || !layout->shape.result_rows;
}

static double synchronising_ns(const setting *in, int operation)
{
    const ub_system_costs *costs = in->costs;
    const ub_group_layout *layout = in->layout;
    double fixed_ns = operation == UB_DISPATCH ? costs->dispatch_ns : costs->combine_ns;
    double barriers_ns = barriers_in(layout, operation) * (costs->barrier_ns + costs->fence_ns);
    int meetings = !layout->by_token ? 0 : operation == UB_DISPATCH ? 7 : 3;
    return in->slowest_factor * (fixed_ns + 4 * costs->poll_ns + costs->fence_ns + barriers_ns +
                                 meetings * costs->meet_ns) +
           (2 + costs->return_trip) * in->fabric.latency_ns;
}

/* Under the paper's schedules, each sending lane searches all picks for the start of its slice. */
static double searching_ns(const setting *in)
{
    const ub_group_layout *layout = in->layout;
    int passes = layout->by_token ? 0 : layout->switches.schedule == UB_SCHEDULE_EXPERT ? 3 : 20;
    return in->slowest_factor * passes *
           (in->costs->step_ns +
            layout->shape.max_tokens * layout->shape.topk * in->costs->entry_ns);
}

/* Sending and receiving `rows` a rank; the busiest rank gets `most_rows` for its `most_picks`. */
static double dispatching_ns(const setting *in, double rows, double most_rows, double most_picks)
{
    const ub_group_layout *layout = in->layout;
    double tokens = layout->shape.max_tokens, bytes = layout->dispatch.wire.bytes;
    double read_bytes = layout->shape.quantise == UB_AS_IT_IS ? bytes : layout->combine.body.bytes;
    double factor = layout->shape.quantise == UB_AS_IT_IS ? 1 : in->costs->quantise_factor;
    double work = (factor * read_bytes + bytes) / (read_bytes + bytes);
    double flying_ns = moving_ns(in, rows, most_rows, bytes, 1 << layout->bundle_shift);
    double receive_ns = layout->shape.rows_in_window ? 0 : copying_ns(in, most_picks, bytes, 1);
    /* By token, a row is read once for all its copies. */
    double first_ns =
        copying_ns(in, layout->by_token ? tokens : rows, (read_bytes + bytes) / 2, work);
    if (layout->switches.schedule == UB_SCHEDULE_TOKEN_PULL)
        return first_ns + fmax(flying_ns, receive_ns);

    double send_ns =
        first_ns + (layout->by_token ? copying_ns(in, (rows - tokens) / 2, bytes, 1) : 0);
    double hottest_rows = tokens * in->hottest_share; /* which one lane may have to send */
    if (layout->switches.schedule == UB_SCHEDULE_EXPERT)
        send_ns = fmax(send_ns, (hottest_rows + 2 * sqrt(hottest_rows)) *
                                    copying_ns(in, 1, (read_bytes + bytes) / 2, work));
    return searching_ns(in) + fmax(send_ns, flying_ns) + receive_ns;
}

/* Of so many equal places, those that a token's picks reach. */
static double places_reached(double places, int topk)
{
    return places * (1 - pow(1 - 1 / places, topk));
}

static void estimate_exchange(const setting *in, double busiest_picks, ub_layer *layer)
{
    const ub_group_layout *layout = in->layout;
    const ub_shape *shape = &layout->shape;
    double tokens = shape->max_tokens, picks = tokens * shape->topk;
    double peers = places_reached(shape->ranks, shape->topk);
    double each = layout->switches.dedup && shape->slots_per_rank > 1 ? peers : shape->topk;
    double rows = tokens * each, most_rows = fmax(rows, busiest_picks * rows / picks);
    bool stays = layout->switches.output_layout == UB_LAYOUT_RANK;
    double dispatch_ns = dispatching_ns(in, rows, most_rows, busiest_picks);
    layer->dispatch_us = (synchronising_ns(in, UB_DISPATCH) + dispatch_ns) / 1e3;

    double bytes = layout->combine.wire.bytes;
    double sum_ns = copying_ns(in, tokens, bytes * (each + 1) / 2, in->costs->sum_factor);
    double pulling_ns = (fmin(each, peers) - 1) * in->costs->pull_ns;
    double offer_ns = stays ? 0 : copying_ns(in, busiest_picks, bytes, 1);
    double return_ns =
        layout->switches.combine == UB_COMBINE_PULL
            ? offer_ns + fmax(sum_ns + pulling_ns, moving_ns(in, rows, most_rows, bytes, 1))
            : fmax(offer_ns, moving_ns(in, most_rows, most_rows, bytes, 1)) + sum_ns;
    layer->combine_us = (synchronising_ns(in, UB_COMBINE) + return_ns) / 1e3;
}

/* The share of a network card's rate that DeepEP's large batches reach: 39 GB/s of 50. */
static const double forwarding_efficiency = 0.78;

/* One row to each other node, and from there one to each rank. The two legs run at once. */
static void estimate_forwarding(const ub_deployment *what, const ub_exchange *exchange,
                                double busiest_picks, ub_layer *layer)
{
    const ub_system *system = &what->site->system;
    const ub_group_layout *layout = &exchange->layout;
    const ub_tier *nic = ub_nic_of(system, what->ranks), *node = nic - 1;
    int topk = layout->shape.topk;
    double tokens = layout->shape.max_tokens, nodes = ceil((double)what->ranks / node->ranks);
    double skew = fmax(1, busiest_picks / (tokens * topk));
    double card_ns = places_reached(nodes, topk) * (1 - 1 / nodes) * nic->oversubscription *
                     degradation_of(exchange, (int)(nic - system->tiers)) /
                     (nic->link_gb_per_s * fmin(nic->efficiency, forwarding_efficiency));
    double link_ns = skew * places_reached(what->ranks, topk) * (1 - 1.0 / node->ranks) *
                     degradation_of(exchange, (int)(node - system->tiers)) /
                     (node->link_gb_per_s * node->efficiency);
    double ns_a_byte = tokens * fmax(card_ns, link_ns), start_ns = 3 * nic->latency_ns;
    layer->dispatch_us = (start_ns + ns_a_byte * layout->dispatch.wire.bytes) / 1e3;
    layer->combine_us = (start_ns + ns_a_byte * layout->combine.wire.bytes) / 1e3;
}

ub_layer ub_layer_estimate(const ub_deployment *what, const ub_exchange *exchange)
{
    const ub_system *system = &what->site->system;
    setting in = {&system->costs, &exchange->layout, path_of(system, exchange, what->ranks),
                  exchange->slowest_factor, 0};
    for (int slot = 0; slot < what->ranks * what->slots_per_rank; slot++)
        in.hottest_share = fmax(in.hottest_share, exchange->placement->slot_share[slot]);
    ub_layer layer = {0};
    double busiest_picks = estimate_experts(what, exchange, &layer);
    if (ub_forwards_in_nodes(what))
        estimate_forwarding(what, exchange, busiest_picks, &layer);
    else
        estimate_exchange(&in, busiest_picks, &layer);
    return layer;
}
