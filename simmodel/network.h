/* The two network models, behind one interface. Time is in picoseconds and starts at 0. */
#ifndef UB_SIMMODEL_NETWORK_H
#define UB_SIMMODEL_NETWORK_H

#include <stdint.h>

#include "simmodel/calendar.h"
#include "simmodel/fabric.h"
#include "simmodel/message.h"

typedef enum { UB_NETWORK_PORT, UB_NETWORK_FLOW } ub_network_model;

typedef struct ub_network ub_network;

#define UB_NEVER_PS INT64_MAX

/* A flow network starts SimGrid's one engine in the calling process and aborts on SimGrid's errors:
 * make it in a child process, once. The fabric must outlive the network. NULL on error. */
ub_network *ub_network_create(const ub_fabric *fabric, ub_network_model model, ub_error *error);
void ub_network_destroy(ub_network *network);

/* Books a transfer between two different ranks. Its start may lie in the future, but not before
 * the time that ub_network_advance last reached. False when out of memory. */
bool ub_network_send(ub_network *network, const ub_message *transfer);

/* Runs to the next arrival at or before `until_ps`, and gives its time and ticket. If there is
 * none it is false, having reached `until_ps`; with UB_NEVER_PS, false means the network is empty
 * and its clock stays at the last arrival. */
bool ub_network_advance(ub_network *network, int64_t until_ps, int64_t *arrival_ps,
                        uint32_t *ticket);

/* The tickets that are about to arrive, as a hint for the caller's cache. It may stay empty. */
const ub_calendar *ub_network_arrivals(const ub_network *network);

/* If so, ub_network_advance has dropped transfers. */
bool ub_network_is_out_of_memory(const ub_network *network);

#endif
