/* A command's flags as one table, which both parses them and prints their help. */
#ifndef UB_CLI_FLAGS_H
#define UB_CLI_FLAGS_H

#include <stdint.h>

#include "support/error.h"
#include "support/names.h"

enum { UB_MAX_REPEATS = 64 };

typedef struct {
    const char *items[UB_MAX_REPEATS];
    int count;
} ub_repeats;

/* Exactly one of the destinations is set. A flag without a name is a heading in the help. */
typedef struct {
    const char *name;
    const char *argument; /* as the help shows it */
    const char *help;

    bool *present;
    const char **text;
    ub_repeats *repeats;
    int *number; /* from 1 to `most` */
    int most;
    bool is_hidden; /* not a destination: parsed, but left out of the help */
    uint64_t *seed;
    int *choice; /* an index into `choices`, which ends in NULL */
    const char *const *choices;

    ub_names names; /* that a text may be or list: the help ends in them, for the completion too */
} ub_flag;

/* `*operand` gets the one argument that is not a flag, if there is one. */
bool ub_flags_parse(const ub_flag *flags, int count, int argc, char **argv, const char **operand,
                    ub_error *error);

/* The same for up to `most` such arguments. `operands` starts as all NULL. */
bool ub_flags_parse_many(const ub_flag *flags, int count, int argc, char **argv,
                         const char **operands, int most, ub_error *error);

void ub_flags_print(const ub_flag *flags, int count);

bool ub_parse_whole(const char *flag, const char *text, int64_t least, int64_t most, int64_t *value,
                    ub_error *error);

#endif
