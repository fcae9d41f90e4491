/* The replica rules: which of an expert's copies serves a token. Whatever sends rows, or predicts
 * where they go, asks here. The reference that checks the library accepts any copy.
 *
 * `rotate` takes the copies in turn, and `nearest` does so among the nearest ones. The other two
 * follow each batch's counts: scheduler/levelling.h. */
#ifndef UB_SCHEDULER_REPLICAS_H
#define UB_SCHEDULER_REPLICAS_H

#include <stdbool.h>
#include <stdint.h>

#include "support/inline.h"

enum { UB_REPLICAS_ROTATE, UB_REPLICAS_NEAREST, UB_REPLICAS_LOAD, UB_REPLICAS_FEWEST };
enum { UB_REPLICA_RULES = UB_REPLICAS_FEWEST + 1 };

UB_INLINE bool ub_is_levelling(int rule)
{
    return rule >= UB_REPLICAS_LOAD;
}

/* In place of a slot: for an id of -1, one out of range, and an expert with no live copy. */
enum { UB_NO_SLOT = -1, UB_BAD_SLOT = -2, UB_LOST_SLOT = -3 };

/* Each expert's slots, in rising order. ub_replicas_fill makes it from a placement. */
typedef struct {
    int32_t *first; /* [experts + 1] into `slots` */
    int32_t *slots; /* rank * slots_per_rank + local slot */
} ub_replicas;

UB_INLINE int ub_copies_of(const ub_replicas *replicas, int expert)
{
    return replicas->first[expert + 1] - replicas->first[expert];
}

UB_INLINE void ub_count_copies(const int32_t *slot_expert, int slots, int experts, int32_t *copies)
{
    for (int expert = 0; expert < experts; expert++)
        copies[expert] = 0;
    for (int slot = 0; slot < slots; slot++)
        if (slot_expert[slot] >= 0)
            copies[slot_expert[slot]]++;
}

/* 0 for a sound placement. Else 1 + a slot that holds neither an expert nor -1, or -1 - an expert
 * that has no slot. `scratch` has room for `experts`. */
UB_INLINE int ub_placement_flaw(const int32_t *slot_expert, int slots, int experts,
                                int32_t *scratch)
{
    for (int slot = 0; slot < slots; slot++)
        if (slot_expert[slot] < -1 || slot_expert[slot] >= experts)
            return 1 + slot;
    ub_count_copies(slot_expert, slots, experts, scratch);
    for (int expert = 0; expert < experts; expert++)
        if (scratch[expert] == 0)
            return -1 - expert;
    return 0;
}

/* Fills the arrays that `replicas` points to, from a sound placement. */
UB_INLINE void ub_replicas_fill(const ub_replicas *replicas, const int32_t *slot_expert, int slots,
                                int experts)
{
    int32_t *first = replicas->first;
    ub_count_copies(slot_expert, slots, experts, first);
    for (int expert = 1; expert < experts; expert++)
        first[expert] += first[expert - 1];
    first[experts] = first[experts - 1];
    for (int slot = slots - 1; slot >= 0; slot--)
        if (slot_expert[slot] >= 0)
            replicas->slots[--first[slot_expert[slot]]] = slot;
}

/* Drops the copies on ranks that are gone. An expert that has no other gets UB_LOST_SLOT. */
UB_INLINE void ub_replicas_drop(const ub_replicas *replicas, int experts, int slots_per_rank,
                                const uint8_t *is_gone)
{
    int kept = 0;
    for (int expert = 0, from = 0; expert < experts; expert++) {
        replicas->first[expert] = kept;
        for (; from < replicas->first[expert + 1]; from++)
            if (!is_gone[replicas->slots[from] / slots_per_rank])
                replicas->slots[kept++] = replicas->slots[from];
        if (kept == replicas->first[expert])
            replicas->slots[kept++] = UB_LOST_SLOT;
    }
    replicas->first[experts] = kept;
}

/* Keeps each expert's copies at the least of distances[rank] or, if that is NULL, its first copy on
 * each rank. */
UB_INLINE void ub_replicas_thin(const ub_replicas *replicas, int experts, int slots_per_rank,
                                const int32_t *distances)
{
    int kept = 0;
    for (int expert = 0, from = 0; expert < experts; expert++) {
        int first = replicas->first[expert] = kept;
        for (replicas->slots[kept++] = replicas->slots[from++]; from < replicas->first[expert + 1];
             from++) {
            int rank = replicas->slots[from] / slots_per_rank;
            int last = replicas->slots[kept - 1] / slots_per_rank;
            if (distances && distances[rank] < distances[last])
                kept = first;
            if (distances ? distances[rank] <= distances[last] : rank != last)
                replicas->slots[kept++] = replicas->slots[from];
        }
    }
    replicas->first[experts] = kept;
}

/* A rank is nearer to itself than to any other. `hop_classes` is its own row, or NULL. */
UB_INLINE void ub_distances_fill(int32_t *distances, int rank, int ranks,
                                 const uint8_t *hop_classes)
{
    for (int peer = 0; peer < ranks; peer++)
        distances[peer] = peer == rank ? -1 : hop_classes ? hop_classes[peer] : 0;
}

/* A rank's tokens take the copies in turn, and each rank starts at another. */
UB_INLINE int ub_replica_copy(int rank, int token, int copies)
{
    return (rank + token) % copies;
}

/* The slot, among those of all ranks, that serves `expert` for a rank's token. */
UB_INLINE int32_t ub_replica_slot(const ub_replicas *replicas, int32_t expert, int rank, int token)
{
    int first = replicas->first[expert], copies = replicas->first[expert + 1] - first;
    int32_t unless_copied = replicas->slots[expert]; /* a GPU loads it in the same trip */
    if (first == expert && copies == 1)
        return unless_copied;
    return replicas->slots[copies == 1 ? first : first + ub_replica_copy(rank, token, copies)];
}

/* After levelling, each copy serves the rank's tokens that are before its end and no earlier one.
 */
UB_INLINE int32_t ub_levelled_slot(const ub_replicas *replicas, const int32_t *ends, int32_t expert,
                                   int token)
{
    int copy = replicas->first[expert];
    while (copy + 1 < replicas->first[expert + 1] && token >= ends[copy])
        copy++;
    return replicas->slots[copy];
}

#endif
