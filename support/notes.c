#include "support/notes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void ub_note(ub_notes *notes, const char *format, ...)
{
    char text[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    for (int i = 0; i < notes->count; i++)
        if (strcmp(notes->lines[i], text) == 0)
            return;

    char **lines = realloc(notes->lines, (size_t)(notes->count + 1) * sizeof *lines);
    if (lines)
        notes->lines = lines;
    char *line = lines ? strdup(text) : NULL;
    if (line)
        lines[notes->count++] = line;
    else /* Out of memory: the user still hears of it. */
        fprintf(stderr, "note: %s\n", text);
}

void ub_notes_free(ub_notes *notes)
{
    for (int i = 0; i < notes->count; i++)
        free(notes->lines[i]);
    free(notes->lines);
    *notes = (ub_notes){0};
}
