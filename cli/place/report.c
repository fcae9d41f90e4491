#include "cli/place/report.h"

#include <math.h>
#include <string.h>

#include "cli/verbose.h"
#include "report/escape.h"

enum { JSON_SCHEMA = 1 };

/* ---- How to start the engine on the file of --output */

typedef struct {
    char *arguments; /* of its server, quoted for a shell */
    char *settings;  /* YAML for a file that the arguments name; may be empty */
} engine_start;

/* JSON, which is YAML too. */
static char *spell(json_t *value)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    json_decref(value);
    return text;
}

static bool print_start(FILE *arguments, FILE *settings, const ub_place *place)
{
    int ranks = place->ranks, spare = place->ours.slots - place->shape.experts;
    const char *path = place->file.path;
    char *text = NULL;
    switch (place->file.engine) {
    case UB_FOR_SGLANG: /* older versions follow the file only with an all-to-all back end */
        fprintf(arguments,
                "--tp-size %d --ep-size %d --moe-a2a-backend deepep --ep-num-redundant-experts %d "
                "--init-expert-location ",
                ranks, ranks, spare);
        ub_print_shell_word(arguments, path);
        return true;
    case UB_FOR_VLLM_ASCEND:
        text = spell(json_pack("{s{so si}}", "eplb_config", "expert_map_path", ub_json_text(path),
                               "num_redundant_experts", spare));
        fprintf(arguments,
                "--tensor-parallel-size %d --enable-expert-parallel --additional-config ", ranks);
        ub_print_shell_word(arguments, text ? text : "");
        break;
    case UB_FOR_TENSORRT_LLM: /* its balancer asserts that attention is data-parallel */
        text = spell(ub_json_text(path));
        fprintf(arguments, "--tp_size %d --ep_size %d --extra_llm_api_options llm-options.yaml",
                ranks, ranks);
        fprintf(settings, "enable_attention_dp: true\nmoe_config:\n  load_balancer: %s\n",
                text ? text : "");
        break;
    }
    bool ok = text != NULL;
    free(text);
    return ok;
}

/* False when out of memory. Free it either way. */
static bool engine_start_make(engine_start *start, const ub_place *place)
{
    *start = (engine_start){0};
    size_t lengths[2];
    FILE *arguments = open_memstream(&start->arguments, &lengths[0]);
    FILE *settings = open_memstream(&start->settings, &lengths[1]);
    bool ok = arguments && settings && print_start(arguments, settings, place);
    ok &= arguments && fclose(arguments) == 0;
    ok &= settings && fclose(settings) == 0;
    return ok;
}

static void engine_start_free(engine_start *start)
{
    free(start->arguments);
    free(start->settings);
}

/* ---- The document */

static void add_verdict(ub_document *doc, const ub_place *place, int who)
{
    int part = place->parts - 1;
    ub_place_comparison comparison = ub_place_against_eplb(place, part, who);
    ub_doc_paragraph(doc, "On the %s traffic, %s %s EPLB: %+.1f%%",
                     part == UB_FITTED ? "fitted" : "held-out",
                     who == UB_COMPARED ? place->options.compare : ub_judged_name(who),
                     ub_place_verdict(&comparison), 100 * comparison.change);
    if (!isnan(comparison.standard_error))
        ub_doc_append(doc, " (standard error %.1f)", 100 * comparison.standard_error);
    ub_doc_append(
        doc, " on the busiest rank, which is lighter in %d layer%s, equal in %d and heavier in %d.",
        comparison.lighter, ub_plural(comparison.lighter), comparison.equal, comparison.heavier);
}

static void add_setting(ub_document *doc, const ub_place *place)
{
    const ub_trace *trace = &place->trace;
    int layers = place->use.layer_count, size = ub_part_size(place->part, trace);
    ub_doc_paragraph(doc, "%d MoE layer%s of %d experts, in %s%d slots on %d rank%s of %s.", layers,
                     ub_plural(layers), place->shape.experts, place->slots_vary ? "up to " : "",
                     place->ours.slots, place->ranks, ub_plural(place->ranks), place->system.name);
    if (place->parts > 1)
        ub_doc_aside(doc, "Fitted on %ss %d-%d; the other %d are held out.", ub_part_unit(trace),
                     place->part.first, place->part.end - 1, ub_part_length(trace) - size);
    else
        ub_doc_aside(doc, "Fitted and judged on the same %d %s%s; --fit holds some out.", size,
                     ub_part_unit(trace), ub_plural(size));
    if (place->slots_vary)
        ub_doc_aside(doc, "Each layer has as many slots as the compared placement fills.");
}

/* With a column for each placement, in each part of the traffic. */
static void add_table(ub_document *doc, const ub_place *place, const char *title,
                      const char *corner)
{
    ub_doc_paragraph(doc, "%s", title);
    ub_doc_table(doc, corner);
    for (int part = 0; part < place->parts; part++) {
        for (int who = 0; who < place->judged; who++)
            ub_doc_column(doc, "%s", ub_judged_name(who));
        if (place->parts > 1)
            ub_doc_span(doc, place->judged, part == UB_FITTED ? "fitted" : "held out");
    }
}

static void add_score(ub_document *doc, double value)
{
    ub_doc_cell(doc, isnan(value) ? "-" : "%.3f", value);
}

static void add_means(ub_document *doc, const ub_place *place, int level, bool leaving)
{
    for (int part = 0; part < place->parts; part++)
        for (int who = 0; who < place->judged; who++) {
            ub_place_score mean = ub_place_mean(place, part, who);
            add_score(doc, (leaving ? mean.leaving : mean.busiest)[level]);
        }
}

/* Of our placement, on the part that the verdict is about; 0 for a layer without traffic there. */
static double busiest_in(const ub_place *place, int row)
{
    return fmax(0, place->layers[row].scores[place->parts - 1][UB_OURS].busiest[0]);
}

static int layers_worse_than(const ub_place *place, int row)
{
    int worse = 0;
    for (int other = 0; other < place->use.layer_count; other++) {
        double excess = busiest_in(place, other) - busiest_in(place, row);
        worse += excess > 0 || (excess == 0 && other < row);
    }
    return worse;
}

/* The `most` worst layers, in their order. */
static void add_layers(ub_document *doc, const ub_place *place, int most)
{
    add_table(
        doc, place,
        "Rows on the busiest rank over the mean, if an expert's copies share its rows equally:",
        "<layer");
    for (int row = 0; row < place->use.layer_count; row++) {
        const ub_place_layer *layer = &place->layers[row];
        if (layers_worse_than(place, row) >= most)
            continue;
        ub_doc_row(doc, place->slots_vary ? "%d (%d slots)" : "%d", layer->layer, layer->slots);
        for (int part = 0; part < place->parts; part++)
            for (int who = 0; who < place->judged; who++)
                add_score(doc, layer->scores[part][who].busiest[0]);
    }
    ub_doc_row(doc, "worst");
    for (int part = 0; part < place->parts; part++)
        for (int who = 0; who < place->judged; who++)
            add_score(doc, ub_place_worst(place, part, who));
    ub_doc_row(doc, "mean");
    add_means(doc, place, 0, false);
    if (most < place->use.layer_count)
        ub_doc_aside(doc, "These are ubep's %d worst layers; the worst and the mean are of all %d.",
                     most, place->use.layer_count);
}

static void add_groupings(ub_document *doc, const ub_place *place, const char *title, bool leaving)
{
    for (int first = leaving ? 0 : 1, level = first; level < place->hops.count; level++) {
        const ub_grouping *grouping = &place->hops.groupings[level];
        if (level == first)
            add_table(doc, place, title, "<group");
        ub_doc_row(doc, level ? "%s of %d" : "%s", grouping->name, grouping->ranks);
        add_means(doc, place, level, leaving);
    }
}

static void add_loading(ub_document *doc, const ub_place *place, const engine_start *start)
{
    static const char *const servers[] = {"SGLang", "vllm-ascend", "trtllm-serve"};
    ub_engine engine = place->file.engine;
    ub_doc_paragraph(doc, "Wrote %s. Start %s with", place->file.path, servers[engine]);
    ub_doc_code(doc, "%s", start->arguments);
    if (engine == UB_FOR_VLLM_ASCEND)
        ub_doc_aside(doc, "or with tensor- and data-parallel sizes whose product is %d.",
                     place->ranks);
    if (engine == UB_FOR_TENSORRT_LLM)
        ub_doc_aside(doc, "and put this in llm-options.yaml. If your version has \"backend: "
                          "WIDEEP\", add that under moe_config.");
    for (const char *line = start->settings; *line; line += strcspn(line, "\n") + 1)
        ub_doc_code(doc, "%.*s", (int)strcspn(line, "\n"), line);
}

void ub_place_document(ub_document *doc, const ub_place *place)
{
    for (int who = UB_OURS; who < place->judged; who++)
        add_verdict(doc, place, who);
    add_setting(doc, place);
    add_layers(doc, place, UB_BRIEF_LAYERS);
    add_groupings(doc, place,
                  "The same for the busiest group of ranks, as a mean over layers:", false);
    if (place->by_source)
        add_groupings(doc, place, "The share of the rows that leave their source's group:", true);
    if (place->options.output) {
        engine_start start;
        if (engine_start_make(&start, place))
            add_loading(doc, place, &start);
        else
            doc->is_out_of_memory = true;
        engine_start_free(&start);
    }
    if (place->use.layer_count > UB_BRIEF_LAYERS) {
        doc->visibility = UB_SHOW_VERBOSE;
        ub_doc_heading(doc, "Every layer");
        add_layers(doc, place, place->use.layer_count);
    }
}

/* ---- JSON */

static json_t *groups_json(const ub_place *place, const ub_place_score *mean)
{
    json_t *groups = json_array();
    for (int i = 0; i < place->hops.count; i++) {
        const ub_grouping *grouping = &place->hops.groupings[i];
        json_array_append_new(
            groups, json_pack("{so si so so}", "name", ub_json_text(grouping->name), "ranks",
                              grouping->ranks, "busiest", ub_json_finite(mean->busiest[i]),
                              "leaving", ub_json_finite(mean->leaving[i])));
    }
    return groups;
}

static json_t *placement_json(const ub_place *place, int part, int who)
{
    json_t *by_layer = json_array();
    for (int row = 0; row < place->use.layer_count; row++)
        json_array_append_new(by_layer,
                              ub_json_finite(place->layers[row].scores[part][who].busiest[0]));
    ub_place_score mean = ub_place_mean(place, part, who);
    ub_place_comparison comparison = ub_place_against_eplb(place, part, who);
    return json_pack("{so so s{ss so so si si si} so so}", "mean", ub_json_finite(mean.busiest[0]),
                     "worst", ub_json_finite(ub_place_worst(place, part, who)), "against_eplb",
                     "verdict", ub_place_verdict(&comparison), "change",
                     ub_json_finite(comparison.change), "standard_error",
                     ub_json_finite(comparison.standard_error), "lighter", comparison.lighter,
                     "equal", comparison.equal, "heavier", comparison.heavier, "groups",
                     groups_json(place, &mean), "by_layer", by_layer);
}

static json_t *part_json(const ub_place *place, int part)
{
    if (part >= place->parts)
        return json_null();
    json_t *placements = json_object();
    for (int who = 0; who < place->judged; who++)
        json_object_set_new(placements, ub_judged_name(who), placement_json(place, part, who));
    return placements;
}

static json_t *engine_json(const ub_place *place)
{
    if (!place->options.output)
        return json_null();
    engine_start start;
    json_t *engine = engine_start_make(&start, place)
                         ? json_pack("{so so}", "arguments", ub_json_text(start.arguments),
                                     "settings", ub_json_text(start.settings))
                         : NULL;
    engine_start_free(&start);
    return engine;
}

static json_t *rows_json(const ub_place *place)
{
    int32_t *slot_expert = calloc((size_t)place->ours.slots, sizeof *slot_expert);
    json_t *rows = slot_expert ? json_array() : NULL;
    for (int layer = 0; rows && layer < place->trace.layers; layer++) {
        json_t *row = json_array();
        ub_place_row(place, layer, slot_expert);
        for (int slot = 0; slot < place->ours.slots; slot++)
            json_array_append_new(row, json_integer(slot_expert[slot]));
        json_array_append_new(rows, row);
    }
    free(slot_expert);
    return rows;
}

json_t *ub_place_json(const ub_place *place)
{
    const ub_place_options *options = &place->options;
    json_t *layers = json_array(), *slots = json_array();
    for (int row = 0; row < place->use.layer_count; row++) {
        json_array_append_new(layers, json_integer(place->layers[row].layer));
        json_array_append_new(slots, json_integer(place->layers[row].slots));
    }
    return json_pack(
        "{si so so so so so ss si si so so s{ss si si si} so so so so so}", "schema", JSON_SCHEMA,
        "trace", ub_json_text(options->workload.trace), "model",
        ub_json_text(options->workload.model), "system", ub_json_text(place->system.name),
        "compare", ub_json_text(options->compare), "output", ub_json_text(options->output),
        "format", ub_engine_names[options->format], "experts", place->shape.experts, "ranks",
        place->ranks, "layers", layers, "slots", slots, "fit", "unit", ub_part_unit(&place->trace),
        "first", place->part.first, "last", place->part.end - 1, "of",
        ub_part_length(&place->trace), "notes", ub_json_notes(&place->notes), "engine",
        engine_json(place), "fitted", part_json(place, UB_FITTED), "held_out",
        part_json(place, UB_HELD_OUT), "placement", rows_json(place));
}
