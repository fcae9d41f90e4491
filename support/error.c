#include "support/error.h"

#include <stdarg.h>
#include <stdio.h>

void ub_error_set(ub_error *error, ub_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->text, sizeof error->text, format, arguments);
    va_end(arguments);
    error->status = status;
}

void ub_error_prefix(ub_error *error, const char *format, ...)
{
    ub_error cause = *error;
    char context[sizeof error->text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    ub_error_set(error, cause.status, "%s: %s", context, cause.text);
}

bool ub_check_range(const char *name, int64_t value, int64_t low, int64_t high, ub_error *error)
{
    if (value < low || value > high)
        return ub_bad_input(error, "%s is %lld, and must be from %lld to %lld", name,
                            (long long)value, (long long)low, (long long)high);
    return true;
}
