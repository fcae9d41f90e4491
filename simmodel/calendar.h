/* Events in time order, at constant cost each; those at the same time leave in the order in which
 * they came (Brown, "Calendar queues", 1988).
 *
 * An event is noted on its day, of 16 ns, and a day is sorted when it comes up. Its events are then
 * known well before their turn, so the caller can bring what they concern into the cache. The few
 * for today, or for over a year ahead, go through a heap.
 */
#ifndef UB_SIMMODEL_CALENDAR_H
#define UB_SIMMODEL_CALENDAR_H

#include "support/event_queue.h"

enum { UB_DAY_BITS = 14, UB_YEAR_DAYS = 4096, UB_PAGE_EVENTS = 15 };

typedef struct ub_calendar_page {
    ub_event events[UB_PAGE_EVENTS];
    struct ub_calendar_page *before;
} ub_calendar_page;

typedef struct {
    ub_calendar_page *last;
    uint32_t on_last, pages;
} ub_day;

/* Starts zeroed. */
typedef struct {
    const ub_event *next, *end; /* what is left of today */
    int64_t today;
    size_t noted; /* on later days */
    ub_event_queue others;
    ub_event *sorted; /* today's, and as much room again to sort them in */
    size_t room;
    ub_calendar_page *spare;
    uint64_t is_used[UB_YEAR_DAYS / 64];
    ub_day days[UB_YEAR_DAYS];
} ub_calendar;

/* For the functions below. The first is false when out of memory. */
bool ub_calendar_add_page(ub_calendar *calendar, unsigned day);
void ub_calendar_turn(ub_calendar *calendar);

void ub_calendar_free(ub_calendar *calendar);

/* False when out of memory. */
static inline bool ub_calendar_add(ub_calendar *calendar, int64_t time_ps, uint32_t subject)
{
    if ((uint64_t)((time_ps >> UB_DAY_BITS) - calendar->today - 1) >= UB_YEAR_DAYS - 1)
        return ub_event_push(&calendar->others, time_ps, subject);
    unsigned index = (unsigned)(time_ps >> UB_DAY_BITS) % UB_YEAR_DAYS;
    ub_day *day = calendar->days + index;
    if (day->on_last % UB_PAGE_EVENTS == 0 && !ub_calendar_add_page(calendar, index))
        return false;
    day->last->events[day->on_last++] = (ub_event){time_ps, calendar->others.serial++, subject};
    calendar->noted++;
    return true;
}

/* The earliest, or NULL. It is valid until the calendar changes. */
static inline const ub_event *ub_calendar_first(ub_calendar *calendar)
{
    if (calendar->next == calendar->end && calendar->noted)
        ub_calendar_turn(calendar);
    const ub_event *other = calendar->others.count ? calendar->others.events : NULL;
    if (calendar->next == calendar->end)
        return other;
    return other && ub_event_before(*other, *calendar->next) ? other : calendar->next;
}

/* Takes what ub_calendar_first has just given. */
static inline ub_event ub_calendar_take(ub_calendar *calendar, const ub_event *first)
{
    if (first == calendar->next) {
        calendar->next++;
        return *first;
    }
    if (!calendar->noted && first->time_ps >> UB_DAY_BITS > calendar->today)
        calendar->today = first->time_ps >> UB_DAY_BITS;
    return ub_event_pop(&calendar->others);
}

/* A guess at the event that has `ahead` others before it; or NULL. */
static inline const ub_event *ub_calendar_ahead(const ub_calendar *calendar, int ahead)
{
    return calendar->end - calendar->next > ahead ? calendar->next + ahead : NULL;
}

#endif
