#include "support/numbers.h"

#include <ctype.h>
#include <string.h>

bool ub_numbers_add(ub_numbers *numbers, int value, ub_error *error)
{
    uint32_t at = numbers->count;
    while (at > 0 && numbers->items[at - 1] > value)
        at--;
    if (at > 0 && numbers->items[at - 1] == value)
        return true;
    if (!UB_LIST_RESERVE(*numbers, 1))
        return ub_failed(error, "out of memory");
    memmove(numbers->items + at + 1, numbers->items + at,
            (numbers->count++ - at) * sizeof *numbers->items);
    numbers->items[at] = value;
    return true;
}

static bool read_whole(const char **at, int least, int most, int *value)
{
    char *end;
    if (!isdigit((unsigned char)**at))
        return false;
    long number = strtol(*at, &end, 10);
    *at = end;
    *value = (int)number;
    return number >= least && number <= most;
}

static bool skip(const char **at, char mark)
{
    bool is_there = **at == mark;
    *at += is_there;
    return is_there;
}

bool ub_parse_numbers(const char *flag, const char *text, int least, int most, ub_numbers *numbers,
                      ub_error *error)
{
    const char *at = text;
    for (int first; read_whole(&at, least, most, &first);) {
        int last = first, step = 1;
        if (skip(&at, '-') && (!read_whole(&at, first, most, &last) ||
                               (skip(&at, ':') && !read_whole(&at, 1, most, &step))))
            break;
        for (int value = first; value <= last; value += step)
            if (!ub_numbers_add(numbers, value, error))
                return false;
        if (!*at)
            return true;
        if (!skip(&at, ','))
            break;
    }
    return ub_bad_input(error,
                        "--%s takes whole numbers from %d to %d, as A,B or FIRST-LAST or "
                        "FIRST-LAST:STEP, not '%.60s'",
                        flag, least, most, text);
}
