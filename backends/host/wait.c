#include "backends/host/wait.h"

#include <sched.h>
#include <time.h>

enum { SPIN_NS = 20000, YIELD_NS = 20000000, NS_PER_S = 1000000000 };

/* A nap is this part of the wait so far, so a long wait costs little and ends only that much late.
 */
enum { NAPS_PER_WAIT = 200, LONGEST_NAP_NS = 5000000 };

int64_t ub_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_S + now.tv_nsec;
}

void ub_sleep_ns(int64_t ns)
{
    nanosleep(&(struct timespec){.tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S}, NULL);
}

bool ub_pause(ub_patience *patience, int64_t *since_ns)
{
    int64_t now_ns = ub_now_ns();
    if (*since_ns == 0)
        *since_ns = now_ns;
    int64_t waited_ns = now_ns - *since_ns;
    if (waited_ns > patience->timeout_ns)
        patience->gave_up = true;
    if (patience->gave_up)
        return false;

    if (waited_ns > YIELD_NS) {
        int64_t nap_ns = waited_ns / NAPS_PER_WAIT;
        ub_sleep_ns(nap_ns < LONGEST_NAP_NS ? nap_ns : LONGEST_NAP_NS);
    } else if (waited_ns > SPIN_NS || patience->crowded) {
        sched_yield();
    } else {
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        __asm__ volatile("yield");
#endif
    }
    return true;
}

bool ub_pass_gate(ub_gate *gate, int parties, ub_patience *patience)
{
    uint32_t generation = atomic_load(&gate->generation);
    if (atomic_fetch_add(&gate->arrived, 1) + 1 == (uint32_t)parties) {
        atomic_store(&gate->arrived, 0);
        atomic_fetch_add(&gate->generation, 1);
        return true;
    }
    for (int64_t since_ns = 0; atomic_load(&gate->generation) == generation;)
        if (!ub_pause(patience, &since_ns))
            return atomic_load(&gate->generation) != generation;
    return true;
}
