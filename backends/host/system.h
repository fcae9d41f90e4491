/* What the back ends and the all-gather ask of Linux. */
#ifndef UB_BACKENDS_HOST_SYSTEM_H
#define UB_BACKENDS_HOST_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

/* Tells one running kernel from another; 0 if it cannot be read. */
uint64_t ub_boot_id(void);

/* Tells this process from all others of that kernel, in any PID namespace; 0 on error. */
uint64_t ub_process_id(void);

/* In the abstract namespace, which leaves no file behind. Any user can reach such a socket, so each
 * end must check whose the other is. */
typedef struct {
    struct sockaddr_un address;
    socklen_t bytes;
} ub_socket_name;

/* Together the two may have 80 bytes. */
ub_socket_name ub_socket_name_for(const char *purpose, const char *name);

/* If not, errno is EACCES, or says why it cannot be told. */
bool ub_is_own_user(int socket);

/* The caller's signals are for the caller's threads, so it blocks all. Returns an errno. */
int ub_start_thread(pthread_t *thread, void *(*body)(void *), void *argument);

#endif
