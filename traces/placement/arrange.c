/* Uses the hop classes. Where sources are alike, no placement shortens the mean route, and what is
 * left to gain is equal traffic into each group. Where they differ, experts move to their users. */
#include <math.h>
#include <stdlib.h>

#include "traces/placement/packing.h"

enum { MOST_STEPS = 1 << 22 };

/* How far above chance a difference between sources must be: Pearson's statistic over its degrees
 * of freedom, which is about 1 for sources that are alike. */
#define LEAST_CONTRAST 2.0

static int groups_in(const ub_grouping *grouping, int ranks)
{
    return (ranks + grouping->ranks - 1) / grouping->ranks;
}

/* Swaps rank `a` with the rank, within its `outer` ranks, that best evens out their groups. */
static bool even_rank(ub_packing *p, const ub_grouping *grouping, int outer, double *sums, int a)
{
    int first = a - a % outer, mine = a / grouping->ranks, best = -1;
    double my_size = ub_group_size(grouping, mine, p->ranks);
    double least = -sums[mine] * sums[mine] * UB_LOAD_ROUNDING;
    for (int b = first; b < first + outer && b < p->ranks; b++) {
        int theirs = b / grouping->ranks;
        double gain = p->rank_load[b] - p->rank_load[a];
        double cost = gain * (2 * sums[mine] + gain) / my_size -
                      gain * (2 * sums[theirs] - gain) / ub_group_size(grouping, theirs, p->ranks);
        if (theirs != mine && cost < least) {
            least = cost;
            best = b;
        }
    }
    if (best < 0)
        return false;
    sums[mine] += p->rank_load[best] - p->rank_load[a];
    sums[best / grouping->ranks] -= p->rank_load[best] - p->rank_load[a];
    ub_packing_swap_ranks(p, a, best);
    return true;
}

/* Outermost first, and then within each group, so that no step undoes an earlier one. */
static bool even_groups(ub_packing *p, const ub_hops *hops)
{
    for (int level = hops->count - 1, outer = p->ranks; level > 0; level--) {
        const ub_grouping *grouping = &hops->groupings[level];
        double *sums = calloc((size_t)groups_in(grouping, p->ranks), sizeof *sums);
        if (!sums)
            return false;
        for (int rank = 0; rank < p->ranks; rank++)
            sums[rank / grouping->ranks] += p->rank_load[rank];
        for (int turn = 0, idle = 0; idle < p->ranks && turn < MOST_STEPS / outer; turn++)
            idle = even_rank(p, grouping, outer, sums, turn % p->ranks) ? 0 : idle + 1;
        free(sums);
        outer = grouping->ranks;
    }
    return true;
}

/* sent[groups][experts] */
static bool sources_differ(const ub_demand *demand, const double *sent, int groups)
{
    double total = ub_demand_total(demand), statistic = 0, cells = 0;
    for (int group = 0; group < groups; group++, sent += demand->experts) {
        double rows = 0;
        for (int expert = 0; expert < demand->experts; expert++)
            rows += sent[expert];
        for (int expert = 0; rows > 0 && expert < demand->experts; expert++) {
            double expected = rows * (double)demand->load[expert] / total;
            if (expected > 0) {
                statistic += pow(sent[expert] - expected, 2) / expected;
                cells += 1 - rows / total;
            }
        }
    }
    return cells > 0 && statistic > LEAST_CONTRAST * cells;
}

/* Adds to saved_ns[ranks][experts] the latency that a copy on a rank saves within one grouping. */
static bool add_savings(const ub_packing *p, const ub_grouping *grouping, double *saved_ns)
{
    size_t experts = (size_t)p->demand->experts;
    int groups = groups_in(grouping, p->ranks);
    double *sent = calloc(groups * experts, sizeof *sent);
    if (!sent)
        return false;
    for (int rank = 0; rank < p->ranks; rank++)
        for (size_t e = 0; e < experts; e++)
            sent[rank / grouping->ranks * experts + e] += p->demand->from[rank * experts + e];
    bool counts = sources_differ(p->demand, sent, groups);
    for (int rank = 0; counts && rank < p->ranks; rank++)
        for (size_t e = 0; e < experts; e++)
            saved_ns[rank * experts + e] +=
                grouping->leaving_ns * sent[rank / grouping->ranks * experts + e] / p->copies[e];
    free(sent);
    return true;
}

/* What swapping the `count` slots from `a` with those from `b` saves. */
static double swap_saving(const ub_packing *p, const double *saved_ns, int a, int b, int count)
{
    const double *on_a = saved_ns + (size_t)(a / p->slots_per_rank) * p->demand->experts;
    const double *on_b = saved_ns + (size_t)(b / p->slots_per_rank) * p->demand->experts;
    double saving = 0;
    for (int i = 0; i < count; i++) {
        int e = p->slot_expert[a + i], f = p->slot_expert[b + i];
        saving += (on_b[e] - on_a[e]) + (on_a[f] - on_b[f]);
    }
    return saving;
}

/* `count` is 1 to move a slot, or slots_per_rank to move a rank, which changes no load. */
static bool move_nearer(ub_packing *p, const double *saved_ns, int a, int count, double cap)
{
    int best = -1;
    double most_ns = 1;
    for (int b = 0; b < p->slots; b += count) {
        double saving = swap_saving(p, saved_ns, a, b, count);
        if (saving > most_ns && (count > 1 || ub_packing_swap_fits(p, a, b, cap))) {
            most_ns = saving;
            best = b;
        }
    }
    if (best >= 0 && count > 1)
        ub_packing_swap_ranks(p, a / count, best / count);
    else if (best >= 0)
        ub_packing_swap(p, a, best);
    return best >= 0;
}

static bool follow_sources(ub_packing *p, const ub_hops *hops, double cap)
{
    double *saved_ns = calloc((size_t)p->ranks * p->demand->experts, sizeof *saved_ns);
    bool ok = saved_ns != NULL;
    for (int level = 0; ok && level < hops->count; level++)
        ok = add_savings(p, &hops->groupings[level], saved_ns);
    int each = p->slots_per_rank;
    for (int pass = 0, moved = ok; moved && pass <= MOST_STEPS / p->slots / p->slots; pass++) {
        moved = 0;
        for (int rank = 0; rank < p->ranks; rank++)
            moved += move_nearer(p, saved_ns, rank * each, each, cap);
        for (int slot = 0; slot < p->slots; slot++)
            moved += move_nearer(p, saved_ns, slot, 1, cap);
    }
    free(saved_ns);
    return ok;
}

bool ub_packing_arrange(ub_packing *packing, const ub_hops *hops, double cap)
{
    return even_groups(packing, hops) &&
           (!packing->demand->from || follow_sources(packing, hops, cap));
}
