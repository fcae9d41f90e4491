#include "traces/trace.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "support/memory.h"
#include "traces/input.h"
#include "traces/readers.h"

static const struct {
    const char *magic, *form;
} foreign_forms[] = {
    {"\x1f\x8b", "gzip (unpack it with gunzip first)"},
    {"\x28\xb5\x2f\xfd", "zstd (unpack it with unzstd first)"},
    {"\xfd\x37\x7a\x58\x5a", "xz (unpack it with unxz first)"},
    {"PK\x03\x04", "a zip archive, such as .npz, .pt or .xlsx,"},
    {"PAR1", "Parquet"},
    {"\x89HDF", "HDF5"},
    {"\x80", "a Python pickle"},
};

bool ub_trace_reserve(ub_trace *trace, uint64_t tokens, ub_error *error)
{
    if (tokens > INT_MAX)
        return ub_bad_input(error, "it has over %d tokens; replay a part of it", INT_MAX);
    uint64_t size_bytes = tokens * trace->layers * trace->topk * sizeof *trace->ids;
    int32_t *ids =
        (double)size_bytes < ub_available_bytes() ? realloc(trace->ids, size_bytes) : NULL;
    if (!ids)
        return ub_bad_input(error,
                            "its ids need %.1f GiB of memory, more than there is; replay a part "
                            "of it",
                            (double)size_bytes / (1 << 30));
    trace->ids = ids;
    return true;
}

static bool read_by_content(ub_trace *trace, FILE *file, uint64_t size_bytes,
                            const ub_trace_hints *hints, ub_notes *notes, ub_error *error)
{
    char start[sizeof UB_NPY_MAGIC] = "";
    size_t length = fread(start, 1, sizeof start - 1, file);
    if (length == 0)
        return ub_bad_input(error, "an empty file" UB_UNSUPPORTED);
    if (fseek(file, 0, SEEK_SET) != 0)
        return ub_bad_input(error, "cannot go back to its start; copy it to an ordinary file");
    if (!memcmp(start, UB_NPY_MAGIC, length))
        return ub_read_npy(trace, file, size_bytes, notes, error);
    for (size_t i = 0; i < sizeof foreign_forms / sizeof *foreign_forms; i++)
        if (!strncmp(start, foreign_forms[i].magic, strlen(foreign_forms[i].magic)))
            return ub_bad_input(error, "%s" UB_UNSUPPORTED, foreign_forms[i].form);
    return ub_input_start_text(file, error) && ub_read_text(trace, file, hints, notes, error);
}

static bool read_path(ub_trace *trace, const char *path, const ub_trace_hints *hints,
                      ub_notes *notes, ub_error *error)
{
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return ub_bad_input(error, "a folder" UB_UNSUPPORTED);
    uint64_t size_bytes;
    FILE *file = ub_input_open(path, &size_bytes, error);
    if (!file)
        return false;
    bool ok = read_by_content(trace, file, size_bytes, hints, notes, error);
    fclose(file);
    return ok;
}

bool ub_trace_read(ub_trace *trace, const char *path, const ub_trace_hints *hints, ub_notes *notes,
                   ub_error *error)
{
    *trace = (ub_trace){0};
    if (read_path(trace, path, hints, notes, error) && ub_trace_survey(trace, notes, error))
        return true;
    ub_error_prefix(error, "%s", path);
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
