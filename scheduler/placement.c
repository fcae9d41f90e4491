#include "scheduler/placement.h"

#include <stdlib.h>

typedef struct {
    int expert, copies;
    double load_per_copy;
} share;

typedef struct {
    int32_t *slots;
    int used;
    double load;
} bin;

static int usable_slots(int experts, int slots_per_rank)
{
    return slots_per_rank < experts ? slots_per_rank : experts;
}

void ub_place_contiguous(int experts, int ranks, int slots_per_rank, int32_t *slot_expert)
{
    int usable = usable_slots(experts, slots_per_rank);
    for (int rank = 0; rank < ranks; rank++)
        for (int slot = 0; slot < slots_per_rank; slot++)
            *slot_expert++ = slot < usable ? (rank * usable + slot) % experts : -1;
}

/* Ties go to fewer copies, so that idle experts share spare slots evenly, then to the lower id. */
static int heavier_first(const void *left, const void *right)
{
    const share *a = left, *b = right;
    if (a->load_per_copy != b->load_per_copy)
        return a->load_per_copy > b->load_per_copy ? -1 : 1;
    return a->copies != b->copies ? a->copies - b->copies : a->expert - b->expert;
}

static int lower_id_first(const void *left, const void *right)
{
    return *(const int32_t *)left - *(const int32_t *)right;
}

static void replicate(const uint64_t *load, int experts, int ranks, int spare_slots, share *shares)
{
    for (int expert = 0; expert < experts; expert++)
        shares[expert] = (share){expert, 1, (double)load[expert]};
    for (int i = 0; i < spare_slots; i++) {
        share *best = shares;
        for (share *other = shares + 1; other < shares + experts; other++)
            if (best->copies == ranks || (other->copies < ranks && heavier_first(other, best) < 0))
                best = other;
        best->copies++;
        best->load_per_copy = (double)load[best->expert] / best->copies;
    }
}

static bool holds(const bin *rank, int expert)
{
    for (int slot = 0; slot < rank->used; slot++)
        if (rank->slots[slot] == expert)
            return true;
    return false;
}

/* An expert's copies are packed in a row, so a rank that has one has it in its last used slot. */
static bool just_took(const bin *rank, int expert)
{
    return rank->used > 0 && rank->slots[rank->used - 1] == expert;
}

/* The lightest rank with under `capacity` copies and none of `expert`, or -1. */
static int lightest(const bin *bins, int ranks, int capacity, int expert)
{
    int best = -1;
    for (int rank = 0; rank < ranks; rank++) {
        const bin *b = &bins[rank];
        if (b->used >= capacity || just_took(b, expert))
            continue;
        if (best < 0 || b->load < bins[best].load ||
            (b->load == bins[best].load && b->used < bins[best].used))
            best = rank;
    }
    return best;
}

/* Every rank with room already holds `expert`. Moves a light copy from a full rank that lacks
 * `expert` to one with room, and returns the former. It holds more experts than the latter, so one
 * of them is free to move. */
static int make_room(bin *bins, int ranks, int capacity, int expert, const share *by_expert)
{
    bin *to = &bins[lightest(bins, ranks, capacity, -1)];
    bin *from = &bins[lightest(bins, ranks, capacity + 1, expert)];
    /* NOLINTNEXTLINE(clang-analyzer-core.*): both ranks exist, since copies <= ranks. */
    int slot = from->used - 1;
    while (holds(to, from->slots[slot]))
        slot--;
    int32_t moved = from->slots[slot];
    from->slots[slot] = from->slots[--from->used];
    from->load -= by_expert[moved].load_per_copy;
    to->slots[to->used - 1] = moved;
    to->slots[to->used++] = expert; /* stays last, for just_took */
    to->load += by_expert[moved].load_per_copy;
    return (int)(from - bins);
}

static void pack(const share *by_weight, const share *by_expert, int experts, bin *bins, int ranks,
                 int capacity)
{
    for (const share *next = by_weight; next < by_weight + experts; next++) {
        for (int copy = 0; copy < next->copies; copy++) {
            int rank = lightest(bins, ranks, capacity, next->expert);
            if (rank < 0)
                rank = make_room(bins, ranks, capacity, next->expert, by_expert);
            bins[rank].slots[bins[rank].used++] = next->expert;
            bins[rank].load += next->load_per_copy;
        }
    }
}

bool ub_place_balanced(const uint64_t *load, int experts, int ranks, int slots_per_rank,
                       int32_t *slot_expert)
{
    share *by_expert = calloc((size_t)experts, sizeof *by_expert);
    share *by_weight = calloc((size_t)experts, sizeof *by_weight);
    bin *bins = malloc((size_t)ranks * sizeof *bins);
    bool ok = by_expert && by_weight && bins;
    if (ok) {
        int usable = usable_slots(experts, slots_per_rank);
        replicate(load, experts, ranks, ranks * usable - experts, by_expert);
        for (int expert = 0; expert < experts; expert++)
            by_weight[expert] = by_expert[expert];
        qsort(by_weight, (size_t)experts, sizeof *by_weight, heavier_first);

        for (int rank = 0; rank < ranks; rank++) {
            bins[rank] = (bin){.slots = slot_expert + (size_t)rank * slots_per_rank};
            for (int slot = usable; slot < slots_per_rank; slot++)
                bins[rank].slots[slot] = -1;
        }
        pack(by_weight, by_expert, experts, bins, ranks, usable);
        for (int rank = 0; rank < ranks; rank++)
            qsort(bins[rank].slots, (size_t)usable, sizeof *slot_expert, lower_id_first);
    }
    free(by_expert);
    free(by_weight);
    free(bins);
    return ok;
}
