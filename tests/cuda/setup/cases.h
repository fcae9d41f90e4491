/* A case runs in processes of its own, since a process has one machine and a broken rule ends it.
 * They may use cmocka's assertions. The double sees to it that they leave nothing behind. */
#ifndef UB_TESTS_CUDA_SETUP_CASES_H
#define UB_TESTS_CUDA_SETUP_CASES_H

#include <stdbool.h>

#include "tests/cuda/driver/double.h"
#include "tests/testing.h"
#include "ubep/ubep.h"

enum { MOST_PROCESSES = 4 };

typedef void case_body(int process);

/* `settings` is for UBEP_DOUBLE. */
void run_case(const char *settings, int processes, case_body *body);
/* One of the processes must abort, and say `words`. */
void run_broken_case(const char *settings, int processes, case_body *body, const char *words);

/* For a process that has yet to start the driver. */
void add_setting(const char *name, int value);

/* What a case's processes share. It starts zeroed. */
typedef struct {
    ubep_handle handles[MOST_PROCESSES];
    CUipcMemHandle key;
    bool flag;
} notice_board;

extern notice_board *board;

/* Waits for the case's other processes. */
void meet(void);

#define assert_cuda(call) assert_int_equal((call), CUDA_SUCCESS)

#endif
