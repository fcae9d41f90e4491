#include "traces/placement/packing.h"

#include <stdlib.h>
#include <string.h>

bool ub_packing_open(ub_packing *packing, const ub_demand *demand, int slots_per_rank)
{
    ub_packing *p = packing;
    *p = (ub_packing){.demand = demand,
                      .ranks = demand->ranks,
                      .slots_per_rank = slots_per_rank,
                      .slots = demand->ranks * slots_per_rank};
    p->slot_expert = calloc((size_t)p->slots, sizeof *p->slot_expert);
    p->copies = calloc((size_t)demand->experts, sizeof *p->copies);
    p->copy_load = calloc((size_t)demand->experts, sizeof *p->copy_load);
    p->rank_load = calloc((size_t)p->ranks, sizeof *p->rank_load);
    return p->slot_expert && p->copies && p->copy_load && p->rank_load;
}

void ub_packing_close(ub_packing *packing)
{
    free(packing->slot_expert);
    free(packing->copies);
    free(packing->copy_load);
    free(packing->rank_load);
}

void ub_packing_set(ub_packing *packing, const int32_t *slot_expert)
{
    memcpy(packing->slot_expert, slot_expert, packing->slots * sizeof *slot_expert);
    ub_packing_weigh(packing);
}

/* Summed afresh after each move, so that rounding cannot build up. */
static void weigh_rank(ub_packing *p, int rank)
{
    const int32_t *held = p->slot_expert + (size_t)rank * p->slots_per_rank;
    double load = 0;
    for (int i = 0; i < p->slots_per_rank; i++)
        if (held[i] >= 0)
            load += p->copy_load[held[i]];
    p->rank_load[rank] = load;
}

void ub_packing_weigh(ub_packing *packing)
{
    ub_packing *p = packing;
    memset(p->copies, 0, p->demand->experts * sizeof *p->copies);
    for (int slot = 0; slot < p->slots; slot++)
        if (p->slot_expert[slot] >= 0)
            p->copies[p->slot_expert[slot]]++;
    for (int expert = 0; expert < p->demand->experts; expert++)
        p->copy_load[expert] = (double)p->demand->load[expert] / p->copies[expert];
    for (int rank = 0; rank < p->ranks; rank++)
        weigh_rank(p, rank);
}

int ub_packing_busiest(const ub_packing *packing)
{
    int busiest = 0;
    for (int rank = 1; rank < packing->ranks; rank++)
        if (packing->rank_load[rank] > packing->rank_load[busiest])
            busiest = rank;
    return busiest;
}

double ub_packing_peak(const ub_packing *packing)
{
    return packing->rank_load[ub_packing_busiest(packing)];
}

bool ub_packing_may_take(const ub_packing *packing, int rank, int expert)
{
    const int32_t *held = packing->slot_expert + (size_t)rank * packing->slots_per_rank;
    for (int i = 0; !packing->allows_twins && i < packing->slots_per_rank; i++)
        if (held[i] == expert)
            return false;
    return true;
}

bool ub_packing_may_swap(const ub_packing *packing, int a, int b)
{
    const ub_packing *p = packing;
    return ub_packing_may_take(p, a / p->slots_per_rank, p->slot_expert[b]) &&
           ub_packing_may_take(p, b / p->slots_per_rank, p->slot_expert[a]);
}

bool ub_packing_swap_fits(const ub_packing *packing, int a, int b, double cap)
{
    const ub_packing *p = packing;
    double gain = p->copy_load[p->slot_expert[b]] - p->copy_load[p->slot_expert[a]];
    double raised = gain > 0 ? p->rank_load[a / p->slots_per_rank] + gain
                             : p->rank_load[b / p->slots_per_rank] - gain;
    return (gain == 0 || raised <= cap) && ub_packing_may_swap(p, a, b);
}

static void exchange(int32_t *a, int32_t *b, int count)
{
    for (int i = 0; i < count; i++) {
        int32_t kept = a[i];
        a[i] = b[i];
        b[i] = kept;
    }
}

void ub_packing_swap(ub_packing *packing, int a, int b)
{
    exchange(packing->slot_expert + a, packing->slot_expert + b, 1);
    weigh_rank(packing, a / packing->slots_per_rank);
    weigh_rank(packing, b / packing->slots_per_rank);
}

void ub_packing_swap_ranks(ub_packing *packing, int a, int b)
{
    size_t each = (size_t)packing->slots_per_rank;
    exchange(packing->slot_expert + a * each, packing->slot_expert + b * each, (int)each);
    weigh_rank(packing, a);
    weigh_rank(packing, b);
}
