#include "cli/outputs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/replace.h"

enum { MOST_LINKS = 40 };

/* A file or, if there is none yet, its folder and its name there. */
typedef struct {
    struct stat status;
    char name[PATH_MAX];
} place;

static bool is_same_file(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static int folder_bytes(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

static bool find_place(const char *given, place *found)
{
    found->name[0] = '\0';
    if (stat(given, &found->status) == 0)
        return true;
    char path[PATH_MAX], target[PATH_MAX];
    snprintf(path, sizeof path, "%s", given);
    for (int links = 0; links < MOST_LINKS; links++) { /* to a file that is yet to be made */
        ssize_t length = readlink(path, target, sizeof target - 1);
        if (length <= 0)
            break;
        int kept = target[0] == '/' ? 0 : folder_bytes(path);
        snprintf(path + kept, sizeof path - (size_t)kept, "%.*s", (int)length, target);
    }
    int folder = folder_bytes(path);
    snprintf(found->name, sizeof found->name, "%s", path + folder);
    path[folder] = '\0';
    return stat(folder ? path : ".", &found->status) == 0;
}

static bool is_in_folder(const struct stat *file, const char *path)
{
    DIR *folder = opendir(path);
    bool found = false;
    struct stat status;
    for (struct dirent *entry; folder && !found && (entry = readdir(folder));)
        found =
            fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 && is_same_file(file, &status);
    if (folder)
        closedir(folder);
    return found;
}

static bool is_open_as(const struct stat *file, int descriptor)
{
    struct stat status;
    return fstat(descriptor, &status) == 0 && is_same_file(file, &status);
}

static bool is_input(const struct stat *file, const char *input)
{
    struct stat status;
    if (strcmp(input, "-") == 0)
        return is_open_as(file, STDIN_FILENO);
    return stat(input, &status) == 0 &&
           (S_ISDIR(status.st_mode) ? is_in_folder(file, input) : is_same_file(file, &status));
}

static bool spares_files(const ub_output *output, const char *const *inputs, int input_count,
                         ub_error *error)
{
    struct stat file;
    if (stat(output->path, &file) != 0 || !S_ISREG(file.st_mode))
        return true;
    for (int i = 0; i < input_count; i++)
        if (inputs[i] && is_input(&file, inputs[i]))
            return ub_bad_input(error, "--%s would overwrite the input %.400s", output->flag,
                                inputs[i]);
    if (is_open_as(&file, STDOUT_FILENO) || is_open_as(&file, STDERR_FILENO))
        return ub_bad_input(error, "--%s would overwrite %.400s, where the command prints",
                            output->flag, output->path);
    return true;
}

static bool collide(const char *path, const char *other)
{
    place a, b;
    return find_place(path, &a) && find_place(other, &b) && is_same_file(&a.status, &b.status) &&
           strcmp(a.name, b.name) == 0 && !S_ISCHR(a.status.st_mode);
}

static bool can_write(const ub_output *output, ub_error *error)
{
    struct stat file;
    if (!output->path[0])
        return ub_bad_input(error, "--%s needs the name of a file", output->flag);
    if (output->is_streamed && stat(output->path, &file) == 0 && S_ISREG(file.st_mode))
        return access(output->path, W_OK) == 0 ||
               ub_bad_input(error, "cannot write %.400s: %s", output->path, strerror(errno));
    return ub_can_replace_file(output->path, NULL, error);
}

bool ub_check_outputs(const ub_output *outputs, int count, const char *const *inputs,
                      int input_count, ub_error *error)
{
    for (const ub_output *output = outputs; output < outputs + count; output++) {
        if (!output->path)
            continue;
        if (!spares_files(output, inputs, input_count, error) || !can_write(output, error))
            return false;
        for (const ub_output *earlier = outputs; earlier < output; earlier++)
            if (earlier->path && collide(earlier->path, output->path))
                return ub_bad_input(error, "--%s and --%s would both write %.400s; name two files",
                                    earlier->flag, output->flag, output->path);
    }
    return true;
}
