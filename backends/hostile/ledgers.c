#include "backends/hostile/ledgers.h"

#include <string.h>

enum { FIELDS_PER_STRETCH = 128 };

bool hostile_ledgers_open(hostile_ledgers *ledgers, int lanes, uint32_t first_agent, size_t bytes)
{
    size_t fields = bytes / sizeof(uint32_t);
    *ledgers = (hostile_ledgers){lanes, first_agent, fields, calloc(lanes, sizeof(hostile_copy))};
    for (int lane = 0; ledgers->copies && lane < lanes; lane++) {
        uint32_t *all = calloc(2 * fields + lanes, sizeof *all);
        if (!all)
            return false;
        ledgers->copies[lane] =
            (hostile_copy){.fields = all, .published = all + fields, .taken = all + 2 * fields};
    }
    return ledgers->copies;
}

void hostile_ledgers_close(hostile_ledgers *ledgers)
{
    for (int lane = 0; ledgers->copies && lane < ledgers->lanes; lane++) {
        free(ledgers->copies[lane].fields);
        free(ledgers->copies[lane].patches.items);
    }
    free(ledgers->copies);
}

bool hostile_ledgers_publish(hostile_ledgers *ledgers, const hostile_order *order, int lane)
{
    hostile_copy *own = ledgers->copies + lane;
    hostile_tick tick = hostile_now(order, ledgers->first_agent + lane).tick;
    for (size_t first = 0; first < ledgers->fields; first += FIELDS_PER_STRETCH) {
        size_t left = ledgers->fields - first;
        size_t count = left < FIELDS_PER_STRETCH ? left : FIELDS_PER_STRETCH;
        if (memcmp(own->fields + first, own->published + first, count * sizeof(uint32_t)) == 0)
            continue;
        if (!UB_LIST_RESERVE(own->patches, count))
            return false;
        for (size_t at = first; at < first + count; at++)
            if (own->fields[at] != own->published[at]) {
                own->published[at] = own->fields[at];
                own->patches.items[own->patches.count++] =
                    (hostile_patch){(uint32_t)at, own->fields[at], tick};
            }
    }
    return true;
}

void hostile_ledgers_refresh(hostile_ledgers *ledgers, const hostile_order *order, int lane)
{
    hostile_copy *own = ledgers->copies + lane;
    for (int other = 0; other < ledgers->lanes; other++) {
        const hostile_copy *theirs = ledgers->copies + other;
        for (; other != lane && own->taken[other] < theirs->patches.count; own->taken[other]++) {
            hostile_patch patch = theirs->patches.items[own->taken[other]];
            hostile_moment made = {ledgers->first_agent + other, patch.tick};
            if (!hostile_follows(order, ledgers->first_agent + lane, made))
                break;
            own->fields[patch.at] = own->published[patch.at] = patch.value;
        }
    }
}

void hostile_ledgers_forget(hostile_ledgers *ledgers)
{
    for (hostile_copy *copy = ledgers->copies; copy < ledgers->copies + ledgers->lanes; copy++) {
        copy->patches.count = 0;
        memset(copy->taken, 0, ledgers->lanes * sizeof *copy->taken);
    }
}
