#include "support/child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    bool returned, succeeded;
    ub_error error;
} outcome;

void *ub_shared_alloc(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void ub_shared_free(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes);
}

static _Noreturn void be_child(pid_t parent, ub_child_work *work, void *context, unsigned limit_s,
                               outcome *result)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) /* It died before the request took hold. */
        _exit(UB_FAILED);

    /* An inherited handler, such as a test runner's, would resume the parent's work here. */
    static const int fatal[] = {SIGABRT, SIGALRM, SIGBUS, SIGFPE, SIGILL, SIGSEGV};
    for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
        signal(fatal[i], SIG_DFL);
    alarm(limit_s);

    result->succeeded = work(context, &result->error);
    fflush(NULL);
    result->returned = true;
    _exit(UB_OK);
}

static bool explain_death(const char *what, int status, unsigned limit_s, ub_error *error)
{
    if (!WIFSIGNALED(status))
        return ub_failed(error, "%s exited early, with status %d", what, WEXITSTATUS(status));
    int number = WTERMSIG(status);
    if (number == SIGALRM && limit_s)
        return ub_failed(error, "%s did not finish in %u s", what, limit_s);
    return ub_failed(error, "%s died of signal %d (%s)%s", what, number, strsignal(number),
                     number == SIGKILL ? "; the machine may be out of memory" : "");
}

static bool fork_and_wait(const char *what, ub_child_work *work, void *context, unsigned limit_s,
                          outcome *result, ub_error *error)
{
    fflush(NULL); /* Or both processes would write what is buffered. */
    pid_t parent = getpid(), child = fork();
    if (child < 0)
        return ub_failed(error, "%s could not start: fork: %s", what, strerror(errno));
    if (child == 0)
        be_child(parent, work, context, limit_s, result);

    /* Where SIGCHLD is ignored this fails, but only once the child is gone. */
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (!result->returned)
        return explain_death(what, status, limit_s, error);
    if (!result->succeeded)
        *error = result->error;
    return result->succeeded;
}

bool ub_run_in_child(const char *what, ub_child_work *work, void *context, unsigned limit_s,
                     ub_error *error)
{
    outcome *result = ub_shared_alloc(sizeof *result);
    if (!result)
        return ub_failed(error, "%s could not start: out of memory", what);
    bool succeeded = fork_and_wait(what, work, context, limit_s, result, error);
    ub_shared_free(result, sizeof *result);
    return succeeded;
}
