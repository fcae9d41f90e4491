#include "tests/backends/scenario.h"

#include <stdlib.h>

#include "tests/backends/subject.h"

ub_scenario *scenario_make(int seed, ubep_config config)
{
    ub_error error;
    int atomic_bytes = subject_variant(seed, &config);
    ub_scenario *drawn = ub_scenario_make((uint64_t)seed, config, atomic_bytes, ROUNDS, &error);
    if (!drawn && error.status != UB_BAD_INPUT)
        abort();
    return drawn;
}

void scenario_tidy(ub_scenario *drawn)
{
    const ub_shape *shape = &drawn->design.plan.shape;
    for (ub_scenario_round *round = drawn->rounds; round < drawn->rounds + ROUNDS; round++) {
        for (int rank = 0; rank < shape->ranks; rank++)
            round->tokens[rank] = shape->max_tokens;
        for (int slot = 0; slot < shape->ranks * shape->slots_per_rank; slot++)
            round->slot_expert[slot] = slot % shape->experts;
        for (int pick = 0; pick < round->picks; pick++)
            round->ids[pick] = (pick + (int)(round - drawn->rounds)) % shape->experts;
        round->reference.alphabet_size = 0;
    }
}

bool scenario_run(ub_scenario *drawn, ub_error *error)
{
    ub_scenario_rewind(drawn);
    if (subject_run((int)drawn->seed, &drawn->design, ub_scenario_play, drawn, error))
        return true;
    ub_error_prefix(error, "seed %d", (int)drawn->seed);
    return false;
}
