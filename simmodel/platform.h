/* A system as a SimGrid platform. This XML is its only definition: the simulator loads it too. */
#ifndef UB_SIMMODEL_PLATFORM_H
#define UB_SIMMODEL_PLATFORM_H

#include <stdio.h>

#include "simmodel/system.h"

/* A host's id is this and its rank. */
#define UB_HOST_PREFIX "rank"

/* The property in which a link carries its rate before efficiency. */
#define UB_NOMINAL_RATE_PROPERTY "nominal_bytes_per_s"

/* A tier has a link, up and down, for each rank or else for each group of the tier below. */
bool ub_platform_links_are_own(const ub_system *system, int tier);
int ub_platform_link_ranks(const ub_system *system, int tier); /* behind each */
/* How many of them the system's first `ranks` ranks have; 0 if they all fit in a tier below. */
int ub_platform_links(const ub_system *system, int tier, int ranks);

/* The share of their nominal rate that a tier's links reach, among so many ranks. */
double ub_platform_efficiency(const ub_system *system, int tier, int ranks);

/* Writes the platform of the system's first `ranks` ranks. */
bool ub_platform_write(FILE *out, const ub_system *system, int ranks, ub_error *error);

#endif
