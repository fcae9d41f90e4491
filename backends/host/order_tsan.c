/* C11's fences, in terms that ThreadSanitizer knows.
 *
 * To make every word store a release and every load an acquire would hide the very fences that are
 * to be checked. So a lane has two of the sanitizer's fibers, which serve only as vector clocks:
 *
 *   released   What the lane had done at its last release fence. A word store publishes that.
 *   loaded     What the words that it has loaded published. An acquire fence makes that its own.
 *
 * A word keeps all that was ever published through it, and a load may take in a store that lands
 * just after it. Either can hide a race in one run; neither can invent one.
 *
 * Block moves and clears are not checked at all. A block is read while it is written, by design,
 * and a cell is cleared on the strength of having read what was stored there. That order comes from
 * the coherence of one place, and the sanitizer knows only happens-before.
 */
#ifndef UB_THREAD_SANITIZER
#define UB_THREAD_SANITIZER /* for linters, which read this file in any build */
#endif
#include "backends/host/order.h"

/* The run-time library's. Not every compiler ships a header for them. */
void *__tsan_get_current_fiber(void);
void *__tsan_create_fiber(unsigned flags);
void __tsan_destroy_fiber(void *fiber);
void __tsan_switch_to_fiber(void *fiber, unsigned flags);
void __tsan_acquire(void *address);
void __tsan_release(void *address);
void AnnotateIgnoreWritesBegin(const char *file, int line); /* and reads */
void AnnotateIgnoreWritesEnd(const char *file, int line);

/* Whether the fiber that is switched to learns all that the one before it knew. */
enum { TELLING = 0, SILENTLY = 1 };

void ub_order_open(ub_order *order)
{
    *order = (ub_order){__tsan_create_fiber(0), __tsan_create_fiber(0)};
}

void ub_order_close(ub_order *order)
{
    if (!order->released)
        return;
    __tsan_destroy_fiber(order->released);
    __tsan_destroy_fiber(order->loaded);
}

uint64_t ub_order_load(ub_order *order, _Atomic uint64_t *from)
{
    void *lane = __tsan_get_current_fiber();
    uint64_t word = atomic_load_explicit(from, memory_order_relaxed);
    __tsan_switch_to_fiber(order->loaded, SILENTLY);
    __tsan_acquire((void *)from);
    __tsan_switch_to_fiber(lane, SILENTLY);
    return word;
}

void ub_order_store(ub_order *order, _Atomic uint64_t *to, uint64_t word)
{
    void *lane = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(order->released, SILENTLY);
    __tsan_release((void *)to);
    __tsan_switch_to_fiber(lane, SILENTLY);
    atomic_store_explicit(to, word, memory_order_relaxed);
}

void ub_order_release(ub_order *order)
{
    void *lane = __tsan_get_current_fiber();
    __tsan_switch_to_fiber(order->released, TELLING);
    __tsan_switch_to_fiber(lane, SILENTLY);
    atomic_thread_fence(memory_order_release);
}

void ub_order_acquire(ub_order *order)
{
    void *lane = __tsan_get_current_fiber();
    atomic_thread_fence(memory_order_acquire);
    __tsan_switch_to_fiber(order->loaded, SILENTLY);
    __tsan_switch_to_fiber(lane, TELLING);
}

void ub_racing_begin(void)
{
    AnnotateIgnoreWritesBegin(__FILE__, __LINE__);
}

void ub_racing_end(void)
{
    AnnotateIgnoreWritesEnd(__FILE__, __LINE__);
}
