/* Events in time order; those at the same time leave in the order in which they came. */
#ifndef UB_SUPPORT_EVENT_QUEUE_H
#define UB_SUPPORT_EVENT_QUEUE_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
    int64_t time_ps;
    uint32_t serial;
    uint32_t subject;
} ub_event;

/* A four-way heap. Starts zeroed; events[0] is the earliest. */
typedef struct {
    ub_event *events;
    size_t count, capacity;
    uint32_t serial;
} ub_event_queue;

static inline bool ub_event_before(ub_event a, ub_event b)
{
    return (a.time_ps < b.time_ps) |
           ((a.time_ps == b.time_ps) & ((int32_t)(a.serial - b.serial) < 0));
}

/* False when out of memory. */
static inline bool ub_event_push(ub_event_queue *queue, int64_t time_ps, uint32_t subject)
{
    if (queue->count == queue->capacity) {
        size_t capacity = queue->capacity ? 2 * queue->capacity : 256;
        ub_event *events = (ub_event *)realloc(queue->events, capacity * sizeof *events);
        if (!events)
            return false;
        queue->events = events;
        queue->capacity = capacity;
    }
    ub_event event = {time_ps, queue->serial++, subject};
    size_t at = queue->count++;
    for (; at > 0 && ub_event_before(event, queue->events[(at - 1) / 4]); at = (at - 1) / 4)
        queue->events[at] = queue->events[(at - 1) / 4];
    queue->events[at] = event;
    return true;
}

/* The queue must not be empty. */
static inline ub_event ub_event_pop(ub_event_queue *queue)
{
    ub_event *events = queue->events;
    ub_event first = events[0], last = events[--queue->count];
    size_t at = 0;
    for (size_t child = 1; child < queue->count; child = 4 * at + 1) {
        size_t end = child + 4 < queue->count ? child + 4 : queue->count, least = child;
        for (size_t i = child + 1; i < end; i++)
            least = ub_event_before(events[i], events[least]) ? i : least;
        if (!ub_event_before(events[least], last))
            break;
        events[at] = events[least];
        at = least;
    }
    events[at] = last;
    return first;
}

static inline void ub_event_queue_free(ub_event_queue *queue)
{
    free(queue->events);
    queue->events = NULL;
    queue->count = queue->capacity = 0;
}

#endif
