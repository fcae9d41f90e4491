#include "experiments/balance/copying.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "experiments/plan/roofline.h"
#include "simmodel/network.h"

/* Links serve transfers whole, so an expert goes in parts, as a copy engine's packets would. */
enum { PARTS = 8 };

bool ub_copier_open(ub_copier *self, const ub_deployment *what, ub_error *error)
{
    size_t ranks = (size_t)what->ranks;
    *self = (ub_copier){
        .ranks = what->ranks,
        .slots_per_rank = what->slots_per_rank,
        .expert_bytes = ub_weight_bytes(what, UB_EXPERT_WEIGHTS, false, what->served->sizes.expert),
        .copies = calloc(ranks * ranks, sizeof *self->copies),
        .sent = calloc(ranks, sizeof *self->sent),
    };
    if (!self->copies || !self->sent)
        return ub_failed(error, "out of memory");
    if (self->expert_bytes / PARTS > UINT32_MAX)
        return ub_bad_input(error, "an expert of %.0f GB is too large", self->expert_bytes / 1e9);
    self->fabric = ub_fabric_create(&what->site->system, what->ranks, error);
    return self->fabric != NULL;
}

void ub_copier_close(ub_copier *self)
{
    if (self->fabric)
        ub_fabric_destroy(self->fabric);
    free(self->copies);
    free(self->sent);
}

/* `to` itself, if it has the expert. */
static int source_for(const ub_copier *self, const int32_t *before, int32_t expert, int to)
{
    int best = -1;
    for (int slot = 0; slot < self->ranks * self->slots_per_rank && best != to; slot++) {
        int rank = slot / self->slots_per_rank;
        if (before[slot] == expert &&
            (best < 0 || rank == to || self->sent[rank] < self->sent[best]))
            best = rank;
    }
    return best;
}

void ub_copier_add(ub_copier *self, const int32_t *before, const int32_t *after)
{
    for (int slot = 0; slot < self->ranks * self->slots_per_rank; slot++) {
        int to = slot / self->slots_per_rank;
        bool is_needed = after[slot] >= 0 && after[slot] != before[slot];
        for (int earlier = to * self->slots_per_rank; earlier < slot; earlier++)
            is_needed &= after[earlier] != after[slot];
        int from = is_needed ? source_for(self, before, after[slot], to) : to;
        if (from == to)
            continue;
        self->copies[(size_t)from * (size_t)self->ranks + (size_t)to]++;
        self->sent[from]++;
    }
}

/* Each rank takes its peers in turn, from the next one on. */
static bool send_all(ub_copier *self, ub_network *network, ub_copying *copying)
{
    uint32_t bytes = (uint32_t)ceil(self->expert_bytes / PARTS);
    bool ok = true;
    for (bool has_more = true; has_more;) {
        has_more = false;
        for (int step = 1; step < self->ranks; step++)
            for (int from = 0; from < self->ranks; from++) {
                int to = (from + step) % self->ranks;
                uint32_t *left = self->copies + (size_t)from * (size_t)self->ranks + to;
                if (*left == 0)
                    continue;
                for (int part = 0; part < PARTS; part++)
                    ok &= ub_network_send(network,
                                          &(ub_message){.from = from, .to = to, .bytes = bytes});
                copying->experts++;
                has_more |= --*left > 0;
            }
    }
    return ok;
}

bool ub_copier_run(ub_copier *self, ub_copying *copying, ub_error *error)
{
    ub_network *network = ub_network_create(self->fabric, UB_NETWORK_PORT, error);
    if (!network)
        return false;
    *copying = (ub_copying){0};
    bool ok = send_all(self, network, copying);
    int64_t arrival_ps;
    uint32_t ticket;
    while (ok && ub_network_advance(network, UB_NEVER_PS, &arrival_ps, &ticket))
        copying->us = (double)arrival_ps / 1e6;
    copying->bytes = copying->experts * self->expert_bytes;
    ok = ok && !ub_network_is_out_of_memory(network);
    ub_network_destroy(network);
    memset(self->sent, 0, (size_t)self->ranks * sizeof *self->sent);
    return ok || ub_failed(error, "out of memory");
}

bool ub_copier_time_one(ub_copier *self, double *ns, ub_error *error)
{
    ub_copying copying = {0};
    self->copies[self->ranks - 1] = self->ranks > 1;
    bool ok = ub_copier_run(self, &copying, error);
    *ns = 1e3 * copying.us;
    return ok;
}
