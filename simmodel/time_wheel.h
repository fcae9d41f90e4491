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

/* To be embedded in what it times. Once added, its memory must last as long as the wheel is used,
 * and its `next` must stay NULL or another such timer, even after it is taken. */
typedef struct ub_timer {
    int64_t time_ps;
    struct ub_timer *next;
} ub_timer;

typedef struct {
    ub_timer *first, *last;
} ub_wheel_slot;

typedef struct {
    uint64_t used_words;                /* a bit for each word of `used` that is not 0 */
    uint64_t used[UB_WHEEL_SLOTS / 64]; /* a bit for each slot that holds a timer */
    ub_wheel_slot slots[UB_WHEEL_SLOTS];
} ub_wheel_level;

/* Starts zeroed. */
typedef struct {
    int64_t clock_ps;
    ub_timer *ahead; /* walks the slot that will move down next, only to bring it into the cache */
    ub_wheel_level levels[UB_WHEEL_LEVELS];
} ub_time_wheel;

/* The timer's time must not be before the last one taken, nor before the `until_ps` of a later
 * ub_wheel_take that left timers waiting. */
static inline void ub_wheel_add(ub_time_wheel *wheel, ub_timer *timer)
{
    uint64_t differing = (uint64_t)(timer->time_ps ^ wheel->clock_ps) | 1;
    unsigned digit = (unsigned)(63 - __builtin_clzll(differing)) / UB_WHEEL_BITS;
    unsigned index = (unsigned)(timer->time_ps >> (digit * UB_WHEEL_BITS)) % UB_WHEEL_SLOTS;
    ub_wheel_level *level = &wheel->levels[digit];
    ub_wheel_slot *slot = &level->slots[index];
    *(slot->last ? &slot->last->next : &slot->first) = timer;
    slot->last = timer;
    timer->next = NULL;
    level->used[index / 64] |= UINT64_C(1) << index % 64;
    level->used_words |= UINT64_C(1) << index / 64;
}

static inline unsigned ub_wheel_first_slot(const ub_wheel_level *level)
{
    unsigned word = (unsigned)__builtin_ctzll(level->used_words);
    return 64 * word + (unsigned)__builtin_ctzll(level->used[word]);
}

static inline void ub_wheel_clear_slot(ub_wheel_level *level, unsigned index)
{
    level->slots[index].last = NULL;
    level->used[index / 64] &= ~(UINT64_C(1) << index % 64);
    level->used_words &= ~((uint64_t)(level->used[index / 64] == 0) << index / 64);
}

static inline void ub_wheel_move_down(ub_time_wheel *wheel, ub_wheel_level *level, unsigned index)
{
    ub_timer *timer = level->slots[index].first;
    ub_wheel_clear_slot(level, index);
    for (ub_timer *next; timer; timer = next) {
        next = timer->next;
        ub_wheel_add(wheel, timer);
    }
    wheel->ahead = level->used_words ? level->slots[ub_wheel_first_slot(level)].first : NULL;
    __builtin_prefetch(wheel->ahead);
}

static inline ub_timer *ub_wheel_pop(ub_time_wheel *wheel, unsigned index)
{
    if (wheel->ahead) {
        wheel->ahead = wheel->ahead->next;
        __builtin_prefetch(wheel->ahead);
    }
    ub_wheel_level *level = &wheel->levels[0];
    ub_timer *first = level->slots[index].first;
    level->slots[index].first = first->next;
    if (!first->next)
        ub_wheel_clear_slot(level, index);
    return first;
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
        unsigned index = ub_wheel_first_slot(level), shift = digit * UB_WHEEL_BITS;
        int64_t slot_ps = ((wheel->clock_ps >> shift & -(int64_t)UB_WHEEL_SLOTS) | index) << shift;
        if (slot_ps > until_ps) {
            *idle_ps = slot_ps;
            return NULL;
        }
        wheel->clock_ps = slot_ps;
        if (digit == 0)
            return ub_wheel_pop(wheel, index);
        ub_wheel_move_down(wheel, level, index);
        digit = 0;
    }
    *idle_ps = INT64_MAX;
    return NULL;
}

#endif
