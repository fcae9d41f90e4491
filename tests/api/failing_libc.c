#include "tests/api/failing_libc.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>

typedef struct {
    const char *_Atomic function;
    _Atomic int calls_left;
} doom;

static _Thread_local doom own;
static doom anywhere;
static _Atomic int64_t mapped, skipped_s;

void fail_call(const char *function, int nth)
{
    own.calls_left = nth;
    own.function = function;
}

void fail_call_of_any_thread(const char *function, int nth)
{
    anywhere.calls_left = nth;
    anywhere.function = function;
}

bool stop_failing(void)
{
    doom *chosen = own.function ? &own : &anywhere;
    bool was_made = chosen->function && chosen->calls_left < 0;
    chosen->function = NULL;
    return was_made;
}

int64_t mapped_bytes(void)
{
    return mapped;
}

void skip_time(int seconds)
{
    skipped_s += seconds;
}

static bool fails(const char *function)
{
    doom *chosen = own.function ? &own : &anywhere;
    const char *doomed = chosen->function;
    if (!doomed || strcmp(doomed, function) != 0 || chosen->calls_left-- != 0)
        return false;
    errno = INJECTED_ERRNO;
    return true;
}

/* Those that only return -1 in place of their work. The library gives fcntl one int, and open no
 * mode. */
#define PLAIN(X)                                                                                   \
    X(int, accept4, (int a, void *b, void *c, int d), (a, b, c, d))                                \
    X(int, bind, (int a, const void *b, socklen_t c), (a, b, c))                                   \
    X(int, connect, (int a, const void *b, socklen_t c), (a, b, c))                                \
    X(int, fchmod, (int a, mode_t b), (a, b))                                                      \
    X(int, fcntl, (int a, int b, int c), (a, b, c))                                                \
    X(int, fstat, (int a, struct stat *b), (a, b))                                                 \
    X(int, ftruncate, (int a, off_t b), (a, b))                                                    \
    X(int, getsockopt, (int a, int b, int c, void *d, socklen_t *e), (a, b, c, d, e))              \
    X(int, listen, (int a, int b), (a, b))                                                         \
    X(int, madvise, (void *a, size_t b, int c), (a, b, c))                                         \
    X(int, memfd_create, (const char *a, unsigned b), (a, b))                                      \
    X(int, open, (const char *a, int b), (a, b))                                                   \
    X(ssize_t, read, (int a, void *b, size_t c), (a, b, c))                                        \
    X(ssize_t, recv, (int a, void *b, size_t c, int d), (a, b, c, d))                              \
    X(int, sched_getaffinity, (pid_t a, size_t b, cpu_set_t * c), (a, b, c))                       \
    X(ssize_t, send, (int a, const void *b, size_t c, int d), (a, b, c, d))                        \
    X(int, socket, (int a, int b, int c), (a, b, c))                                               \
    X(int, stat, (const char *a, struct stat *b), (a, b))

#define PLAIN_FOR_CUDA(X)                                                                          \
    X(int, eventfd, (unsigned a, int b), (a, b))                                                   \
    X(ssize_t, getrandom, (void *a, size_t b, unsigned c), (a, b, c))                              \
    X(ssize_t, recvmsg, (int a, struct msghdr *b, int c), (a, b, c))                               \
    X(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), (a, b, c))                         \
    X(int, setsockopt, (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))

// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP(type, name, parameters, arguments)                                                    \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters                                                                  \
    {                                                                                              \
        return fails(#name) ? -1 : __real_##name arguments;                                        \
    }
// NOLINTEND(bugprone-macro-parentheses)
PLAIN(WRAP)
PLAIN_FOR_CUDA(WRAP)

#define NAME(type, name, parameters, arguments) #name,
const char *const failable[] = {PLAIN(NAME) "mmap", "poll", "pthread_create", NULL};
const char *const failable_for_cuda[] = {PLAIN_FOR_CUDA(NAME) "dlopen", "dlsym", NULL};

__typeof__(dlopen) __real_dlopen;
__typeof__(dlsym) __real_dlsym;
__typeof__(mmap) __real_mmap;
__typeof__(munmap) __real_munmap;
__typeof__(poll) __real_poll;
__typeof__(pthread_create) __real_pthread_create;
__typeof__(clock_gettime) __real_clock_gettime;

/* A real failure, so that dlerror has something to say. */
void *__wrap_dlopen(const char *name, int flags)
{
    return __real_dlopen(fails("dlopen") ? "libmissing.so" : name, flags);
}

void *__wrap_dlsym(void *library, const char *name)
{
    return fails("dlsym") ? NULL : __real_dlsym(library, name);
}

void *__wrap_mmap(void *at, size_t bytes, int access, int flags, int file, off_t offset)
{
    void *base = fails("mmap") ? MAP_FAILED : __real_mmap(at, bytes, access, flags, file, offset);
    if (base != MAP_FAILED && !(flags & MAP_FIXED))
        mapped += (int64_t)bytes;
    return base;
}

int __wrap_munmap(void *base, size_t bytes)
{
    mapped -= (int64_t)bytes;
    return __real_munmap(base, bytes);
}

/* It wakes early, so that its caller notices skipped time. */
int __wrap_poll(struct pollfd *files, nfds_t count, int timeout_ms)
{
    return fails("poll") ? -1 : __real_poll(files, count, timeout_ms < 20 ? timeout_ms : 20);
}

int __wrap_pthread_create(pthread_t *thread, const pthread_attr_t *attributes,
                          void *(*entry)(void *), void *argument)
{
    return fails("pthread_create") ? INJECTED_ERRNO
                                   : __real_pthread_create(thread, attributes, entry, argument);
}

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
    int result = __real_clock_gettime(clock, now);
    now->tv_sec += skipped_s;
    return result;
}
