/* Where the library would send a whole batch, worked out in one place and without running it. */
#ifndef UB_SCHEDULER_SLOT_ROWS_H
#define UB_SCHEDULER_SLOT_ROWS_H

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int ranks, slots_per_rank, experts, tokens, topk;
    const int32_t *slot_expert; /* [ranks][slots_per_rank], and sound */
    const int32_t *ids;         /* [ranks][tokens][topk]; -1 for none */
    int rule;                   /* of scheduler/replicas.h */
    const uint8_t *hop_classes; /* [from][to] for `nearest`, or NULL */
    bool shared_expert;         /* the last expert is, and is among the ids */
} ub_placed_batch;

/* Fills slot_rows[ranks][slots_per_rank]. False if out of memory. */
bool ub_count_slot_rows(const ub_placed_batch *batch, uint32_t *slot_rows);

/* Whether a token's pick `k` counts: an expert, and no repeat of an earlier one. */
static inline bool ub_pick_travels(const int32_t *picks, int k)
{
    bool travels = picks[k] >= 0;
    for (int earlier = 0; earlier < k; earlier++)
        travels &= picks[earlier] != picks[k];
    return travels;
}

#endif
