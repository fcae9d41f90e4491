/* The named settings of the switches. ub_preset_table declares each once. */
#ifndef UB_CORE_PRESETS_H
#define UB_CORE_PRESETS_H

#include "core/switches.h"
#include "support/names.h"

typedef struct {
    const char *name;
    ub_switches switches;
    bool follows_buffers; /* it picks its sync and combine to suit buffers that lie in the window */
    /* Either may be NULL. `begin` fits the switches to the machine before the caller's `chosen` are
     * laid over them, and `finish` adds what follows from the outcome. */
    void (*begin)(ub_switches *switches, ub_switches chosen, ub_setting setting);
    void (*finish)(ub_switches *switches, ub_setting setting);
} ub_preset;

enum {
    UB_PRESET_BSP,
    UB_PRESET_DEEPEP,
    UB_PRESET_ONESIDED,
    UB_PRESET_UBEP,
    UB_PRESET_AUTO,
    UB_PRESET_COUNT
};
extern const ub_preset ub_preset_table[UB_PRESET_COUNT];

/* NULL if there is none of that name. */
const ub_preset *ub_preset_find(const char *name);
ub_names ub_preset_names(void);

/* The preset `name`, with those switches of `chosen` that are not UB_UNSET laid over it. */
bool ub_switches_resolve(ub_switches *switches, const char *name, ub_switches chosen,
                         ub_setting setting, ub_error *error);

#endif
