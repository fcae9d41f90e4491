#include "tests/api/holdings.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/api/failing_libc.h"
#include "tests/testing.h"

typedef struct {
    int64_t descriptors, threads, bytes, windows;
} holdings;

static int entries_in(const char *path)
{
    DIR *folder = opendir(path);
    int count = 0;
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static holdings held(void)
{
    holdings now = {entries_in("/proc/self/fd"), entries_in("/proc/self/task"), mapped_bytes(), 0};
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    for (char line[512]; fgets(line, sizeof line, maps);)
        now.windows += strstr(line, "ubep-window") || strstr(line, "cuda-double");
    fclose(maps);
    return now;
}

static holdings at_start;

void note_holdings(void)
{
    at_start = held();
}

void assert_nothing_is_held(void)
{
    /* The kernel lists a thread for a moment after it has been joined. */
    for (int tries = 0; tries < 10000 && held().threads > at_start.threads; tries++)
        usleep(1000);
    holdings now = held();
    assert_int_equal(now.descriptors, at_start.descriptors);
    assert_int_equal(now.threads, at_start.threads);
    assert_int_equal(now.bytes, at_start.bytes);
    assert_int_equal(now.windows, at_start.windows);
}
