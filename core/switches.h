/* A protocol is a setting of independent switches. A preset is a named one.
 *
 * ub_switch_table declares each switch once. The API's checks, the ranks' agreement, the tool's
 * flags, JSON and CSV, and the Python package all read it. */
#ifndef UB_CORE_SWITCHES_H
#define UB_CORE_SWITCHES_H

#include <stddef.h>

#include "scheduler/schedules.h"
#include "support/error.h"

enum {
    UB_SYNC_BARRIER,
    UB_SYNC_FLAG,
    UB_SYNC_FUSED,
    UB_SYNC_CHECKSUM,
    UB_SYNC_SENTINEL,
    UB_SYNC_COUNT
};
enum { UB_LAYOUT_EXPERT, UB_LAYOUT_RANK };
enum { UB_COMBINE_PUSH, UB_COMBINE_PULL };
enum { UB_COUNT_LANES_AUTO = -2, UB_UNSET = -1 };

/* A fused block of 16 bytes works, but spends a quarter of the wire on flags. */
enum { UB_FUSED_NEEDS_BYTES = 16, UB_FUSED_PAYS_FROM_BYTES = 128 };

typedef struct {
    int sync;
    int schedule;
    int count_lanes; /* 0, a number, or UB_COUNT_LANES_AUTO */
    int dedup;
    int output_layout;
    int combine;
    int bundle;
    int overlap;
    int replicas; /* a rule of scheduler/replicas.h */
} ub_switches;

#define UB_NO_SWITCHES                                                                             \
    ((ub_switches){UB_UNSET, UB_UNSET, UB_UNSET, UB_UNSET, UB_UNSET, UB_UNSET, UB_UNSET, UB_UNSET, \
                   UB_UNSET})

/* Whether the other switches allow the token schedules. Some may be UB_UNSET. */
static inline bool ub_suits_token_schedules(ub_switches switches)
{
    return switches.sync <= UB_SYNC_FLAG && switches.count_lanes <= 0 &&
           switches.count_lanes != UB_COUNT_LANES_AUTO && switches.bundle <= 0 &&
           switches.overlap <= 0;
}

/* ---- the table ---- */

typedef struct {
    const char *name; /* in ubep_config, JSON, CSV and Python */
    const char *flag; /* the same, as a flag and in prose */
    const char *help;
    /* The values' names, in order and ending in NULL. NULL for a number of lanes, which may also be
     * UB_COUNT_LANES_AUTO. */
    const char *const *values;
    size_t at, config_at; /* of its int in ub_switches, and in ubep_config */
    bool may_differ;      /* between the ranks of a group, as no peer can tell */
} ub_switch;

enum { UB_SWITCH_COUNT = sizeof(ub_switches) / sizeof(int), UB_SWITCH_TEXT_BYTES = 16 };

extern const ub_switch ub_switch_table[UB_SWITCH_COUNT];

extern const char *const ub_sync_names[];
extern const char *const ub_schedule_names[];
extern const char *const ub_layout_names[];
extern const char *const ub_replica_rule_names[];

static inline int *ub_switch_in(ub_switches *switches, const ub_switch *which)
{
    return (int *)((char *)switches + which->at);
}

static inline int ub_switch_value(ub_switches switches, const ub_switch *which)
{
    return *ub_switch_in(&switches, which);
}

/* How many values have names; 0 for a number of lanes. */
int ub_switch_value_count(const ub_switch *which);

/* The value as users write it, which must be set. A number is written into `text`. */
const char *ub_switch_spell(ub_switches switches, const ub_switch *which,
                            char text[UB_SWITCH_TEXT_BYTES]);

bool ub_switches_any(ub_switches chosen);

/* What the switches must suit, and a preset may look at. It is the same on every rank. */
typedef struct {
    int lanes, workgroup_lanes, atomic_bytes, slots_per_rank;
    bool rows_in_window, results_in_window, is_elastic;
    int64_t max_picks; /* of one rank */
    bool senders_wait; /* for one of their rank's places for transfers */
} ub_setting;

/* Refuses switches that conflict with each other or with the back end. */
bool ub_switches_check(ub_switches switches, ub_setting setting, ub_error *error);

#endif
