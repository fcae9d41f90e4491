/* The contract's vector steps, marks and variants of other calls, for a lane of one thread that
 * charges nothing for them. The lane has the field `vector`. */
#ifndef UB_BACKENDS_CPU_VECTOR_STEPS_H
#define UB_BACKENDS_CPU_VECTOR_STEPS_H

UB_LANE void lane_spread_with(ub_lane *lane, char *const *to, int count, const char *row,
                              ub_piece piece, ub_scale_copy scales)
{
    lane_spread(lane, to, count, row, piece);
    if (scales.bytes)
        lane_spread(lane, scales.to ? scales.to : &lane->scratch, scales.to ? count : 1,
                    scales.from, (ub_piece){0, {scales.bytes, scales.bytes}});
}

UB_LANE int lane_count(ub_lane *lane, const int32_t *values, int n, int32_t low, int32_t high)
{
    return lane->vector->count(values, n, low, high);
}

UB_LANE int32_t lane_least(ub_lane *lane, const int32_t *values, int n, int32_t low)
{
    return lane->vector->least(values, n, low);
}

UB_LANE int lane_find(ub_lane *lane, const int32_t *values, int from, int n, int32_t value)
{
    return lane->vector->find(values, from, n, value);
}

UB_LANE void lane_histogram(ub_lane *lane, const int32_t *values, int n, int32_t low, int bins,
                            uint32_t *counts)
{
    lane->vector->histogram(values, n, low, bins, counts);
}

UB_LANE uint32_t lane_scan(ub_lane *lane, uint32_t *values, int n)
{
    (void)lane;
    return ub_scan(values, n);
}

UB_LANE void lane_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

UB_LANE void lane_work_in_series(ub_lane *lane, uint32_t entries, uint32_t longest_run)
{
    (void)lane, (void)entries, (void)longest_run;
}

UB_LANE void workgroup_work(ub_lane *lane, uint32_t entries)
{
    (void)lane, (void)entries;
}

UB_LANE void thread_load_words(ub_lane *lane, uint64_t *words, uint64_t at, int count)
{
    lane_load_words(lane, words, at, count);
}

UB_LANE void thread_store_words(ub_lane *lane, int peer, uint64_t at, const uint64_t *words,
                                int count)
{
    lane_store_words(lane, peer, at, words, count);
}

UB_LANE bool thread_wait(ub_lane *lane, int peer, uint64_t at, uint32_t bytes)
{
    return lane_wait(lane, peer, at, bytes);
}

UB_LANE void workgroup_release(ub_lane *lane)
{
    workgroup_meet(lane, true);
    if (workgroup_member(lane) == workgroup_lanes(lane) - 1)
        lane_release(lane);
}

#endif
