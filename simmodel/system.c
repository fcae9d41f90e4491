/* Finds a system by name or path, and checks that its values fit together. */
#include "simmodel/system.h"

#include <errno.h>
#include <iconv.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "simmodel/system_keys.h"

enum {
    MOST_FILE_BYTES = 1 << 20,
    MOST_DIRECT_RANKS = 128 /* SimGrid stores a route for each pair of a direct group */
};

/* Windows PowerShell writes UTF-16 when output is sent to a file. */
static bool parse_utf16(ub_system_file *file, char *text, size_t bytes, ub_error *error)
{
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    if ((intptr_t)converter == -1)
        return ub_bad_input(error, "the file is UTF-16; save it as UTF-8");
    size_t room = 2 * bytes;
    char *utf8 = malloc(room), *end = utf8;
    bool parsed;
    if (!utf8)
        parsed = ub_failed(error, "out of memory");
    else if (iconv(converter, &text, &bytes, &end, &room) == (size_t)-1)
        parsed = ub_bad_input(error, "the file is broken UTF-16; save it as UTF-8");
    else
        parsed = ub_system_file_parse(file, utf8, (size_t)(end - utf8), error);
    free(utf8);
    iconv_close(converter);
    return parsed;
}

static bool parse_encoded(ub_system_file *file, char *text, size_t bytes, ub_error *error)
{
    if (bytes >= 2 && (memcmp(text, "\xff\xfe", 2) == 0 || memcmp(text, "\xfe\xff", 2) == 0))
        return parse_utf16(file, text, bytes, error);
    size_t mark_bytes = bytes >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return ub_system_file_parse(file, text + mark_bytes, bytes - mark_bytes, error);
}

static bool read_stream(ub_system_file *file, FILE *stream, ub_error *error)
{
    char *text = malloc(MOST_FILE_BYTES + 1);
    if (!text)
        return ub_failed(error, "out of memory");
    size_t bytes = fread(text, 1, MOST_FILE_BYTES + 1, stream);
    bool parsed;
    if (ferror(stream))
        parsed = ub_bad_input(error, "cannot read it: %s", strerror(errno));
    else if (bytes > MOST_FILE_BYTES)
        parsed = ub_bad_input(error, "over 1 MiB, so not a system file");
    else
        parsed = parse_encoded(file, text, bytes, error);
    free(text);
    return parsed;
}

static bool read_named(ub_system_file *file, const char *name, ub_error *error)
{
    ub_name_list builtins = {0};
    for (const ub_builtin_system *builtin = ub_builtin_systems; builtin->name; builtin++) {
        if (strcmp(builtin->name, name) == 0)
            return ub_system_file_parse(file, builtin->text, strlen(builtin->text), error);
        ub_name_list_add(&builtins, builtin->name);
    }
    FILE *stream = fopen(name, "rb");
    if (!stream)
        return ub_bad_input(error,
                            "unknown system '%.400s': not one of %s, and not a file to read (%s)",
                            name, builtins.text, strerror(errno));
    bool read = read_stream(file, stream, error);
    fclose(stream);
    if (!read)
        ub_error_prefix(error, "%.400s", name);
    return read;
}

static bool check_nesting(const ub_tier *inner, const ub_tier *outer, ub_error *error)
{
    if (outer->ranks % inner->ranks != 0)
        return ub_bad_input(error,
                            "%s.ranks (%d) must be a multiple of %s.ranks (%d): tiers go "
                            "innermost first",
                            outer->name, outer->ranks, inner->name, inner->ranks);
    if (outer->direct && !inner->direct)
        return ub_bad_input(error, "%s cannot be direct, since %s inside it is not", outer->name,
                            inner->name);
    if (!inner->direct && outer->latency_ns < inner->latency_ns)
        return ub_bad_input(error,
                            "%s.latency_ns (%g) must be at least %s.latency_ns (%g): it is the "
                            "time of a whole route, which crosses the links of %s",
                            outer->name, outer->latency_ns, inner->name, inner->latency_ns,
                            inner->name);
    return true;
}

static bool check_tiers(const ub_system *system, ub_error *error)
{
    for (int i = 0; i < system->tier_count; i++) {
        const ub_tier *tier = &system->tiers[i];
        for (int j = 0; j < i; j++)
            if (strcmp(system->tiers[j].name, tier->name) == 0)
                return ub_bad_input(error, "two tiers are named %s", tier->name);
        if (tier->direct && tier->ranks > MOST_DIRECT_RANKS)
            return ub_bad_input(error, "%s is direct, so %s.ranks must be at most %d, not %d",
                                tier->name, tier->name, MOST_DIRECT_RANKS, tier->ranks);
        if (i > 0 && !check_nesting(tier - 1, tier, error))
            return false;
    }
    return true;
}

bool ub_system_file_load(ub_system_file *file, const char *name, const char *const *settings,
                         int setting_count, ub_error *error)
{
    if (!read_named(file, name, error))
        return false;
    for (int i = 0; i < setting_count; i++) {
        if (!ub_system_file_set(file, settings[i], error)) {
            ub_error_prefix(error, "--set %.80s", settings[i]);
            return false;
        }
    }
    ub_system *system = &file->system;
    if (!check_tiers(system, error)) {
        ub_error_prefix(error, "%.400s", name);
        return false;
    }
    system->max_ranks = system->tiers[system->tier_count - 1].ranks;
    return true;
}

bool ub_system_load(ub_system *system, const char *name, const char *const *settings,
                    int setting_count, ub_error *error)
{
    ub_system_file file;
    if (!ub_system_file_load(&file, name, settings, setting_count, error))
        return false;
    *system = file.system;
    return true;
}

int ub_system_hop_class(const ub_system *system, int from, int to)
{
    if (from == to)
        return 0;
    int tier = 0;
    while (tier < system->tier_count - 1 &&
           from / system->tiers[tier].ranks != to / system->tiers[tier].ranks)
        tier++;
    return 1 + tier;
}

bool ub_system_check_ranks(const ub_system *system, int ranks, ub_error *error)
{
    if (ranks < 1 || ranks > system->max_ranks)
        return ub_bad_input(error, "%s has %d ranks, so --ranks must be from 1 to %d, not %d",
                            system->name, system->max_ranks, system->max_ranks, ranks);
    return true;
}
