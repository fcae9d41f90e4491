/* The contract's vector steps and marks, for a lane of one thread that charges nothing for them.
 * The lane has the field `vector`. */
#ifndef UB_BACKENDS_CPU_VECTOR_STEPS_H
#define UB_BACKENDS_CPU_VECTOR_STEPS_H

UB_LANE void lane_copy(ub_lane *lane, void *to, const void *from, ub_size size)
{
    lane->vector->copy(to, from, size.bytes);
}

UB_LANE void lane_quantise(ub_lane *lane, void *values, float *scales, const void *token)
{
    lane->vector->quantise(values, scales, token, &lane->rank->plan.shape);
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

#endif
