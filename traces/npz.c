/* An .npz from research code: finds what its members hold by their names. */
#include "traces/npz.h"

#include <stdlib.h>
#include <string.h>

#include "traces/input.h"
#include "traces/labels.h"
#include "traces/parts.h"
#include "traces/readers.h"

#define ID_NAMES                                                                                   \
    "topkids topkidx topkindices topkexperts routedexperts expertids expertidx expertindices "     \
    "selectedexperts experts routing routes ids indices idx"
#define COUNT_NAMES                                                                                \
    "logicalcount expertcounts expertcount expertload expertloads loadcounts tokensperexpert "     \
    "counts count load loads"
#define WEIGHT_NAMES "topkweights routingweights expertweights topkprobs topkscores weights weight"
#define RANK_NAMES "sourcerank sourceranks srcrank rank ranks dprank"
#define STEP_NAMES "step steps stepid stepids iteration iterations pass forwardpassid"
#define EXPERT_NAMES "numexperts nexperts nroutedexperts numlocalexperts experts"
#define NOT_ID_WORDS                                                                               \
    "logit prob score weight gates mask hidden placement physicaltological phy2log inputid "       \
    "tokenid position label text"

enum { NONE = -1, LISTED_MEMBERS = 8, ONE_VALUE_BYTES = 256 /* with its header */ };

/* "experts" may be the ids or their number. */
static bool is_one_value(const ub_archive *archive, int member)
{
    ub_array array = {0};
    bool one = archive->members[member].size_bytes <= ONE_VALUE_BYTES &&
               ub_archive_read(archive, member, &array, &(ub_error){0}) && array.count == 1;
    ub_array_free(&array);
    return one;
}

/* The member with the earliest of the names. */
static int find_usual(const ub_archive *archive, const char *names, bool one_value)
{
    for (const char *at = names; *at; at += strspn(at, " ")) {
        char name[32];
        snprintf(name, sizeof name, "%.*s", (int)strcspn(at, " "), at);
        for (int member = 0; member < archive->count; member++)
            if (ub_label_is_among(archive->members[member].name, name) &&
                is_one_value(archive, member) == one_value)
                return member;
        at += strlen(name);
    }
    return NONE;
}

static bool refuse_members(const ub_archive *archive, const char *cause, ub_error *error)
{
    char list[512] = "", name[48];
    for (int member = 0; member < archive->count && member < LISTED_MEMBERS; member++)
        snprintf(list + strlen(list), sizeof list - strlen(list), "%s\"%s\"", member ? ", " : "",
                 ub_label_spell(archive->members[member].name, name, sizeof name));
    return ub_bad_input(error, "%s. It has %s%s; name one with --fields ids=NAME or counts=NAME",
                        cause, list, archive->count > LISTED_MEMBERS ? " and more" : "");
}

/* Applies "ROLE=NAME" from --fields, where an empty name leaves the role out. */
static bool apply_field(const ub_archive *archive, char *field, ub_npz_roles *roles,
                        bool *are_counts, ub_error *error)
{
    char *name = field + strcspn(field, "=");
    bool has_name = *name == '=';
    *name = '\0';
    name += has_name;
    int *role = ub_label_is_among(field, "ids counts")       ? &roles->values
                : ub_label_is_among(field, "weights weight") ? &roles->weights
                : ub_label_is_among(field, "rank ranks")     ? &roles->ranks
                : ub_label_is_among(field, "step steps")     ? &roles->steps
                                                             : NULL;
    if (!role || !has_name)
        return ub_bad_input(error, "--fields: for an .npz, give ROLE=MEMBER with the roles ids, "
                                   "counts, weights, rank and step");
    if (role == &roles->values)
        *are_counts = ub_label_is_among(field, "counts");
    *role = NONE;
    for (int member = 0; member < archive->count; member++)
        if (!strcmp(archive->members[member].name, name) ||
            (*role == NONE && !strcasecmp(archive->members[member].name, name)))
            *role = member;
    return *role != NONE || !*name ||
           refuse_members(archive, "--fields names a member that the archive lacks", error);
}

static bool find_roles(const ub_archive *archive, const char *fields, ub_npz_roles *roles,
                       bool *are_counts, ub_error *error)
{
    *roles = (ub_npz_roles){
        find_usual(archive, ID_NAMES, false), find_usual(archive, WEIGHT_NAMES, false),
        find_usual(archive, RANK_NAMES, false), find_usual(archive, STEP_NAMES, false),
        find_usual(archive, EXPERT_NAMES, true)};
    *are_counts = roles->values == NONE && find_usual(archive, COUNT_NAMES, false) != NONE;
    if (*are_counts)
        roles->values = find_usual(archive, COUNT_NAMES, false);
    char list[1024], *rest;
    snprintf(list, sizeof list, "%s", fields ? fields : "");
    for (char *field = strtok_r(list, ",", &rest); field; field = strtok_r(NULL, ",", &rest))
        if (!apply_field(archive, field, roles, are_counts, error))
            return false;
    return true;
}

/* Passes are numbered from 0. Numbers that fall count something else, such as positions. */
static void settle_steps(ub_trace *trace, ub_notes *notes)
{
    if (ub_trace_steps_fall(trace)) {
        ub_note(notes, "Left out the steps, which fall and so are no forward passes in order.");
        free(trace->step);
        trace->step = NULL;
    }
    ub_trace_number_steps(trace);
}

static bool take_one(ub_trace *trace, const ub_archive *archive, const ub_npz_roles *roles,
                     bool are_counts, const ub_trace_hints *hints, ub_notes *notes, ub_error *error)
{
    ub_axes axes;
    if (!ub_npz_take(trace, archive, roles, &axes, hints, error))
        return false;
    if (are_counts && !trace->counts && axes.basis) {
        ub_error_set(error, UB_BAD_INPUT,
                     "it is named as load counts but looks like ids; name its "
                     "axes, as in --axes layer,expert");
        return ub_archive_blame(archive, roles->values, error);
    }
    ub_array_note(trace, &axes, notes);
    settle_steps(trace, notes);
    char name[64];
    if (archive->count > 1)
        ub_note(notes, "Took the member \"%s\"%s%s%s.",
                ub_label_spell(archive->members[roles->values].name, name, sizeof name),
                trace->weights ? ", with weights" : "", trace->source_rank ? ", with ranks" : "",
                trace->step ? ", with steps" : "");
    return true;
}

static bool may_hold_ids(const char *name)
{
    return !ub_label_mentions(name, NOT_ID_WORDS) && !ub_label_is_among(name, "token tokens");
}

/* Also a bare number, as from savez(**{str(layer): ids}), and "arr_7", from savez(*layers). */
static int layer_of(const char *name)
{
    const char *digits = strncmp(name, "arr_", 4) ? name : name + 4;
    size_t length = strspn(digits, "0123456789");
    return length && length < 7 && !digits[length] ? (int)strtol(digits, NULL, 10)
                                                   : ub_label_layer(name);
}

typedef struct {
    int count, layers;
    int ids[UB_WORKLOAD_MAX_LAYERS], weights[UB_WORKLOAD_MAX_LAYERS];
} layer_members;

static bool find_layers(const ub_archive *archive, layer_members *found, ub_error *error)
{
    found->count = found->layers = 0;
    for (int layer = 0; layer < UB_WORKLOAD_MAX_LAYERS; layer++)
        found->ids[layer] = found->weights[layer] = NONE;
    for (int member = 0; member < archive->count; member++) {
        const char *name = archive->members[member].name;
        int layer = layer_of(name);
        if (layer >= UB_WORKLOAD_MAX_LAYERS)
            return refuse_members(archive, "its members number layers beyond the limit", error);
        if (layer >= 0 && ub_label_mentions(name, "weight"))
            found->weights[layer] = member;
        if (layer < 0 || !may_hold_ids(name))
            continue;
        if (found->ids[layer] != NONE)
            return refuse_members(archive, "two of its members could hold one layer's ids", error);
        found->ids[layer] = member;
        found->count++;
        found->layers = layer >= found->layers ? layer + 1 : found->layers;
    }
    return true;
}

static bool take_layers(ub_trace *trace, const ub_archive *archive, const layer_members *found,
                        int experts, const ub_trace_hints *hints, ub_notes *notes, ub_error *error)
{
    ub_trace_hints one_layer = *hints;
    one_layer.layers = 1;
    for (int layer = 0; layer < found->layers; layer++) {
        if (found->ids[layer] == NONE)
            continue;
        ub_npz_roles roles = {found->ids[layer], found->weights[layer], NONE, NONE, experts};
        ub_trace part = {0};
        ub_axes axes;
        bool ok = ub_npz_take(&part, archive, &roles, &axes, &one_layer, error) &&
                  (ub_trace_set_layer(trace, layer, found->layers, &part, error) ||
                   ub_archive_blame(archive, roles.values, error));
        ub_trace_free(&part);
        if (!ok)
            return false;
    }
    char shape[128];
    ub_note(notes, "Read the trace as %s, a layer from each of %d members.",
            ub_trace_spell_shape(trace, shape, sizeof shape), found->count);
    return ub_trace_check_stacked(trace, hints, error);
}

/* The only member that has no other role, or NONE. */
static int find_remaining(const ub_archive *archive, const ub_npz_roles *roles)
{
    int found = NONE, count = 0;
    for (int member = 0; member < archive->count; member++)
        if (member != roles->ranks && member != roles->steps && member != roles->experts &&
            may_hold_ids(archive->members[member].name)) {
            found = member;
            count++;
        }
    return count == 1 ? found : NONE;
}

static bool read_foreign(ub_trace *trace, const ub_archive *archive, const ub_trace_hints *hints,
                         ub_notes *notes, ub_error *error)
{
    ub_npz_roles roles;
    bool are_counts;
    if (!find_roles(archive, hints->fields, &roles, &are_counts, error))
        return false;
    if (roles.values == NONE)
        roles.values = find_remaining(archive, &roles);
    if (roles.values != NONE)
        return take_one(trace, archive, &roles, are_counts, hints, notes, error);
    layer_members found;
    if (!find_layers(archive, &found, error))
        return false;
    if (found.count > 0)
        return take_layers(trace, archive, &found, roles.experts, hints, notes, error);
    return refuse_members(archive,
                          "no member has a usual name for ids or load counts, and router logits, "
                          "masks and placements are no trace",
                          error);
}

bool ub_read_npz(ub_trace *trace, FILE *file, const ub_trace_hints *hints, ub_notes *notes,
                 ub_error *error)
{
    ub_archive archive;
    bool ok = ub_archive_open(&archive, file, error) &&
              (ub_archive_find(&archive, UB_VERSION_MEMBER) >= 0
                   ? ub_read_own_format(trace, &archive, notes, error)
                   : read_foreign(trace, &archive, hints, notes, error));
    ub_archive_close(&archive);
    return ok;
}
