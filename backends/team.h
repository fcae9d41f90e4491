/* For experiments and tests: all ranks of a group run one program, on any back end. */
#ifndef UB_BACKENDS_TEAM_H
#define UB_BACKENDS_TEAM_H

#include "backends/group.h"

typedef struct ub_player ub_player;

/* A rank's GPU. Transfers return when they are done. */
typedef struct ub_device ub_device;
struct ub_device {
    char *(*allocate)(ub_device *self, uint64_t bytes, ub_error *error); /* zeroed; NULL on error */
    void (*release)(ub_device *self, char *memory);
    bool (*write)(ub_device *self, void *to, const void *from, uint64_t bytes, ub_error *error);
    bool (*read)(ub_device *self, void *to, const void *from, uint64_t bytes, ub_error *error);
    /* Just before a call; and, if that was accepted, for its outcome. */
    bool (*start)(ub_device *self, ub_error *error);
    bool (*finish)(ub_device *self, ub_error *error);
};

/* One rank as its program sees it. */
struct ub_player {
    ubep_group *group; /* connected */
    int rank;
    /* Waits for all ranks, outside the protocol, to give them a common start. */
    bool (*meet)(ub_player *player);
    /* Lets time pass, so that ranks enter a call at different times. */
    void (*pause)(ub_player *player, int64_t ns);
    ub_device *device; /* NULL if the rank's memory is the host's */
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
