#include "core/presets.h"

#include <string.h>

#include "core/auto.h"

static void begin_by_token(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    (void)setting;
    if (!ub_suits_token_schedules(chosen))
        switches->schedule = UB_SCHEDULE_BALANCED;
}

static void begin_deepep(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    if (chosen.dedup > 0)
        switches->schedule = UB_SCHEDULE_TOKEN;
    begin_by_token(switches, chosen, setting);
}

static void begin_ubep(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    (void)chosen;
    if (setting.atomic_bytes < UB_FUSED_PAYS_FROM_BYTES)
        switches->sync = UB_SYNC_FLAG;
}

static void begin_auto(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    *switches = ub_preset_table[UB_PRESET_UBEP].switches;
    begin_ubep(switches, chosen, setting);
    ub_auto_begin(switches, chosen, setting);
}

const ub_preset ub_preset_table[] = {
    [UB_PRESET_BSP] = {"bsp",
                       .switches = {.sync = UB_SYNC_BARRIER, .schedule = UB_SCHEDULE_EXPERT}},
    [UB_PRESET_DEEPEP] = {"deepep",
                          .switches = {.sync = UB_SYNC_FLAG, .schedule = UB_SCHEDULE_PICK},
                          .begin = begin_deepep},
    [UB_PRESET_ONESIDED] = {"onesided",
                            .switches = {.sync = UB_SYNC_BARRIER,
                                         .schedule = UB_SCHEDULE_TOKEN,
                                         .dedup = true,
                                         .output_layout = UB_LAYOUT_RANK,
                                         .combine = UB_COMBINE_PULL},
                            .begin = begin_by_token},
    [UB_PRESET_UBEP] = {"ubep",
                        .switches = {.sync = UB_SYNC_FUSED,
                                     .schedule = UB_SCHEDULE_HIERARCHICAL,
                                     .count_lanes = UB_COUNT_LANES_AUTO},
                        .begin = begin_ubep},
    [UB_PRESET_AUTO] = {"auto", .begin = begin_auto, .finish = ub_auto_finish,
                        .follows_buffers = true},
};

const ub_preset *ub_preset_find(const char *name)
{
    for (int i = 0; i < UB_PRESET_COUNT; i++)
        if (strcmp(name, ub_preset_table[i].name) == 0)
            return ub_preset_table + i;
    return NULL;
}

ub_names ub_preset_names(void)
{
    ub_names names = {0};
    for (int i = 0; i < UB_PRESET_COUNT; i++)
        ub_names_add(&names, ub_preset_table[i].name);
    return names;
}

static void lay_over(ub_switches *switches, ub_switches chosen, ub_setting setting)
{
    for (int i = 0; i < UB_SWITCH_COUNT; i++) {
        int value = ub_switch_value(chosen, ub_switch_table + i);
        if (value != UB_UNSET)
            *ub_switch_in(switches, ub_switch_table + i) = value;
    }
    bool can_split = switches->sync != UB_SYNC_BARRIER && setting.lanes != 1 &&
                     !ub_is_by_token(switches->schedule);
    if (switches->count_lanes == UB_COUNT_LANES_AUTO && !can_split)
        switches->count_lanes = 0;
}

bool ub_switches_resolve(ub_switches *switches, const char *name, ub_switches chosen,
                         ub_setting setting, ub_error *error)
{
    const ub_preset *preset = ub_preset_find(name);
    if (!preset)
        return ub_bad_input(error, "unknown protocol '%s'; the protocols are %s", name,
                            ub_join(ub_preset_names().items, ", ", " and ").text);
    *switches = preset->switches;
    if (preset->begin)
        preset->begin(switches, chosen, setting);
    lay_over(switches, chosen, setting);
    if (preset->finish) {
        preset->finish(switches, setting);
        lay_over(switches, chosen, setting);
    }
    if (ub_switches_check(*switches, setting, error))
        return true;
    ub_error_prefix(error, "protocol %s", name);
    return false;
}
