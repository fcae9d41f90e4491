/* What a network model provides. Each model's state begins with a ub_network. */
#ifndef UB_SIMMODEL_NETWORK_MODEL_H
#define UB_SIMMODEL_NETWORK_MODEL_H

#include "simmodel/calendar.h"
#include "simmodel/fabric.h"

typedef struct ub_network ub_network;

struct ub_network {
    /* The model has nothing to do before this time, and keeps it so. Most calls to advance end
     * with this one comparison. */
    int64_t idle_until_ps;
    bool (*send)(ub_network *network, int64_t start_ps, int from, int to, uint32_t bytes,
                 uint32_t ticket);
    bool (*advance)(ub_network *network, int64_t until_ps, int64_t *arrival_ps, uint32_t *ticket);
    void (*destroy)(ub_network *network);
    const ub_calendar *arrivals; /* of tickets, if the model knows them beforehand */
    bool is_out_of_memory;
};

ub_network *ub_port_create(const ub_fabric *fabric, ub_error *error);
ub_network *ub_flow_create(const ub_fabric *fabric, ub_error *error);

#endif
