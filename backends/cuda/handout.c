#include "backends/cuda/handout.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "backends/host/system.h"
#include "backends/host/wait.h"

enum { RETRY_NS = 1000000 };

/* One byte, and a descriptor with it. */
typedef struct {
    struct msghdr message;
    struct iovec part;
    char byte;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} parcel;

static struct msghdr *wrap(parcel *empty)
{
    *empty = (parcel){.part = {&empty->byte, 1}};
    empty->message = (struct msghdr){.msg_iov = &empty->part,
                                     .msg_iovlen = 1,
                                     .msg_control = empty->control,
                                     .msg_controllen = sizeof empty->control};
    return &empty->message;
}

static ub_socket_name socket_name(uint64_t name)
{
    char text[32];
    snprintf(text, sizeof text, "%016llx", (unsigned long long)name);
    return ub_socket_name_for("ubep-window", text);
}

static void give(int guest, int descriptor)
{
    parcel sent;
    struct cmsghdr *header = CMSG_FIRSTHDR(wrap(&sent));
    *header = (struct cmsghdr){CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
    memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
    sendmsg(guest, &sent.message, MSG_NOSIGNAL | MSG_DONTWAIT); /* the guest reports a failure */
}

static void *serve(void *argument)
{
    const ub_handout *handout = argument;
    struct pollfd watched[] = {{handout->stop, POLLIN, 0}, {handout->listener, POLLIN, 0}};
    while (poll(watched, 2, -1) < 0 || !watched[0].revents) {
        int guest = accept4(handout->listener, NULL, NULL, SOCK_CLOEXEC);
        if (guest < 0) {
            ub_sleep_ns(RETRY_NS); /* for instance, until there are descriptors again */
            continue;
        }
        if (ub_is_own_user(guest))
            give(guest, handout->descriptor);
        close(guest);
    }
    return NULL;
}

static void close_all(const ub_handout *handout)
{
    const int descriptors[] = {handout->descriptor, handout->listener, handout->stop};
    for (size_t i = 0; i < sizeof descriptors / sizeof *descriptors; i++)
        if (descriptors[i] >= 0)
            close(descriptors[i]);
}

static int start(ub_handout *handout)
{
    /* The driver does not promise the flag, without which a later program keeps the memory. */
    if (fcntl(handout->descriptor, F_SETFD, FD_CLOEXEC) != 0 ||
        getrandom(&handout->name, sizeof handout->name, 0) < 0)
        return errno;
    ub_socket_name name = socket_name(handout->name);
    handout->stop = eventfd(0, EFD_CLOEXEC);
    if (handout->stop >= 0)
        handout->listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (handout->listener < 0 ||
        bind(handout->listener, (const struct sockaddr *)&name.address, name.bytes) != 0 ||
        listen(handout->listener, SOMAXCONN) != 0)
        return errno;
    return ub_start_thread(&handout->thread, serve, handout);
}

bool ub_handout_open(ub_handout *handout, int descriptor, ub_error *error)
{
    *handout = (ub_handout){.descriptor = descriptor, .listener = -1, .stop = -1};
    int failure = start(handout);
    handout->is_open = !failure;
    if (failure)
        close_all(handout);
    return !failure || ub_failed(error, "cannot offer the window to peers: %s", strerror(failure));
}

void ub_handout_close(ub_handout *handout)
{
    if (!handout->is_open)
        return;
    eventfd_write(handout->stop, 1);
    pthread_join(handout->thread, NULL);
    close_all(handout);
    handout->is_open = false;
}

static int take(int socket, uint64_t number, int64_t timeout_ms)
{
    ub_socket_name name = socket_name(number);
    struct timeval limit = {timeout_ms / 1000, timeout_ms % 1000 * 1000};
    if (setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
        setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit) != 0 ||
        TEMP_FAILURE_RETRY(connect(socket, (const struct sockaddr *)&name.address, name.bytes)) !=
            0)
        return -1;
    parcel got;
    if (!ub_is_own_user(socket) ||
        TEMP_FAILURE_RETRY(recvmsg(socket, wrap(&got), MSG_CMSG_CLOEXEC)) < 0)
        return -1;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&got.message);
    int descriptor = -1;
    /* The kernel drops a descriptor for which this process has no room. */
    errno = got.message.msg_flags & MSG_CTRUNC ? EMFILE : ECONNRESET;
    if (header && header->cmsg_type == SCM_RIGHTS &&
        header->cmsg_len == CMSG_LEN(sizeof descriptor))
        memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
    return descriptor;
}

int ub_handout_fetch(uint64_t name, int64_t timeout_ms)
{
    int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (link < 0)
        return -1;
    int descriptor = take(link, name, timeout_ms), cause = errno;
    close(link);
    errno = cause;
    return descriptor;
}
