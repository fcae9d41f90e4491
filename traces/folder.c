/* A folder as one trace: TensorRT-LLM's counts, a file a layer, or traces end to end. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "traces/array_trace.h"
#include "traces/folder_ranks.h"
#include "traces/input.h"
#include "traces/labels.h"
#include "traces/listing.h"
#include "traces/parts.h"
#include "traces/readers.h"
#include "traces/safetensors.h"

enum { MAX_FILE_NOTES = 6 };

typedef struct {
    const char *path;
    ub_listing files;
    const ub_trace_hints *hints;
    ub_notes *notes;
    int file_notes, short_files;
    bool by_rank; /* each file has the tokens of the rank in its name */
} folder;

static bool blame(const folder *f, uint32_t file, ub_error *error)
{
    char name[256];
    ub_error_prefix(error, "%s",
                    ub_label_spell(ub_listing_name(&f->files, file), name, sizeof name));
    return false;
}

static bool is_rank_file(const char *name)
{
    size_t digits = strncmp(name, "rank", 4) ? 0 : strspn(name + 4, "0123456789");
    return digits && (!strcmp(name + 4 + digits, ".safetensors") ||
                      !strcmp(name + 4 + digits, ".safetensors.gz"));
}

static bool take_meta_info(const folder *f, ub_tally *tally, ub_trace *trace, ub_error *error)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/meta_info.json", f->path);
    if (access(path, F_OK) != 0)
        return true;
    json_t *info = ub_input_load_json(path, error);
    bool ok = info && ((ub_input_whole(json_object_get(info, "num_experts"), 1,
                                       UB_WORKLOAD_MAX_EXPERTS, &tally->experts) &&
                        ub_input_whole(json_object_get(info, "num_experts_per_token"), 1,
                                       UB_WORKLOAD_MAX_TOPK, &trace->topk)) ||
                       ub_bad_input(error, "it gives no usable num_experts and "
                                           "num_experts_per_token; mend or remove it"));
    json_decref(info);
    if (!ok)
        ub_error_prefix(error, "meta_info.json");
    return ok;
}

static bool add_rank(ub_tally *tally, const char *path, ub_error *error)
{
    FILE *file = ub_input_open(path, NULL, error);
    if (!file)
        return false;
    bool ok = ub_tally_add(tally, file, error);
    return fclose(file) == 0 && ok;
}

static bool read_ranks(ub_trace *trace, const folder *f, ub_error *error)
{
    ub_tally tally = {0};
    long ranks = 0, last_rank = 0;
    bool ok = take_meta_info(f, &tally, trace, error);
    for (uint32_t file = 0; ok && file < f->files.paths.count; file++) {
        if (!is_rank_file(ub_listing_name(&f->files, file)))
            continue;
        ok = add_rank(&tally, f->files.paths.items[file], error) || blame(f, file, error);
        last_rank = strtol(ub_listing_name(&f->files, file) + 4, NULL, 10);
        ranks++;
    }
    ok = ok && ub_tally_finish(&tally, trace, error);
    ub_tally_free(&tally);
    char shape[128];
    if (ok)
        ub_note(f->notes, "Read the trace as %s, added up from %ld TensorRT-LLM rank file%s.",
                ub_trace_spell_shape(trace, shape, sizeof shape), ranks, ub_plural(ranks));
    if (ok && last_rank >= ranks)
        ub_note(f->notes, "The files go up to rank %ld, so some ranks' counts are missing.",
                last_rank);
    return ok;
}

/* Every file's first note tells its shape. One of those is enough, and a few of the others. */
static void pass_on_notes(folder *f, uint32_t file, const ub_notes *notes)
{
    char name[256];
    ub_label_spell(ub_listing_name(&f->files, file), name, sizeof name);
    for (int i = 0; i < notes->count; i++)
        if ((file == 0 || strncmp(notes->lines[i], "Read ", 5) != 0) &&
            f->file_notes++ < MAX_FILE_NOTES)
            ub_note(f->notes, "%s: %s", name, notes->lines[i]);
}

static bool read_part(ub_trace *part, folder *f, uint32_t file, int layers, ub_error *error)
{
    ub_trace_hints hints = *f->hints;
    hints.layers = layers ? layers : hints.layers;
    ub_notes notes = {0};
    *part = (ub_trace){0};
    bool ok = ub_read_file(part, ub_input_open(f->files.paths.items[file], NULL, error), &hints,
                           &notes, error);
    if (ok)
        pass_on_notes(f, file, &notes);
    ub_notes_free(&notes);
    return ok;
}

static int layer_of(const folder *f, uint32_t file)
{
    return ub_label_layer(strrchr(f->files.paths.items[file], '/') + 1);
}

/* The number of layers, if each file is named after a layer of its own, or else 0. */
static int count_named_layers(const folder *f)
{
    bool named[UB_WORKLOAD_MAX_LAYERS] = {false};
    int layers = 0;
    for (uint32_t file = 0; file < f->files.paths.count; file++) {
        int layer = layer_of(f, file);
        if (layer < 0 || layer >= UB_WORKLOAD_MAX_LAYERS || named[layer])
            return 0;
        named[layer] = true;
        layers = layer >= layers ? layer + 1 : layers;
    }
    return f->files.paths.count > 1 ? layers : 0;
}

static bool stack_layers(ub_trace *trace, folder *f, int layers, ub_error *error)
{
    for (uint32_t file = 0; file < f->files.paths.count; file++) {
        ub_trace part;
        bool ok = read_part(&part, f, file, 1, error) &&
                  ub_trace_set_layer(trace, layer_of(f, file), layers, &part, error);
        ub_trace_free(&part);
        if (!ok)
            return blame(f, file, error);
    }
    return ub_trace_check_stacked(trace, f->hints, error);
}

/* Requests with steps number their layers, so one that has fewer lacks the last. */
static bool even_out_layers(ub_trace *trace, ub_trace *part, folder *f, uint32_t file,
                            ub_error *error)
{
    if (!trace->step || !part->step || trace->layers == part->layers ||
        !ub_label_mentions(ub_listing_name(&f->files, file), "json"))
        return true;
    f->short_files = part->layers < trace->layers ? f->short_files + 1 : (int)file;
    return ub_trace_widen(trace, part->layers, error) && ub_trace_widen(part, trace->layers, error);
}

static bool check_not_a_layer(const ub_trace *part, const folder *f, uint32_t file, ub_error *error)
{
    if (part->layers == 1 && f->files.paths.count > 1 && layer_of(f, file) >= 0)
        return ub_bad_input(error, "it is named after a layer, but not every file is, or not "
                                   "each after its own; name a folder with one file a layer");
    return true;
}

static int rank_of(const folder *f, uint32_t file)
{
    return ub_rank_in_name(ub_listing_name(&f->files, file));
}

/* The files are in natural order, so rising ranks are distinct ones. */
static bool are_named_by_rank(const folder *f)
{
    for (uint32_t file = 0; file < f->files.paths.count; file++)
        if (rank_of(f, file) <= (file ? rank_of(f, file - 1) : -1))
            return false;
    return f->files.paths.count > 1;
}

/* A file may name its own rank, or be the dump of one that saw the tokens of others. */
static bool take_rank(ub_trace *part, folder *f, uint32_t file, ub_error *error)
{
    f->by_rank &= part->ids != NULL;
    for (int token = 0; f->by_rank && part->source_rank && token < part->tokens; token++)
        f->by_rank = part->source_rank[token] == rank_of(f, file);
    return !f->by_rank || ub_trace_give_rank(part, rank_of(f, file), error);
}

static bool join_files(ub_trace *trace, folder *f, ub_error *error)
{
    f->by_rank = are_named_by_rank(f);
    for (uint32_t file = 0; file < f->files.paths.count; file++) {
        ub_trace part;
        bool ok = read_part(&part, f, file, trace->layers, error) &&
                  check_not_a_layer(&part, f, file, error) &&
                  even_out_layers(trace, &part, f, file, error) && take_rank(&part, f, file, error);
        if (ok && file > 0 &&
            (!part.step != !trace->step || !part.weights != !trace->weights ||
             !part.source_rank != !trace->source_rank))
            ub_note(f->notes,
                    "Left out the steps, weights or source ranks that only some files have.");
        ok = ok && ub_trace_append(trace, &part, error);
        ub_trace_free(&part);
        if (!ok)
            return blame(f, file, error);
    }
    return !f->by_rank || !trace->step || ub_trace_merge_steps(trace, error);
}

static bool read_files(ub_trace *trace, folder *f, ub_error *error)
{
    for (uint32_t file = 0; file < f->files.paths.count; file++)
        if (is_rank_file(ub_listing_name(&f->files, file)))
            return read_ranks(trace, f, error);
    int layers = count_named_layers(f);
    if (!(layers ? stack_layers(trace, f, layers, error) : join_files(trace, f, error)))
        return false;
    char shape[128];
    ub_note(f->notes, "Read the folder as %s, from %u file%s, %s.",
            ub_trace_spell_shape(trace, shape, sizeof shape), f->files.paths.count,
            ub_plural(f->files.paths.count),
            layers       ? "a layer each"
            : f->by_rank ? "each of the source rank in its name"
                         : "end to end in name order");
    if (f->short_files)
        ub_note(f->notes,
                "The last layers are missing from %d file%s, whose tokens go to no expert there.",
                f->short_files, ub_plural(f->short_files));
    if (f->files.passed_over)
        ub_note(f->notes, "Passed over %d file%s named as documents, settings or code.",
                f->files.passed_over, ub_plural(f->files.passed_over));
    if (f->file_notes > MAX_FILE_NOTES)
        ub_note(f->notes, "Left out %d more notes on single files; name a file to see its own.",
                f->file_notes - MAX_FILE_NOTES);
    return true;
}

bool ub_read_folder(ub_trace *trace, const char *path, const ub_trace_hints *hints, ub_notes *notes,
                    ub_error *error)
{
    folder f = {.path = path, .hints = hints, .notes = notes};
    bool ok = ub_listing_make(&f.files, path, error) && read_files(trace, &f, error);
    ub_listing_free(&f.files);
    return ok;
}
