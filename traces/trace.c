#include "traces/trace.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "traces/input.h"
#include "traces/readers.h"

bool ub_trace_reserve(ub_trace *trace, uint64_t tokens, ub_error *error)
{
    if (tokens > INT_MAX)
        return ub_bad_input(error, "it has over %d tokens; replay a part of it", INT_MAX);
    return ub_input_resize(&trace->ids, tokens * trace->layers * trace->topk, sizeof *trace->ids,
                           error);
}

static bool read_by_content(ub_trace *trace, FILE *file, const ub_trace_hints *hints,
                            ub_notes *notes, ub_error *error)
{
    char start[sizeof UB_NPY_MAGIC - 1];
    size_t length = ub_input_peek(file, start, sizeof start);
    if (length == 0)
        return ub_bad_input(error, "an empty file" UB_UNSUPPORTED);
    if (!memcmp(start, UB_NPY_MAGIC, length))
        return ub_read_npy(trace, file, hints, notes, error);
    return ub_input_start_text(file, error) && ub_read_text(trace, file, hints, notes, error);
}

static bool read_path(ub_trace *trace, const char *path, const ub_trace_hints *hints,
                      ub_notes *notes, ub_error *error)
{
    FILE *file = ub_input_open(path, NULL, error);
    if (!file)
        return false;
    bool ok = read_by_content(trace, file, hints, notes, error);
    return fclose(file) == 0 && ok;
}

bool ub_trace_read(ub_trace *trace, const char *path, const ub_trace_hints *hints, ub_notes *notes,
                   ub_error *error)
{
    *trace = (ub_trace){0};
    if (read_path(trace, path, hints, notes, error) && ub_trace_survey(trace, notes, error))
        return true;
    ub_error_prefix(error, "%s", ub_input_name(path));
    ub_trace_free(trace);
    return false;
}

void ub_trace_free(ub_trace *trace)
{
    free(trace->ids);
    free(trace->weights);
    free(trace->source_rank);
    free(trace->step);
    free(trace->counts);
    *trace = (ub_trace){0};
}
