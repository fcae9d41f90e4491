#include "experiments/verify/scenario.h"

#include <math.h>
#include <string.h>

#include "api/api.h"
#include "backends/host/host.h"
#include "support/rng.h"

/* ---- rounds ---- */

enum { FEW_RANKS = 6, MANY_RANKS = 64, MOST_WORKGROUP_LANES = 5, MOST_LAYERS = 3 };

/* Zeros, which are the sentinel; every stamp in use; the first sentinel keys; NaN; a subnormal. */
static const uint32_t awkward_words[] = {0, 0, 1, 2, 3, 0x9e3779b9u, 0x3c6ef372u, ~0u, 0x00010001u};

static void draw_placement(uint64_t *rng, const ub_shape *shape, int32_t *slot_expert)
{
    int slots = shape->ranks * shape->slots_per_rank;
    for (int slot = 0; slot < slots; slot++)
        slot_expert[slot] = slot < shape->experts  ? slot
                            : ub_rng_below(rng, 2) ? -1
                                                   : ub_rng_below(rng, shape->experts);
    /* Unshuffled, the last ranks may have no experts. */
    for (int slot = ub_rng_below(rng, 2) ? slots - 1 : 0; slot > 0; slot--) {
        int other = ub_rng_below(rng, slot + 1), held = slot_expert[slot];
        slot_expert[slot] = slot_expert[other];
        slot_expert[other] = held;
    }
}

/* The reference is told of the shared expert as of any other. */
static void add_shared_picks(const ub_shape *shape, ub_scenario_round *round)
{
    for (int first = 0; shape->shared_expert && first < round->picks; first += shape->topk) {
        int32_t *last = round->ids + first + shape->topk - 1;
        *last = -1;
        for (const int32_t *id = round->ids + first; id < last; id++)
            *last = *id >= 0 ? shape->experts - 1 : *last;
    }
}

/* The global scales are none; some that suit drawn fp16 and bf16 values; one that saturates; and
 * one that is out of range. */
static void draw_scales(uint64_t rng, const ub_shape *shape, ub_reference *reference)
{
    static const float globals[] = {0, 0, 0.041f, 0x1p-7f, 0x1.3p-100f, 0x1.dp-99f, 1344, INFINITY};
    uint32_t padding = shape->alignment + shape->slot_capacity;
    if (reference->to_nvfp4)
        reference->global_scale = globals[ub_rng_below(&rng, sizeof globals / sizeof *globals)];
    reference->tiled_scales = ub_has_byte_scales(shape->quantise) && padding > 0 &&
                              padding % UB_SCALE_TILE_ROWS == 0 && ub_rng_below(&rng, 4);
}

static void draw_round(uint64_t *rng, const ub_shape *shape, ub_scenario_round *round)
{
    draw_placement(rng, shape, round->slot_expert);
    int choices = ub_rng_below(rng, 5) ? shape->experts - shape->shared_expert : 1;
    int skipped = ub_rng_below(rng, 3) ? 1 : 7;
    bool sparse = ub_rng_below(rng, 3) == 0; /* so that cells lie idle, and ranks owe nothing */
    bool is_small = ub_can_stream(shape) && ub_rng_below(rng, 2);
    for (int rank = 0; rank < shape->ranks; rank++)
        round->tokens[rank] = ub_rng_below(rng, 8) < (sparse ? 7 : 1) ? 0
                              : ub_rng_below(rng, 2)                  ? shape->max_tokens
                                                     : ub_rng_below(rng, shape->max_tokens + 1);
    for (int rank = 0; rank < shape->ranks && is_small; rank++)
        round->tokens[rank] %= shape->window_tokens + 1;
    for (int pick = 0; pick < round->picks; pick++)
        round->ids[pick] = ub_rng_below(rng, 10) < skipped ? -1 : ub_rng_below(rng, choices);
    add_shared_picks(shape, round);
    round->reference.seed = *rng;
    draw_scales(ub_scramble(*rng), shape, &round->reference);
    round->reference.alphabet = awkward_words;
    round->reference.alphabet_size =
        ub_rng_below(rng, 2) ? 0
                             : 1 + ub_rng_below(rng, sizeof awkward_words / sizeof *awkward_words);
}

static size_t placement_bytes(const ub_shape *shape)
{
    return (size_t)shape->ranks * shape->slots_per_rank * sizeof(int32_t);
}

/* Sends rows into the very cells of an earlier round, with all but a few of the same bytes. */
static void echo_round(uint64_t *rng, const ub_shape *shape, ub_scenario_round *round,
                       const ub_scenario_round *earlier)
{
    memcpy(round->tokens, earlier->tokens, shape->ranks * sizeof *round->tokens);
    memcpy(round->ids, earlier->ids, round->picks * sizeof *round->ids);
    memcpy(round->slot_expert, earlier->slot_expert, placement_bytes(shape));
    round->reference.seed = earlier->reference.seed;
    round->reference.alphabet_size = earlier->reference.alphabet_size;
    round->reference.global_scale = earlier->reference.global_scale;
    round->reference.variation = ub_scramble(*rng);
}

/* ---- the group ---- */

/* The next digit of a number whose digits have different bases. */
static int digit(int *number, int base)
{
    int value = *number % base;
    *number /= base;
    return value;
}

ub_switches ub_combination(int number)
{
    static const int splits[] = {0, 2, UB_COUNT_LANES_AUTO};
    ub_switches switches = {0};
    switches.sync = digit(&number, UB_SYNC_COUNT);
    switches.schedule = digit(&number, UB_SCHEDULE_COUNT);
    switches.count_lanes = splits[digit(&number, 3)];
    int layout = digit(&number, 3);
    switches.dedup = layout > 0;
    switches.output_layout = layout == 2 ? UB_LAYOUT_RANK : UB_LAYOUT_EXPERT;
    switches.combine = digit(&number, 2);
    return switches;
}

/* Every pair of ranks has cells, so the more ranks there are, the smaller is all else. */
static void draw_sizes(uint64_t *rng, ubep_config *config, int *most_bytes)
{
    bool few = config->ranks <= FEW_RANKS, many = config->ranks > MANY_RANKS;
    config->lanes = 1 + ub_rng_below(rng, many ? 3 : few && !ub_rng_below(rng, 32) ? 48 : 5);
    config->max_tokens = 1 + ub_rng_below(rng, few ? 12 : many ? 2 : 4);
    config->topk = 1 + ub_rng_below(rng, few ? 6 : 8);
    config->slots_per_rank = 1 + ub_rng_below(rng, many ? 2 : 4);
    *most_bytes = many ? 100 : few && !ub_rng_below(rng, 4) ? 1200 : 200;
}

static int whole_tiles(int rows)
{
    return (rows + UB_SCALE_TILE_ROWS - 1) / UB_SCALE_TILE_ROWS * UB_SCALE_TILE_ROWS;
}

ubep_config ub_scenario_config(uint64_t seed, ub_switches switches, int ranks)
{
    uint64_t rng = ub_scramble(seed + 1);
    ubep_config config = UBEP_INIT(ubep_config);
    ub_config_choose(&config, switches);
    int most_bytes, drawn_ranks = 1 + ub_rng_below(&rng, FEW_RANKS);
    config.ranks = ranks ? ranks : drawn_ranks;
    draw_sizes(&rng, &config, &most_bytes);
    bool by_token = ub_is_by_token(switches.schedule);
    if (by_token && config.ranks <= 3 && ub_rng_below(&rng, 8) == 0) { /* several tiles */
        config.max_tokens = 33 + ub_rng_below(&rng, 110);
        most_bytes = 40;
    }
    if (switches.sync == UB_SYNC_FUSED && ub_rng_below(&rng, 2))
        config.bundle = UBEP_BUNDLE_ON;
    if (switches.count_lanes && switches.sync != UB_SYNC_BARRIER && config.lanes > 1 && !by_token &&
        ub_rng_below(&rng, 2))
        config.overlap = UBEP_OVERLAP_ON;
    int slots = config.ranks * config.slots_per_rank;
    config.shared_expert = slots > 1 && ub_rng_below(&rng, 4) == 0;
    config.experts = 1 + ub_rng_below(&rng, slots - config.shared_expert);
    config.hidden = 1 + ub_rng_below(&rng, most_bytes / 2);
    config.dtype = ub_rng_below(&rng, 2);
    config.payload = ub_rng_below(&rng, UBEP_PAYLOAD_MXFP8 + 1);
    if (config.payload == UBEP_PAYLOAD_OPAQUE) {
        config.row_bytes = 1 + ub_rng_below(&rng, most_bytes);
        config.scale_bytes = ub_rng_below(&rng, 2) ? ub_rng_below(&rng, 70) : 0;
    }
    int padding = switches.output_layout == UB_LAYOUT_EXPERT ? ub_rng_below(&rng, 3) : 0;
    config.alignment = padding == 1 ? 1 + ub_rng_below(&rng, 8) : 0;
    config.slot_capacity =
        padding == 2 ? config.ranks * config.max_tokens + ub_rng_below(&rng, 3) : 0;
    static const int stamp_periods[] = {2, 2, 2, 2, 2, 2, 3, 0};
    config.stamp_period = stamp_periods[ub_rng_below(&rng, 8)];
    if (switches.combine == UB_COMBINE_PULL && ub_rng_below(&rng, 2) &&
        (switches.sync != UB_SYNC_BARRIER || switches.output_layout == UB_LAYOUT_RANK))
        config.result_rows = UBEP_WORST_CASE;
    config.rows_in_window = switches.output_layout == UB_LAYOUT_RANK &&
                            switches.sync <= UB_SYNC_FLAG &&
                            switches.schedule != UB_SCHEDULE_TOKEN_PULL && ub_rng_below(&rng, 2);
    bool has_queue = !config.rows_in_window && !config.result_rows && config.ranks <= MANY_RANKS;
    if (has_queue && switches.sync != UB_SYNC_SENTINEL && ub_rng_below(&rng, 3) == 0) {
        /* Mostly with short tiles, so that the queue's places are used again. */
        config.max_tokens *= config.ranks <= FEW_RANKS && config.max_tokens <= 12 ? 4 : 1;
        config.window_tokens =
            1 + ub_rng_below(&rng, ub_rng_below(&rng, 2) ? 2 : config.max_tokens);
        config.window_tokens -= config.window_tokens > config.max_tokens;
        config.slot_capacity = config.slot_capacity ? config.ranks * config.max_tokens : 0;
    }
    config.elastic = switches.combine == UB_COMBINE_PULL && ub_rng_below(&rng, 4) == 0;
    config.combine_hidden = ub_rng_below(&rng, 3) ? 0 : 1 + ub_rng_below(&rng, most_bytes / 2);
    if (config.payload >= UBEP_PAYLOAD_NVFP4 && ub_rng_below(&rng, 3)) { /* whole tiles of scales */
        config.alignment = whole_tiles(config.alignment);
        config.slot_capacity = whole_tiles(config.slot_capacity);
    }
    config.routes = has_queue && ub_rng_below(&rng, config.window_tokens ? 2 : 8) == 0;
    bool is_queued = config.routes || config.window_tokens;
    if ((is_queued || by_token) && config.ranks <= 3 && config.max_tokens <= 32 &&
        ub_rng_below(&rng, is_queued ? 3 : 5) == 0)
        config.hidden += UB_PIECE_BYTES; /* so that a workgroup's lanes share each row */
    config.layers = ub_rng_below(&rng, 4) ? 0 : 1 + ub_rng_below(&rng, MOST_LAYERS);
    /* Seldom, since levelling holds the ranks together, and so hides other faults. */
    if (ub_rng_below(&rng, 4) == 0)
        config.replicas = UBEP_REPLICAS_NEAREST + ub_rng_below(&rng, UB_REPLICA_RULES - 1);
    return config;
}

/* ---- the order of the calls ---- */

enum { NO_ROUND = -1 };

typedef struct {
    ub_scenario *drawn;
    uint64_t rng;
    int passed[UB_STEPS];
    int placed[MOST_LAYERS];    /* the round whose placement each has */
    int routed[UB_LIVE_ROUTES]; /* the round that each goes like */
    int route_calls, routes_made;
} agenda;

static bool is_due(const int *passed, int step, int rounds)
{
    if (step == UB_DISPATCH_SEND)
        return passed[step] < rounds && passed[step] < passed[UB_COMBINE_RECEIVE] + UB_BUFFERS;
    return passed[step] < passed[step - 1];
}

bool ub_scenario_streams(const ub_scenario *drawn, int round)
{
    const ub_shape *shape = &drawn->design.layout.shape;
    for (int rank = 0; rank < shape->ranks; rank++)
        if (drawn->rounds[round].tokens[rank] > shape->window_tokens)
            return true;
    return false;
}

static bool may_place(const agenda *self)
{
    return self->passed[UB_DISPATCH_RECEIVE] == self->passed[UB_DISPATCH_SEND];
}

/* Returns whether the round brings its own placement. If not, it gets its layer's. */
static bool draw_layer(agenda *self, ub_scenario_round *round)
{
    const ub_shape *shape = &self->drawn->design.layout.shape;
    bool has_layers = shape->layers > 1;
    round->layer = has_layers ? ub_rng_below(&self->rng, shape->layers) : 0;
    if (may_place(self) &&
        (!has_layers || self->placed[round->layer] == NO_ROUND || ub_rng_below(&self->rng, 2))) {
        self->placed[round->layer] = (int)(round - self->drawn->rounds);
        return true;
    }
    if (self->placed[round->layer] == NO_ROUND)
        round->layer = round[-1].layer;
    memcpy(round->slot_expert, self->drawn->rounds[self->placed[round->layer]].slot_expert,
           placement_bytes(shape));
    return false;
}

static void draw_steps(agenda *self)
{
    ub_scenario *drawn = self->drawn;
    int first = ub_rng_below(&self->rng, UB_STEPS), round = self->passed[first];
    if (!is_due(self->passed, first, drawn->round_count))
        return;
    bool is_only_send = first % 2 == 0 && self->passed[first + 1] == round;
    int last = first + (is_only_send && ub_rng_below(&self->rng, 2));
    if (first == last && ub_scenario_streams(drawn, round))
        return;
    drawn->calls[drawn->call_count++] = (ub_scenario_call){
        .round = round,
        .first_step = first,
        .last_step = last,
        .places = first == UB_DISPATCH_SEND && draw_layer(self, drawn->rounds + round)};
    for (int step = first; step <= last; step++)
        self->passed[step]++;
}

/* One combine in three is just its round's, and must give the same bits. */
static ub_route_form draw_form(uint64_t *rng, const ub_group_layout *layout, int kind)
{
    const ub_shape *shape = &layout->shape;
    int widest =
        (int)(shape->rows.hidden > shape->token_hidden ? shape->rows.hidden : shape->token_hidden);
    ub_route_form form = {.is_sparing = ub_rng_below(rng, 3) == 0};
    if (kind == UB_MAKES_ROUTE)
        return form;
    if (kind == UB_COMBINES_ALONG) {
        form.returns_weights = ub_rng_below(rng, 2);
        form.silent_ranks = ub_rng_below(rng, 3) ? 0 : ub_scramble(*rng);
        if (ub_rng_below(rng, 3) == 0)
            return form;
        int weighing = ub_rng_below(rng, 3);
        form.unweighted = weighing == 1;
        form.weighs_late = weighing == 2 && !ub_sums_first(layout);
    }
    int most = kind == UB_COMBINES_ALONG ? widest : 2 * widest;
    form.width = ub_rng_below(rng, 2)   ? 0
                 : ub_rng_below(rng, 4) ? 1 + ub_rng_below(rng, most)
                                        : most;
    form.refill = ub_scramble(*rng) | 1;
    return form;
}

/* A new route goes like some round that has begun, and drops the one that had its memory. */
static void draw_route_call(agenda *self)
{
    ub_scenario *drawn = self->drawn;
    ub_scenario_call call = {.route = ub_rng_below(&self->rng, UB_LIVE_ROUTES)};
    int choice = ub_rng_below(&self->rng, 6);
    call.kind = self->routed[call.route] == NO_ROUND || choice == 0 ? UB_MAKES_ROUTE
                : choice < 3                                        ? UB_DISPATCHES_ALONG
                                                                    : UB_COMBINES_ALONG;
    if (call.kind == UB_MAKES_ROUTE) {
        int round = ub_rng_below(&self->rng, self->passed[UB_DISPATCH_SEND]);
        int *placed = self->placed + drawn->rounds[round].layer;
        call.places = may_place(self) && *placed != round;
        self->routed[call.route] = *placed = call.places ? round : *placed;
        call.deliveries =
            drawn->route_deliveries + (size_t)self->routes_made++ * drawn->rounds->picks;
    }
    call.round = self->routed[call.route];
    call.form = draw_form(&self->rng, &drawn->design.layout, call.kind);
    drawn->calls[drawn->call_count++] = call;
    self->route_calls++;
}

/* There are as many calls for routes as there are rounds, if the group allows any. */
void ub_scenario_draw_calls(ub_scenario *drawn)
{
    agenda self = {.drawn = drawn, .rng = ub_scramble(ub_scramble(~drawn->seed))};
    int route_calls = drawn->design.config.routes ? drawn->round_count : 0;
    memset(self.placed, NO_ROUND, sizeof self.placed);
    memset(self.routed, NO_ROUND, sizeof self.routed);
    drawn->call_count = 0;
    while (self.passed[UB_COMBINE_RECEIVE] < drawn->round_count || self.route_calls < route_calls)
        if (self.route_calls < route_calls && self.passed[UB_DISPATCH_SEND] > 0 &&
            ub_rng_below(&self.rng, 10) == 0)
            draw_route_call(&self);
        else
            draw_steps(&self);
}

/* ---- the whole ---- */

/* Gives a scenario its arrays. Without `memory`, it only adds up their sizes. */
static uint64_t lay_out(char *memory, const ub_group_layout *layout, int rounds)
{
    const ub_shape *shape = &layout->shape;
    uint64_t used = 0, ranks = (uint64_t)shape->ranks;
    int picks = shape->ranks * shape->max_tokens * shape->topk;
    ub_scenario *drawn = ub_carve(memory, &used, sizeof *drawn), made = {.round_count = rounds};
    made.rounds = ub_carve(memory, &used, rounds * sizeof *made.rounds);
    made.calls = ub_carve(memory, &used, (uint64_t)rounds * (UB_STEPS + 1) * sizeof *made.calls);
    made.digests = ub_carve(memory, &used, ranks * sizeof *made.digests);
    made.route_deliveries = ub_carve(
        memory, &used, shape->queue_tokens ? (uint64_t)rounds * picks * sizeof(int32_t) : 0);
    made.topology.hop_classes = ub_carve(memory, &used, ranks * ranks);
    for (int i = 0; i < rounds; i++) {
        ub_scenario_round round = {.picks = picks, .reference = ub_reference_for(layout)};
        ub_reference *reference = &round.reference;
        reference->tokens = round.tokens = ub_carve(memory, &used, ranks * sizeof(int));
        reference->ids = round.ids = ub_carve(memory, &used, picks * sizeof(int32_t));
        reference->slot_expert = round.slot_expert =
            ub_carve(memory, &used, placement_bytes(shape));
        reference->deliveries = ub_carve(memory, &used, picks * sizeof(int32_t));
        if (memory)
            made.rounds[i] = round;
    }
    if (memory)
        *drawn = made;
    return used;
}

ub_scenario *ub_scenario_make(uint64_t seed, ubep_config config, int atomic_bytes, int rounds,
                              ub_error *error)
{
    if (!ub_check_range("a scenario's layers", config.layers, 0, MOST_LAYERS, error))
        return NULL;
    ubep_topology topology = {sizeof topology, NULL, 10, 500, 100, 0.1, 2, 2};
    config.topology = &topology;
    ub_design design;
    ub_mapping memory;
    ub_abilities abilities = {atomic_bytes, 1 + (int)(ub_scramble(seed) % MOST_WORKGROUP_LANES)};
    if (!ub_design_make(&design, &config, abilities, &ub_host_costs, NULL, error) ||
        !ub_map(&memory, 1, lay_out(NULL, &design.layout, rounds), UB_SHARED, "a scenario", error))
        return NULL;
    /* Short tiles, so that a few rows take several. */
    if ((design.layout.by_token || design.layout.shape.queue_tokens) && seed % 2) {
        ub_shape shape = design.layout.shape;
        shape.tile_rows = 1 + (int)(seed / 2 % 3);
        ub_group_layout_make(&design.layout, &shape, design.layout.switches, &ub_host_costs, error);
    }
    /* A back end with other workgroups must give the results that this layout expects. */
    design.config.dedup = design.layout.switches.dedup ? UBEP_DEDUP_ON : UBEP_DEDUP_OFF;
    lay_out(memory.base, &design.layout, rounds);
    ub_scenario *drawn = (ub_scenario *)memory.base;
    uint8_t *hop_classes = (uint8_t *)drawn->topology.hop_classes;
    topology.hop_classes = design.hop_classes = hop_classes;
    design.config.topology = &drawn->topology;
    drawn->seed = seed;
    drawn->design = design;
    drawn->topology = topology;
    drawn->memory = memory;

    uint64_t rng = ub_scramble(~seed);
    for (int i = 0; i < config.ranks * config.ranks; i++)
        hop_classes[i] = (uint8_t)ub_rng_below(&rng, 4);
    for (int round = 0; round < rounds; round++) {
        draw_round(&rng, &design.layout.shape, drawn->rounds + round);
        int back = UB_BUFFERS << ub_rng_below(&rng, 2); /* the buffer's last use, or the stamp's */
        if (round >= back && ub_rng_below(&rng, 4) == 0)
            echo_round(&rng, &design.layout.shape, drawn->rounds + round,
                       drawn->rounds + round - back);
    }
    ub_scenario_draw_calls(drawn);
    return drawn;
}

void ub_scenario_free(ub_scenario *drawn)
{
    ub_mapping memory = drawn->memory;
    ub_unmap(&memory);
}

void ub_scenario_rewind(ub_scenario *drawn)
{
    memset(drawn->digests, 0, drawn->design.layout.shape.ranks * sizeof *drawn->digests);
    for (ub_scenario_round *round = drawn->rounds; round < drawn->rounds + drawn->round_count;
         round++)
        memset((void *)round->reference.deliveries, 0, round->picks * sizeof(int32_t));
    for (ub_scenario_call *call = drawn->calls; call < drawn->calls + drawn->call_count; call++)
        if (call->deliveries)
            memset((void *)call->deliveries, 0, drawn->rounds->picks * sizeof(int32_t));
}
