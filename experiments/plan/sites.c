/* The systems of a plan, with their engines, prices and what-ifs. */
#include <math.h>
#include <string.h>
#include <strings.h>

#include "experiments/plan/sizing.h"

static const char default_systems[] = "nvl72,cm384";

_Static_assert(64 + 4 * UB_MAX_TIERS <= UB_MOST_SETTINGS, "a site's settings fit");

static bool load(ub_site *site, ub_error *error)
{
    const ub_system_choice *choice = &site->choice;
    return ub_system_load(&site->system, choice->name, choice->settings, choice->setting_count,
                          error);
}

static void set_tier(ub_site_room *room, int tier, const char *key, double value)
{
    ub_system_choice *choice = &room->site.choice;
    char *text = room->settings[room->setting_count++];
    ub_tier named = room->site.system.tiers[tier];
    snprintf(text, sizeof *room->settings, "%s.%s=%.12g", named.name, key, value);
    choice->settings[choice->setting_count++] = text;
}

/* A factor such as 2x changes every tier in proportion, and a bare number replaces its value. */
static bool change_tiers(ub_site_room *room, const char *flag, const char *text, const char *key,
                         size_t offset, ub_error *error)
{
    char number[UB_NAME_BYTES];
    size_t length = strlen(text);
    bool is_factor = length > 0 && text[length - 1] == 'x';
    double value;
    snprintf(number, sizeof number, "%.*s", (int)(length - is_factor), text);
    if (!ub_parse_real(flag, number, 0, 1e9, &value, error))
        return ub_bad_input(error, "--%s takes a number, or a factor such as 0.5x, not '%.40s'",
                            flag, text);
    for (int tier = 0; tier < room->site.system.tier_count; tier++) {
        double old = *(const double *)((const char *)(room->site.system.tiers + tier) + offset);
        set_tier(room, tier, key, is_factor ? value * old : value);
    }
    if (load(&room->site, error))
        return true;
    ub_error_prefix(error, "--%s %.40s", flag, text);
    return false;
}

static bool change_links(ub_site_room *room, const char *text, ub_error *error)
{
    return change_tiers(room, "link-rate", text, "link_gb_per_s", offsetof(ub_tier, link_gb_per_s),
                        error);
}

/* It falls on the outermost tier. */
static bool oversubscribe(ub_site_room *room, const char *text, ub_error *error)
{
    double ratio;
    if (!ub_parse_real("oversubscription", text, 1, 64, &ratio, error))
        return false;
    set_tier(room, room->site.system.tier_count - 1, "oversubscription", ratio);
    return load(&room->site, error);
}

static bool apply_what_ifs(ub_site_room *room, const ub_sizing_options *options, ub_error *error)
{
    ub_system_choice *choice = &room->site.choice;
    for (int i = 0; i < options->setting_count; i++)
        choice->settings[choice->setting_count++] = options->settings[i];
    room->site.faults = options->faults;
    return load(&room->site, error) &&
           (!options->link_rate || change_links(room, options->link_rate, error)) &&
           (!options->latency || change_tiers(room, "latency", options->latency, "latency_ns",
                                              offsetof(ub_tier, latency_ns), error)) &&
           (!options->oversubscription || oversubscribe(room, options->oversubscription, error));
}

static bool open_system(ub_sizing *self, ub_sized_system *sized, const ub_engines *engines, int own,
                        ub_error *error)
{
    ub_site *given = &sized->given.site, *plain = &sized->plain.site;
    given->choice.name = plain->choice.name = sized->name;
    if (!load(plain, error) || !apply_what_ifs(&sized->given, &self->options, error) ||
        !ub_site_choose_engine(given, engines, own, self->options.engine, &self->notes, error))
        return false;
    plain->engine = given->engine;
    sized->has_what_ifs = given->choice.setting_count || ub_faults_are_given(&given->faults);
    sized->faster.site = sized->unhindered.site = *given;
    sized->unhindered.site.exchanges_for_free = true;
    for (int tier = 0; tier < given->system.tier_count; tier++)
        set_tier(&sized->faster, tier, "link_gb_per_s",
                 fmin(2 * given->system.tiers[tier].link_gb_per_s, 1e9));
    for (const ub_sized_system *other = self->systems; other < sized; other++)
        if (strcmp(other->given.site.system.name, given->system.name) == 0)
            return ub_bad_input(error,
                                "--system has two systems named %s; give each file a \"name\" of "
                                "its own",
                                given->system.name);
    return load(&sized->faster.site, error);
}

/* PRICE, or SYSTEM=PRICE. */
static bool read_price(ub_sizing *self, char *item, ub_error *error)
{
    char *equals = strrchr(item, '=');
    double price;
    bool found = false;
    if (!ub_parse_real("price", equals ? equals + 1 : item, 1e-6, 1e9, &price, error))
        return false;
    if (equals)
        *equals = '\0';
    for (ub_sized_system *each = self->systems; each < self->systems + self->system_count; each++)
        if (!equals || strcmp(item, each->name) == 0 ||
            strcasecmp(item, each->given.site.system.name) == 0) {
            each->choices.price = price;
            found = true;
        }
    return found || ub_bad_input(error, "--price names '%.100s', which --system does not", item);
}

static bool read_prices(ub_sizing *self, const char *text, ub_error *error)
{
    char *copy = strdup(text), *rest = copy;
    bool ok = copy || ub_failed(error, "out of memory");
    while (ok && rest) {
        char *item = strsep(&rest, ",");
        ok = strchr(item, '=') || !strchr(text, ',')
                 ? read_price(self, item, error)
                 : ub_bad_input(error,
                                "--price takes one number, such as 2.5, or a list such as "
                                "nvl72=6,cm384=2.5, not '%.60s'",
                                text);
    }
    free(copy);
    for (int i = 0; ok && i < self->system_count; i++)
        if (self->systems[i].choices.price == 0)
            ok = ub_bad_input(error, "--price has none for %s", self->systems[i].name);
    self->demand.has_prices = ok;
    return ok;
}

bool ub_open_sites(ub_sizing *self, ub_error *error)
{
    const ub_sizing_options *options = &self->options;
    ub_engines engines;
    int own;
    self->system_names = strdup(options->systems ? options->systems : default_systems);
    self->systems = calloc(UB_MOST_SYSTEMS, sizeof *self->systems);
    if (!self->system_names || !self->systems)
        return ub_failed(error, "out of memory");
    if (!options->systems)
        ub_assume(&self->notes, "No --system: assumed %s.", default_systems);
    if (!ub_engines_load(&engines, options->engines, &own, error))
        return false;
    for (char *rest = self->system_names; rest;) {
        if (self->system_count == UB_MOST_SYSTEMS)
            return ub_bad_input(error, "--system names over %d systems", UB_MOST_SYSTEMS);
        ub_sized_system *sized = self->systems + self->system_count++;
        sized->name = strsep(&rest, ",");
        if (!open_system(self, sized, &engines, own, error))
            return false;
    }
    return !options->price || read_prices(self, options->price, error);
}
