/* The `flow` model: each transfer is a SimGrid communication.
 *
 * SimGrid's clock moves only to the start of a transfer or to an event of its own, never to the
 * caller's time. So how often the caller looks changes neither the cost nor the result. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "simmodel/network.h"
#include "simmodel/network_model.h"
#include "simmodel/routes.h"
#include "support/event_queue.h"

typedef struct {
    int64_t alone_ps; /* when it would arrive if nothing else were under way */
    uint32_t bytes, ticket;
    uint16_t from, to;
    bool is_admitted; /* by its sender's limit on messages */
    uint32_t next_spare;
} flow_transfer;

typedef struct {
    ub_network network;
    const ub_fabric *fabric;
    flow_transfer *transfers;
    uint32_t capacity, spare; /* `spare` is the first unused transfer, or `capacity` */
    ub_event_queue starts;    /* of transfers, by index */
    ub_event_queue arrivals;  /* of tickets */
    int64_t clock_ps;         /* SimGrid's, rounded up */
    double event_s;           /* SimGrid's next event, or NAN if it must be asked */
} flow_network;

/* ub_network_advance has no way to fail, and SimGrid itself would abort here. */
static void need_memory(bool got)
{
    if (!got) {
        fputs("out of memory in the flow network\n", stderr);
        abort();
    }
}

static bool grow(flow_network *self)
{
    uint32_t capacity = self->capacity ? 2 * self->capacity : 256;
    flow_transfer *transfers =
        capacity > self->capacity ? realloc(self->transfers, capacity * sizeof *transfers) : NULL;
    if (!transfers)
        return false;
    for (uint32_t i = self->capacity; i < capacity; i++)
        transfers[i].next_spare = i + 1;
    self->transfers = transfers;
    self->capacity = capacity;
    return true;
}

static int64_t lone_duration_ps(const ub_fabric *fabric, const ub_message *transfer)
{
    uint16_t links[UB_MAX_HOPS];
    int length = ub_fabric_route(fabric, transfer->from, transfer->to, links);
    double bytes_per_s = INFINITY;
    for (int i = 0; i < length; i++)
        bytes_per_s = fmin(bytes_per_s, fabric->links[links[i]].bytes_per_s);
    int64_t wire_ps = ub_round_up_ps(transfer->bytes * 1e12 / bytes_per_s);
    return ub_route_latency_ps(fabric, links, length) +
           (wire_ps > transfer->lag_ps ? wire_ps : transfer->lag_ps);
}

static bool flow_send(ub_network *network, const ub_message *transfer)
{
    flow_network *self = (flow_network *)network;
    int64_t alone_ps = transfer->start_ps + lone_duration_ps(self->fabric, transfer);
    if (transfer->bytes == 0) /* It takes no share of a link, and SimGrid would never start it. */
        return ub_event_push(&self->arrivals, alone_ps, transfer->ticket);
    if (self->spare == self->capacity && !grow(self))
        return false;
    if (!ub_event_push(&self->starts, transfer->start_ps, self->spare))
        return false;
    flow_transfer *booked = &self->transfers[self->spare];
    self->spare = booked->next_spare;
    *booked = (flow_transfer){alone_ps,
                              transfer->bytes,
                              transfer->ticket,
                              (uint16_t)transfer->from,
                              (uint16_t)transfer->to,
                              false,
                              0};
    return true;
}

static void transfer_ended(void *context, uint32_t index)
{
    flow_network *self = context;
    flow_transfer *ended = &self->transfers[index];
    /* SimGrid merges events within its precision, which can end a transfer just too soon. */
    int64_t arrival_ps = self->clock_ps > ended->alone_ps ? self->clock_ps : ended->alone_ps;
    need_memory(ub_event_push(&self->arrivals, arrival_ps, ended->ticket));
    ended->next_spare = self->spare;
    self->spare = index;
}

static void step(flow_network *self, double time_s, int64_t time_ps)
{
    self->clock_ps = time_ps;
    ub_engine_step(time_s, transfer_ended, self);
    self->event_s = NAN;
}

static int64_t first_ps(const ub_event_queue *queue)
{
    return queue->count ? queue->events[0].time_ps : UB_NEVER_PS;
}

/* All at once, so that the solver runs once for them. */
static void start_transfers(flow_network *self, int64_t start_ps)
{
    step(self, (double)start_ps / 1e12, start_ps);
    while (first_ps(&self->starts) == start_ps) {
        uint32_t index = ub_event_pop(&self->starts).subject;
        flow_transfer *due = &self->transfers[index];
        int tier = ub_system_hop_class(&self->fabric->system, due->from, due->to) - 1;
        int64_t admitted_ps = due->is_admitted
                                  ? start_ps
                                  : ub_admit_message(&self->network, tier, due->from, start_ps);
        due->is_admitted = true;
        need_memory(admitted_ps > start_ps ? ub_event_push(&self->starts, admitted_ps, index)
                                           : ub_engine_send(due->from, due->to, due->bytes, index));
    }
}

static int64_t next_event_ps(flow_network *self)
{
    if (isnan(self->event_s))
        self->event_s = ub_engine_next_event_s();
    if (isinf(self->event_s))
        return UB_NEVER_PS;
    /* The solver's sums drift, and a thousandth of a tick must not round up to a whole one. */
    int64_t event_ps = ub_round_up_ps(fmax(0, self->event_s * 1e12 - 1e-3));
    return event_ps > self->clock_ps ? event_ps : self->clock_ps;
}

static int64_t earlier(int64_t a_ps, int64_t b_ps)
{
    return a_ps < b_ps ? a_ps : b_ps;
}

static bool flow_advance(ub_network *network, int64_t until_ps, int64_t *arrival_ps,
                         uint32_t *ticket)
{
    flow_network *self = (flow_network *)network;
    for (;;) {
        int64_t done_ps = first_ps(&self->arrivals), start_ps = first_ps(&self->starts);
        int64_t event_ps = next_event_ps(self);
        /* A start can have no effect within its own tick. Holding it until that tick has passed
         * lets others join it. */
        int64_t after_start_ps = start_ps == UB_NEVER_PS ? UB_NEVER_PS : start_ps + 1;
        int64_t next_ps = earlier(earlier(done_ps, event_ps), after_start_ps);
        if (next_ps > until_ps || next_ps == UB_NEVER_PS) {
            network->idle_until_ps = next_ps;
            return false;
        }
        if (next_ps == after_start_ps) {
            start_transfers(self, start_ps);
        } else if (next_ps == done_ps) {
            *arrival_ps = done_ps;
            *ticket = ub_event_pop(&self->arrivals).subject;
            return true;
        } else {
            step(self, self->event_s, event_ps);
        }
    }
}

static void flow_destroy(ub_network *network)
{
    flow_network *self = (flow_network *)network;
    ub_event_queue_free(&self->starts);
    ub_event_queue_free(&self->arrivals);
    free(self->transfers);
    free(self);
}

ub_network *ub_flow_create(const ub_fabric *fabric, ub_error *error)
{
    if (!ub_engine_start(&fabric->system, fabric->ranks, error))
        return NULL;
    flow_network *self = calloc(1, sizeof *self);
    if (!self) {
        ub_error_set(error, UB_FAILED, "out of memory for the network");
        return NULL;
    }
    self->network = (ub_network){.idle_until_ps = UB_NEVER_PS,
                                 .send = flow_send,
                                 .advance = flow_advance,
                                 .destroy = flow_destroy};
    self->fabric = fabric;
    self->event_s = INFINITY;
    return &self->network;
}
