#include "backends/host/system.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t ub_boot_id(void)
{
    uint64_t halves[2] = {0};
    int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return 0;
    bool whole = read(file, halves, sizeof halves) == sizeof halves;
    close(file);
    return whole ? halves[0] * 1000003 + halves[1] : 0;
}

uint64_t ub_process_id(void)
{
    struct stat namespace;
    if (stat("/proc/self/ns/pid", &namespace) != 0)
        return 0;
    return (uint64_t) namespace.st_ino << 32 | (uint32_t)getpid();
}

ub_socket_name ub_socket_name_for(const char *purpose, const char *name)
{
    ub_socket_name made = {.address.sun_family = AF_UNIX};
    int length = snprintf(made.address.sun_path + 1, sizeof made.address.sun_path - 1, "%s/%u/%s",
                          purpose, (unsigned)geteuid(), name);
    made.bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    return made;
}

bool ub_is_own_user(int socket)
{
    struct ucred other;
    socklen_t size = sizeof other;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &other, &size) != 0)
        return false;
    errno = EACCES;
    return other.uid == geteuid();
}

int ub_start_thread(pthread_t *thread, void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return failure;
}
