/* The descriptors, threads and mappings that the process holds. */
#ifndef UB_TESTS_API_HOLDINGS_H
#define UB_TESTS_API_HOLDINGS_H

void note_holdings(void);
/* Nothing but what was noted. */
void assert_nothing_is_held(void);

#endif
