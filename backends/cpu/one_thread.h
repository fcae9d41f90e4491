/* The part of the lane contract that is the same for every lane of one thread. The lane has the
 * fields `rank`, `index` and `scratch`. */
#ifndef UB_BACKENDS_CPU_ONE_THREAD_H
#define UB_BACKENDS_CPU_ONE_THREAD_H

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire formats are little-endian");

UB_LANE int lane_index(const ub_lane *lane)
{
    return lane->index;
}

UB_LANE int lane_thread(const ub_lane *lane)
{
    (void)lane;
    return 0;
}

UB_LANE int lane_width(const ub_lane *lane)
{
    (void)lane;
    return 1;
}

UB_LANE const ub_rank *lane_rank(const ub_lane *lane)
{
    return lane->rank;
}

UB_LANE void lane_sync(ub_lane *lane)
{
    (void)lane;
}

UB_LANE char *lane_scratch(ub_lane *lane)
{
    return lane->scratch;
}

UB_LANE void lane_table_filled(ub_lane *lane)
{
    (void)lane;
}

UB_LANE uint64_t lane_total(ub_lane *lane, uint64_t value)
{
    (void)lane;
    return value;
}

UB_LANE uint64_t lane_load(ub_lane *lane, uint64_t at)
{
    uint64_t word;
    lane_load_words(lane, &word, at, 1);
    return word;
}

UB_LANE void lane_store(ub_lane *lane, int peer, uint64_t at, uint64_t word)
{
    lane_store_words(lane, peer, at, &word, 1);
}

#endif
