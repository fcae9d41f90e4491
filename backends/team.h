/* For experiments and tests: all ranks of a group run one program, on any back end. */
#ifndef UB_BACKENDS_TEAM_H
#define UB_BACKENDS_TEAM_H

#include "backends/group.h"

typedef struct ub_player ub_player;

/* One rank as its program sees it. */
struct ub_player {
    ubep_group *group; /* connected */
    int rank;
    /* Waits for all ranks, outside the protocol, to give them a common start. */
    bool (*meet)(ub_player *player);
    /* Lets time pass, so that ranks enter a call at different times. */
    void (*pause)(ub_player *player, int64_t ns);
};

/* Ranks may be processes: `context` is read-only, but for memory that was mapped UB_SHARED. */
typedef bool ub_program(ub_player *player, void *context, ub_error *error);

static inline bool ub_meet(ub_player *player, ub_error *error)
{
    return player->meet(player) ||
           ub_failed(error, "rank %d gave up waiting for the other ranks to start a call",
                     player->rank);
}

/* The outcome of a public function, as an error of ours. */
static inline bool ub_api_ok(ubep_status status, const ubep_error *cause, ub_error *error)
{
    return status == UBEP_OK || ub_error_is(error, (ub_status)status, "%s", cause->message);
}

#endif
