#include "experiments/plan/lists.h"

#include <string.h>
#include <strings.h>

#include "experiments/plan/engines.h"

bool ub_parse_real(const char *flag, const char *text, double least, double most, double *value,
                   ub_error *error)
{
    char *end;
    *value = strtod(text, &end);
    /* strtod alone would also take "nan", "inf" and hexadecimal. */
    return (end != text && !*end && !text[strspn(text, "0123456789+-.eE")] && *value >= least &&
            *value <= most) ||
           ub_bad_input(error, "--%s takes a number from %g to %g, not '%.40s'", flag, least, most,
                        text);
}

bool ub_parse_names(const char *flag, const char *text, const char *const *names,
                    ub_numbers *numbers, ub_error *error)
{
    char what[UB_NAME_BYTES], name[UB_NAME_BYTES];
    snprintf(what, sizeof what, "each of --%s", flag);
    if (strcasecmp(text, "all") == 0) {
        for (int i = 0; names[i]; i++)
            if (!ub_numbers_add(numbers, i, error))
                return false;
        return true;
    }
    for (;; text++) {
        int length = (int)strcspn(text, ","), choice;
        snprintf(name, sizeof name, "%.*s", length, text);
        if (!ub_choose_name(what, name, names, &choice, error) ||
            !ub_numbers_add(numbers, choice, error))
            return false;
        text += length;
        if (!*text)
            return true;
    }
}
