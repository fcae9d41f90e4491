/* What a network model provides. Each model's state begins with a ub_network. */
#ifndef UB_SIMMODEL_NETWORK_MODEL_H
#define UB_SIMMODEL_NETWORK_MODEL_H

#include "simmodel/calendar.h"
#include "simmodel/fabric.h"
#include "simmodel/message.h"

typedef struct ub_network ub_network;

struct ub_network {
    /* The model has nothing to do before this time, and keeps it so. Most calls to advance end
     * with this one comparison. */
    int64_t idle_until_ps;
    bool (*send)(ub_network *network, const ub_message *transfer);
    bool (*advance)(ub_network *network, int64_t until_ps, int64_t *arrival_ps, uint32_t *ticket);
    void (*destroy)(ub_network *network);
    const ub_calendar *arrivals; /* of tickets, if the model knows them beforehand */
    bool is_out_of_memory;
    int64_t message_ps[UB_MAX_TIERS];
    int64_t *next_message_ps; /* [rank][tier] */
};

/* When a rank may start a transfer through a tier: one for each `message_ns`, in the order of the
 * calls, which must be that of their times. */
static inline int64_t ub_admit_message(ub_network *network, int tier, int from, int64_t at_ps)
{
    if (network->message_ps[tier] == 0)
        return at_ps;
    int64_t *next_ps = network->next_message_ps + (size_t)from * UB_MAX_TIERS + tier;
    at_ps = at_ps > *next_ps ? at_ps : *next_ps;
    *next_ps = at_ps + network->message_ps[tier];
    return at_ps;
}

ub_network *ub_port_create(const ub_fabric *fabric, ub_error *error);
ub_network *ub_flow_create(const ub_fabric *fabric, ub_error *error);

#endif
