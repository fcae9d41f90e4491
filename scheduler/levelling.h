/* Levelling: the replica rules `load` and `fewest`, which choose copies by a batch's own counts.
 *
 * An expert with one copy puts a fixed load on its rank. Each of the others in turn takes its rows
 * back, and deals them out again to the lightest ranks that hold it. Experts that have no rank in
 * common cannot disturb each other, so they share a *turn*, in which a thread levels each. All is
 * in whole numbers, and every rank comes to the same result. */
#ifndef UB_SCHEDULER_LEVELLING_H
#define UB_SCHEDULER_LEVELLING_H

#include <stdbool.h>

#include "scheduler/replicas.h"

/* Over all turns. docs/results/performance.md compares the outcome with the optimum. */
enum { UB_SWEEPS_BY_LOAD = 3, UB_SWEEPS_BY_FEWEST = 2 };

/* For `fewest`, reading an expert's weights counts as so many rows, and no more rows count. */
enum { UB_ROWS_AN_EXPERT = 1 << 12 };

/* The experts that have several copies, turn by turn. It follows from the placement alone. */
typedef struct {
    int32_t *first;   /* [experts + 2] into `experts`. The first empty turn ends them */
    int32_t *experts; /* [experts] */
} ub_turns;

/* Gives the number of those experts. `marks` has room for `ranks`. */
UB_INLINE int ub_turns_fill(const ub_turns *turns, const ub_replicas *replicas, int experts,
                            int ranks, int slots_per_rank, int32_t *marks)
{
    int count = 0, placed = 0;
    for (int expert = 0; expert < experts; expert++)
        if (ub_copies_of(replicas, expert) > 1)
            turns->experts[count++] = expert;
    for (int rank = 0; rank < ranks; rank++)
        marks[rank] = -1;
    int turn = 0;
    for (; placed < count; turn++) {
        turns->first[turn] = placed;
        for (int next = placed; next < count; next++) {
            int32_t expert = turns->experts[next];
            int copy = replicas->first[expert], end = replicas->first[expert + 1];
            while (copy < end && marks[replicas->slots[copy] / slots_per_rank] != turn)
                copy++;
            if (copy < end)
                continue;
            for (copy = replicas->first[expert]; copy < end; copy++)
                marks[replicas->slots[copy] / slots_per_rank] = turn;
            turns->experts[next] = turns->experts[placed];
            turns->experts[placed++] = expert;
        }
    }
    turns->first[turn] = turns->first[turn + 1] = count;
    return count;
}

/* A batch while it is levelled. Its copies are numbered as in ub_replicas, and no expert has two on
 * one rank. */
typedef struct {
    int rule;
    const uint32_t *totals; /* [expert]: its rows from all ranks */
    const int32_t *first;   /* [expert + 1]: its first copy */
    const int32_t *ranks;   /* [copy] */
    uint32_t *rows;         /* [copy] */
    uint32_t *loads;        /* [rank] */
} ub_levels;

UB_INLINE int ub_sweeps(int rule)
{
    return rule == UB_REPLICAS_LOAD ? UB_SWEEPS_BY_LOAD : UB_SWEEPS_BY_FEWEST;
}

UB_INLINE uint32_t ub_load_of_rows(int rule, uint32_t rows)
{
    if (rule == UB_REPLICAS_LOAD || rows == 0)
        return rows;
    return UB_ROWS_AN_EXPERT + (rows < UB_ROWS_AN_EXPERT ? rows : (uint32_t)UB_ROWS_AN_EXPERT);
}

/* What a copy has before the first turn. */
UB_INLINE uint32_t ub_first_rows(int rule, uint32_t total, int copy, int copies)
{
    return copies == 1                  ? total
           : rule == UB_REPLICAS_FEWEST ? 0
                                        : (total + (uint32_t)copy) / (uint32_t)copies;
}

/* Like water, the rows raise the lightest ranks to one level. Gives the passes over the copies. */
UB_INLINE int ub_level_by_load(const ub_levels *levels, int expert)
{
    int first = levels->first[expert], end = levels->first[expert + 1], passes = 1;
    uint32_t volume = levels->totals[expert], wet = (uint32_t)(end - first);
    for (int copy = first; copy < end; copy++)
        volume += levels->loads[levels->ranks[copy]] -= levels->rows[copy];
    /* NOLINTBEGIN(clang-analyzer-core.DivideZero): the lightest rank is never above the level. */
    for (uint32_t before = 0; wet != before; passes++) {
        uint32_t level = volume / wet;
        before = wet;
        volume = levels->totals[expert];
        wet = 0;
        for (int copy = first; copy < end; copy++) {
            uint32_t load = levels->loads[levels->ranks[copy]];
            volume += load <= level ? load : 0;
            wet += load <= level;
        }
    }
    uint32_t level = volume / wet, over = volume % wet;
    /* NOLINTEND(clang-analyzer-core.DivideZero) */
    for (int copy = first; copy < end; copy++) {
        uint32_t *load = levels->loads + levels->ranks[copy];
        uint32_t more = *load <= level && over > 0;
        over -= more;
        *load += levels->rows[copy] = *load <= level ? level - *load + more : 0;
    }
    return passes + 1;
}

/* All rows go to the lightest rank, so that no other reads the expert's weights. */
UB_INLINE int ub_level_by_fewest(const ub_levels *levels, int expert)
{
    int best = levels->first[expert];
    uint32_t least = UINT32_MAX;
    for (int copy = best; copy < levels->first[expert + 1]; copy++) {
        uint32_t load = levels->loads[levels->ranks[copy]] -=
            ub_load_of_rows(UB_REPLICAS_FEWEST, levels->rows[copy]);
        levels->rows[copy] = 0;
        best = load < least ? copy : best;
        least = load < least ? load : least;
    }
    levels->rows[best] = levels->totals[expert];
    levels->loads[levels->ranks[best]] += ub_load_of_rows(UB_REPLICAS_FEWEST, levels->rows[best]);
    return 1;
}

/* Gives the copies that it looked at, one after the other. */
UB_INLINE int ub_level_expert(const ub_levels *levels, int expert)
{
    return (levels->first[expert + 1] - levels->first[expert]) *
           (levels->rule == UB_REPLICAS_LOAD ? ub_level_by_load(levels, expert)
                                             : ub_level_by_fewest(levels, expert));
}

#endif
