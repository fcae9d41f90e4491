/* Two ranks in one thread. Sends do not wait, so both send and then both receive. */
#ifndef UB_TESTS_API_PAIR_H
#define UB_TESTS_API_PAIR_H

#include "tests/testing.h"
#include "ubep/ubep.h"

enum { HIDDEN = 4, TOKENS = 2, TOPK = 2, EXPERTS = 4, ROOM = 32 };

/* Two ranks with those sizes. */
extern const ubep_config tiny;

typedef struct {
    ubep_group *group;
    uint16_t x[TOKENS][HIDDEN], rows[ROOM][HIDDEN], y[TOKENS][HIDDEN];
    int32_t ids[TOKENS][TOPK];
    float weights[TOKENS][TOPK], scales[ROOM];
    uint32_t slot_rows[ROOM];
    ubep_origin origins[ROOM];
    ubep_tokens tokens;
    ubep_arrivals arrivals;
    ubep_results results; /* the rows as they came: every expert is the identity */
    ubep_sums sums;
} member;

extern ubep_error last_error;

#define assert_ok(call)                                                                            \
    do {                                                                                           \
        if ((call) != UBEP_OK)                                                                     \
            fail_msg("%s", last_error.message);                                                    \
    } while (0)

#define assert_refused(call, status, words)                                                        \
    do {                                                                                           \
        assert_int_equal((call), (status));                                                        \
        assert_contains(last_error.message, (words));                                              \
    } while (0)

uint16_t bf16(float value); /* of a value that has one exactly */

/* Token t of rank r is four times 1 + 2r + t. Token 0 picks experts 0 and 3, and token 1 picks 3
 * and 2, with weights 1/2 and 1/4. */
void member_init(member *self, int rank);

void pair_open(member pair[2], ubep_config config);
void pair_dispatch(member pair[2]);
void pair_combine(member pair[2]);
void pair_close(member pair[2]);

#endif
