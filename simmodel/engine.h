/* Every call to SimGrid. It has one engine a process, which lasts until the process ends, and it
 * aborts on errors: start it in a child. */
#ifndef UB_SIMMODEL_ENGINE_H
#define UB_SIMMODEL_ENGINE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "simmodel/system.h"

typedef struct {
    double bytes_per_s, nominal_bytes_per_s;
    int64_t latency_ps;
} ub_link;

/* Loads the platform of the system's first `ranks` ranks. */
bool ub_engine_start(const ub_system *system, int ranks, ub_error *error);

/* Loads a file that ub_platform_write wrote for that many ranks. */
bool ub_engine_start_from_file(const char *path, int ranks, ub_error *error);

int ub_engine_link_count(void);
ub_link ub_engine_link(int index);

/* Gives the number of links from one rank to another, and the indices of the first `room`. */
int ub_engine_route(int from, int to, uint16_t *links, int room);

/* Starts a communication of at least one byte, at the engine's clock. False when out of memory. */
bool ub_engine_send(int from, int to, uint32_t bytes, uint32_t subject);

/* When a communication next ends or changes speed; infinity if none is under way. This runs the
 * solver if anything has changed. */
double ub_engine_next_event_s(void);

/* Moves the clock to `time_s`, which must not lie after the next event, and reports the
 * communications that end then. A time in the past leaves the clock where it is. */
void ub_engine_step(double time_s, void (*ended)(void *context, uint32_t subject), void *context);

#ifdef __cplusplus
}
#endif

#endif
