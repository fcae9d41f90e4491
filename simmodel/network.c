#include "simmodel/network.h"

#include <stdlib.h>

#include "simmodel/network_model.h"
#include "simmodel/routes.h"

ub_network *ub_network_create(const ub_fabric *fabric, ub_network_model model, ub_error *error)
{
    ub_network *network =
        model == UB_NETWORK_FLOW ? ub_flow_create(fabric, error) : ub_port_create(fabric, error);
    if (!network)
        return NULL;
    for (int tier = 0; tier < fabric->system.tier_count; tier++)
        network->message_ps[tier] = ub_round_up_ps(1e3 * fabric->system.tiers[tier].message_ns);
    network->next_message_ps = calloc((size_t)fabric->ranks * UB_MAX_TIERS, sizeof(int64_t));
    if (network->next_message_ps)
        return network;
    ub_network_destroy(network);
    ub_error_set(error, UB_FAILED, "out of memory for the network");
    return NULL;
}

void ub_network_destroy(ub_network *network)
{
    if (!network)
        return;
    free(network->next_message_ps);
    network->destroy(network);
}

bool ub_network_send(ub_network *network, const ub_message *transfer)
{
    if (transfer->start_ps < network->idle_until_ps)
        network->idle_until_ps = transfer->start_ps;
    return network->send(network, transfer);
}

bool ub_network_advance(ub_network *network, int64_t until_ps, int64_t *arrival_ps,
                        uint32_t *ticket)
{
    return until_ps >= network->idle_until_ps &&
           network->advance(network, until_ps, arrival_ps, ticket);
}

const ub_calendar *ub_network_arrivals(const ub_network *network)
{
    static ub_calendar none;
    return network->arrivals ? network->arrivals : &none;
}

bool ub_network_is_out_of_memory(const ub_network *network)
{
    return network->is_out_of_memory;
}
