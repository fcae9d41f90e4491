#include "tests/cuda/setup/cases.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PATIENCE_S = 300 };

notice_board *board;

static struct {
    notice_board board;
    pthread_barrier_t barrier;
} * shared;

void meet(void)
{
    pthread_barrier_wait(&shared->barrier);
}

void add_setting(const char *name, int value)
{
    char all[256];
    snprintf(all, sizeof all, "%s,%s=%d", getenv("UBEP_DOUBLE"), name, value);
    setenv("UBEP_DOUBLE", all, true);
}

static _Noreturn void be_process(const char *settings, int process, case_body *body, int log)
{
    dup2(log, STDERR_FILENO);
    setenv("UBEP_DOUBLE", settings, true);
    /* Or a failure would jump to this process's copy of the runner. */
    setenv("CMOCKA_TEST_ABORT", "1", true);
    signal(SIGSEGV, SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    alarm(PATIENCE_S);
    body(process);
    exit(0);
}

/* Gives the first status that is not 0. The others are then ended, as they may wait for that one.
 */
static int reap(pid_t *children, int count)
{
    int failure = 0;
    for (int left = count; left > 0; left--) {
        int status;
        pid_t ended = wait(&status);
        assert_true(ended > 0);
        failure = failure ? failure : status;
        for (int i = 0; i < count; i++) {
            children[i] = children[i] == ended ? 0 : children[i];
            if (failure && children[i])
                kill(children[i], SIGKILL);
        }
    }
    return failure;
}

static char said[4096];

static int run(const char *settings, int processes, case_body *body)
{
    int log = memfd_create("stderr", 0);
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(log >= 0 && shared != MAP_FAILED && processes <= MOST_PROCESSES);
    board = &shared->board;
    pthread_barrierattr_t between_processes;
    pthread_barrierattr_init(&between_processes);
    pthread_barrierattr_setpshared(&between_processes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &between_processes, (unsigned)processes);

    pid_t children[MOST_PROCESSES] = {0};
    fflush(NULL);
    for (int process = 0; process < processes; process++) {
        children[process] = fork();
        assert_true(children[process] >= 0);
        if (children[process] == 0)
            be_process(settings, process, body, log);
    }
    int status = reap(children, processes);
    memset(said, 0, sizeof said);
    assert_true(pread(log, said, sizeof said - 1, 0) >= 0);
    close(log);
    munmap(shared, sizeof *shared);
    return status;
}

void run_case(const char *settings, int processes, case_body *body)
{
    int status = run(settings, processes, body);
    if (status != 0)
        fail_msg("on \"%s\", a process ended with status %#x: %s", settings, status, said);
}

void run_broken_case(const char *settings, int processes, case_body *body, const char *words)
{
    int status = run(settings, processes, body);
    assert_contains(said, words);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT);
}
