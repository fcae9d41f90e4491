/* All that `auto` decides. The preset's switches are chosen once, when a group is made. The lanes'
 * roles are chosen in each call, from its size. */
#ifndef UB_CORE_AUTO_H
#define UB_CORE_AUTO_H

#include "core/layout.h"
#include "scheduler/split.h"

/* ---- the preset ---- */

/* The paper's protocol is for lanes that stand alone and can fuse rows with their flags. */
static inline bool ub_is_papers_machine(ub_setting setting)
{
    return setting.atomic_bytes >= UB_FUSED_PAYS_FROM_BYTES && setting.workgroup_lanes <= 1;
}

/* Dedup pays wherever two picks can meet on a rank. But it rules out weights that come with the
 * combine, so a group too small to fill its lanes has it only where it is known to gain even so. */
static inline bool ub_auto_dedup(ub_switches chosen, ub_setting setting, bool gains_at_any_size)
{
    if (chosen.schedule == UB_SCHEDULE_PICK)
        return false;
    bool fills_lanes = setting.max_picks >= 3 * (int64_t)setting.lanes;
    return chosen.output_layout == UB_LAYOUT_RANK ||
           (setting.slots_per_rank > 1 && (fills_lanes || gains_at_any_size));
}

static inline bool ub_auto_goes_by_token(ub_switches chosen, ub_setting setting)
{
    if (chosen.schedule != UB_UNSET)
        return ub_is_by_token(chosen.schedule);
    /* Rows that stay in the window gain nothing from the paper's early copy-out. */
    return (!ub_is_papers_machine(setting) || setting.rows_in_window) &&
           ub_suits_token_schedules(chosen);
}

/* Turns the preset `ubep` into `auto`, to fit the machine and what the caller has `chosen`. */
static inline void ub_auto_begin(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    bool pulls = setting.results_in_window || setting.is_elastic;
    switches->combine = pulls ? UB_COMBINE_PULL : UB_COMBINE_PUSH;
    if (ub_auto_goes_by_token(chosen, setting)) {
        switches->sync = UB_SYNC_FLAG;
        switches->schedule = setting.rows_in_window ? UB_SCHEDULE_TOKEN : UB_SCHEDULE_TOKEN_PULL;
        switches->count_lanes = 0;
        switches->dedup = ub_auto_dedup(
            chosen, setting, ub_is_by_token(chosen.schedule) || setting.workgroup_lanes > 1);
        return;
    }
    switches->dedup = ub_auto_dedup(chosen, setting, ub_is_papers_machine(setting));
    if (setting.rows_in_window || setting.results_in_window)
        switches->sync = UB_SYNC_FLAG;
    if (chosen.output_layout == UB_LAYOUT_RANK)
        switches->schedule = UB_SCHEDULE_BALANCED;
}

/* Adds what depends on the sync and the count lanes, once the caller's choices have settled those.
 */
static inline void ub_auto_finish(ub_switches *switches, ub_setting setting)
{
    switches->bundle = switches->sync == UB_SYNC_FUSED;
    /* Where transfers queue at their sender, a hot rank returns its results slowly. */
    bool queues = switches->sync == UB_SYNC_FUSED && setting.senders_wait;
    switches->overlap = queues && switches->count_lanes != 0;
    if (queues)
        switches->combine = UB_COMBINE_PULL;
}

/* ---- the lanes' roles in one dispatch (core/dispatch.h) ---- */

/* Lanes [0, counters) count, and lanes [first_sender, lanes) send. Without count lanes the two
 * ranges overlap. */
typedef struct {
    int counters, first_sender;
    bool overlaps; /* the senders have rows enough to copy others out in between */
} ub_roles;

/* Rows for each lane, from which overlap pays; and how much sooner than the sending the counts must
 * then be done, for the copying to start. */
enum { UB_OVERLAP_FROM_ROWS = 4, UB_OVERLAP_HASTE = 2 };

UB_INLINE ub_roles ub_roles_of(const ub_group_layout *layout, int tokens)
{
    const ub_shape *shape = &layout->shape;
    int count_lanes = layout->switches.count_lanes;
    bool overlaps =
        layout->switches.overlap && tokens * shape->topk >= UB_OVERLAP_FROM_ROWS * shape->lanes;
    if (count_lanes == UB_COUNT_LANES_AUTO) {
        ub_split_model split = layout->split;
        split.slot_ns *= overlaps ? UB_OVERLAP_HASTE : 1;
        int most = shape->ranks < shape->lanes ? shape->ranks : shape->lanes - 1;
        count_lanes = ub_best_count_lanes(
            split, shape->lanes, most, shape->ranks * shape->slots_per_rank, tokens * shape->topk);
    }
    int counters = count_lanes ? count_lanes : shape->lanes;
    ub_roles roles = {counters < shape->ranks ? counters : shape->ranks, count_lanes, overlaps};
    return roles;
}

#endif
