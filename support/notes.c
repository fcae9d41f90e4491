#include "support/notes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static UB_PRINTF(3, 0) void add(ub_notes *notes, bool is_assumption, const char *format,
                                va_list arguments)
{
    char text[2048];
    vsnprintf(text, sizeof text, format, arguments);
    for (int i = 0; i < notes->count; i++)
        if (strcmp(notes->lines[i], text) == 0)
            return;

    char **lines = realloc(notes->lines, (size_t)(notes->count + 1) * sizeof *lines);
    if (lines)
        notes->lines = lines;
    bool *kinds = realloc(notes->is_assumption, (size_t)(notes->count + 1) * sizeof *kinds);
    if (kinds)
        notes->is_assumption = kinds;
    char *line = lines && kinds ? strdup(text) : NULL;
    if (!line) { /* Out of memory: the user still hears of it. */
        fprintf(stderr, "note: %s\n", text);
        return;
    }
    kinds[notes->count] = is_assumption;
    lines[notes->count++] = line;
}

void ub_note(ub_notes *notes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(notes, false, format, arguments);
    va_end(arguments);
}

void ub_assume(ub_notes *notes, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    add(notes, true, format, arguments);
    va_end(arguments);
}

void ub_notes_add_all(ub_notes *notes, const ub_notes *more)
{
    for (int i = 0; i < more->count; i++)
        (more->is_assumption[i] ? ub_assume : ub_note)(notes, "%s", more->lines[i]);
}

void ub_notes_free(ub_notes *notes)
{
    for (int i = 0; i < notes->count; i++)
        free(notes->lines[i]);
    free(notes->lines);
    free(notes->is_assumption);
    *notes = (ub_notes){0};
}
