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

/* False for one that has layers which no plan models. */
static bool load(ub_model *model, const char *name)
{
    ub_key_list unknown;
    ub_error error;
    return ub_model_load_whole(model, name, &unknown, &error);
}

static void add_models(ub_document *doc)
{
    ub_doc_table(doc, "<model|layers|experts|top-k|active, B|total, B|published|gap|<attention");
    for (size_t i = 0; ub_model_name(i); i++) {
        ub_model model;
        if (!load(&model, ub_model_name(i)))
            continue;
        ub_model_sizes sizes = ub_model_sizes_of(&model);
        double published = ub_model_published_billions(ub_model_name(i));
        ub_doc_row(doc, "%s", ub_model_name(i));
        ub_doc_cell(doc, "%d", model.layers);
        ub_doc_cell(doc, "%d", model.experts);
        ub_doc_cell(doc, "%d", model.topk);
        ub_doc_cell(doc, "%.2f", sizes.active / 1e9);
        ub_doc_cell(doc, "%.2f", sizes.total / 1e9);
        ub_doc_cell(doc, "%g", published);
        ub_doc_cell(doc, "%+.1f%%", sizes.total / 1e7 / published - 100);
        add_kinds(doc, &model.body);
    }
    ub_doc_paragraph(doc, "Parameters are counted without draft layers, norms and biases. --model "
                          "also takes a config.json.");
}

static json_t *models_json(void)
{
    json_t *list = json_array();
    for (size_t i = 0; ub_model_name(i); i++) {
        ub_model model;
        if (!load(&model, ub_model_name(i)))
            continue;
        ub_model_sizes sizes = ub_model_sizes_of(&model);
        double published = 1e9 * ub_model_published_billions(ub_model_name(i));
        json_array_append_new(list, json_pack("{ss sI sI sI}", "name", ub_model_name(i),
                                              "parameters", (json_int_t)sizes.total,
                                              "active_parameters", (json_int_t)sizes.active,
                                              "published_parameters", (json_int_t)published));
    }
    return json_pack("{si so}", "schema", 1, "models", list);
}

bool ub_plan_print_models(bool json, ub_error *error)
{
    if (json)
        return ub_print_json(stdout, models_json(), 0, error);
    ub_document doc = {0};
    add_models(&doc);
    return ub_print_document(stdout, &doc, false, error);
}
