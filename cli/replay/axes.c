#include "cli/replay/axes.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/flags.h"

enum { MOST = 1 << 24 };

static bool parse_numbers(ub_numbers *numbers, const char *flag, const char *text, bool takes_list,
                          ub_error *error)
{
    if (takes_list && *text && strpbrk(text + 1, ",-"))
        return ub_parse_numbers(flag, text, 1, MOST, numbers, error);
    int64_t value;
    return ub_parse_whole(flag, text, 1, MOST, &value, error) &&
           ub_numbers_add(numbers, (int)value, error);
}

/* A comma ends a name, unless it is part of the path of a file. The longest such path counts. */
static size_t first_name_bytes(const char *text)
{
    size_t shortest = strcspn(text, ","), bytes = strnlen(text, PATH_MAX - 1);
    for (; bytes > shortest; bytes--) {
        char path[PATH_MAX];
        if (text[bytes] && text[bytes] != ',')
            continue;
        snprintf(path, sizeof path, "%.*s", (int)bytes, text);
        if (access(path, F_OK) == 0)
            return bytes;
    }
    return shortest;
}

static bool add_name(ub_axis_values *values, const char *text, size_t bytes, ub_error *error)
{
    UB_EACH (name, values->names)
        if (strlen(*name) == bytes && memcmp(*name, text, bytes) == 0)
            return true;
    char *name = UB_LIST_RESERVE(values->names, 1) ? strndup(text, bytes) : NULL;
    if (!name)
        return ub_failed(error, "out of memory");
    values->names.items[values->names.count++] = name;
    return true;
}

static bool parse_names(ub_axis_values *values, const char *flag, const char *text, ub_error *error)
{
    for (const char *at = text;; at++) {
        size_t bytes = first_name_bytes(at);
        if (!bytes)
            return ub_bad_input(error, "--%s has an empty name in '%.200s'", flag, text);
        if (!add_name(values, at, bytes, error))
            return false;
        at += bytes;
        if (!*at)
            return true;
    }
}

bool ub_parse_axis(ub_axis_values *values, int axis, const char *text, bool takes_list,
                   ub_error *error)
{
    if (!text)
        return true;
    if (axis == UB_AXIS_RANKS || axis == UB_AXIS_TOKENS)
        return parse_numbers(&values->numbers, ub_axis_names[axis], text, takes_list, error);
    return takes_list && strchr(text, ',') ? parse_names(values, ub_axis_names[axis], text, error)
                                           : add_name(values, text, strlen(text), error);
}
