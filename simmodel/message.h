/* A transfer, as it is handed to a network. */
#ifndef UB_SIMMODEL_MESSAGE_H
#define UB_SIMMODEL_MESSAGE_H

#include <stdint.h>

typedef struct {
    int64_t start_ps;
    int from, to;
    uint32_t bytes, ticket;
    int64_t lag_ps; /* so long after the start, its sender has the last byte */
} ub_message;

#endif
