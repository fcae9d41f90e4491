#include "experiments/plan/defaults.h"

#include <string.h>
#include <strings.h>

#include "experiments/plan/hardware.h"
#include "simmodel/system_keys.h"

static const char default_engine[] = "sglang";

bool ub_served_open(ub_served_model *served, const ub_workload_options *options, ub_notes *notes,
                    ub_error *error)
{
    *served = (ub_served_model){
        .is_uniform =
            !options->trace && (!options->routing || strcasecmp(options->routing, "uniform") == 0)};
    if (!ub_model_load_whole(&served->model, options->model, &served->unknown_keys, error))
        return false;
    served->sizes = ub_model_sizes_of(&served->model);
    return ub_sample_open(&served->sample, options, notes, error);
}

void ub_served_close(ub_served_model *served)
{
    ub_sample_close(&served->sample);
}

static const char *suitable_engine(const ub_system *system, const ub_engines *engines, int own)
{
    const ub_serving_engine *named = ub_engines_find(engines, system->engine);
    if (named && named < engines->items + own)
        return named->name;
    for (int i = 0; i < own; i++)
        if (ub_is_listed(engines->items[i].system, system->name) ||
            ub_is_listed(engines->items[i].prefill_systems, system->name) ||
            (!engines->items[i].system[0] && !engines->items[i].prefill_systems[0]))
            return engines->items[i].name;
    return system->engine[0] ? system->engine : default_engine;
}

bool ub_site_choose_engine(ub_site *site, const ub_engines *engines, int own, const char *name,
                           ub_notes *notes, ub_error *error)
{
    const char *wanted = name ? name : suitable_engine(&site->system, engines, own);
    const ub_serving_engine *found = ub_engines_find(engines, wanted);
    if (!found) {
        ub_name_list list = {0};
        for (int i = 0; i < engines->count; i++)
            ub_name_list_add(&list, engines->items[i].name);
        return ub_bad_input(error,
                            "unknown engine '%.100s'; the engines are %s, and those of a file that "
                            "--engines names",
                            wanted, list.text);
    }
    if (!name)
        ub_assume(notes, "No --engine: assumed %s on %s.", found->name, site->system.name);
    site->engine = *found;
    return true;
}

int ub_usual_weights(const ub_served_model *served, const ub_site *site)
{
    const ub_precision *precision = &served->model.body.precision;
    int format = precision->schemes[precision->expert_scheme].format;
    return format == UB_FORMAT_FP8 && site->engine.prefers_int8 ? UB_FORMAT_INT8 : format;
}

int ub_usual_kv(const ub_serving_engine *engine, int weights)
{
    return engine->has_8bit_kv && weights != UB_FORMAT_BF16 ? UB_FORMAT_FP8 : UB_FORMAT_BF16;
}

int ub_published_kv(const ub_deployment *what)
{
    int stated = what->served->model.body.precision.kv_format;
    return stated != UB_FORMAT_BF16 ? stated : ub_usual_kv(&what->site->engine, what->weights);
}

int ub_usual_protocol(const ub_serving_engine *engine)
{
    const ub_preset *preset = ub_preset_find(engine->protocol);
    return preset ? (int)(preset - ub_preset_table) : UB_PRESET_BSP;
}

int ub_group_protocol(const ub_site *site, int ranks)
{
    return ub_nic_of(&site->system, ranks) ? UB_PRESET_DEEPEP : ub_usual_protocol(&site->engine);
}

int ub_chunk_within(int most, int isl)
{
    int passes = (isl + most - 1) / most;
    return most >= isl ? most / isl * isl : (isl + passes - 1) / passes;
}

int ub_slots_for(const ub_served_model *served, int ranks, int redundant)
{
    int experts = served->model.experts, slots = (experts + redundant + ranks - 1) / ranks;
    return slots < experts ? slots : experts;
}
