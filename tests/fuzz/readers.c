/* libFuzzer's entry for every reader of users' files; scripts/fuzz builds and runs it. An input is
 * a byte for the reader, a byte for the flags, and then the file. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zip.h>

#include "experiments/calibrate/measurements.h"
#include "io/input.h"
#include "io/stream.h"
#include "simmodel/system_file.h"
#include "support/memory.h"
#include "tests/fuzz/resume.h"
#include "traces/formats/clean.h"
#include "traces/formats/own_format.h"
#include "traces/formats/read.h"
#include "traces/formats/readers.h"
#include "traces/model/config.h"
#include "traces/placement/map.h"

#define MEMBER_MARK "\n--member--\n"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: broken: %s\n", __FILE__, __LINE__, #condition);                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* In place of what CMake embeds. */
const ub_builtin_system ub_builtin_systems[] = {{0}};
const ub_builtin_model ub_builtin_models[] = {{0}};
const char *const ub_published_calls[] = {NULL};

/* A small machine, so that a reader which asks for much more has skipped the check. */
double ub_available_bytes(void)
{
    return 32 << 20;
}

static const ub_model small_model = {.layers = 3, .experts = 8, .topk = 2, .draft_layers = 1};
static const ub_trace_hints hint_sets[] = {
    {0},
    {.layers = 3, .experts = 8, .topk = 2, .model = &small_model},
    {.keep_repeats = true},
    {.axes = "layer,token,topk"},
    {.axes = "step,layer,expert"},
    {.axes = "topk,step,rank,token"},
    {.fields = "ids=a,weights=b,step=c"},
    {.fields = "counts=a", .experts = 4},
    {.fields = "layers=3,first_layer=1,copy=unnamed,decimal=comma"},
    {.fields = "layer=none,copy=rank,ignore=a", .topk = 2},
};

typedef struct {
    const uint8_t *bytes;
    size_t size;
    const char *path; /* of the same bytes */
    const ub_trace_hints *hints;
} input;

static size_t id_count(const ub_trace *t)
{
    return (size_t)t->tokens * t->layers * t->topk;
}

static size_t count_count(const ub_trace *t)
{
    return (size_t)t->count_steps * t->layers * t->experts;
}

/* What the rest of the tool relies on. */
static void check_trace(const ub_trace *t)
{
    REQUIRE(t->moe_layers >= 1 && t->moe_layers <= t->layers &&
            t->layers <= UB_WORKLOAD_MAX_LAYERS);
    REQUIRE(t->topk <= UB_WORKLOAD_MAX_TOPK && t->experts <= UB_WORKLOAD_MAX_EXPERTS);
    REQUIRE(t->counts ? !t->ids && count_count(t) > 0 : t->ids && id_count(t) > 0);
    for (size_t i = 0; t->ids && i < id_count(t); i++)
        REQUIRE(t->ids[i] >= -1 && t->ids[i] <= t->largest_id);
    REQUIRE(t->largest_id < UB_WORKLOAD_MAX_EXPERTS);
    for (int token = 0; token < t->tokens; token++) {
        REQUIRE(!t->step || t->step[token] >= (token ? t->step[token - 1] : 0));
        REQUIRE(!t->source_rank || t->source_rank[token] >= 0);
    }
}

static bool same(const void *a, const void *b, size_t size)
{
    return a && b ? !memcmp(a, b, size) : a == b;
}

static void check_round_trip(const ub_trace *t, ub_notes *notes)
{
    char path[64];
    snprintf(path, sizeof path, "round-trip-%d.npz", (int)getpid());
    ub_trace back = {0};
    ub_error error = {0};
    if (!ub_trace_write(t, path, &error) || !ub_trace_read(&back, path, hint_sets, notes, &error))
        fprintf(stderr, "%s\n", error.text);
    unlink(path);
    REQUIRE(error.status == UB_OK);
    REQUIRE(back.tokens == t->tokens && back.layers == t->layers && back.topk == t->topk &&
            back.count_steps == t->count_steps && back.experts == t->experts);
    REQUIRE(same(back.ids, t->ids, id_count(t) * sizeof *t->ids));
    REQUIRE(same(back.counts, t->counts, count_count(t) * sizeof *t->counts));
    REQUIRE(same(back.source_rank, t->source_rank, t->tokens * sizeof *t->source_rank));
    REQUIRE(same(back.step, t->step, t->tokens * sizeof *t->step));
    REQUIRE(same(back.dense, t->dense, t->layers * sizeof *t->dense));
    REQUIRE(!back.weights == !t->weights);
    for (size_t i = 0; t->weights && i < id_count(t); i++)
        REQUIRE(back.weights[i] == t->weights[i]);
    ub_trace_free(&back);
}

/* Through a stream, as from a pipe. */
static bool read_trace(const input *in, ub_error *error)
{
    enum { ROUND_TRIP_VALUES = 1 << 16 };
    ub_trace trace = {0};
    ub_notes notes = {0};
    FILE *file = ub_stream_of_pipe(fmemopen((void *)in->bytes, in->size, "rb"), error);
    bool ok = ub_read_file(&trace, ub_input_unwrap(file, error), in->hints, &notes, error) &&
              ub_trace_clean(&trace, in->hints, &notes, error);
    if (ok)
        check_trace(&trace);
    if (ok && id_count(&trace) + count_count(&trace) <= ROUND_TRIP_VALUES)
        check_round_trip(&trace, &notes);
    ub_trace_free(&trace);
    ub_notes_free(&notes);
    return ok;
}

static void add_members(zip_t *zip, const input *in)
{
    for (const uint8_t *at = in->bytes, *end = at + in->size; at < end;) {
        const uint8_t *next = memmem(at, (size_t)(end - at), MEMBER_MARK, strlen(MEMBER_MARK));
        size_t size = (size_t)((next ? next : end) - at), name_bytes = strnlen((char *)at, size);
        char name[64];
        snprintf(name, sizeof name, "%.*s.npy", (int)name_bytes, at);
        size_t lead = name_bytes + (name_bytes < size);
        zip_source_t *source = zip_source_buffer(zip, at + lead, size - lead, 0);
        zip_int64_t entry = zip_file_add(zip, name, source, 0);
        if (entry < 0)
            zip_source_free(source);
        else
            zip_set_file_compression(zip, (zip_uint64_t)entry, ZIP_CM_STORE, 0);
        at = next ? next + strlen(MEMBER_MARK) : end;
    }
}

/* Checksums would stop every mutation of an .npz, so this packs "NAME\0ARRAY" parts itself. */
static bool read_members(const input *in, ub_error *error)
{
    static uint8_t packed[1 << 20];
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    zip_t *zip = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    zip_source_keep(memory);
    add_members(zip, in);
    REQUIRE(zip_close(zip) == 0 && zip_source_open(memory) == 0);
    input archive = {packed, (size_t)zip_source_read(memory, packed, sizeof packed), NULL,
                     in->hints};
    zip_source_close(memory);
    zip_source_free(memory);
    return read_trace(&archive, error);
}

static bool read_placement(const input *in, ub_error *error)
{
    ub_placement_map map = {0};
    ub_notes notes = {0};
    ub_map_use use = {.shape = &(ub_model){.experts = 4, .layers = 3},
                      .layers = (int[]){0, 1},
                      .layer_count = 2,
                      .ranks = 2};
    bool ok = ub_placement_map_load(&map, in->path, error) &&
              ub_placement_map_match(&map, &use, &notes, error);
    ub_placement_map_free(&map);
    ub_notes_free(&notes);
    return ok;
}

static bool read_model(const input *in, ub_error *error)
{
    ub_model model;
    return ub_model_load(&model, in->path, error) &&
           ub_model_load_whole(&model, in->path, &(ub_key_list){0}, error);
}

static bool read_system(const input *in, ub_error *error)
{
    ub_system system;
    return ub_system_load(&system, in->path, NULL, 0, error);
}

static bool read_measurements(const input *in, ub_error *error)
{
    ub_measurements rows = {0};
    bool ok = ub_measurements_load(&rows, in->path, NULL, error);
    free(rows.items);
    return ok;
}

static bool read_rows(const input *in, ub_error *error)
{
    return ub_fuzz_resume(in->path, in->size, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* In the order of READERS in seeds.py. */
    static bool (*const readers[])(const input *, ub_error *) = {
        read_trace,  read_members,      read_placement, read_model,
        read_system, read_measurements, read_rows};
    static int fd = -1;
    if (size < 3)
        return 0;
    fd = fd < 0 ? memfd_create("input", 0) : fd;
    REQUIRE(ftruncate(fd, 0) == 0 && pwrite(fd, data + 2, size - 2, 0) == (ssize_t)size - 2);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    input in = {data + 2, size - 2, path,
                &hint_sets[data[1] % (sizeof hint_sets / sizeof *hint_sets)]};
    ub_error error = {0};
    if (!readers[data[0] % (sizeof readers / sizeof *readers)](&in, &error))
        REQUIRE(error.status == UB_BAD_INPUT && error.text[0]);
    return 0;
}
