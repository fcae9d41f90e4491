/* Coroutines on stacks that the caller owns. */
#ifndef UB_SUPPORT_FIBER_H
#define UB_SUPPORT_FIBER_H

#include <stdbool.h>
#include <stddef.h>

/* The thread's own stack needs no set-up: switch away from a zeroed fiber. */
typedef struct {
    void *saved;
} ub_fiber;

/* What to add to every stack for the switch itself, and for a sanitizer. */
extern const size_t ub_fiber_overhead_bytes;

/* `entry` must not return; it ends by switching away for good. */
void ub_fiber_make(ub_fiber *fiber, char *stack, size_t stack_bytes, void (*entry)(void *),
                   void *argument);
void ub_fiber_switch(ub_fiber *from, ub_fiber *to);

/* Whether the fiber stayed within its stack. Guard pages would cost a mapping each, and the kernel
 * allows fewer mappings than a superpod has lanes. */
bool ub_fiber_stack_is_intact(const char *stack);

/* Call before unmapping stacks whose fibers never returned. */
void ub_fiber_retire_stacks(char *stacks, size_t bytes);

#endif
