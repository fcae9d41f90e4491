#include "traces/archive.h"

static bool absent(ub_error *error)
{
    return ub_bad_input(error, "this build has no .npz; install libzip-dev and build again");
}

bool ub_archive_open(ub_archive *archive, FILE *file, ub_error *error)
{
    (void)file;
    *archive = (ub_archive){0};
    return absent(error);
}

void ub_archive_close(ub_archive *archive)
{
    (void)archive;
}

bool ub_archive_read(const ub_archive *archive, int member, ub_array *array, ub_error *error)
{
    (void)archive, (void)member;
    *array = (ub_array){0};
    return absent(error);
}

bool ub_archive_write(FILE *out, const ub_archive_item *items, int count, ub_error *error)
{
    (void)out, (void)items, (void)count;
    return absent(error);
}
