#include "core/layout.h"

/* These limits keep every index within 31 bits and every offset within 58. */
enum { MAX_ROW_BYTES = 1 << 22, MAX_SLOTS = 1 << 24, MAX_ATOMIC_BYTES = 512 };

/* No larger than the transfers whose speed has been measured: a combine's rows of 15 KiB. */
enum { MAX_BUNDLE_BYTES = 16 << 10, MAX_BUNDLE_SHIFT = 3 };

/* A GPU's cache line, which the token schedules' rows start on. */
enum { ROW_ALIGNMENT = 128 };

/* What a tile may take of a workgroup's memory: bytes of bitmaps, and picks or rows in tables. */
enum { TILE_BITMAP_BYTES = 48 << 10, TILE_PICKS = 512, MAX_TILE_ROWS = 64 };

_Static_assert(sizeof(ub_pick) == 16, "rows are sized for metadata of 16-byte picks");

static uint64_t round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit * unit;
}

static uint64_t larger(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static uint64_t smaller(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static int bits_for(uint32_t values)
{
    int bits = 0;
    while ((uint64_t)1 << bits < values)
        bits++;
    return bits;
}

/* Granlund and Montgomery, "Division by invariant integers using multiplication", 1994. */
static ub_divisor divisor(int value)
{
    uint32_t shift = 31 + (uint32_t)bits_for((uint32_t)value);
    return (ub_divisor){(uint32_t)(((uint64_t)1 << shift) / (uint32_t)value + 1), shift};
}

/* Reserves `bytes` at the end of a region and returns their offset. */
static uint64_t take(uint64_t *end, uint64_t bytes, uint64_t alignment)
{
    uint64_t at = *end;
    *end = round_up(at + bytes, alignment);
    return at;
}

static bool check_rows(ub_row_sizes rows, ub_error *error)
{
    if (rows.atomic_bytes & (rows.atomic_bytes - 1))
        return ub_bad_input(error, "the atomic width is %u bytes, and must be a power of two",
                            rows.atomic_bytes);
    return ub_check_range("the size of a row", rows.row_bytes, 1, MAX_ROW_BYTES, error) &&
           ub_check_range("the hidden size", rows.hidden, 1, MAX_ROW_BYTES / 2, error) &&
           ub_check_range("the atomic width", rows.atomic_bytes, 8, MAX_ATOMIC_BYTES, error);
}

static bool check_shape(const ub_shape *shape, ub_error *error)
{
    int64_t slots = (int64_t)shape->ranks * shape->slots_per_rank;
    int64_t tokens = (int64_t)shape->ranks * shape->max_tokens;
    return ub_check_range("the number of ranks", shape->ranks, 1, MAX_SLOTS, error) &&
           ub_check_range("the number of lanes", shape->lanes, 1, UB_MAX_LANES, error) &&
           ub_check_range("top-k", shape->topk, 1, UB_MAX_TOPK, error) &&
           ub_check_range("the number of experts", shape->experts, 1, MAX_SLOTS, error) &&
           ub_check_range("slots_per_rank", shape->slots_per_rank, 1, UB_MAX_SLOTS_PER_RANK,
                          error) &&
           ub_check_range("the number of slots", slots, shape->experts, MAX_SLOTS, error) &&
           ub_check_range("the number of tokens over all ranks", tokens, 1, INT32_MAX / shape->topk,
                          error) &&
           ub_check_range("layers", shape->layers, 1, INT32_MAX / (3 * slots + 2), error) &&
           ub_check_range("the stamp period", shape->stamp_period, 2, UINT32_MAX, error) &&
           ub_check_range("the size of a row's scales", shape->scale_bytes, 0, MAX_ROW_BYTES,
                          error) &&
           check_rows(shape->rows, error) && check_rows(shape->nominal, error);
}

/* The paper's 32 in 512, and never less than a stamp. */
static uint32_t fused_flag_bytes(uint32_t block_bytes)
{
    return (uint32_t)larger(block_bytes / 16, sizeof(uint32_t));
}

static uint32_t metadata_at(uint32_t body_bytes)
{
    return (uint32_t)round_up(body_bytes, sizeof(ub_pick));
}

static uint32_t wire_bytes(int sync, uint32_t body_bytes, uint32_t metadata_bytes,
                           uint32_t block_bytes)
{
    uint64_t bytes = metadata_at(body_bytes) + metadata_bytes;
    if (sync == UB_SYNC_SENTINEL)
        bytes += sizeof(uint32_t); /* the key */
    if (sync == UB_SYNC_FUSED) {
        uint32_t payload_bytes = block_bytes - fused_flag_bytes(block_bytes);
        bytes = round_up(bytes, payload_bytes) / payload_bytes * block_bytes;
    }
    return (uint32_t)round_up(bytes, larger(block_bytes, UB_LINE_BYTES));
}

static ub_format make_format(const ub_group_layout *layout, int sync, ub_size body,
                             ub_size metadata)
{
    ub_size block = {layout->shape.rows.atomic_bytes, layout->shape.nominal.atomic_bytes};
    return (ub_format){
        .sync = sync,
        .body = body,
        .metadata = metadata,
        .metadata_at = metadata_at(body.bytes),
        .wire = {wire_bytes(sync, body.bytes, metadata.bytes, block.bytes),
                 wire_bytes(sync, body.nominal, metadata.nominal, block.nominal)},
        .block = block,
        .flag_bytes = fused_flag_bytes(block.bytes),
    };
}

static ub_cells take_cells(ub_group_layout *layout, uint64_t count, uint32_t row_bytes,
                           bool signalled)
{
    uint64_t unit = larger(layout->shape.rows.atomic_bytes, UB_LINE_BYTES);
    uint32_t stride = row_bytes + (signalled ? (uint32_t)unit : 0);
    return (ub_cells){take(&layout->buffer.bytes, count * stride, unit), stride, row_bytes};
}

/* Of `rows`, of `offers` and of the kept metadata. */
static uint64_t row_cells(const ub_group_layout *layout)
{
    return (uint64_t)layout->shape.ranks *
           round_up(layout->rows_per_peer, 1u << layout->bundle_shift);
}

static bool is_signalled(const ub_format *format)
{
    return format->sync == UB_SYNC_FLAG || format->sync == UB_SYNC_CHECKSUM;
}

/* Of a round that does not stream. */
static uint64_t max_picks(const ub_group_layout *layout)
{
    return (uint64_t)layout->shape.window_tokens * (uint64_t)layout->shape.topk;
}

/* Of a token or a result, as a call along a route may move either both ways. */
static uint64_t widest_row_bytes(const ub_shape *shape)
{
    return 2 * larger(shape->rows.hidden, shape->token_hidden);
}

static uint64_t result_cells(const ub_group_layout *layout)
{
    return row_cells(layout) * (uint64_t)layout->results_per_row;
}

static void lay_out_cells(ub_group_layout *layout)
{
    bool pull = layout->switches.combine == UB_COMBINE_PULL;
    uint64_t rows = row_cells(layout);
    layout->buffer.returns =
        take_cells(layout, max_picks(layout), pull ? 0 : layout->combine.wire.bytes,
                   is_signalled(&layout->combine));
    layout->buffer.rows =
        take_cells(layout, rows, layout->dispatch.wire.bytes, is_signalled(&layout->dispatch));
    if (!layout->shape.result_rows)
        layout->buffer.offers =
            take_cells(layout, result_cells(layout), pull ? layout->combine.wire.bytes : 0, false);
}

/* Rows that are shorter than a line share one. */
static uint32_t row_stride(uint64_t bytes)
{
    uint64_t unit = (uint64_t)1 << bits_for((uint32_t)larger(bytes, sizeof(ub_pick)));
    return (uint32_t)round_up(bytes, smaller(unit, ROW_ALIGNMENT));
}

static ub_cells take_rows(ub_group_layout *layout, uint64_t count, const ub_format *format)
{
    return take_cells(layout, count, row_stride(format->wire.bytes), false);
}

static void lay_out_token_cells(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    bool pushes_rows = layout->paths.rows != UB_ROWS_PULLED;
    bool pulls_results = layout->switches.combine == UB_COMBINE_PULL;
    uint64_t rows = row_cells(layout), *end = &layout->buffer.bytes;
    uint32_t metadata_bytes =
        sizeof(uint64_t) * (1 + UB_METADATA_WORDS * (uint32_t)layout->picks_per_row);
    layout->buffer.metadata =
        take_cells(layout, rows, (uint32_t)round_up(metadata_bytes, UB_LINE_BYTES), false);
    layout->buffer.result_flags = take(end, sizeof(uint64_t) * max_picks(layout), MAX_ATOMIC_BYTES);
    layout->buffer.staged =
        take_rows(layout, !pushes_rows || shape->quantise ? (uint64_t)shape->window_tokens : 0,
                  &layout->dispatch);
    layout->buffer.returns =
        take_rows(layout, pulls_results ? 0 : max_picks(layout), &layout->combine);
    layout->buffer.rows = take_rows(
        layout, pushes_rows ? rows * (uint64_t)layout->copies_per_row : 0, &layout->dispatch);
    if (!shape->result_rows)
        layout->buffer.offers =
            take_rows(layout, pulls_results ? result_cells(layout) : 0, &layout->combine);
}

/* Any rank may return a pick's result. But one that was excluded may only be slow, and store it
 * later; so in an elastic group each has cells of its own, where nothing is ever staged. */
static void lay_out_queue(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, channels = (uint64_t)layout->workgroups;
    uint64_t step_tokens = channels * (uint64_t)shape->queue_tokens, *end = &layout->window_bytes;
    uint64_t steps = round_up((uint64_t)shape->max_tokens, step_tokens) / step_tokens;
    uint64_t tokens = smaller(steps, UB_QUEUE_DEPTH) * step_tokens;
    int own_weights = shape->ranks * layout->picks_per_peer;
    layout->queue.steps = (int)steps;
    layout->queue.weights_per_token = shape->is_elastic ? own_weights : shape->topk;
    layout->queue.results_per_token =
        shape->is_elastic && ub_sums_first(layout) ? shape->ranks : layout->queue.weights_per_token;
    layout->queue.cell_bytes = row_stride(
        larger(layout->dispatch.metadata_at + shape->scale_bytes, widest_row_bytes(shape)));

    uint32_t stride = (uint32_t)round_up(
        sizeof(uint64_t) * (UB_HANDSHAKE_SLOTS + (uint64_t)shape->slots_per_rank), UB_LINE_BYTES);
    layout->queue.handshakes = (ub_cells){take(end, 2 * ranks * stride, UB_LINE_BYTES), stride, 0};
    layout->queue.flags = take(end, sizeof(uint64_t) * channels * ranks, UB_LINE_BYTES);
    layout->queue.credits = take(end, sizeof(uint64_t) * channels * ranks, UB_LINE_BYTES);
    layout->queue.weights = take(
        end, sizeof(uint64_t) * tokens * (uint64_t)layout->queue.weights_per_token, ROW_ALIGNMENT);
    uint64_t list_bytes = (uint64_t)shape->max_tokens * smaller(ranks, (uint64_t)shape->topk) *
                          ub_route_row_bytes(layout);
    uint64_t staged_bytes = larger(tokens * layout->queue.cell_bytes, list_bytes);
    uint64_t result_bytes =
        tokens * (uint64_t)layout->queue.results_per_token * layout->queue.cell_bytes;
    layout->queue.places = layout->queue.staged =
        take(end, larger(result_bytes, shape->is_elastic ? 0 : staged_bytes), ROW_ALIGNMENT);
    if (shape->is_elastic)
        layout->queue.staged = take(end, staged_bytes, ROW_ALIGNMENT);
}

static void lay_out_window(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, *end = &layout->buffer.bytes;
    uint64_t counts_bytes = sizeof(uint64_t) * (UB_COUNTS_SLOTS + (uint64_t)shape->slots_per_rank);

    layout->buffer.counts =
        take_cells(layout, ranks, (uint32_t)round_up(counts_bytes, UB_LINE_BYTES), false);
    layout->buffer.counted = take(end, sizeof(uint64_t) * (uint64_t)shape->lanes, MAX_ATOMIC_BYTES);
    layout->buffer.returned = take(end, sizeof(uint64_t) * ranks, MAX_ATOMIC_BYTES);
    layout->buffer.control_bytes = *end;
    (layout->by_token ? lay_out_token_cells : lay_out_cells)(layout);
    if (shape->result_rows)
        layout->buffer.offers =
            take_cells(layout, shape->result_rows, layout->combine.body.bytes, false);
    *end = round_up(*end, ROW_ALIGNMENT);
    uint64_t lanes = (uint64_t)shape->lanes;
    layout->window_bytes = UB_BUFFERS * *end;
    if (shape->queue_tokens)
        lay_out_queue(layout);
    layout->roll = (ub_cells){
        take(&layout->window_bytes, shape->is_elastic ? ranks * UB_LINE_BYTES : 0, UB_LINE_BYTES),
        UB_LINE_BYTES, 0};
    uint64_t slots = ub_is_levelling(layout->switches.replicas) ? ranks * shape->slots_per_rank : 0;
    layout->choice.counts_at = take(&layout->window_bytes, sizeof(uint64_t) * slots, UB_LINE_BYTES);
    layout->choice.sums_at =
        take(&layout->window_bytes, sizeof(uint64_t) * UB_SUM_WORDS * slots, UB_LINE_BYTES);
    layout->choice.end_at = layout->window_bytes;
    layout->states_at = take(&layout->window_bytes, sizeof(ub_lane_state) * lanes, UB_LINE_BYTES);
    layout->barriers_at = take(&layout->window_bytes, sizeof(uint64_t) * lanes, MAX_ATOMIC_BYTES);
}

static void lay_out_route(ub_group_layout *layout, uint64_t most_picks)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, tokens = (uint64_t)shape->max_tokens;
    uint64_t picks = tokens * (uint64_t)shape->topk, *end = &layout->routing.bytes;
    /* First, as memory that is used again is most likely to be used from its start. */
    layout->routing.header =
        take(end, shape->queue_tokens ? sizeof(ub_route_header) : 0, UB_LINE_BYTES);
    layout->routing.ids = take(end, sizeof(int32_t) * picks, UB_LINE_BYTES);
    layout->routing.remote = take(end, sizeof(ub_remote_rows), UB_LINE_BYTES);
    if (layout->by_token || shape->queue_tokens) {
        layout->routing.awaited = take(end, sizeof(ub_awaited) * picks, UB_LINE_BYTES);
        layout->routing.term_counts = take(end, sizeof(ub_term_counts) * tokens, UB_LINE_BYTES);
        layout->routing.own_rows = take(end, sizeof(uint32_t) * picks, UB_LINE_BYTES);
    }
    if (!shape->queue_tokens)
        return;
    uint64_t tiles = (uint64_t)layout->queue.steps * (uint64_t)layout->workgroups;
    layout->routing.counts =
        take(end, sizeof(uint32_t) * ((uint64_t)shape->slots_per_rank + ranks), UB_LINE_BYTES);
    layout->routing.slot_ends =
        take(end, sizeof(uint32_t) * (uint64_t)shape->slots_per_rank, UB_LINE_BYTES);
    layout->routing.outgoing = take(end, sizeof(ub_outgoing) * picks, UB_LINE_BYTES);
    layout->routing.links = take(end, sizeof(ub_tile_link) * tiles * ranks, UB_LINE_BYTES);
    uint64_t arrivals = ub_can_stream(shape) ? smaller(ranks * tokens, most_picks) : 0;
    layout->routing.incoming = take(end, arrivals * ub_route_row_bytes(layout), UB_LINE_BYTES);
}

static void lay_out_paper_routing(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, *end = &layout->routing.bytes,
             picks = max_picks(layout);
    uint64_t per_slot_bytes = sizeof(uint32_t) * ranks * (uint64_t)shape->slots_per_rank;
    layout->routing.sent = take(end, sizeof(ub_sent) * picks, UB_LINE_BYTES);
    layout->routing.sent_counts =
        take(end, sizeof(uint32_t) * ranks + per_slot_bytes, UB_LINE_BYTES);
    layout->routing.source_rows = take(end, sizeof(uint32_t) * ranks, UB_LINE_BYTES);
    layout->routing.first_result = take(end, sizeof(uint32_t) * ranks, UB_LINE_BYTES);
    layout->routing.own_picks = take(end, sizeof(uint32_t), UB_LINE_BYTES);
    layout->routing.before = take(end, per_slot_bytes, UB_LINE_BYTES);
    layout->routing.totals = take(end, per_slot_bytes, UB_LINE_BYTES);
    layout->routing.metadata = take(
        end, row_cells(layout) * sizeof(ub_pick) * (uint64_t)layout->picks_per_row, UB_LINE_BYTES);
    layout->table_bytes = round_up(2 * sizeof(int32_t) * picks, UB_LINE_BYTES);
}

static void lay_out_token_routing(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t rows = row_cells(layout), *end = &layout->routing.bytes;
    layout->routing.first_arrivals =
        take(end, sizeof(uint32_t) * ((uint64_t)shape->ranks + 1), UB_LINE_BYTES);
    layout->routing.arrived = take(end, sizeof(ub_arrived) * rows, UB_LINE_BYTES);
    layout->routing.served =
        take(end, sizeof(ub_served) * rows * (uint64_t)layout->picks_per_row, UB_LINE_BYTES);
}

static void lay_out_routing(ub_group_layout *layout, uint64_t most_picks)
{
    const ub_shape *shape = &layout->shape;
    uint64_t *end = &layout->routing.bytes;
    lay_out_route(layout, most_picks);
    layout->routing.zeros =
        take(end, !ub_sums_first(layout) || shape->is_elastic ? widest_row_bytes(shape) : 0,
             UB_LINE_BYTES);
    layout->routing.ballot = take(end, shape->is_elastic ? 2 * sizeof(uint64_t) : 0, UB_LINE_BYTES);
    (layout->by_token ? lay_out_token_routing : lay_out_paper_routing)(layout);
}

static void lay_out_table(ub_group_layout *layout)
{
    uint32_t slots = (uint32_t)(layout->shape.ranks * layout->shape.slots_per_rank);
    layout->table.replica_slots = (uint32_t)layout->shape.experts + 1;
    layout->table.slot_experts = layout->table.replica_slots + slots;
    layout->table.own_shared_slot = layout->table.slot_experts + slots;
    int rule = layout->switches.replicas;
    uint64_t end = layout->table.own_shared_slot + 1, experts = (uint64_t)layout->shape.experts;
    if (rule != UB_REPLICAS_ROTATE)
        layout->table.by_rank = (uint32_t)take(&end, (uint64_t)layout->shape.ranks, 1);
    if (ub_is_levelling(rule)) {
        layout->table.turns = (uint32_t)take(&end, experts + 2, 1);
        layout->table.turn_experts = (uint32_t)take(&end, experts, 1);
        layout->table.levelled = (uint32_t)take(&end, 1, 1);
        layout->table.slot_copies = (uint32_t)take(&end, slots, 1);
    }
    layout->table.entries = (uint32_t)end;
}

static uint32_t take_shared(uint64_t *end, uint64_t count, uint64_t bytes_each)
{
    return (uint32_t)take(end, count * bytes_each, UB_LINE_BYTES);
}

/* Sending and receiving have tables of their own, as one lane may still be at the first while the
 * others are at the second. */
static void lay_out_shared(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, slots = (uint64_t)shape->slots_per_rank;
    uint64_t topk = (uint64_t)shape->topk, workgroups = (uint64_t)layout->workgroups;
    uint64_t keys = ranks * (slots + 1), words = 1, end = 0;
    uint64_t rows =
        shape->tile_rows ? (uint64_t)shape->tile_rows : smaller(TILE_PICKS / topk, MAX_TILE_ROWS);
    while (UB_WORD_TOKENS * words < (uint64_t)shape->max_tokens &&
           2 * words * UB_WORD_TOKENS <= rows * workgroups &&
           2 * words * keys * 2 * sizeof(uint32_t) <= TILE_BITMAP_BYTES)
        words *= 2;
    uint64_t own_picks = round_up(UB_WORD_TOKENS * words, workgroups) / workgroups * topk;
    layout->tile_words = (int)words;
    layout->tile_rows = (int)rows;

    layout->shared.bitmaps = take_shared(&end, words * keys, sizeof(uint32_t));
    layout->shared.before = take_shared(&end, words * keys, sizeof(uint32_t));
    layout->shared.totals = take_shared(&end, keys, sizeof(uint32_t));
    layout->shared.peers = take_shared(&end, own_picks, sizeof(int32_t));
    layout->shared.routes = take_shared(&end, own_picks, sizeof(ub_own_pick));
    layout->shared.send_targets = take_shared(&end, own_picks, sizeof(char *));
    layout->shared.message = take_shared(&end, UB_HANDSHAKE_SLOTS + slots, sizeof(uint64_t));
    layout->shared.counts = take_shared(&end, (slots + 1) * (ranks + 1), sizeof(uint32_t));
    layout->shared.first_rows = take_shared(&end, slots + 1, sizeof(uint32_t));
    layout->shared.first_listed =
        take_shared(&end, shape->queue_tokens ? ranks : 0, sizeof(uint32_t));
    layout->shared.slot_experts = take_shared(&end, slots, sizeof(int32_t));
    layout->shared.rows = take_shared(&end, rows, sizeof(ub_tile_row));
    layout->shared.sums = take_shared(&end, rows, sizeof(ub_tile_sum));
    layout->shared.targets = take_shared(&end, rows * topk, sizeof(char *));
    layout->shared.scale_targets = take_shared(&end, rows * topk, sizeof(char *));
    layout->shared.terms = take_shared(&end, rows * topk, sizeof(ub_term));
    layout->shared.flags = take_shared(&end, rows * topk, sizeof(ub_served));
    layout->shared.bytes = (uint32_t)end;

    /* A lane needs room only for scales that it turns into columns or tiles. */
    layout->scratch.metadata =
        take(&layout->scratch.bytes, shape->quantise ? shape->scale_bytes : 1, UB_LINE_BYTES);
}

/* A back end may give a lane's table the start of the same memory. */
static bool lay_out_choice(ub_group_layout *layout, ub_error *error)
{
    const ub_shape *shape = &layout->shape;
    uint64_t ranks = (uint64_t)shape->ranks, slots = ranks * (uint64_t)shape->slots_per_rank;
    uint64_t experts = (uint64_t)shape->experts, each = sizeof(uint32_t);
    uint64_t words = round_up((uint64_t)shape->max_tokens, UB_WORD_TOKENS) / UB_WORD_TOKENS;
    uint64_t end = larger(layout->shared.bytes, layout->table_bytes);
    layout->choice.totals = take_shared(&end, experts, each);
    layout->choice.before = take_shared(&end, experts, each);
    layout->choice.rows = take_shared(&end, slots, each);
    layout->choice.ranks = take_shared(&end, slots, each);
    layout->choice.ends = take_shared(&end, slots, each);
    layout->choice.slot_loads = take_shared(&end, slots, each);
    layout->choice.sources = take_shared(&end, ranks, each);
    layout->choice.bitmaps = take_shared(&end, words * experts, each);
    layout->shared.bytes = (uint32_t)end;
    return ub_check_range("the memory that choosing replicas takes", (int64_t)end, 0, INT32_MAX,
                          error);
}

static void lay_out_scratch(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    uint64_t slots = (uint64_t)shape->slots_per_rank, *end = &layout->scratch.bytes;
    uint64_t words = larger(UB_COUNTS_SLOTS + slots, (uint64_t)shape->lanes);
    uint64_t row_bytes = larger(layout->dispatch.wire.bytes, layout->combine.wire.bytes);
    int sync = layout->switches.sync;
    /* Rows that announce themselves are decoded here, and a token's are all summed at once. */
    bool decodes = sync != UB_SYNC_BARRIER && sync != UB_SYNC_FLAG;
    uint64_t plain_bytes = decodes           ? (uint64_t)shape->topk * row_bytes
                           : shape->quantise ? layout->dispatch.wire.bytes
                                             : 0;

    layout->scratch.receiver = take(end, UB_RECEIVER_BYTES, UB_LINE_BYTES);
    layout->scratch.words = take(end, sizeof(uint64_t) * words, UB_LINE_BYTES);
    layout->scratch.counts = take(end, sizeof(uint32_t) * slots, UB_LINE_BYTES);
    layout->scratch.firsts = take(end, sizeof(uint32_t) * slots, UB_LINE_BYTES);
    layout->scratch.metadata = take(end, layout->dispatch.metadata.bytes, UB_LINE_BYTES);
    layout->scratch.terms = take(end, sizeof(ub_term) * (uint64_t)shape->topk, UB_LINE_BYTES);
    layout->scratch.targets =
        take(end, sizeof(void *) * (uint64_t)layout->picks_per_row, UB_LINE_BYTES);
    layout->scratch.signals = take(end, sizeof(ub_signal) * UB_SIGNAL_BATCH, UB_LINE_BYTES);
    layout->scratch.wire =
        take(end,
             sync == UB_SYNC_FUSED
                 ? larger(row_bytes, (uint64_t)layout->dispatch.wire.bytes << layout->bundle_shift)
                 : 0,
             UB_LINE_BYTES);
    layout->scratch.plain = take(end, plain_bytes, UB_LINE_BYTES);
    layout->scratch.plain_stride = (uint32_t)row_bytes;
}

static bool size_output(ub_group_layout *layout, uint64_t most_picks, ub_error *error)
{
    const ub_shape *shape = &layout->shape;
    bool by_rank = layout->switches.output_layout == UB_LAYOUT_RANK;
    uint64_t slots = (uint64_t)shape->slots_per_rank;
    if (shape->rows_in_window && (!by_rank || layout->switches.sync > UB_SYNC_FLAG))
        return ub_bad_input(error,
                            "rows in the window need layout 'rank', and sync 'barrier' or 'flag'");
    if (shape->rows_in_window && layout->switches.schedule == UB_SCHEDULE_TOKEN_PULL)
        return ub_bad_input(error,
                            "schedule 'token-pull' leaves no rows in the window; use 'token'");
    if (shape->alignment && shape->slot_capacity)
        return ub_bad_input(error, "give an alignment or a slot capacity, not both");
    if (by_rank && (shape->alignment || shape->slot_capacity))
        return ub_bad_input(error, "an alignment or a slot capacity needs layout 'expert'");

    uint64_t rows = (uint64_t)shape->ranks * (uint64_t)shape->max_tokens *
                    (uint64_t)(by_rank ? 1 : layout->picks_per_peer);
    rows = smaller(rows, most_picks);
    if (shape->alignment)
        rows = (rows + slots * (shape->alignment - 1)) / shape->alignment * shape->alignment;
    if (shape->slot_capacity)
        rows = slots * shape->slot_capacity;
    if (shape->slot_capacity && shape->result_rows && shape->result_rows < rows)
        return ub_bad_input(error, "a padded output has %llu rows, but result_rows is only %u",
                            (unsigned long long)rows, shape->result_rows);
    layout->max_rows = (uint32_t)rows;
    if (shape->result_rows > rows)
        layout->shape.result_rows = layout->max_rows;
    return ub_check_range("the output's size in rows", (int64_t)rows, 1, INT32_MAX, error);
}

static bool check_queue_and_members(ub_group_layout *layout, ub_error *error)
{
    const ub_shape *shape = &layout->shape;
    if (shape->is_elastic && layout->switches.combine != UB_COMBINE_PULL)
        return ub_bad_input(error, "an elastic group needs combine 'pull', so that a rank that "
                                   "was only slow cannot overwrite a later round's results");
    if (shape->queue_tokens && (shape->rows_in_window || shape->result_rows))
        return ub_bad_input(error, "rows or results in the window can neither stream nor follow "
                                   "a route");
    if (!ub_can_stream(shape))
        return true;
    /* It would find the rows that were sent before a round was known to stream, and take them. */
    if (layout->switches.sync == UB_SYNC_SENTINEL)
        return ub_bad_input(error, "sync 'sentinel' cannot stream");
    int64_t mark = (int64_t)shape->ranks * layout->rows_per_peer + 1;
    layout->streaming_mark = (uint32_t)mark;
    return ub_check_range("the rows of a round that does not stream", mark, 1,
                          INT32_MAX / shape->ranks, error);
}

ub_setting ub_setting_of(const ub_shape *shape, const ub_costs *costs)
{
    return (ub_setting){.lanes = shape->lanes,
                        .workgroup_lanes = shape->workgroup_lanes,
                        .atomic_bytes = (int)shape->rows.atomic_bytes,
                        .slots_per_rank = shape->slots_per_rank,
                        .rows_in_window = shape->rows_in_window,
                        .results_in_window = shape->result_rows != 0,
                        .is_elastic = shape->is_elastic,
                        .max_picks = (int64_t)shape->max_tokens * shape->topk,
                        .senders_wait = costs->rank_in_flight != 0};
}

static ub_paths choose_paths(const ub_shape *shape, ub_switches switches)
{
    /* Results in place are pulled as they lie. And in fp16, part of a sum may overflow though the
     * whole fits. */
    bool can_sum = !shape->result_rows && shape->dtype != UB_FP16;
    return (ub_paths){
        .rows = switches.schedule == UB_SCHEDULE_TOKEN_PULL ? UB_ROWS_PULLED
                : shape->rows_in_window                     ? UB_ROWS_IN_PLACE
                                                            : UB_ROWS_PUSHED,
        .results = switches.combine == UB_COMBINE_PUSH ? UB_RESULTS_PUSHED
                   : shape->result_rows                ? UB_RESULTS_IN_PLACE
                                                       : UB_RESULTS_OFFERED,
        .returns = switches.output_layout == UB_LAYOUT_RANK ? UB_RETURN_CALLERS_SUM
                   : switches.dedup && can_sum              ? UB_RETURN_SUM
                                                            : UB_RETURN_EACH,
        .direct_rows = shape->quantise == UB_AS_IT_IS && !shape->rows_in_window,
        .direct_results = !shape->result_rows,
    };
}

static void make_formats(ub_group_layout *layout)
{
    const ub_shape *shape = &layout->shape;
    int sync = layout->switches.sync;
    uint32_t picks_bytes = layout->by_token ? 0 : sizeof(ub_pick) * (uint32_t)layout->picks_per_row;
    ub_size none = {0, 0}, row = {shape->rows.row_bytes, shape->nominal.row_bytes};
    ub_size metadata = {picks_bytes + shape->scale_bytes, picks_bytes + shape->nominal_scale_bytes};
    layout->dispatch = make_format(layout, sync, row, metadata);
    layout->metadata_alone = make_format(layout, sync, none, metadata);

    /* The paper's baseline has no barrier in combine: a fence and a flag follow each result. And a
     * result that is pulled cannot be fused with its flag. */
    bool pulls = layout->switches.combine == UB_COMBINE_PULL;
    bool is_baseline = sync == UB_SYNC_BARRIER && !layout->by_token && !pulls;
    bool flags_results = is_baseline || (pulls && sync == UB_SYNC_FUSED);
    layout->signal_batch = is_baseline ? 1 : UB_SIGNAL_BATCH;
    layout->combine =
        make_format(layout, flags_results ? UB_SYNC_FLAG : sync,
                    (ub_size){2 * shape->rows.hidden, 2 * shape->nominal.hidden}, none);
}

bool ub_group_layout_make(ub_group_layout *layout, const ub_shape *shape, ub_switches switches,
                          const ub_costs *costs, ub_error *error)
{
    *layout = (ub_group_layout){.shape = *shape, .switches = switches};
    if (shape->nominal.row_bytes == 0) {
        layout->shape.nominal = shape->rows;
        layout->shape.nominal_scale_bytes = shape->scale_bytes;
    }
    if (shape->stamp_period == 0)
        layout->shape.stamp_period = UINT32_MAX;
    if (shape->workgroup_lanes == 0)
        layout->shape.workgroup_lanes = 1;
    if (shape->window_tokens == 0)
        layout->shape.window_tokens = shape->max_tokens;
    if (shape->layers == 0)
        layout->shape.layers = 1;
    shape = &layout->shape;
    if (!check_shape(shape, error) ||
        !ub_switches_check(switches, ub_setting_of(shape, costs), error))
        return false;

    layout->paths = choose_paths(shape, switches);
    layout->by_token = ub_is_by_token(switches.schedule);
    /* A repeated id travels once, so a token has at most one pick for each slot. */
    int picks_per_peer = shape->topk < shape->slots_per_rank ? shape->topk : shape->slots_per_rank;
    bool shares_rows = switches.dedup || layout->by_token;
    layout->picks_per_peer = picks_per_peer;
    layout->has_epilogue = shape->queue_tokens || shape->is_elastic;
    layout->streaming_mark = UINT32_MAX;
    layout->picks_per_row = shares_rows ? picks_per_peer : 1;
    layout->copies_per_row = switches.schedule == UB_SCHEDULE_PICK ? picks_per_peer : 1;
    layout->results_per_row = ub_sums_first(layout) ? 1 : layout->picks_per_row;
    layout->rows_per_peer = (uint32_t)(shape->window_tokens * (shares_rows ? 1 : picks_per_peer));
    layout->workgroups = (shape->lanes + shape->workgroup_lanes - 1) / shape->workgroup_lanes;
    layout->topk_bits = bits_for((uint32_t)shape->topk);
    layout->by.workgroups = divisor(layout->workgroups);
    layout->by.topk = divisor(shape->topk);
    layout->by.slots = divisor(shape->slots_per_rank);
    layout->by.picks_per_peer = divisor(picks_per_peer);
    layout->by.count_columns = divisor(shape->slots_per_rank + 1);
    make_formats(layout);
    while (switches.bundle && layout->bundle_shift < MAX_BUNDLE_SHIFT &&
           layout->dispatch.wire.nominal << (layout->bundle_shift + 1) <= MAX_BUNDLE_BYTES)
        layout->bundle_shift++;
    layout->split = ub_split_model_make(costs, layout->dispatch.wire.nominal, shape->slots_per_rank,
                                        shape->window_tokens * shape->topk);
    if (!size_output(layout, UINT64_MAX, error) || !check_queue_and_members(layout, error))
        return false;
    lay_out_window(layout);
    lay_out_routing(layout, UINT64_MAX);
    lay_out_table(layout);
    if (layout->by_token || shape->queue_tokens)
        lay_out_shared(layout);
    if (!layout->by_token)
        lay_out_scratch(layout);
    return !ub_is_levelling(switches.replicas) || lay_out_choice(layout, error);
}

bool ub_group_layout_narrow(ub_group_layout *layout, ub_load load, ub_error *error)
{
    uint64_t most_picks = larger(load.from_all, 1);
    if (!size_output(layout, most_picks, error))
        return false;
    layout->rows_per_peer = (uint32_t)smaller(layout->rows_per_peer, larger(load.from_one, 1));
    layout->buffer.bytes = layout->routing.bytes = 0;
    lay_out_window(layout);
    lay_out_routing(layout, most_picks);
    return true;
}
