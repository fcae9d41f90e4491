#include "simmodel/system_print.h"

#include <errno.h>
#include <string.h>

#include "simmodel/system_keys.h"

/* JSON is laid out here, a value to a line, because people edit it: jansson would give each value
 * five lines, and print 0.02 with 17 digits. Loading lets no control character into a text. */
static void print_json_string(FILE *out, const char *text)
{
    fputc('"', out);
    for (; *text; text++) {
        if (*text == '"' || *text == '\\')
            fputc('\\', out);
        fputc(*text, out);
    }
    fputc('"', out);
}

static void print_json_value(FILE *out, const ub_key *key, const void *record)
{
    char value[UB_TEXT_BYTES];
    ub_key_spell(key, record, value);
    if (key->kind == UB_KEY_TEXT || key->kind == UB_KEY_WORD || strcmp(value, "unlimited") == 0)
        print_json_string(out, value);
    else
        fputs(value, out);
}

static void print_json_members(FILE *out, int indent, const ub_key *keys, const void *record,
                               const ub_provenance *origins)
{
    for (int i = 0; keys[i].name; i++) {
        fprintf(out, "%s%*s\"%s\": ", i ? ",\n" : "", indent, "", keys[i].name);
        if (!ub_key_is_number(&keys[i]) || !origins) {
            print_json_value(out, &keys[i], record);
            continue;
        }
        fputs("{\"value\": ", out);
        print_json_value(out, &keys[i], record);
        fprintf(out, ", \"basis\": \"%s\", \"source\": ", ub_basis_names[origins[i].basis]);
        print_json_string(out, origins[i].source);
        fputc('}', out);
    }
}

static void print_comparisons(FILE *out, const ub_comparisons *compared)
{
    for (int i = 0; i < compared->count; i++) {
        const ub_comparison *each = compared->items + i;
        const ub_call_shape *call = &each->call;
        fprintf(out, "%s      [\"%s\", \"%s\", \"%s\", \"%s\", \"%s\", %d, %d, %d, %d, %d, %.1f]",
                i ? ",\n" : ",\n    \"rows\": [\n", each->is_held_out ? "test" : "fit",
                call->protocol, call->is_combine ? "combine" : "dispatch", call->dtype,
                call->is_skewed ? "skewed" : "even", call->ranks, call->tokens, call->hidden,
                call->topk, call->experts, 100 * each->error);
    }
    fputs(compared->count ? "\n    ]" : "", out);
}

bool ub_system_print_json(FILE *out, const ub_system_file *file, ub_error *error)
{
    fprintf(out, "{\n  \"schema\": %d,\n", UB_SYSTEM_SCHEMA);
    print_json_members(out, 2, ub_system_keys, file, file->origins);
    if (file->system.calibration.calls[0]) {
        fputs(",\n  \"calibration\": {\n", out);
        print_json_members(out, 4, ub_calibration_keys, &file->system.calibration, NULL);
        print_comparisons(out, &file->compared);
        fputs("\n  }", out);
    }
    fputs(",\n  \"tiers\": [", out);
    for (int i = 0; i < file->system.tier_count; i++) {
        fputs(i ? ",\n    {\n" : "\n    {\n", out);
        print_json_members(out, 6, ub_tier_keys, &file->system.tiers[i], file->tier_origins[i]);
        fputs("\n    }", out);
    }
    fputs("\n  ]\n}\n", out);
    if (fflush(out) != 0 || ferror(out))
        return ub_failed(error, "cannot write the output: %s", strerror(errno));
    return true;
}
