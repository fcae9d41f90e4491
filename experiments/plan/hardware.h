/* A system as someone buys it: chips, nodes or racks, and network cards. */
#ifndef UB_EXPERIMENTS_PLAN_HARDWARE_H
#define UB_EXPERIMENTS_PLAN_HARDWARE_H

#include "simmodel/system.h"

/* What is bought whole: the innermost tier that holds several chips. */
const ub_tier *ub_unit_of(const ub_system *system);

/* The tier named "nic" if a group of so many ranks reaches it, or else NULL. */
const ub_tier *ub_nic_of(const ub_system *system, int ranks);

typedef struct {
    double count;
    int ranks; /* of each */
} ub_group_set;

/* The units that hold groups of two sizes. One that fits in a unit lies within one. */
double ub_units_for(const ub_system *system, ub_group_set some, ub_group_set others);

/* The rate at which a rank sends or receives a KV cache. Pools may lie in different nodes or pods,
 * so that goes through a network card. */
double ub_transfer_gb_per_s(const ub_system *system);

#endif
