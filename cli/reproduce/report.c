#include "cli/reproduce/report.h"

enum { JSON_SCHEMA = 1 };

/* ---- Tables */

enum { PUBLISHED, SIMULATED, BAND, DIFFERENCE, KINDS };

static ub_figure_label cell_of(const ub_panel *panel, const ub_point *point, int kind)
{
    int digits = panel->style.is_whole ? 0 : 1;
    double low = point->published_low, high = point->published_high;
    double difference = ub_difference(panel, point);
    if (kind == PUBLISHED && !isnan(low))
        return low == high ? ub_label_of("%.*f", digits, low)
                           : ub_label_of("%.*f-%.*f", digits, low, digits, high);
    if (kind == SIMULATED && !isnan(point->ours.value))
        return ub_label_of("%.*f", digits, point->ours.value);
    if (kind == BAND && !isnan(point->ours.value))
        return isnan(point->ours.band) ? ub_label_of("none")
                                       : ub_label_of("±%.*f", digits, point->ours.band);
    if (kind == DIFFERENCE && !isnan(difference))
        return ub_label_of("%+.*f%s", digits, difference, panel->style.is_relative ? "%" : "");
    return (ub_figure_label){""};
}

/* Unless it would be empty. */
static void add_row(ub_document *doc, const ub_panel *panel, int series, int kind)
{
    static const char *const kinds[KINDS] = {"published", "simulated", "band", "difference"};
    const ub_point *points = panel->points[series];
    bool has_numbers = false;
    for (int x = 0; x < panel->x_count; x++)
        has_numbers |= cell_of(panel, points + x, kind).text[0] != '\0';
    if (!has_numbers)
        return;
    ub_doc_row(doc, "%s, %s", panel->series[series].text, kinds[kind]);
    for (int x = 0; x < panel->x_count; x++)
        ub_doc_cell(doc, "%s", cell_of(panel, points + x, kind).text);
}

static void add_table(ub_document *doc, const ub_panel *panel)
{
    ub_doc_paragraph(doc, "%s, in %s:", panel->style.title, panel->style.unit);
    ub_doc_table(doc, "");
    ub_doc_column(doc, "<%s", panel->style.x_name);
    for (int x = 0; x < panel->x_count; x++)
        ub_doc_column(doc, "%s", panel->xs[x].text);
    for (int series = 0; series < panel->series_count; series++)
        for (int kind = 0; kind < KINDS; kind++)
            add_row(doc, panel, series, kind);
}

static void add_figure(ub_document *doc, const ub_figure *figure)
{
    ub_doc_heading(doc, "%s", figure->title);
    ub_doc_paragraph(doc, "%s", figure->setting);
    for (int i = 0; i < figure->panel_count; i++)
        add_table(doc, figure->panels + i);
}

static void add_claims(ub_document *doc, const ub_reproduction *result)
{
    int count = 0;
    for (const ub_figure *figure = result->figures; figure < result->figures + result->figure_count;
         figure++)
        for (int i = 0; i < figure->claim_count; i++) {
            if (count++ == 0)
                ub_doc_heading(doc, "What reproduces");
            ub_doc_item(doc, "%s, %s: %s", figure->claims[i].is_met ? "met" : "missed",
                        figure->name, figure->claims[i].text);
        }
}

void ub_reproduction_document(ub_document *doc, const ub_reproduction *result)
{
    const ub_calibration *range = &result->system.calibration;
    add_claims(doc, result);
    ub_doc_paragraph(doc, "Published in arXiv 2607.06202, for CloudMatrix384; simulated on %s.",
                     result->system.name);
    ub_doc_aside(
        doc, "A gain is baseline time / other time - 1, as in the paper, and not a cut in time.");
    ub_doc_aside(doc, "A band is the error to expect, from held-out measurements; 'none' means "
                      "that no measurement gives one.");
    doc->visibility = UB_SHOW_VERBOSE;
    if (result->system.calibrated && range->calls[0])
        ub_doc_aside(doc, "The measured calls, with their ranks and tokens: %s; %s routing.",
                     range->calls, range->routings);
    doc->visibility = UB_SHOW_ALWAYS;
    for (int i = 0; i < result->figure_count; i++)
        add_figure(doc, result->figures + i);
}

/* ---- Charts */

static void add_chart(ub_document *doc, const ub_panel *panel)
{
    const ub_panel_style *style = &panel->style;
    char title[UB_TEXT_BYTES];
    snprintf(title, sizeof title, "%s, in %s", style->title, style->unit);
    ub_doc_chart(doc, (ub_chart_style){title, .x.title = style->x_name});
    for (int x = 0; x < panel->x_count; x++)
        ub_doc_tick(doc, UB_CHART_X, x, "%s", panel->xs[x].text);
    for (int series = 0; series < panel->series_count; series++) {
        ub_doc_series(doc, (ub_series_style){.name = panel->series[series].text,
                                             .mark = style->has_bars ? UB_MARK_BARS : UB_MARK_LINE,
                                             .group = series});
        for (int x = 0; x < panel->x_count; x++)
            ub_doc_point(doc, x, panel->points[series][x].ours.value);
    }
    for (int series = 0; series < panel->series_count; series++) {
        const ub_point *points = panel->points[series];
        ub_doc_series(doc, (ub_series_style){.mark = UB_MARK_DIAMONDS,
                                             .group = series,
                                             .colour = style->has_bars ? "#000" : NULL});
        for (int x = 0; x < panel->x_count; x++)
            ub_doc_box(doc, x, points[x].published_low, x, points[x].published_high);
    }
}

void ub_figure_document(ub_document *doc, const ub_figure *figure, const ub_system *system)
{
    ub_doc_title(doc, NULL, "%s", figure->title);
    ub_doc_paragraph(doc,
                     "Bars and dots: simulated, on %s unless named. Hollow diamonds: published in "
                     "arXiv 2607.06202.",
                     system->name);
    for (int i = 0; i < figure->panel_count; i++)
        add_chart(doc, figure->panels + i);
}

/* ---- JSON */

static json_t *point_json(const ub_panel *panel, int series, int x)
{
    const ub_point *point = &panel->points[series][x];
    double low = point->published_low, high = point->published_high;
    return json_pack("{ss ss so so so so ss?}", "series", panel->series[series].text, "x",
                     panel->xs[x].text, "published",
                     low < high ? json_pack("[ff]", low, high) : ub_json_finite(low), "simulated",
                     ub_json_finite(point->ours.value), "band", ub_json_finite(point->ours.band),
                     "difference", ub_json_finite(ub_difference(panel, point)), "outside",
                     point->ours.validity.outside[0] ? point->ours.validity.outside : NULL);
}

static json_t *panel_json(const ub_panel *panel)
{
    const ub_panel_style *style = &panel->style;
    json_t *points = json_array();
    for (int series = 0; series < panel->series_count; series++)
        for (int x = 0; x < panel->x_count; x++)
            json_array_append_new(points, point_json(panel, series, x));
    return json_pack("{ss ss ss sb so}", "title", style->title, "unit", style->unit, "x_name",
                     style->x_name, "difference_is_relative", style->is_relative, "points", points);
}

static json_t *figure_json(const ub_figure *figure)
{
    json_t *panels = json_array(), *claims = json_array();
    for (int i = 0; i < figure->panel_count; i++)
        json_array_append_new(panels, panel_json(figure->panels + i));
    for (const ub_claim *claim = figure->claims; claim < figure->claims + figure->claim_count;
         claim++)
        json_array_append_new(claims, json_pack("{ss sb ss}", "name", claim->name, "met",
                                                claim->is_met, "text", claim->text));
    return json_pack("{ss ss ss so so}", "name", figure->name, "title", figure->title, "setting",
                     figure->setting, "panels", panels, "claims", claims);
}

json_t *ub_reproduction_json(const ub_reproduction *result)
{
    json_t *figures = json_array();
    for (int i = 0; i < result->figure_count; i++)
        json_array_append_new(figures, figure_json(result->figures + i));
    return json_pack("{si ss sb ss si so}", "schema", JSON_SCHEMA, "system", result->system.name,
                     "calibrated", result->system.calibrated, "gain", "baseline / other - 1",
                     "cases", ub_study_size(&result->study), "figures", figures);
}
