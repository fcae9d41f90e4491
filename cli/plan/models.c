/* `ubep plan --models`. */
#include <string.h>

#include "cli/plan/report.h"

static int layers_of(const ub_model_body *body, int kind)
{
    int layers = 0;
    for (int i = 0; i < body->mixer_count; i++)
        layers += (int)body->mixers[i].kind == kind ? body->mixers[i].layers : 0;
    return layers;
}

/* Such as "45 linear, 15 grouped-query". */
static void add_kinds(ub_document *doc, const ub_model_body *body)
{
    char text[UB_MIXER_KINDS * 32] = "";
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++) {
        size_t used = strlen(text);
        if (layers_of(body, kind))
            snprintf(text + used, sizeof text - used, "%s%d %s", used ? ", " : "",
                     layers_of(body, kind), ub_mixer_names[kind]);
    }
    ub_doc_cell(doc, "%s", text);
}

static json_t *kinds_json(const ub_model_body *body)
{
    json_t *kinds = json_object();
    for (int kind = 0; kind < UB_MIXER_KINDS; kind++)
        if (layers_of(body, kind))
            json_object_set_new(kinds, ub_mixer_names[kind], json_integer(layers_of(body, kind)));
    return kinds;
}

static bool load(ub_model *model, const char *name, ub_error *error)
{
    ub_key_list unknown;
    return ub_model_load_whole(model, name, &unknown, error);
}

static bool print_json(ub_error *error)
{
    json_t *list = json_array();
    ub_model model;
    for (size_t i = 0; ub_model_name(i); i++) {
        if (!load(&model, ub_model_name(i), error)) {
            json_decref(list);
            return false;
        }
        ub_model_sizes sizes = ub_model_sizes_of(&model);
        double published = 1e9 * ub_model_published_billions(ub_model_name(i));
        json_array_append_new(list, json_pack("{ss sI sI sI so}", "name", ub_model_name(i),
                                              "parameters", (json_int_t)sizes.total,
                                              "active_parameters", (json_int_t)sizes.active,
                                              "published_parameters", (json_int_t)published,
                                              "layer_kinds", kinds_json(&model.body)));
    }
    return ub_print_json(stdout, json_pack("{si so}", "schema", 1, "models", list), 0, error);
}

static void add_model(ub_document *doc, const char *name, const ub_model *model)
{
    ub_model_sizes sizes = ub_model_sizes_of(model);
    ub_doc_row(doc, "%s", name);
    ub_doc_cell(doc, "%d", model->experts);
    ub_doc_cell(doc, "%d", model->topk);
    ub_doc_cell(doc, "%.1f", sizes.active / 1e9);
    ub_doc_cell(doc, "%.1f", sizes.total / 1e9);
    ub_doc_cell(doc, "%g", ub_model_published_billions(name));
    add_kinds(doc, &model->body);
}

bool ub_plan_print_models(bool json, ub_error *error)
{
    if (json)
        return print_json(error);
    ub_document doc = {0};
    ub_model model;
    size_t count = 0;
    ub_doc_table(&doc, "<model|experts|top-k|active, B|total, B|published|<layers");
    for (; ub_model_name(count) && load(&model, ub_model_name(count), error); count++)
        add_model(&doc, ub_model_name(count), &model);
    ub_doc_paragraph(&doc, "Parameters are counted without draft layers, norms and biases. --model "
                           "also takes a config.json.");
    return ub_print_document(stdout, &doc, false, error) && !ub_model_name(count);
}
