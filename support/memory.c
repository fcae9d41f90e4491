#include "support/memory.h"

#include <errno.h>
#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

bool ub_map(ub_mapping *mapping, uint64_t count, uint64_t bytes_each, ub_sharing sharing,
            const char *what, ub_error *error)
{
    uint64_t bytes;
    void *base = MAP_FAILED;
    errno = ENOMEM;
    if (!__builtin_mul_overflow(count, bytes_each, &bytes)) {
        bytes = bytes ? bytes : 1;
        int flags =
            MAP_ANONYMOUS | MAP_NORESERVE | (sharing == UB_SHARED ? MAP_SHARED : MAP_PRIVATE);
        base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    }
    if (base == MAP_FAILED)
        return ub_failed(error,
                         "cannot reserve %.3g GiB of address space for %s (%s); use fewer ranks "
                         "or tokens, or raise the limit on virtual memory",
                         (double)count * (double)bytes_each / (1 << 30), what, strerror(errno));
    madvise(base, bytes, sharing == UB_DENSE ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    *mapping = (ub_mapping){base, bytes};
    return true;
}

bool ub_map_grow(ub_mapping *mapping, uint64_t bytes)
{
    const uint64_t page_bytes = 4096; /* doubled, it comes to whole huge pages */
    if (!mapping->base)
        return ub_map(mapping, bytes / page_bytes + 1, page_bytes, UB_DENSE, "", &(ub_error){0});
    if (bytes <= mapping->bytes)
        return true;
    bytes = bytes > 2 * mapping->bytes ? bytes : 2 * mapping->bytes;
    void *base = mremap(mapping->base, mapping->bytes, bytes, MREMAP_MAYMOVE);
    if (base != MAP_FAILED)
        *mapping = (ub_mapping){base, bytes};
    return base != MAP_FAILED;
}

void ub_unmap(ub_mapping *mapping)
{
    if (mapping->base)
        munmap(mapping->base, mapping->bytes);
    *mapping = (ub_mapping){0};
}

/* The number after `key` at the start of a line, or infinity. */
static double read_number(const char *path, const char *key)
{
    double value = INFINITY;
    FILE *file = fopen(path, "re");
    if (!file)
        return value;
    char line[256];
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0) {
            char *start = line + strlen(key), *end;
            double number = strtod(start, &end);
            value = end == start ? value : number;
            break;
        }
    fclose(file);
    return value;
}

double ub_available_bytes(void)
{
    double in_use = read_number("/sys/fs/cgroup/memory.stat", "anon "); /* the rest can be freed */
    double limits[] = {
        1024 * read_number("/proc/meminfo", "MemAvailable:"),
        read_number("/sys/fs/cgroup/memory.max", "") - (isinf(in_use) ? 0 : in_use),
        read_number("/sys/fs/cgroup/memory/memory.limit_in_bytes", ""),
    };
    double least = INFINITY;
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++)
        least = limits[i] < least ? limits[i] : least;
    return least;
}

double ub_address_space_bytes(void)
{
    const double user_half = 0x1p47; /* of a 48-bit address */
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) == 0 && (double)limit.rlim_cur < user_half
               ? (double)limit.rlim_cur
               : user_half;
}

int ub_core_count(void)
{
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}
