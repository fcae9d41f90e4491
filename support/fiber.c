#include "support/fiber.h"

#include <stdint.h>
#include <string.h>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

static const char canary[16] = "end of the stack";

bool ub_fiber_stack_is_intact(const char *stack)
{
    return memcmp(stack, canary, sizeof canary) == 0;
}

void ub_fiber_retire_stacks(char *stacks, size_t bytes)
{
    (void)stacks, (void)bytes;
#ifdef __SANITIZE_ADDRESS__ /* or their frames' red zones would haunt whatever is mapped there     \
                               next */
    __asan_unpoison_memory_region(stacks, bytes);
#endif
}

#ifdef __x86_64__

/* swapcontext makes a system call for the signal mask, which would take most of a simulation's
 * time. This saves the registers that the System V ABI has a callee keep, and nothing else. */
__asm__(".pushsection .text\n"
        ".globl ub_fiber_switch\n"
        ".type ub_fiber_switch, @function\n"
        "ub_fiber_switch:\n"
        "    push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "    mov %rsp, (%rdi)\n"
        "    mov (%rsi), %rsp\n"
        "    pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
        "    ret\n"
        ".globl ub_fiber_start\n"
        ".type ub_fiber_start, @function\n"
        "ub_fiber_start:\n"
        "    mov %r14, %rdi\n"
        "    call *%r15\n"
        "    ud2\n"
        ".popsection\n");

void ub_fiber_start(void);

#ifdef __SANITIZE_ADDRESS__
const size_t ub_fiber_overhead_bytes = 56 << 10;
#else
const size_t ub_fiber_overhead_bytes = 0;
#endif

void ub_fiber_make(ub_fiber *fiber, char *stack, size_t stack_bytes, void (*entry)(void *),
                   void *argument)
{
    ub_fiber_retire_stacks(stack, stack_bytes); /* an earlier fiber may have had it */
    memcpy(stack, canary, sizeof canary);
    char *top = stack + stack_bytes - (uintptr_t)(stack + stack_bytes) % 16;
    /* As ub_fiber_switch pops them: r15, r14, four more registers, and where to return to. */
    uintptr_t frame[7] = {(uintptr_t)entry, (uintptr_t)argument, [6] = (uintptr_t)ub_fiber_start};
    fiber->saved = memcpy(top - sizeof frame, frame, sizeof frame);
}

#else

#include <ucontext.h>

typedef struct {
    ucontext_t context;
    void (*entry)(void *);
    void *argument;
} beginning;

const size_t ub_fiber_overhead_bytes = 56 << 10;

/* makecontext passes only integers, so a new fiber finds its arguments here. */
static _Thread_local const void *resumed;

static void begin(void)
{
    const beginning *self = resumed;
    self->entry(self->argument);
}

void ub_fiber_make(ub_fiber *fiber, char *stack, size_t stack_bytes, void (*entry)(void *),
                   void *argument)
{
    memcpy(stack, canary, sizeof canary);
    char *top = stack + stack_bytes - sizeof(beginning);
    beginning *self = (beginning *)(top - (uintptr_t)top % 64);
    self->entry = entry;
    self->argument = argument;
    fiber->saved = self;
    getcontext(&self->context);
    self->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = (size_t)((char *)self - stack)};
    self->context.uc_link = NULL;
    makecontext(&self->context, begin, 0);
}

void ub_fiber_switch(ub_fiber *from, ub_fiber *to)
{
    ucontext_t context = {0};
    from->saved = &context;
    resumed = to->saved;
    swapcontext(&context, to->saved);
    from->saved = NULL;
}

#endif
