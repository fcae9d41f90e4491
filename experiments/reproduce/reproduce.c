#include "experiments/reproduce/reproduce.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

const ub_figure_entry ub_figure_entries[] = {
    {"table4", "Table 4: dispatch time", ub_make_table4},
    {"fig3b", "Fig. 3b: sending efficiency of the lanes", ub_make_fig3b},
    {"fig7", "Fig. 7: gain by batch, ranks and experts", ub_make_fig7},
    {"fig8", "Fig. 8: gain at 64 ranks", ub_make_fig8},
    {"fig9", "Fig. 9: schedules under hot experts", ub_make_fig9},
    {"fig10", "Fig. 10: Data-as-Flag against stop-and-wait", ub_make_fig10},
    {"fig11", "Fig. 11: time per output token", ub_make_fig11},
    {"fig12", "Fig. 12: gain by batch and by ranks", ub_make_fig12},
    {"fig13", "Fig. 13: gain by top-k", ub_make_fig13},
    {"fig14", "Fig. 14: time by the number of count lanes", ub_make_fig14},
    {"split", "The automatic lane split, judged by Fig. 14", ub_make_split},
    {"beyond", "Beyond the paper: other systems and sizes", ub_make_beyond},
    {0},
};

enum { ENTRIES = UB_COUNT_OF(ub_figure_entries) - 1 };

static int entry_named(const char *name, size_t length)
{
    for (int i = 0; i < ENTRIES; i++)
        if (strlen(ub_figure_entries[i].name) == length &&
            strncasecmp(ub_figure_entries[i].name, name, length) == 0)
            return i;
    return -1;
}

static bool refuse(const char *name, size_t length, ub_error *error)
{
    char list[UB_TEXT_BYTES] = "";
    for (int i = 0; i < ENTRIES; i++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s%s", i ? ", " : "",
                 ub_figure_entries[i].name);
    return ub_bad_input(error, "unknown figure '%.*s'; the figures are %s",
                        length < UB_NAME_BYTES ? (int)length : UB_NAME_BYTES, name, list);
}

static bool choose(const char *names, bool is_chosen[ENTRIES], ub_error *error)
{
    for (;; names++) {
        size_t length = strcspn(names, ",");
        int entry = entry_named(names, length);
        if (entry < 0)
            return refuse(names, length, error);
        is_chosen[entry] = true;
        names += length;
        if (!*names)
            return true;
    }
}

static bool make_figures(ub_reproduction *self, ub_error *error)
{
    self->study.error = error;
    for (ub_figure *figure = self->figures; figure < self->figures + self->figure_count; figure++) {
        figure->panel_count = figure->claim_count = 0;
        ub_figure_entries[entry_named(figure->name, strlen(figure->name))].make(&self->study,
                                                                                figure);
        if (self->study.has_stopped) {
            ub_error_prefix(error, "%s", figure->name);
            return false;
        }
    }
    return true;
}

bool ub_reproduction_open(ub_reproduction *self, const char *names, const char *system,
                          ub_error *error)
{
    *self = (ub_reproduction){.choice.name = system ? system : "cm384",
                              .study = {.choice = &self->choice, .system = &self->system}};
    bool is_chosen[ENTRIES] = {0};
    if ((names && !choose(names, is_chosen, error)) ||
        !ub_system_load(&self->system, self->choice.name, NULL, 0, error))
        return false;
    self->figures = calloc(ENTRIES, sizeof *self->figures);
    if (!self->figures)
        return ub_failed(error, "out of memory");
    for (int i = 0; i < ENTRIES; i++)
        if (is_chosen[i] || !names) {
            ub_figure *figure = self->figures + self->figure_count++;
            figure->name = ub_figure_entries[i].name;
            figure->title = ub_figure_entries[i].title;
        }
    return make_figures(self, error);
}

bool ub_reproduction_run(ub_reproduction *self, const ub_predictor *predictor, ub_error *error)
{
    self->study.error = error;
    return ub_study_run(&self->study, predictor) && make_figures(self, error);
}

void ub_reproduction_close(ub_reproduction *self)
{
    ub_study_close(&self->study);
    free(self->figures);
}
