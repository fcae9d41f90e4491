/* The values of the switch `schedule`: which lane moves which rows. */
#ifndef UB_SCHEDULER_SCHEDULES_H
#define UB_SCHEDULER_SCHEDULES_H

#include <stdbool.h>

enum {
    /* The paper's, and its baseline's (scheduler/slices.h). */
    UB_SCHEDULE_EXPERT,       /* a lane owns slots */
    UB_SCHEDULE_BALANCED,     /* a lane gets an equal slice of the rows */
    UB_SCHEDULE_HIERARCHICAL, /* and of the rows of each hop class */
    /* Token by token (core/token_send.h). */
    UB_SCHEDULE_TOKEN,      /* a workgroup stores its tokens to their ranks */
    UB_SCHEDULE_TOKEN_PULL, /* it stages them, and those ranks load them */
    UB_SCHEDULE_PICK,       /* as the first, but a lane stores a row for each pick */
    UB_SCHEDULE_COUNT
};

static inline bool ub_is_by_token(int schedule)
{
    return schedule >= UB_SCHEDULE_TOKEN;
}

#endif
