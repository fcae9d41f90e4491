/* A seeded group and its rounds: shape, placements, routing, payloads and the order of calls. */
#ifndef UB_TESTS_BACKENDS_SCENARIO_H
#define UB_TESTS_BACKENDS_SCENARIO_H

#include "experiments/exercise.h"

enum { ROUNDS = 12, MOST_RANKS = 6, MOST_TOKENS = 12, MOST_TOPK = 6, MOST_SLOTS = 4 };
enum { MOST_PICKS = MOST_RANKS * MOST_TOKENS * MOST_TOPK };

typedef struct {
    int tokens[MOST_RANKS];
    int32_t ids[MOST_PICKS], slot_expert[MOST_RANKS * MOST_SLOTS];
    _Atomic int32_t deliveries[MOST_PICKS];
    ub_reference reference;
} scenario_round;

/* Lives in shared memory. */
typedef struct {
    int seed;
    ub_group group;
    uint8_t hop_classes[MOST_RANKS * MOST_RANKS];
    scenario_round rounds[ROUNDS];
    uint64_t digests[MOST_RANKS]; /* of all the sums that each rank got */
    ub_mapping memory;
} scenario;

enum { SYNCS = 5, SCHEDULES = 3, SPLITS = 3, LAYOUTS = 3, COMBINES = 2 };
enum { COMBINATIONS = SYNCS * SCHEDULES * SPLITS * LAYOUTS * COMBINES };

/* Every setting of the switches has a number, whether it is allowed or not. */
ub_switches combination(int number);

/* Fields of `fixed` that are not zero replace those drawn. NULL if the switches are refused. */
scenario *scenario_draw(int seed, ub_switches switches, ub_shape fixed);
void scenario_free(scenario *drawn);

/* Runs and checks all rounds, with two in flight, in a drawn order of steps. Ranks pause at random,
 * and differently for each `pace`. */
bool scenario_run(scenario *drawn, int pace, ub_error *error);

#endif
