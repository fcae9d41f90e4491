/* A system whose times are easy to work by hand, and ways to get it onto disk. */
#ifndef UB_TESTS_SIMMODEL_FIXTURES_H
#define UB_TESTS_SIMMODEL_FIXTURES_H

#include <stdlib.h>
#include <unistd.h>

#include "simmodel/system.h"
#include "tests/testing.h"

/* pair: 2 ranks, direct, 100 ns, 20 B/ns.   node: 4 ranks, 400 ns, 10 B/ns.
 * pod: 16 ranks, 1000 ns; a node's link to it carries 4 x 10 / 2 = 20 B/ns. */
#define TOY_SYSTEM UB_SOURCE_DIR "/tests/simmodel/toy.json"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* SETTINGS("lanes=2", "poll_ns=0") stands for the two arguments that ub_system_load takes. */
#define SETTINGS(...) (const char *[]){__VA_ARGS__}, COUNT(((const char *[]){__VA_ARGS__}))
#define NO_SETTINGS NULL, 0

#define assert_succeeds(call, error)                                                               \
    do {                                                                                           \
        if (!(call))                                                                               \
            fail_msg("%s", (error).text);                                                          \
    } while (0)

static inline ub_system load_system(const char *name, const char *const *settings, int count)
{
    ub_system system = {0};
    ub_error error;
    assert_succeeds(ub_system_load(&system, name, settings, count, &error), error);
    return system;
}

typedef struct {
    char path[32];
} scratch_file;

/* In the working directory. The caller unlinks it. */
static inline scratch_file write_scratch(const void *text, size_t bytes)
{
    scratch_file file = {"scratch-XXXXXX"};
    int descriptor = mkstemp(file.path);
    assert_true(descriptor >= 0);
    assert_int_equal(write(descriptor, text, bytes), bytes);
    close(descriptor);
    return file;
}

#endif
