/* Runs so many seeded scenarios of the conformance suite, with no test library: for long runs, and
 * for cross builds. */
#include <stdio.h>
#include <stdlib.h>

#include "support/dice.h"
#include "tests/backends/scenario.h"

int main(int argc, char **argv)
{
    int runs = argc == 2 ? (int)strtol(argv[1], NULL, 10) : 0;
    if (runs < 1) {
        fprintf(stderr, "usage: %s RUNS\n", argv[0]);
        return UB_BAD_INPUT;
    }
    ub_error error;
    uint64_t dice = 1;
    for (int seed = 0, done = 0; done < runs; seed++) {
        ub_scenario *drawn = scenario_make(
            seed,
            ub_scenario_config((uint64_t)seed, ub_combination(ub_roll(&dice, UB_COMBINATIONS)), 0));
        if (!drawn)
            continue;
        if (!scenario_run(drawn, &error)) {
            fprintf(stderr, "%s\n", error.text);
            return UB_FAILED;
        }
        ub_scenario_free(drawn);
        done++;
    }
    printf("%d scenarios of %d rounds, all verified\n", runs, ROUNDS);
    return UB_OK;
}
