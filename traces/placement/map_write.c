#include "traces/placement/map_write.h"

#include "support/replace.h"
#include "traces/shape.h"

const char *const ub_engine_names[] = {"sglang", "vllm-ascend", "tensorrt-llm", NULL};

typedef struct {
    const ub_placement_map *map;
    const ub_map_use *use;
} writing;

bool ub_placement_map_can_write(const ub_map_use *use, ub_engine engine, int slots_per_rank,
                                ub_notes *notes, ub_error *error)
{
    const ub_model *shape = use->shape;
    const ub_trace *trace = use->trace;
    int first = ub_shape_first_layer(shape, trace), layers = first + trace->layers;
    if (engine == UB_FOR_VLLM_ASCEND && slots_per_rank > shape->experts)
        return ub_bad_input(error,
                            "vllm-ascend holds an expert once on a device, so %d experts cannot "
                            "fill %d slots a rank; lower --slots",
                            shape->experts, slots_per_rank);
    if (shape->layers && layers != shape->layers && layers != shape->layers + 1)
        return ub_bad_input(error,
                            "the trace has %d layers and the model %d, and an engine needs a "
                            "placement for each; record them all, or give --experts in place of "
                            "--model to write the trace's own",
                            trace->layers, shape->layers);
    if (engine == UB_FOR_VLLM_ASCEND)
        return true;
    if (first)
        ub_note(notes,
                "The trace leaves out the dense layers, so its layer 0 is written as layer %d.",
                first);
    else if (!shape->layers && !trace->dense[0])
        ub_note(notes, "Wrote the trace's own layer numbers. The engine counts dense layers too; "
                       "if the trace leaves some out, give its --model.");
    return true;
}

static void print_list(FILE *out, const int32_t *experts, int count)
{
    for (int i = 0; i < count; i++)
        fprintf(out, "%s%d", i ? ", " : "[", experts[i]);
    fputc(']', out);
}

/* SGLang passes every key on as a keyword argument, and indexes the rows by the model's layer. A
 * dense layer's row is never used, but must be valid. */
static bool write_sglang(FILE *out, const void *context, ub_error *error)
{
    (void)error;
    const writing *w = context;
    const ub_model *shape = w->use->shape;
    const ub_trace *trace = w->use->trace;
    int first = ub_shape_first_layer(shape, trace);
    fputs("{\"physical_to_logical_map\": [", out);
    for (int row = 0; row < (shape->layers ? shape->layers : trace->layers); row++) {
        fputs(row ? ",\n  " : "\n  ", out);
        if (row >= first && !trace->dense[row - first]) {
            print_list(out, ub_placement_map_row(w->map, row - first), w->map->slots);
            continue;
        }
        for (int slot = 0; slot < w->map->slots; slot++)
            fprintf(out, "%s%d", slot ? ", " : "[", slot % shape->experts);
        fputc(']', out);
    }
    fputs("\n]}\n", out);
    return true;
}

static bool write_ascend(FILE *out, const void *context, ub_error *error)
{
    (void)error;
    const writing *w = context;
    int ranks = w->use->ranks, each = w->map->slots / ranks;
    fprintf(out, "{\"moe_layer_count\": %d, \"layer_list\": [", w->use->layer_count);
    for (int i = 0; i < w->use->layer_count; i++) {
        const int32_t *row = ub_placement_map_row(w->map, w->use->layers[i]);
        fprintf(out, "%s\n  {\"layer_id\": %d, \"device_count\": %d, \"device_list\": [",
                i ? "," : "", i, ranks);
        for (int rank = 0; rank < ranks; rank++, row += each) {
            fprintf(out, "%s\n    {\"device_id\": %d, \"device_expert\": ", rank ? "," : "", rank);
            print_list(out, row, each);
            fputc('}', out);
        }
        fputs("\n  ]}", out);
    }
    fputs("\n]}\n", out);
    return true;
}

/* With no updates an iteration, the engine keeps the placement. */
static bool write_tensorrt(FILE *out, const void *context, ub_error *error)
{
    (void)error;
    const writing *w = context;
    int first = ub_shape_first_layer(w->use->shape, w->use->trace);
    fprintf(out, "num_slots: %d\nlayer_updates_per_iter: 0\ninitial_global_assignments:\n",
            w->map->slots);
    for (int i = 0; i < w->use->layer_count; i++) {
        fprintf(out, "  %d: ", first + w->use->layers[i]);
        print_list(out, ub_placement_map_row(w->map, w->use->layers[i]), w->map->slots);
        fputc('\n', out);
    }
    return true;
}

bool ub_placement_map_write(const ub_placement_map *map, const ub_map_use *use, ub_engine engine,
                            const char *path, ub_error *error)
{
    static ub_file_writer *const writers[] = {write_sglang, write_ascend, write_tensorrt};
    return ub_replace_file(path, writers[engine], &(writing){map, use}, error);
}
