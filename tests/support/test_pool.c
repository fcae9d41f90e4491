/* Running work in a child process. */
#include <poll.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/memory.h"
#include "support/pool.h"
#include "tests/testing.h"

enum { LIMIT_S = 30 };

static bool store_seven(void *context, ub_error *error)
{
    (void)error;
    *(int *)context = 7;
    return true;
}

static void only_shared_memory_comes_back(void **state)
{
    (void)state;
    ub_mapping memory;
    ub_error error;
    assert_true(ub_map(&memory, 1, sizeof(int), UB_SHARED, "a number", &error));
    int own = 0, *shared = (int *)memory.base;
    assert_true(ub_run_in_child("work", store_seven, &own, LIMIT_S, &error));
    assert_true(ub_run_in_child("work", store_seven, shared, LIMIT_S, &error));
    assert_int_equal(own, 0);
    assert_int_equal(*shared, 7);
    ub_unmap(&memory);
}

typedef enum { REFUSE, CRASH, EXIT, HANG } ending;

static bool end_badly(void *context, ub_error *error)
{
    ending how = *(ending *)context;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (how == CRASH)
        raise(SIGSEGV);
    if (how == EXIT)
        _exit(0);
    if (how == HANG)
        sleep(LIMIT_S);
    return ub_bad_input(error, "no such thing");
}

static void every_bad_ending_is_named(void **state)
{
    (void)state;
    static const char *const texts[] = {"no such thing", "work died of signal 11",
                                        "work exited early, with status 0",
                                        "work did not finish in 1 s"};
    for (ending how = REFUSE; how <= HANG; how++) {
        ub_error error;
        assert_false(ub_run_in_child("work", end_badly, &how, how == HANG ? 1 : LIMIT_S, &error));
        assert_int_equal(error.status, how == REFUSE ? UB_BAD_INPUT : UB_FAILED);
        assert_contains(error.text, texts[how]);
    }
}

static bool announce_and_sleep(void *descriptor, ub_error *error)
{
    (void)error;
    return write(*(int *)descriptor, "", 1) == 1 && sleep(2 * LIMIT_S) == 0;
}

static bool readable(int descriptor)
{
    return poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, LIMIT_S * 1000) == 1;
}

/* The pipe ends only when the child, which holds it open, is gone. */
static void the_child_dies_with_its_parent(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t parent = fork();
    assert_true(parent >= 0);
    if (parent == 0) {
        ub_error error;
        _exit(!ub_run_in_child("work", announce_and_sleep, &ends[1], 0, &error));
    }
    close(ends[1]);
    char byte;
    bool started = readable(ends[0]) && read(ends[0], &byte, 1) == 1;
    kill(parent, SIGKILL);
    waitpid(parent, NULL, 0);
    assert_true(started);
    assert_true(readable(ends[0]) && read(ends[0], &byte, 1) == 0);
    close(ends[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_shared_memory_comes_back),
                                       cmocka_unit_test(every_bad_ending_is_named),
                                       cmocka_unit_test(the_child_dies_with_its_parent)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
