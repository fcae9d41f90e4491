#include "simmodel/network.h"
#include "simmodel/network_model.h"

ub_network *ub_network_create(const ub_fabric *fabric, ub_network_model model, ub_error *error)
{
    return model == UB_NETWORK_FLOW ? ub_flow_create(fabric, error) : ub_port_create(fabric, error);
}

void ub_network_destroy(ub_network *network)
{
    if (network)
        network->destroy(network);
}

bool ub_network_send(ub_network *network, int64_t start_ps, int from, int to, uint32_t bytes,
                     uint32_t ticket)
{
    if (start_ps < network->idle_until_ps)
        network->idle_until_ps = start_ps;
    return network->send(network, start_ps, from, to, bytes, ticket);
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
