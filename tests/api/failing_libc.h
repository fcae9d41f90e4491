/* Makes one of the library's calls to libc fail. The linker's --wrap sends them all here. */
#ifndef UB_TESTS_API_FAILING_LIBC_H
#define UB_TESTS_API_FAILING_LIBC_H

#include <stdbool.h>
#include <stdint.h>

enum { INJECTED_ERRNO = 5 }; /* EIO, which no set-up call gives by itself */

/* This thread's `nth` call of `function`, from 0, is to fail. */
void fail_call(const char *function, int nth);

/* The same among the calls of all threads. */
void fail_call_of_any_thread(const char *function, int nth);

/* Ends either, and says whether the call was made. */
bool stop_failing(void);

/* The functions that can be made to fail, then NULL. Only the CUDA back end calls the second. */
extern const char *const failable[], *const failable_for_cuda[];

/* What mmap has given and munmap has not taken back. */
int64_t mapped_bytes(void);

/* Moves the library's clock on, so that its waits run out at once. */
void skip_time(int seconds);

#endif
