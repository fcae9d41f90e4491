/* The `port` model: each link of a route is a cut-through FIFO.
 *
 * A link serves transfers in the order in which their heads reach it, each for bytes / rate. The
 * head moves on as soon as its service starts. The tail leaves when the service is over and it has
 * itself come in, so a fast link neither hurries a slow transfer nor is held up by one. */
#include <stdlib.h>

#include "simmodel/calendar.h"
#include "simmodel/network.h"
#include "simmodel/network_model.h"
#include "simmodel/routes.h"
#include "support/memory.h"

typedef struct {
    int64_t free_ps, latency_ps;
    double ps_per_byte;
} port;

typedef struct {
    int64_t tail_ps; /* when the tail reaches the next link */
    uint32_t bytes;
    uint32_t ticket; /* or, when it is unused, the next such one + 1 */
    uint16_t from, to;
    uint8_t tier, hop;
} port_transfer;

typedef struct {
    ub_network network;
    const ub_fabric *fabric;
    ub_mapping transfers;
    uint32_t count, first_unused; /* the second + 1 */
    ub_calendar heads;            /* of transfers: when each reaches its next link */
    ub_calendar arrivals;         /* of tickets */
    port ports[];
} port_network;

enum { FETCH_AHEAD = 8 };

static port_transfer *transfer_of(const port_network *self, uint32_t index)
{
    return (port_transfer *)self->transfers.base + index;
}

static bool port_send(ub_network *network, const ub_message *transfer)
{
    port_network *self = (port_network *)network;
    if (!self->first_unused &&
        !ub_map_grow(&self->transfers, (self->count + UINT64_C(1)) * sizeof(port_transfer)))
        return false;
    uint32_t index = self->first_unused ? self->first_unused - 1 : self->count++;
    port_transfer *booked = transfer_of(self, index);
    self->first_unused = self->first_unused ? booked->ticket : 0;
    int tier = ub_system_hop_class(&self->fabric->system, transfer->from, transfer->to) - 1;
    *booked = (port_transfer){.tail_ps = transfer->start_ps + transfer->lag_ps,
                              .bytes = transfer->bytes,
                              .ticket = transfer->ticket,
                              .from = (uint16_t)transfer->from,
                              .to = (uint16_t)transfer->to,
                              .tier = (uint8_t)tier};
    return ub_calendar_add(&self->heads, transfer->start_ps, index);
}

static int64_t later(int64_t a_ps, int64_t b_ps)
{
    return a_ps > b_ps ? a_ps : b_ps;
}

static bool cross_link(port_network *self, ub_event head)
{
    port_transfer *moving = transfer_of(self, head.subject);
    const ub_half_routes *halves = self->fabric->halves[moving->tier];
    int half = halves[moving->from].length, hop = moving->hop++;
    port *link = self->ports +
                 (hop < half ? halves[moving->from].up[hop] : halves[moving->to].down[hop - half]);
    if (hop == 0)
        head.time_ps = ub_admit_message(&self->network, moving->tier, moving->from, head.time_ps);
    int64_t start_ps = later(head.time_ps, link->free_ps);
    link->free_ps = start_ps + ub_round_up_ps(moving->bytes * link->ps_per_byte);
    moving->tail_ps = later(moving->tail_ps, link->free_ps) + link->latency_ps;
    if (moving->hop < 2 * half)
        return ub_calendar_add(&self->heads, start_ps + link->latency_ps, head.subject);
    uint32_t ticket = moving->ticket;
    moving->ticket = self->first_unused;
    self->first_unused = head.subject + 1;
    return ub_calendar_add(&self->arrivals, moving->tail_ps, ticket);
}

static bool port_advance(ub_network *network, int64_t until_ps, int64_t *arrival_ps,
                         uint32_t *ticket)
{
    port_network *self = (port_network *)network;
    while (!network->is_out_of_memory) {
        const ub_event *head = ub_calendar_first(&self->heads);
        const ub_event *arrival = ub_calendar_first(&self->arrivals);
        const ub_event *first =
            !arrival || (head && head->time_ps < arrival->time_ps) ? head : arrival;
        if (!first || first->time_ps > until_ps) {
            network->idle_until_ps = first ? first->time_ps : UB_NEVER_PS;
            break;
        }
        if (first == arrival) {
            *arrival_ps = first->time_ps;
            *ticket = ub_calendar_take(&self->arrivals, first).subject;
            return true;
        }
        const ub_event *soon = ub_calendar_ahead(&self->heads, FETCH_AHEAD);
        if (soon)
            __builtin_prefetch(transfer_of(self, soon->subject));
        network->is_out_of_memory = !cross_link(self, ub_calendar_take(&self->heads, first));
    }
    return false;
}

static void port_destroy(ub_network *network)
{
    port_network *self = (port_network *)network;
    ub_calendar_free(&self->heads);
    ub_calendar_free(&self->arrivals);
    ub_unmap(&self->transfers);
    free(self);
}

ub_network *ub_port_create(const ub_fabric *fabric, ub_error *error)
{
    port_network *self = calloc(1, sizeof *self + (size_t)fabric->link_count * sizeof(port));
    if (!self) {
        ub_error_set(error, UB_FAILED, "out of memory for the network");
        return NULL;
    }
    self->network = (ub_network){.idle_until_ps = UB_NEVER_PS,
                                 .send = port_send,
                                 .advance = port_advance,
                                 .destroy = port_destroy,
                                 .arrivals = &self->arrivals};
    self->fabric = fabric;
    for (int i = 0; i < fabric->link_count; i++)
        self->ports[i] = (port){.latency_ps = fabric->links[i].latency_ps,
                                .ps_per_byte = 1e12 / fabric->links[i].bytes_per_s};
    return &self->network;
}
