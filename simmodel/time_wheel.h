/* Timers in time order, at constant cost each; those at the same time leave in the order in which
 * they came. Unlike a heap, it needs a clock that never goes back.
 *
 * A time is read as digits of 12 bits. A timer waits at the level of the highest digit in which it
 * differs from the clock, in the slot that its own digit names, and moves down when the clock gets
 * to that slot. A slot of level 0 is one picosecond, and of level 1 about 4 ns, so most timers move
 * once. */
#ifndef UB_SIMMODEL_TIME_WHEEL_H
#define UB_SIMMODEL_TIME_WHEEL_H

#include <stddef.h>
#include <stdint.h>

enum { UB_WHEEL_BITS = 12, UB_WHEEL_SLOTS = 1 << UB_WHEEL_BITS, UB_WHEEL_LEVELS = 6 };

/* To be embedded in what it times. */
typedef struct ub_timer {
    int64_t time_ps;
    struct ub_timer *next;
} ub_timer;

typedef struct {
    uint64_t used_words;                /* a bit for each word of `used` that is not 0 */
    uint64_t used[UB_WHEEL_SLOTS / 64]; /* a bit for each slot that holds a timer */
    ub_timer *last[UB_WHEEL_SLOTS];     /* of a ring, so its `next` is the slot's first */
} ub_wheel_level;

/* Starts zeroed. */
typedef struct {
    int64_t clock_ps;
    ub_wheel_level levels[UB_WHEEL_LEVELS];
} ub_time_wheel;

/* The timer's time must not be before the last one taken, nor before the `until_ps` of a later
 * ub_wheel_take that left timers waiting. */
static inline void ub_wheel_add(ub_time_wheel *wheel, ub_timer *timer)
{
    uint64_t differing = (uint64_t)(timer->time_ps ^ wheel->clock_ps) | 1;
    unsigned digit = (unsigned)(63 - __builtin_clzll(differing)) / UB_WHEEL_BITS;
    unsigned slot = (unsigned)(timer->time_ps >> (digit * UB_WHEEL_BITS)) % UB_WHEEL_SLOTS;
    ub_wheel_level *level = &wheel->levels[digit];
    ub_timer *last = level->last[slot];
    if (last) {
        timer->next = last->next;
        last->next = timer;
    } else {
        timer->next = timer;
        level->used[slot / 64] |= UINT64_C(1) << slot % 64;
        level->used_words |= UINT64_C(1) << slot / 64;
    }
    level->last[slot] = timer;
}

static inline void ub_wheel_clear_slot(ub_wheel_level *level, unsigned slot)
{
    level->last[slot] = NULL;
    level->used[slot / 64] &= ~(UINT64_C(1) << slot % 64);
    level->used_words &= ~((uint64_t)(level->used[slot / 64] == 0) << slot / 64);
}

/* Takes the earliest timer, if it is due by `until_ps`. Otherwise it is NULL, and sets `*idle_ps`
 * to a time before which none is due: INT64_MAX if there are none. */
static inline ub_timer *ub_wheel_take(ub_time_wheel *wheel, int64_t until_ps, int64_t *idle_ps)
{
    for (unsigned digit = 0; digit < UB_WHEEL_LEVELS;) {
        ub_wheel_level *level = &wheel->levels[digit];
        if (!level->used_words) {
            digit++;
            continue;
        }
        unsigned word = (unsigned)__builtin_ctzll(level->used_words);
        unsigned slot = 64 * word + (unsigned)__builtin_ctzll(level->used[word]);
        unsigned shift = digit * UB_WHEEL_BITS;
        int64_t slot_ps = ((wheel->clock_ps >> shift & -(int64_t)UB_WHEEL_SLOTS) | slot) << shift;
        if (slot_ps > until_ps) {
            *idle_ps = slot_ps;
            return NULL;
        }
        wheel->clock_ps = slot_ps;

        ub_timer *last = level->last[slot], *first = last->next;
        if (digit == 0) {
            if (first == last)
                ub_wheel_clear_slot(level, slot);
            else
                last->next = first->next;
            return first;
        }
        ub_wheel_clear_slot(level, slot);
        last->next = NULL;
        for (ub_timer *timer = first, *next; timer; timer = next) {
            next = timer->next;
            ub_wheel_add(wheel, timer);
        }
        digit = 0;
    }
    *idle_ps = INT64_MAX;
    return NULL;
}

#endif
