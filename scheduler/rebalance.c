/*   1. Forecast the next period: the recent counts, shrunk towards all counts by as much of their
 *      difference as chance explains.
 *   2. Give the spare slots to the hottest experts, and then relieve the busiest rank, a move at a
 * time.
 *   3. Stop at the move after which the saving most exceeds the copying. Keep the old placement
 *      unless that saving is beyond the forecast's own noise.
 *
 * Tests of chance compare squares, as the library does not link libm. */
#include "scheduler/rebalance.h"

#include <string.h>

#include "scheduler/replicas.h"

/* In standard deviations. */
static const double beyond_chance = 3;

/* Of the busiest rank's rows. Real counts vary more than independent ones, so a long period would
 * make any difference look real. */
static const double least_saving = 0.02;

typedef struct {
    const ub_traffic *traffic;
    int slots;
    double *forecast; /* [experts], in rows */
    double noise;     /* the variance of a forecast, over that forecast */
    int32_t *slot_expert;
    ub_replicas replicas;
    double *loads;  /* [ranks] */
    int32_t *tally; /* [experts] */
} search;

static double sum_of(const uint64_t *rows, int experts)
{
    double sum = 0;
    for (int expert = 0; rows && expert < experts; expert++)
        sum += (double)rows[expert];
    return sum;
}

/* ---- 1. forecast ---- */

static double pooled_rows(const ub_traffic *traffic, int expert, double recent_share)
{
    return recent_share * ((double)traffic->recent_rows[expert] +
                           (traffic->earlier_rows ? (double)traffic->earlier_rows[expert] : 0));
}

/* The share of the difference between recent and earlier counts that is drift, by Pearson's test.
 */
static double drift_share(const ub_traffic *traffic, double recent_share)
{
    double chi_squared = 0, freedom = -1;
    for (int expert = 0; recent_share < 1 && expert < traffic->experts; expert++) {
        double due = pooled_rows(traffic, expert, recent_share);
        double off = (double)traffic->recent_rows[expert] - due;
        chi_squared += due > 0 ? off * off / (due * (1 - recent_share)) : 0;
        freedom += due > 0;
    }
    double excess = chi_squared - freedom;
    return chi_squared > 0 && excess > 0 &&
                   excess * excess > beyond_chance * beyond_chance * 2 * freedom
               ? excess / chi_squared
               : 0;
}

static void forecast(search *self, double recent)
{
    const ub_traffic *traffic = self->traffic;
    double recent_share = recent / (recent + sum_of(traffic->earlier_rows, traffic->experts));
    double drift = drift_share(traffic, recent_share);
    for (int expert = 0; expert < traffic->experts; expert++)
        self->forecast[expert] = drift * (double)traffic->recent_rows[expert] +
                                 (1 - drift) * pooled_rows(traffic, expert, recent_share);
    self->noise = drift * drift + (1 - drift * drift) * recent_share;
}

static bool is_beyond(const search *self, double deviations, double rows, double load)
{
    return rows > 0 && rows * rows > deviations * deviations * self->noise * load;
}

/* ---- 2. moves ---- */

static int rank_of(const search *self, int slot)
{
    return slot / self->traffic->slots_per_rank;
}

/* Its rows stay on their own rank if that has a copy, which no load shows. */
static bool is_shared(const search *self, int32_t expert)
{
    return self->traffic->shared_expert && expert == self->traffic->experts - 1;
}

static double rows_a_copy(const search *self, int32_t expert)
{
    return expert < 0 ? 0 : self->forecast[expert] / ub_copies_of(&self->replicas, expert);
}

/* Gives the busiest rank. */
static int weigh_ranks(search *self)
{
    int busiest = 0;
    ub_replicas_fill(&self->replicas, self->slot_expert, self->slots, self->traffic->experts);
    memset(self->loads, 0, (size_t)self->traffic->ranks * sizeof *self->loads);
    for (int slot = 0; slot < self->slots; slot++)
        self->loads[rank_of(self, slot)] += rows_a_copy(self, self->slot_expert[slot]);
    for (int rank = 0; rank < self->traffic->ranks; rank++)
        busiest = self->loads[rank] > self->loads[busiest] ? rank : busiest;
    return busiest;
}

static bool holds(const search *self, int rank, int32_t expert)
{
    for (int copy = self->replicas.first[expert]; copy < self->replicas.first[expert + 1]; copy++)
        if (rank_of(self, self->replicas.slots[copy]) == rank)
            return true;
    return false;
}

/* These add rows, and give the change in the sum of the loads' squares. */
static double add_rows(search *self, int rank, double rows)
{
    self->loads[rank] += rows;
    return (2 * self->loads[rank] - rows) * rows;
}

static double add_to_copies(search *self, int32_t expert, double rows)
{
    double change = 0;
    for (int copy = self->replicas.first[expert]; copy < self->replicas.first[expert + 1]; copy++)
        change += add_rows(self, rank_of(self, self->replicas.slots[copy]), rows);
    return change;
}

/* One more copy of `expert`, in a slot that is empty or holds a spare copy. A `sign` of -1 undoes
 * it. */
static double try_copy(search *self, int32_t expert, int slot, double sign)
{
    int32_t evicted = self->slot_expert[slot];
    double rows = self->forecast[expert] / (ub_copies_of(&self->replicas, expert) + 1);
    double change = add_to_copies(self, expert, sign * (rows - rows_a_copy(self, expert)));
    if (evicted >= 0) {
        double left = self->forecast[evicted] / (ub_copies_of(&self->replicas, evicted) - 1);
        change += add_to_copies(self, evicted, sign * (left - rows_a_copy(self, evicted)));
        rows -= left;
    }
    return change + add_rows(self, rank_of(self, slot), sign * rows);
}

/* The expert of slot `from` goes to slot `to`: as a further copy, or in exchange for that one's. */
typedef struct {
    int from, to;
    bool swaps;
    double gain; /* in the sum of squares, for each expert that is copied */
} move;

static void consider(search *self, int from, int to, move *best)
{
    int32_t expert = self->slot_expert[from], other = self->slot_expert[to];
    if (is_shared(self, expert) || is_shared(self, other))
        return;
    if (other < 0 || ub_copies_of(&self->replicas, other) > 1) {
        double gain = -try_copy(self, expert, to, 1);
        try_copy(self, expert, to, -1);
        *best = gain > best->gain ? (move){from, to, false, gain} : *best;
    }
    double rows = rows_a_copy(self, expert) - rows_a_copy(self, other);
    double gain = rows * (self->loads[rank_of(self, from)] - self->loads[rank_of(self, to)] - rows);
    if (gain > best->gain && (other < 0 || !holds(self, rank_of(self, from), other)))
        *best = (move){from, to, true, gain};
}

/* Gives the expert with the most rows a copy one more, in place of a copy that is clearly less
 * needed. A forecast errs most on the hottest experts, and copies spread that error. */
static bool replicate(search *self)
{
    int32_t hottest = 0;
    for (int expert = 1; expert < self->traffic->experts && !is_shared(self, expert); expert++)
        hottest = rows_a_copy(self, expert) > rows_a_copy(self, hottest) ? expert : hottest;
    double rows = rows_a_copy(self, hottest);
    move best = {.to = -1};
    for (int to = 0; to < self->slots; to++) {
        int32_t other = self->slot_expert[to];
        int left = other < 0 ? 1 : ub_copies_of(&self->replicas, other) - 1;
        if (left == 0 || is_shared(self, other) || holds(self, rank_of(self, to), hottest) ||
            !is_beyond(self, 1, rows - (other < 0 ? 0 : self->forecast[other] / left), rows))
            continue;
        double gain = -try_copy(self, hottest, to, 1);
        try_copy(self, hottest, to, -1);
        best = best.to < 0 || gain > best.gain ? (move){.to = to, .gain = gain} : best;
    }
    if (best.to >= 0)
        self->slot_expert[best.to] = hottest;
    return best.to >= 0;
}

/* False if no move gains more than rounding. */
static bool relieve(search *self, int rank)
{
    int each = self->traffic->slots_per_rank;
    move best = {.from = -1, .gain = 1e-9 * self->loads[rank] * self->loads[rank]};
    for (int from = rank * each; from < (rank + 1) * each; from++)
        for (int to = 0; to < self->slots && self->slot_expert[from] >= 0; to++)
            if (!holds(self, rank_of(self, to), self->slot_expert[from]))
                consider(self, from, to, &best);
    if (best.from < 0)
        return false;
    int32_t other = self->slot_expert[best.to];
    self->slot_expert[best.to] = self->slot_expert[best.from];
    if (best.swaps)
        self->slot_expert[best.from] = other;
    return true;
}

/* ---- 3. what it is worth ---- */

/* Ranks copy at once, so it takes as long as the most that one receives, or that the old holders
 * of one expert each send. */
static int copies_in_turn(const search *self, int *moves)
{
    const ub_traffic *traffic = self->traffic;
    int most = 0;
    *moves = 0;
    ub_count_copies(traffic->slot_expert, self->slots, traffic->experts, self->tally);
    for (int expert = 0; expert < traffic->experts; expert++) {
        int fresh = 0;
        for (int at = self->replicas.first[expert]; at < self->replicas.first[expert + 1]; at++)
            fresh += traffic->slot_expert[self->replicas.slots[at]] != expert;
        /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): every expert had a slot. */
        int sent = (fresh + self->tally[expert] - 1) / self->tally[expert];
        most = sent > most ? sent : most;
        *moves += fresh;
    }
    for (int slot = 0, received = 0; slot < self->slots; slot++) {
        received = slot % traffic->slots_per_rank ? received : 0;
        received +=
            self->slot_expert[slot] >= 0 && self->slot_expert[slot] != traffic->slot_expert[slot];
        most = received > most ? received : most;
    }
    return most;
}

static void improve(search *self, double mean, int32_t *best, ub_rebalancing *outcome)
{
    const ub_traffic *traffic = self->traffic;
    int busiest = weigh_ranks(self);
    double before = self->loads[busiest];
    outcome->imbalance_before = outcome->imbalance_after = before / mean;
    bool replicates = true;
    for (int tries = 0; tries < 3 * self->slots; tries++) {
        replicates = replicates && replicate(self);
        /* To come nearer to the mean than the noise would only fit the noise. */
        if (!replicates &&
            !(is_beyond(self, 1, self->loads[busiest] - mean, mean) && relieve(self, busiest)))
            return;
        busiest = weigh_ranks(self);
        double saved = before - self->loads[busiest];
        ub_rebalancing tried = {.imbalance_before = before / mean,
                                .imbalance_after = self->loads[busiest] / mean,
                                .saving_ns = saved * traffic->row_ns};
        tried.copying_ns = copies_in_turn(self, &tried.moves) * traffic->move_ns;
        if (is_beyond(self, beyond_chance, saved, before) && saved > least_saving * before &&
            tried.saving_ns - tried.copying_ns > outcome->saving_ns - outcome->copying_ns) {
            *outcome = tried;
            memcpy(best, self->slot_expert, (size_t)self->slots * sizeof *best);
        }
    }
}

/* There are no more ranks or experts than slots. */
size_t ub_rebalance_bytes(size_t slots)
{
    return 2 * slots * sizeof(double) + (5 * slots + 1) * sizeof(int32_t);
}

void ub_rebalance(const ub_traffic *traffic, int32_t *slot_expert, ub_rebalancing *outcome)
{
    size_t slots = (size_t)traffic->ranks * (size_t)traffic->slots_per_rank;
    size_t bytes = slots * sizeof *slot_expert;
    double *reals = memset(traffic->scratch, 0, ub_rebalance_bytes(slots));
    int32_t *best = (int32_t *)(reals + 2 * slots);
    search self = {.traffic = traffic,
                   .slots = (int)slots,
                   .forecast = reals,
                   .loads = reals + slots,
                   .slot_expert = best + slots,
                   .tally = best + 2 * slots,
                   .replicas = {.slots = best + 3 * slots, .first = best + 4 * slots}};
    double recent = sum_of(traffic->recent_rows, traffic->experts);
    memcpy(self.slot_expert, traffic->slot_expert, bytes);
    memcpy(best, traffic->slot_expert, bytes);
    *outcome = (ub_rebalancing){.imbalance_before = 1, .imbalance_after = 1};
    if (recent > 0) {
        forecast(&self, recent);
        improve(&self, recent / traffic->ranks, best, outcome);
    }
    memcpy(slot_expert, best, bytes);
}
