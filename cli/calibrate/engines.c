/* The outcome of `ubep calibrate --tpot`. */
#include <math.h>

#include "cli/calibrate/report.h"

static bool has_rows(const ub_step_errors *of)
{
    for (int use = 0; use < UB_USES; use++)
        if (of->errors[use].rows)
            return true;
    return false;
}

/* A time in decode, and a rate in prefill. */
static double speed_of(const ub_step_row *row, double ms)
{
    return ub_row_deployment(row)->is_prefill ? 1e3 / ms : ms;
}

static const char *model_of(const ub_step_rows *rows, const ub_step_row *row)
{
    const ub_named_model *named = rows->models;
    while (&named->served != ub_row_deployment(row)->served)
        named++;
    return named->name;
}

/* ---- The document */

static void add_phase_errors(ub_document *doc, const char *phase, const ub_step_errors *of)
{
    if (!has_rows(of))
        return;
    ub_doc_paragraph(doc, "%s:", phase);
    ub_add_errors(doc, of->errors, of->line_errors);
    if (of->banded_rows)
        ub_doc_aside(doc,
                     "Inside their bands, which average %.0f%% either way: %d of %d test rows.",
                     100 * of->mean_band, of->inside_rows, of->banded_rows);
}

static void add_engines(ub_document *doc, const ub_engines *engines)
{
    ub_doc_table(doc,
                 "<engine|layer_us|token_mb|matmul_share|draft_us|nic_share|prefill_token_mb|band");
    for (const ub_serving_engine *engine = engines->items; engine < engines->items + engines->count;
         engine++) {
        ub_doc_row(doc, "%s", engine->name);
        ub_doc_cell(doc, "%.1f", engine->overheads.layer_us);
        ub_doc_cell(doc, "%.2f", engine->overheads.token_mb);
        ub_doc_cell(doc, "%.3f", engine->overheads.matmul_share);
        ub_doc_cell(doc, "%.0f", engine->overheads.draft_us);
        ub_doc_cell(doc, "%.2f", engine->overheads.nic_share);
        ub_doc_cell(doc, "%.2f", engine->overheads.prefill_token_mb);
        ub_doc_cell(doc, engine->band > 0 ? "%.0f%%" : "-", engine->band);
    }
}

static void add_rows(ub_document *doc, const ub_step_rows *rows, bool is_prefill)
{
    ub_doc_table(
        doc, is_prefill ? "line|<system|<engine|<weights|ranks|isl|chunk|<use|measured|model|error"
                        : "line|<system|<engine|<weights|ranks|isl|batch|<use|measured|model|"
                          "error|line");
    UB_EACH (row, rows->rows) {
        const ub_deployment *what = ub_row_deployment(row);
        if (what->is_prefill != is_prefill)
            continue;
        ub_doc_row(doc, "%d", row->line);
        ub_doc_cell(doc, "%s", what->site->system.name);
        ub_doc_cell(doc, "%s", what->site->engine.name);
        ub_doc_cell(doc, "%s", ub_format_names[what->weights]);
        ub_doc_cell(doc, "%d", what->ranks);
        ub_doc_cell(doc, "%d", what->isl);
        ub_doc_cell(doc, "%d", what->batch);
        ub_doc_cell(doc, "%s", ub_use_names[row->use]);
        ub_doc_cell(doc, "%.*f", is_prefill ? 0 : 2, speed_of(row, row->measured_ms));
        ub_doc_cell(doc, "%.*f", is_prefill ? 0 : 2, speed_of(row, row->modelled_ms));
        ub_doc_cell(doc, "%+.1f%%", 100 * ub_row_error(row));
        if (!isnan(row->line_ms))
            ub_doc_cell(doc, "%+.1f%%", 100 * (row->line_ms / row->measured_ms - 1));
    }
}

void ub_engine_fit_document(ub_document *doc, const ub_step_rows *rows,
                            const ub_engine_verdict *verdict)
{
    add_phase_errors(doc, "Decode", &verdict->decode);
    add_phase_errors(doc, "Prefill", &verdict->prefill);
    add_engines(doc, &rows->engines);
    if (has_rows(&verdict->decode)) {
        add_rows(doc, rows, false);
        ub_doc_paragraph(doc, "Times are ms per output token. The last column is the error of a "
                              "straight line in the batch, through the fit rows of the same "
                              "engine, system, model and weights.");
    }
    if (has_rows(&verdict->prefill)) {
        add_rows(doc, rows, true);
        ub_doc_paragraph(doc, "Rates are prompt tokens a second for each rank.");
    }
}

/* ---- JSON */

static json_t *row_json(const ub_step_rows *rows, const ub_step_row *row)
{
    const ub_deployment *what = ub_row_deployment(row);
    // clang-format off
    return json_pack("{si ss ss so ss ss si si so* si ss sf sf sf so so}",
        "line", row->line,
        "system", what->site->system.name,
        "engine", what->site->engine.name,
        "model", ub_json_text(model_of(rows, row)),
        "phase", what->is_prefill ? "prefill" : "decode",
        "weights", ub_format_names[what->weights],
        "ranks", what->ranks,
        "isl", what->isl,
        "osl", what->is_prefill ? NULL : json_integer(what->osl),
        what->is_prefill ? "chunk" : "batch", what->batch,
        "use", ub_use_names[row->use],
        what->is_prefill ? "measured_tokens_per_s_per_rank" : "measured_ms", speed_of(row, row->measured_ms),
        what->is_prefill ? "tokens_per_s_per_rank" : "tpot_ms", speed_of(row, row->modelled_ms),
        "error", ub_row_error(row),
        "band", ub_json_finite(row->band),
        "line_ms", ub_json_finite(row->line_ms));
    // clang-format on
}

static json_t *engine_json(const ub_serving_engine *engine)
{
    const ub_overheads *fitted = &engine->overheads;
    return json_pack("{ss ss sf sf sf sf sf sf}", "name", engine->name, "system", engine->system,
                     "layer_us", fitted->layer_us, "token_mb", fitted->token_mb, "matmul_share",
                     fitted->matmul_share, "draft_us", fitted->draft_us, "nic_share",
                     fitted->nic_share, "prefill_token_mb", fitted->prefill_token_mb);
}

static json_t *bands_json(const ub_step_errors *of)
{
    return of->banded_rows ? json_pack("{si si sf}", "rows", of->banded_rows, "inside",
                                       of->inside_rows, "mean", of->mean_band)
                           : json_null();
}

static json_t *phase_json(const ub_step_errors *of)
{
    return json_pack("{so so}", "errors", ub_errors_json(of->errors), "bands", bands_json(of));
}

json_t *ub_engine_fit_json(const ub_step_rows *rows, const ub_engine_verdict *verdict)
{
    json_t *engines = json_array(), *list = json_array();
    for (int i = 0; i < rows->engines.count; i++)
        json_array_append_new(engines, engine_json(rows->engines.items + i));
    UB_EACH (row, rows->rows)
        json_array_append_new(list, row_json(rows, row));
    // clang-format off
    return json_pack("{si so so so so so so so}",
        "schema", 1,
        "engines", engines,
        "errors", ub_errors_json(verdict->all.errors),
        "line_errors", ub_errors_json(verdict->all.line_errors),
        "bands", bands_json(&verdict->all),
        "decode", phase_json(&verdict->decode),
        "prefill", phase_json(&verdict->prefill),
        "rows", list);
    // clang-format on
}
