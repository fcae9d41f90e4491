#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/placement.h"
#include "traces/placement/packing.h"

/* The share of the lowest peak found that shorter routes may cost, within the bound. */
#define SLACK 0.02

static int lower_id_first(const void *left, const void *right)
{
    return *(const int32_t *)left - *(const int32_t *)right;
}

/* Starts without twins. No stage raises a rank above the bound, so falling back on EPLB's own
 * placement is what guarantees it. */
static bool lower_peak(ub_packing *p, const int32_t *eplb, double bound, bool forbids_twins)
{
    const ub_demand *demand = p->demand;
    if (p->slots_per_rank <= demand->experts) {
        if (!ub_place_balanced(demand->load, demand->experts, p->ranks, p->slots_per_rank,
                               p->slot_expert))
            return false;
        ub_packing_weigh(p);
        if (!ub_packing_level(p, bound))
            return false;
        if (ub_packing_peak(p) <= bound * (1 + UB_LOAD_ROUNDING))
            return true;
    }
    bool has_twins = false;
    for (int slot = 0; !has_twins && slot < p->slots; slot++)
        for (int other = slot - slot % p->slots_per_rank; other < slot; other++)
            has_twins |= eplb[other] == eplb[slot];
    if (has_twins && forbids_twins)
        return true;
    p->allows_twins = has_twins;
    ub_packing_set(p, eplb);
    return ub_packing_level(p, bound);
}

static bool improve(ub_packing *p, const ub_hops *hops, const int32_t *eplb, bool forbids_twins)
{
    ub_packing_set(p, eplb);
    double bound = ub_packing_peak(p);
    if (!lower_peak(p, eplb, bound, forbids_twins))
        return false;
    double peak = ub_packing_peak(p);
    double cap = fmax(peak, fmin(bound, peak * (1 + SLACK)));
    ub_packing_even_out(p);
    return ub_packing_arrange(p, hops, cap);
}

bool ub_place_ubep(const ub_demand *demand, const ub_hops *hops, int slots_per_rank,
                   bool forbids_twins, int32_t *slot_expert)
{
    ub_packing packing;
    bool ok = ub_packing_open(&packing, demand, slots_per_rank) &&
              ub_place_eplb(demand, slots_per_rank, slot_expert) &&
              improve(&packing, hops, slot_expert, forbids_twins);
    if (ok)
        memcpy(slot_expert, packing.slot_expert, packing.slots * sizeof *slot_expert);
    for (int slot = 0; ok && slot < packing.slots; slot += slots_per_rank)
        qsort(slot_expert + slot, (size_t)slots_per_rank, sizeof *slot_expert, lower_id_first);
    ub_packing_close(&packing);
    return ok;
}
