/* Takes the trace's batches in order. It places the experts from the past alone, and counts what
 * each rank would get. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backends/sim/sim.h"
#include "experiments/balance/copying.h"
#include "experiments/plan/defaults.h"
#include "experiments/plan/layer.h"
#include "scheduler/placement.h"
#include "scheduler/placement/policies.h"
#include "scheduler/rebalance.h"

typedef struct {
    ub_balance *balance;
    ub_copier copier;
    size_t slots, experts, picks;
    double row_ns, move_ns;
    const uint8_t *hop_classes;
    uint64_t *recent, *earlier; /* [layer][expert] */
    int32_t *placements;        /* [layer][UB_PLACING_KINDS][slots] */
    /* Room for one batch. */
    int32_t *ids, *placed, *before;
    uint64_t *counts;
    uint32_t *slot_rows;
    void *scratch; /* for ub_rebalance */
    int64_t cases; /* judged so far */
    int sampled;
} walk;

static int32_t *placement_of(const walk *self, int layer, int placing)
{
    return self->placements + ((size_t)layer * UB_PLACING_KINDS + (size_t)placing) * self->slots;
}

static uint64_t *of_layer(const walk *self, uint64_t *counts, int layer)
{
    return counts + (size_t)layer * self->experts;
}

/* Leaves its ids and counts in the walk, and adds the counts to `total`. */
static bool read_batch(walk *self, int layer, int batch, uint64_t *total, ub_error *error)
{
    const ub_workload *workload = &self->balance->workload;
    if (!ub_workload_batch(workload, workload->layers[layer], batch, self->ids, error))
        return false;
    memset(self->counts, 0, self->experts * sizeof *self->counts);
    for (const int32_t *picks = self->ids; picks < self->ids + self->picks; picks += workload->topk)
        for (int k = 0; k < workload->topk; k++)
            if (ub_pick_travels(picks, k))
                self->counts[picks[k]]++;
    for (size_t expert = 0; expert < self->experts; expert++)
        total[expert] += self->counts[expert];
    return true;
}

/* ---- placing ---- */

static int slots_used(const walk *self, int placing)
{
    const ub_deployment *what = &self->balance->what;
    return ub_is_lean(placing) ? ub_slots_for(what->served, what->ranks, 0) : what->slots_per_rank;
}

/* Policies work on `placed`, which has only the slots that their placing uses. */
static void load_placed(const walk *self, int layer, int placing)
{
    size_t all = (size_t)self->balance->what.slots_per_rank,
           used = (size_t)slots_used(self, placing);
    for (size_t slot = 0; slot < self->slots; slot++)
        if (slot % all < used)
            self->placed[slot / all * used + slot % all] = placement_of(self, layer, placing)[slot];
}

static void store_placed(const walk *self, int layer, int placing)
{
    size_t all = (size_t)self->balance->what.slots_per_rank,
           used = (size_t)slots_used(self, placing);
    for (size_t slot = 0; slot < self->slots; slot++)
        placement_of(self, layer, placing)[slot] =
            slot % all < used ? self->placed[slot / all * used + slot % all] : -1;
}

static bool place_by_eplb(const walk *self, uint64_t *load, int placing)
{
    return ub_place_eplb(&(ub_demand){(int)self->experts, self->balance->what.ranks, load, NULL},
                         slots_used(self, placing), self->placed);
}

static void place_in_order(const walk *self, int32_t *slot_expert)
{
    size_t ranks = (size_t)self->balance->what.ranks, each = self->slots / ranks;
    for (size_t slot = 0; slot < self->slots; slot++) {
        size_t rank = slot / each, expert = rank * self->experts / ranks + slot % each;
        slot_expert[slot] = expert < (rank + 1) * self->experts / ranks ? (int32_t)expert : -1;
    }
}

/* The first half's last window is then the recent one. */
static bool fit_first_half(walk *self, int layer, ub_error *error)
{
    const ub_balance *balance = self->balance;
    uint64_t *recent = of_layer(self, self->recent, layer);
    uint64_t *earlier = of_layer(self, self->earlier, layer);
    for (int batch = 0, end = balance->windows->first_batch; batch < end; batch++)
        if (!read_batch(self, layer, batch,
                        batch < end - balance->window_batches ? earlier : recent, error))
            return false;
    for (size_t expert = 0; expert < self->experts; expert++)
        self->counts[expert] = recent[expert] + earlier[expert];
    place_in_order(self, placement_of(self, layer, UB_IN_ORDER));
    for (int placing = UB_STATIC; placing < UB_KNOWING; placing++) {
        if (!place_by_eplb(self, self->counts, placing))
            return ub_failed(error, "out of memory");
        store_placed(self, layer, placing);
    }
    return true;
}

static bool place_again(walk *self, int layer, int placing)
{
    int32_t *placement = placement_of(self, layer, placing);
    ub_traffic traffic = {.ranks = self->balance->what.ranks,
                          .slots_per_rank = slots_used(self, placing),
                          .experts = (int)self->experts,
                          .slot_expert = self->placed,
                          .recent_rows = of_layer(self, self->recent, layer),
                          .earlier_rows = of_layer(self, self->earlier, layer),
                          .row_ns = self->row_ns,
                          .move_ns = self->move_ns,
                          .scratch = self->scratch};
    load_placed(self, layer, placing);
    if (placing != UB_PERIODIC)
        ub_rebalance(&traffic, self->placed, &(ub_rebalancing){0});
    else if (!place_by_eplb(self, of_layer(self, self->recent, layer), placing))
        return false;
    memcpy(self->before, placement, self->slots * sizeof *placement);
    store_placed(self, layer, placing);
    ub_copier_add(&self->copier, self->before, placement);
    return true;
}

static bool open_window(walk *self, ub_balance_window *window, ub_error *error)
{
    int layers = self->balance->workload.layer_count;
    for (int placing = UB_PERIODIC; placing < UB_KNOWING; placing++) {
        for (int layer = 0; layer < layers; layer++)
            if (!place_again(self, layer, placing))
                return ub_failed(error, "out of memory");
        if (!ub_copier_run(&self->copier, window->copying + placing, error))
            return false;
    }
    for (size_t i = 0; i < (size_t)layers * self->experts; i++) {
        self->earlier[i] += self->recent[i];
        self->recent[i] = 0;
    }
    return true;
}

/* ---- judging ---- */

/* Adds one batch to a score, with a weight. Gives its busiest rank's rows. */
static double add_batch(const walk *self, double weight, ub_balance_score *score)
{
    const ub_deployment *what = &self->balance->what;
    double all = 0, busiest = 0, busiest_us = 0;
    for (int rank = 0; rank < what->ranks; rank++) {
        const uint32_t *slot_rows = self->slot_rows + (size_t)rank * (size_t)what->slots_per_rank;
        double rows = 0, us = ub_rank_experts_us(what, slot_rows);
        for (int slot = 0; slot < what->slots_per_rank; slot++)
            rows += slot_rows[slot];
        all += rows;
        busiest = fmax(busiest, rows);
        busiest_us = fmax(busiest_us, us);
        score->layer.mean_us += weight * us / what->ranks;
    }
    score->imbalance += weight * (all > 0 ? busiest * what->ranks / all : 1);
    score->busiest_rows += weight * busiest;
    score->layer.busiest_us += weight * busiest_us;
    return busiest;
}

static void *copy_of(const void *memory, size_t bytes)
{
    void *made = malloc(bytes);
    return made ? memcpy(made, memory, bytes) : NULL;
}

/* The samples are spread over the cases by the golden ratio, so that they meet different layers. */
static ub_balance_sample *sample_if_due(walk *self)
{
    const ub_balance *balance = self->balance;
    int64_t all = (int64_t)ub_judged_batches(balance) * balance->workload.layer_count;
    int64_t first = self->sampled * all / balance->sample_count;
    int64_t span = (self->sampled + 1) * all / balance->sample_count - first;
    int64_t due = first + (int64_t)(fmod(0.618034 * (self->sampled + 1), 1) * (double)span);
    return self->cases++ == due && self->sampled < balance->sample_count
               ? balance->samples + self->sampled++
               : NULL;
}

static bool judge(walk *self, ub_balance_window *window, int layer, int batch, ub_error *error)
{
    const ub_balance *balance = self->balance;
    const ub_deployment *what = &balance->what;
    if (!read_batch(self, layer, batch, of_layer(self, self->recent, layer), error))
        return false;
    bool ok = true;
    for (int placing = UB_KNOWING; ok && placing <= UB_KNOWING_LEAN; placing++) {
        ok = ub_place_balanced(self->counts, (int)self->experts, what->ranks,
                               slots_used(self, placing), self->placed);
        store_placed(self, layer, placing);
    }
    ub_balance_sample *sample = sample_if_due(self);
    for (int i = 0; ok && i < UB_BALANCINGS; i++) {
        ub_deployment under = *what;
        under.replicas = ub_balancings[i].rule;
        ub_placed_batch placed = ub_placed_batch_of(
            &under, placement_of(self, layer, ub_balancings[i].placing), self->ids);
        placed.hop_classes = self->hop_classes;
        ok = ub_count_slot_rows(&placed, self->slot_rows);
        double rows = add_batch(self, 1.0 / window->batches / balance->workload.layer_count,
                                window->scores + i);
        if (sample)
            sample->busiest_rows[i] = rows;
    }
    if (ok && sample) {
        sample->ids = copy_of(self->ids, self->picks * sizeof *self->ids);
        sample->placements = copy_of(placement_of(self, layer, 0),
                                     UB_PLACING_KINDS * self->slots * sizeof *self->placements);
        ok = sample->ids && sample->placements;
    }
    return ok || ub_failed(error, "out of memory");
}

/* ---- the whole ---- */

/* What one row more costs the busiest rank: its products, and its way there and back in 16 bits.
 * A window's row comes again in every step that the window stands for. */
static double row_ns_of(const walk *self)
{
    const ub_balance *balance = self->balance;
    const ub_deployment *what = &balance->what;
    double rows = (double)what->batch * balance->workload.topk;
    double products_ns = 1e3 * (ub_experts_us(what, what->slots_per_rank, rows + 1) -
                                ub_experts_us(what, what->slots_per_rank, rows));
    double wire_ns = 4.0 * balance->workload.hidden * self->move_ns / self->copier.expert_bytes;
    return (products_ns + wire_ns) * balance->interval / balance->window_batches;
}

static bool take_walk(walk *self, ub_error *error)
{
    ub_balance *balance = self->balance;
    int layers = balance->workload.layer_count;
    if (!ub_copier_open(&self->copier, &balance->what, error) ||
        !ub_copier_time_one(&self->copier, &self->move_ns, error))
        return false;
    self->row_ns = row_ns_of(self);
    for (int layer = 0; layer < layers; layer++)
        if (!fit_first_half(self, layer, error))
            return false;
    for (int i = 0; i < balance->window_count; i++) {
        ub_balance_window *window = balance->windows + i;
        if (!open_window(self, window, error))
            return false;
        for (int batch = 0; batch < window->batches; batch++)
            for (int layer = 0; layer < layers; layer++)
                if (!judge(self, window, layer, window->first_batch + batch, error))
                    return false;
    }
    return true;
}

bool ub_balance_walk(ub_balance *balance, ub_error *error)
{
    const ub_workload *workload = &balance->workload;
    size_t layers = (size_t)workload->layer_count, slots = ub_balance_slots(balance);
    size_t experts = (size_t)workload->experts;
    size_t picks = (size_t)workload->ranks * (size_t)workload->tokens * (size_t)workload->topk;
    uint64_t *counts = calloc((2 * layers + 1) * experts, sizeof *counts);
    int32_t *numbers = calloc(picks + (3 + layers * UB_PLACING_KINDS) * slots, sizeof *numbers);
    uint8_t *hop_classes = calloc((size_t)workload->ranks, (size_t)workload->ranks);
    void *scratch = malloc(ub_rebalance_bytes(slots));
    bool ok = (counts && numbers && hop_classes && scratch) || ub_failed(error, "out of memory");
    if (ok) {
        walk self = {
            .balance = balance,
            .slots = slots,
            .experts = experts,
            .picks = picks,
            .hop_classes =
                ub_sim_topology(&balance->site.system, workload->ranks, hop_classes).hop_classes,
            .scratch = scratch,
            .counts = counts,
            .recent = counts + experts,
            .earlier = counts + (1 + layers) * experts,
            .ids = numbers,
            .placed = numbers + picks,
            .slot_rows = (uint32_t *)numbers + picks + slots,
            .before = numbers + picks + 2 * slots,
            .placements = numbers + picks + 3 * slots};
        ok = take_walk(&self, error);
        ub_copier_close(&self.copier);
    }
    free(counts);
    free(numbers);
    free(hop_classes);
    free(scratch);
    return ok;
}
