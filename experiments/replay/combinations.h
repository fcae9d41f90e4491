/* A sweep: a replay for each combination of systems, ranks, tokens and placements. With one value
 * of each it is a plain replay. */
#ifndef UB_EXPERIMENTS_REPLAY_COMBINATIONS_H
#define UB_EXPERIMENTS_REPLAY_COMBINATIONS_H

#include "experiments/replay/replay.h"
#include "support/numbers.h"

/* The last changes fastest. A set of axes has bit 1 << axis for each. */
enum { UB_AXIS_SYSTEM, UB_AXIS_RANKS, UB_AXIS_TOKENS, UB_AXIS_PLACEMENT, UB_AXES };
enum { UB_ALL_AXES = (1 << UB_AXES) - 1, UB_MAX_COMBINATIONS = 1024 };
extern const char *const ub_axis_names[UB_AXES]; /* of its flag, its column and its key */

/* An axis has numbers or names. It has neither if its flag was not given. */
typedef struct {
    ub_numbers numbers;
    UB_LIST(char *) names;
} ub_axis_values;

typedef struct {
    char text[512];
} ub_caption;

typedef struct {
    int at[UB_AXES];   /* its place among each axis's values */
    ub_replay *replay; /* NULL if it cannot exist, and then `refusal` says why */
    ub_error refusal;
    ub_caption label;
} ub_combination;

/* Starts zeroed, and the caller fills in the axes. */
typedef struct {
    ub_axis_values axes[UB_AXES];
    ub_combination *items;
    int count;
    ub_replay *replays; /* of those that can exist, in order */
    int replay_count;
    int calls;                   /* of all replays and protocols */
    UB_LIST(ub_caption) systems; /* their own names */
    bool systems_share_name;     /* so only what was typed tells them apart */
    ub_reading reading;
    ub_notes notes; /* of all replays, each once, and of what was left out */
} ub_combinations;

/* Checks all input. `options` has the other flags. Close `all` whatever the result. */
bool ub_combinations_open(ub_combinations *all, const ub_replay_options *options, ub_error *error);
void ub_combinations_close(ub_combinations *all);

/* Its values on those of `axes` that are swept, such as "nvl72, 16 ranks". */
ub_caption ub_say_combination(const ub_combinations *all, const ub_combination *item, int axes);

/* As a table shows it. */
const char *ub_name_on_axis(const ub_combinations *all, int axis, int place);

static inline int ub_axis_length(const ub_combinations *all, int axis)
{
    uint32_t given = all->axes[axis].numbers.count + all->axes[axis].names.count;
    return given ? (int)given : 1;
}

static inline bool ub_is_swept(const ub_combinations *all, int axis)
{
    return ub_axis_length(all, axis) > 1;
}

static inline bool ub_is_sweep(const ub_combinations *all)
{
    for (int axis = 0; axis < UB_AXES; axis++)
        if (ub_is_swept(all, axis))
            return true;
    return false;
}

/* The set of axes on which they have the same value. */
static inline int ub_shared_axes(const ub_combination *a, const ub_combination *b)
{
    int axes = 0;
    for (int axis = 0; axis < UB_AXES; axis++)
        axes |= (a->at[axis] == b->at[axis]) << axis;
    return axes;
}

static inline bool ub_agree_on(const ub_combination *a, const ub_combination *b, int axes)
{
    return (ub_shared_axes(a, b) & axes) == axes;
}

#endif
