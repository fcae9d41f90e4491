/* Bounded waiting on shared memory, which also makes progress with more waiters than cores. */
#ifndef UB_BACKENDS_HOST_WAIT_H
#define UB_BACKENDS_HOST_WAIT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* A timeout as the API takes it, where 0 is a minute. */
static inline int64_t ub_timeout_ms(int32_t given_ms)
{
    return given_ms ? given_ms : 60000;
}

int64_t ub_now_ns(void);
/* A time from ub_now_ns in picoseconds. It wraps, so only differences mean anything. */
static inline uint64_t ub_clock_ps(int64_t ns)
{
    return (uint64_t)ns * 1000;
}

void ub_sleep_ns(int64_t ns);

typedef struct {
    _Atomic bool gave_up; /* once one of a rank's waits has, all do */
    int64_t timeout_ns;
    _Atomic bool crowded; /* the awaited thread may need this very core */
} ub_patience;

/* Call between looks, with `*since_ns` 0 at first. False when it is time to give up. */
bool ub_pause(ub_patience *patience, int64_t *since_ns);

/* Starts zeroed. */
typedef struct {
    _Atomic uint32_t arrived, generation;
} ub_gate;

/* A barrier of `parties` threads or processes. */
bool ub_pass_gate(ub_gate *gate, int parties, ub_patience *patience);

#endif
