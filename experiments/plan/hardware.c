#include "experiments/plan/hardware.h"

#include <math.h>
#include <string.h>

/* Assumed where a system describes none: a 400 Gb/s network card for each chip. */
static const double card_gb_per_s = 50;

const ub_tier *ub_unit_of(const ub_system *system)
{
    const ub_tier *tier = system->tiers;
    while (tier < system->tiers + system->tier_count - 1 && tier->ranks <= system->ranks_per_chip)
        tier++;
    return tier;
}

const ub_tier *ub_nic_of(const ub_system *system, int ranks)
{
    for (int i = 1; i < system->tier_count; i++)
        if (strcmp(system->tiers[i].name, "nic") == 0 && ranks > system->tiers[i - 1].ranks)
            return system->tiers + i;
    return NULL;
}

/* The larger groups go first, and the smaller ones fill the room that they leave. */
double ub_units_for(const ub_system *system, ub_group_set some, ub_group_set others)
{
    ub_group_set large = some.ranks >= others.ranks ? some : others;
    ub_group_set small = some.ranks >= others.ranks ? others : some;
    if (large.ranks <= 0)
        return 0;
    int unit = ub_unit_of(system)->ranks, span = (large.ranks + unit - 1) / unit;
    if (span > 1 && !ub_nic_of(system, large.ranks)) { /* on one fabric, they share their last */
        double ranks = large.count * large.ranks, spare = ceil(ranks / unit) * unit - ranks;
        if (small.ranks > unit || small.count == 0)
            return ceil((ranks + small.count * small.ranks) / unit);
        small.count = fmax(0, small.count - floor(spare / small.ranks));
        return ceil(ranks / unit) + ub_units_for(system, small, (ub_group_set){0});
    }
    int abreast = span * unit / large.ranks; /* in `span` units */
    double full = floor(large.count / abreast), rest = large.count - full * abreast;
    double units = span * (full + (rest > 0));
    if (small.count == 0)
        return units;
    double housed = full * floor((double)(span * unit - abreast * large.ranks) / small.ranks) +
                    (rest > 0 ? floor((unit - rest * large.ranks) / small.ranks) : 0);
    small.count = fmax(0, small.count - housed);
    return units + ub_units_for(system, small, (ub_group_set){0});
}

double ub_transfer_gb_per_s(const ub_system *system)
{
    const ub_tier *nic = ub_nic_of(system, system->max_ranks);
    return nic ? nic->link_gb_per_s * nic->efficiency / nic->oversubscription
               : card_gb_per_s / system->ranks_per_chip;
}
