/* The schedule `pick`: a row for each pick, as DeepEP's low-latency kernels send them.
 *
 * It is the schedule `token` with other moves. A workgroup still reads and quantises a token once,
 * but a rank that the token picked twice gets it twice, and one lane moves each row or result
 * whole. A row's cell is followed by those of its token's other picks on that rank.
 */
#ifndef UB_CORE_PICK_ROWS_H
#define UB_CORE_PICK_ROWS_H

#include "core/output.h"
#include "core/workgroup.h"

UB_LANE int ub_copies_per_row(const ub_round *round)
{
    return round->by_pick ? round->layout->copies_per_row : 1;
}

/* Where a source's row for the first of a token's picks lands. */
UB_LANE uint32_t ub_pushed_cell(const ub_round *round, int source, uint32_t position)
{
    return ub_row_cell(round, source, position) * (uint32_t)ub_copies_per_row(round);
}

/* Sends the picks of `tokens`, the workgroup's. Quantised ones must have been staged. */
UB_LANE void ub_push_picks(const ub_round *round, ub_span tokens)
{
    const ub_group_layout *layout = round->layout;
    const ub_format *format = &layout->dispatch;
    const ub_tokens *given = &round->call->tokens;
    bool is_staged = layout->shape.quantise != UB_AS_IT_IS;
    /* A staged row takes its scales along, unless a gap lies between them. */
    bool is_whole = is_staged && format->body.nominal % sizeof(ub_pick) == 0;
    ub_size whole = {format->metadata_at + format->metadata.bytes,
                     format->body.nominal + format->metadata.nominal};
    UB_FOR_MEMBERS (round->lane, own, tokens.count * layout->shape.topk) {
        char *target = UB_SHARED(round, char *, send_targets)[own];
        size_t token = (size_t)tokens.first + (size_t)ub_divide(own, layout->by.topk);
        if (!target)
            continue;
        const char *row = is_staged ? ub_staged_row(round, round->rank->index, (uint32_t)token)
                                    : (const char *)given->rows + token * format->body.bytes;
        lane_copy(round->lane, target, row, is_whole ? whole : format->body);
        if (!is_whole && format->metadata.bytes)
            lane_copy(round->lane, target + format->metadata_at,
                      is_staged ? row + format->metadata_at
                                : (const char *)given->scales + token * format->metadata.bytes,
                      format->metadata);
    }
}

/* One of the picks of the rows in a tile's table. They are dealt to the lanes in turn. */
typedef struct {
    int row, entry;
} ub_dealt_pick;

UB_LANE ub_dealt_pick ub_before_picks(const ub_round *round)
{
    ub_dealt_pick none = {0, workgroup_member(round->lane) - workgroup_lanes(round->lane)};
    return none;
}

UB_LANE bool ub_next_pick(const ub_round *round, int rows, ub_dealt_pick *pick)
{
    const ub_tile_row *table = UB_SHARED(round, ub_tile_row, rows);
    pick->entry += workgroup_lanes(round->lane);
    UB_ROLLED
    while (pick->row < rows && pick->entry >= table[pick->row].picks)
        pick->entry -= table[pick->row++].picks;
    return pick->row < rows;
}

UB_LANE void ub_deliver_picks(const ub_round *round, int rows)
{
    const ub_group_layout *layout = round->layout;
    bool by_row = round->call->arrivals.scale_layout == UB_SCALES_BY_ROW;
    UB_ROLLED
    for (ub_dealt_pick pick = ub_before_picks(round); ub_next_pick(round, rows, &pick);) {
        const ub_tile_row *row = UB_SHARED(round, ub_tile_row, rows) + pick.row;
        int at = pick.row * layout->picks_per_peer + pick.entry;
        char *const *scale_target = UB_SHARED(round, char *, scale_targets) + at;
        const char *from = row->from;
        ub_scale_copy scales = {by_row ? scale_target : NULL, NULL, layout->shape.scale_bytes};
        if (ub_is_direct(round, row->source)) {
            scales.from =
                (const char *)round->call->tokens.scales + (size_t)row->token * scales.bytes;
        } else {
            from += (size_t)pick.entry * layout->buffer.rows.stride;
            scales.from = from + layout->dispatch.metadata_at;
        }
        lane_spread_with(round->lane, UB_SHARED(round, char *, targets) + at, 1, from,
                         ub_whole(layout->dispatch.body), scales);
        if (scales.bytes && !by_row)
            ub_write_scale_column(round, *scale_target, round->scratch);
    }
}

/* The rows are in order of their sources. Each lane starts at another place among them, since
 * DeepEP serves all peers side by side. */
UB_LANE void ub_return_picks(const ub_round *round, int rows)
{
    int start = workgroup_member(round->lane) * rows / workgroup_lanes(round->lane);
    UB_ROLLED
    for (int lap = 0; lap < 2; lap++) {
        UB_ROLLED
        for (ub_dealt_pick pick = ub_before_picks(round); ub_next_pick(round, rows, &pick);) {
            int at = pick.row * round->layout->picks_per_peer + pick.entry;
            if ((pick.row < start) == lap)
                lane_copy(round->lane, UB_SHARED(round, char *, targets)[at],
                          UB_SHARED(round, ub_term, terms)[at].row, round->layout->combine.body);
        }
    }
}

#endif
