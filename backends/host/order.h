/* The words and fences of a host lane. ThreadSanitizer does not model a fence that stands alone, so
 * a build under it takes these from order_tsan.c. */
#ifndef UB_BACKENDS_HOST_ORDER_H
#define UB_BACKENDS_HOST_ORDER_H

#include <stdatomic.h>
#include <stdint.h>

/* One lane's. Only ThreadSanitizer's version uses it. */
typedef struct {
    void *released, *loaded;
} ub_order;

#ifdef UB_THREAD_SANITIZER

/* One that is zeroed may be closed. */
void ub_order_open(ub_order *order);
void ub_order_close(ub_order *order);

uint64_t ub_order_load(ub_order *order, _Atomic uint64_t *from);
void ub_order_store(ub_order *order, _Atomic uint64_t *to, uint64_t word);
void ub_order_release(ub_order *order);
void ub_order_acquire(ub_order *order);

/* Around moves that the lane contract lets race. */
void ub_racing_begin(void);
void ub_racing_end(void);

#else

#define ub_order_open(order) ((void)(order))
#define ub_order_close(order) ((void)(order))
#define ub_order_load(order, from) atomic_load_explicit((from), memory_order_relaxed)
#define ub_order_store(order, to, word) atomic_store_explicit((to), (word), memory_order_relaxed)
#define ub_order_release(order) ((void)(order), atomic_thread_fence(memory_order_release))
#define ub_order_acquire(order) ((void)(order), atomic_thread_fence(memory_order_acquire))
#define ub_racing_begin() ((void)0)
#define ub_racing_end() ((void)0)

#endif

#endif
