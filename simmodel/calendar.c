#include "simmodel/calendar.h"

#include <string.h>

enum { DIGIT_BITS = UB_DAY_BITS / 2, DIGITS = 1 << DIGIT_BITS, MOST_BY_INSERTION = 12 };

/* Today's events may be part way through. */
static bool make_room(ub_calendar *calendar, size_t events)
{
    size_t left = (size_t)(calendar->end - calendar->next), room = 2 * events;
    ub_event *sorted = malloc(2 * room * sizeof *sorted);
    if (!sorted)
        return false;
    if (left)
        memcpy(sorted, calendar->next, left * sizeof *sorted);
    free(calendar->sorted);
    calendar->next = calendar->sorted = sorted;
    calendar->end = sorted + left;
    calendar->room = room;
    return true;
}

bool ub_calendar_add_page(ub_calendar *calendar, unsigned index)
{
    ub_day *day = calendar->days + index;
    size_t events = ((size_t)day->pages + 1) * UB_PAGE_EVENTS;
    if (events > calendar->room && !make_room(calendar, events))
        return false;
    ub_calendar_page *page = calendar->spare;
    if (page)
        calendar->spare = page->before;
    else if (!(page = malloc(sizeof *page)))
        return false;
    page->before = day->last;
    *day = (ub_day){page, 0, day->pages + 1};
    calendar->is_used[index / 64] |= UINT64_C(1) << index % 64;
    return true;
}

static unsigned next_used_day(const ub_calendar *calendar)
{
    unsigned from = (unsigned)(calendar->today % UB_YEAR_DAYS), word = from / 64;
    uint64_t bits = calendar->is_used[word] >> from % 64 << from % 64;
    while (!bits) {
        word = (word + 1) % (UB_YEAR_DAYS / 64);
        bits = calendar->is_used[word];
    }
    return 64 * word + (unsigned)__builtin_ctzll(bits);
}

/* In the order in which they came. Returns how many they are. */
static size_t empty_day(ub_calendar *calendar, ub_day *day, ub_event *events)
{
    size_t first = (size_t)(day->pages - 1) * UB_PAGE_EVENTS, count = first + day->on_last;
    for (ub_calendar_page *page = day->last, *before; page; page = before) {
        before = page->before;
        memcpy(events + first, page->events, sizeof page->events);
        first -= before ? UB_PAGE_EVENTS : 0;
        page->before = calendar->spare;
        calendar->spare = page;
    }
    *day = (ub_day){0};
    return count;
}

static void sort_by_insertion(ub_event *events, size_t count)
{
    for (size_t i = 1; i < count; i++) {
        ub_event moved = events[i];
        size_t at = i;
        for (; at > 0 && events[at - 1].time_ps > moved.time_ps; at--)
            events[at] = events[at - 1];
        events[at] = moved;
    }
}

static void sort_by_digit(ub_event *to, const ub_event *from, size_t count, int shift)
{
    uint32_t places[DIGITS] = {0}, place = 0;
    for (size_t i = 0; i < count; i++)
        places[from[i].time_ps >> shift & (DIGITS - 1)]++;
    for (int digit = 0; digit < DIGITS; digit++) {
        place += places[digit];
        places[digit] = place - places[digit];
    }
    for (size_t i = 0; i < count; i++)
        to[places[from[i].time_ps >> shift & (DIGITS - 1)]++] = from[i];
}

void ub_calendar_turn(ub_calendar *calendar)
{
    unsigned index = next_used_day(calendar);
    ub_event *events = calendar->sorted, *between = events + calendar->room;
    size_t count = empty_day(calendar, calendar->days + index, events);
    calendar->is_used[index / 64] &= ~(UINT64_C(1) << index % 64);
    if (count <= MOST_BY_INSERTION) {
        sort_by_insertion(events, count);
    } else {
        sort_by_digit(between, events, count, 0);
        sort_by_digit(events, between, count, DIGIT_BITS);
    }
    calendar->today = events->time_ps >> UB_DAY_BITS;
    calendar->noted -= count;
    calendar->next = events;
    calendar->end = events + count;
}

static void free_pages(ub_calendar_page *page)
{
    for (ub_calendar_page *before; page; page = before) {
        before = page->before;
        free(page);
    }
}

void ub_calendar_free(ub_calendar *calendar)
{
    for (int index = 0; index < UB_YEAR_DAYS; index++)
        free_pages(calendar->days[index].last);
    free_pages(calendar->spare);
    free(calendar->sorted);
    ub_event_queue_free(&calendar->others);
}
