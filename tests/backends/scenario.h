/* A seeded group and its rounds: shape, placements, routing, payloads and the order of calls. */
#ifndef UB_TESTS_BACKENDS_SCENARIO_H
#define UB_TESTS_BACKENDS_SCENARIO_H

#include "experiments/exercise.h"

/* An odd number of rounds, which wraps a stamp period of 2 three times. */
enum { ROUNDS = 13, MOST_RANKS = 6, MOST_TOKENS = 12, MOST_SLOTS = 16, MOST_TOPK = 16 };
enum { MOST_PICKS = MOST_RANKS * MOST_TOKENS * MOST_TOPK };

typedef struct {
    int tokens[MOST_RANKS];
    int32_t ids[MOST_PICKS], slot_expert[MOST_RANKS * MOST_SLOTS];
    _Atomic int32_t deliveries[MOST_PICKS];
    ub_reference reference;
} scenario_round;

typedef struct {
    int round, first_step, last_step;
    bool places; /* it sets the round's placement first */
} scenario_call;

/* Lives in shared memory. */
typedef struct {
    int seed;
    ub_design design;
    ubep_topology topology;
    uint8_t hop_classes[MOST_RANKS * MOST_RANKS];
    scenario_round rounds[ROUNDS];
    scenario_call calls[ROUNDS * UB_STEPS]; /* with two rounds in flight, in a drawn order */
    int call_count;
    uint64_t digests[MOST_RANKS];    /* of all the sums that each rank got */
    ubep_handle handles[MOST_RANKS]; /* for tests to pass around */
    ub_mapping memory;
} scenario;

enum { SYNCS = 5, SCHEDULES = 3, SPLITS = 3, LAYOUTS = 3, COMBINES = 2 };
enum { COMBINATIONS = SYNCS * SCHEDULES * SPLITS * LAYOUTS * COMBINES };

/* Every setting of the switches has a number, whether it is allowed or not. */
ub_switches combination(int number);

/* A group of any shape and features, with the given switches. */
ubep_config scenario_config(int seed, ub_switches switches);

/* Draws the rounds. NULL if the back end's variant for this seed refuses the config. */
scenario *scenario_make(int seed, ubep_config config);
void scenario_free(scenario *drawn);

/* Makes every round regular: all tokens, the experts in order, and distinct picks. */
void scenario_tidy(scenario *drawn);

enum { ALWAYS_IN_HALVES = 9 }; /* a pace at which no call both sends and receives */

/* Runs and checks all rounds. Ranks pause at random, and differently for each `pace`. */
bool scenario_run(scenario *drawn, int pace, ub_error *error);

#endif
