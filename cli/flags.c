#include "cli/flags.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CODE = 256, OPERAND = 1, MAX_FLAGS = 64, HELP_COLUMN = 28 };

bool ub_parse_whole(const char *flag, const char *text, int64_t least, int64_t most, int64_t *value,
                    ub_error *error)
{
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    if (end == text || *end || errno || *value < least || *value > most)
        return ub_bad_input(error, "--%s takes a whole number from %lld to %lld, not '%s'", flag,
                            (long long)least, (long long)most, text);
    return true;
}

static bool choose(const ub_flag *flag, const char *text, ub_error *error)
{
    for (int i = 0; flag->choices[i]; i++)
        if (strcmp(text, flag->choices[i]) == 0) {
            *flag->choice = i;
            return true;
        }
    return ub_bad_input(error, "--%s takes one of %s, not '%s'", flag->name,
                        ub_join(flag->choices, ", ", ", ").text, text);
}

static bool store(const ub_flag *flag, const char *text, ub_error *error)
{
    int64_t value;
    if (flag->present) {
        *flag->present = true;
    } else if (flag->text) {
        *flag->text = text;
    } else if (flag->choice) {
        return choose(flag, text, error);
    } else if (flag->repeats) {
        if (flag->repeats->count == UB_MAX_REPEATS)
            return ub_bad_input(error, "--%s is given over %d times", flag->name, UB_MAX_REPEATS);
        flag->repeats->items[flag->repeats->count++] = text;
    } else if (flag->seed) {
        if (!ub_parse_whole(flag->name, text, 0, INT64_MAX, &value, error))
            return false;
        *flag->seed = (uint64_t)value;
    } else {
        if (!ub_parse_whole(flag->name, text, 1, flag->most, &value, error))
            return false;
        *flag->number = (int)value;
    }
    return true;
}

static bool take_operand(const char *command, const char **operands, int most, const char *text,
                         ub_error *error)
{
    for (int i = 0; i < most; i++)
        if (!operands[i]) {
            operands[i] = text;
            return true;
        }
    if (most > 1)
        return ub_bad_input(error, "%s takes at most %d files", command, most);
    return ub_bad_input(error, "%s takes one name or file, but got both '%s' and '%s'", command,
                        *operands, text);
}

/* getopt takes any unique prefix, but a flag added later would then change a script's meaning. */
static bool is_spelled_out(const char *given, const char *name)
{
    return strcspn(given + 2, "=") == strlen(name);
}

bool ub_flags_parse(const ub_flag *flags, int count, int argc, char **argv, const char **operand,
                    ub_error *error)
{
    return ub_flags_parse_many(flags, count, argc, argv, operand, 1, error);
}

bool ub_flags_parse_many(const ub_flag *flags, int count, int argc, char **argv,
                         const char **operands, int most, ub_error *error)
{
    struct option options[MAX_FLAGS + 1] = {{0}};
    for (int i = 0, used = 0; i < count && used < MAX_FLAGS; i++)
        if (flags[i].name)
            options[used++] =
                (struct option){flags[i].name, flags[i].present ? no_argument : required_argument,
                                NULL, FIRST_CODE + i};

    opterr = optind = 0;
    for (;;) {
        const char *given = argv[optind ? optind : 1];
        int code = getopt_long(argc, argv, "-:", options, NULL);
        if (code == -1)
            break;
        if (code == ':')
            return ub_bad_input(error, "%s needs a value", given);
        const ub_flag *flag = code >= FIRST_CODE ? flags + (code - FIRST_CODE) : NULL;
        if (code != OPERAND && (!flag || !is_spelled_out(given, flag->name)))
            return ub_bad_input(error, "unknown option '%s'; see '%s%s --help'", given,
                                strncmp(argv[0], "ubep-", 5) == 0 ? "" : "ubep ", argv[0]);
        if (!(flag ? store(flag, optarg, error)
                   : take_operand(argv[0], operands, most, optarg, error)))
            return false;
    }
    for (; optind < argc; optind++)
        if (!take_operand(argv[0], operands, most, argv[optind], error))
            return false;
    return true;
}

void ub_flags_print(const ub_flag *flags, int count)
{
    for (const ub_flag *flag = flags; flag < flags + count; flag++) {
        if (flag->is_hidden)
            continue;
        if (!flag->name) {
            printf("\n%s\n", flag->help);
            continue;
        }
        ub_phrase choices = flag->choices ? ub_join(flag->choices, "|", "|") : (ub_phrase){""};
        int width = printf("  --%s %s", flag->name, flag->argument ? flag->argument : choices.text);
        if (width >= HELP_COLUMN) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s", HELP_COLUMN - width, "", flag->help);
        if (flag->names.items[0])
            printf(". Names: %s", ub_join(flag->names.items, ", ", ", ").text);
        putchar('\n');
    }
}
