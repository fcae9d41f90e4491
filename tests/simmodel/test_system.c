/* System files: reading, --set and printing. */
#include <stdio.h>

#include "simmodel/system_keys.h"
#include "simmodel/system_print.h"
#include "tests/simmodel/fixtures.h"

enum { TEXT_BYTES = 4096 };

static size_t read_toy(char text[TEXT_BYTES])
{
    FILE *file = fopen(TOY_SYSTEM, "rb");
    assert_non_null(file);
    size_t bytes = fread(text, 1, TEXT_BYTES - 1, file);
    fclose(file);
    text[bytes] = 0;
    return bytes;
}

static bool load_text(ub_system_file *file, const char *text, size_t bytes, ub_error *error)
{
    scratch_file scratch = write_scratch(text, bytes);
    bool loaded = ub_system_file_load(file, scratch.path, NO_SETTINGS, error);
    unlink(scratch.path);
    return loaded;
}

static bool load_edited_toy(ub_system_file *file, const char *old, const char *new, ub_error *error)
{
    char toy[TEXT_BYTES], text[TEXT_BYTES];
    read_toy(toy);
    const char *at = strstr(toy, old);
    assert_non_null(at);
    snprintf(text, sizeof text, "%.*s%s%s", (int)(at - toy), toy, new, at + strlen(old));
    return load_text(file, text, strlen(text), error);
}

static ub_system_file load_file(const char *name, const char *const *settings, int count)
{
    ub_system_file file;
    ub_error error;
    assert_succeeds(ub_system_file_load(&file, name, settings, count, &error), error);
    return file;
}

static char *printed(const ub_system_file *file)
{
    char *text;
    size_t bytes;
    ub_error error;
    FILE *out = open_memstream(&text, &bytes);
    assert_succeeds(ub_system_print_json(out, file, &error), error);
    fclose(out);
    return text;
}

static ub_provenance origin_of(const ub_system_file *file, const char *key)
{
    return file->origins[ub_key_find(ub_system_keys, key) - ub_system_keys];
}

static void the_toys_values_reach_their_fields(void **state)
{
    (void)state;
    ub_system_file file = load_file(TOY_SYSTEM, NO_SETTINGS);
    const ub_system *toy = &file.system;
    assert_string_equal(toy->name, "toy");
    assert_true(toy->lanes == 4 && toy->atomic_bytes == 8 && toy->memory_gb == 1);
    assert_int_equal(toy->workgroup_lanes, 1);
    assert_true(toy->max_ranks == 16 && toy->tier_count == 3);
    const ub_system_costs *costs = &toy->costs;
    assert_int_equal(costs->in_flight, UB_UNLIMITED);
    assert_true(costs->lane_gb_per_s == 5 && costs->memory_gb_per_s == 100);
    assert_true(costs->poll_ns == 1.5 && costs->fence_ns == 2 && costs->barrier_ns == 3);
    assert_true(costs->entry_ns == 0.1 && costs->dispatch_ns == 0 && costs->combine_ns == 7);
    const ub_tier *pod = &toy->tiers[2];
    assert_true(toy->tiers[0].direct && !pod->direct);
    assert_true(pod->latency_ns == 1000 && pod->link_gb_per_s == 10);
    assert_true(pod->efficiency == 1 && pod->oversubscription == 2);

    assert_int_equal(origin_of(&file, "lanes").basis, UB_ASSUMED);
    assert_int_equal(origin_of(&file, "poll_ns").basis, UB_FITTED);
    assert_int_equal(origin_of(&file, "memory_gb_per_s").basis, UB_PUBLISHED);
}

static void builtins_load_and_give_a_source_for_each_number_they_state(void **state)
{
    (void)state;
    static const struct {
        const char *name;
        int ranks;
        bool extrapolated;
    } expected[] = {{"cm384", 768, false}, {"nvl72", 72, false}, {"nvl72-gb300", 72, false},
                    {"nvl576", 576, true}, {"h100x8", 8, false}, {"host", 256, false}};
    for (int i = 0; i < COUNT(expected); i++) {
        ub_system_file file = load_file(expected[i].name, NO_SETTINGS);
        assert_string_equal(file.system.name, expected[i].name);
        assert_int_equal(file.system.max_ranks, expected[i].ranks);
        assert_int_equal(file.system.extrapolated, expected[i].extrapolated);
        for (int k = 0; ub_system_keys[k].name; k++)
            assert_true(!ub_key_is_number(&ub_system_keys[k]) || file.origins[k].source[0]);
        for (int tier = 0; tier < file.system.tier_count; tier++)
            for (int k = 0; ub_tier_keys[k].name; k++)
                assert_true(!ub_key_is_number(&ub_tier_keys[k]) ||
                            file.tier_origins[tier][k].source[0]);
    }
}

static void hop_classes_follow_the_tiers(void **state)
{
    (void)state;
    ub_system cm384 = load_system("cm384", NO_SETTINGS);
    static const int cases[][3] = {{5, 5, 0}, {4, 5, 1}, {5, 6, 2}, {15, 0, 2}, {15, 16, 3}};
    for (int i = 0; i < COUNT(cases); i++)
        assert_int_equal(ub_system_hop_class(&cm384, cases[i][0], cases[i][1]), cases[i][2]);
}

static void settings_reach_system_and_tier_values_in_order(void **state)
{
    (void)state;
    ub_system_file file = load_file(
        "cm384", SETTINGS("lanes=24", "in_flight=unlimited", "latency_ns=0", "pod.latency_ns=3e3",
                          "link_gb_per_s=50", "pod.ranks=1024", "extrapolated=true"));
    const ub_system *system = &file.system;
    assert_true(system->lanes == 24 && system->costs.in_flight == UB_UNLIMITED);
    assert_true(system->max_ranks == 1024 && system->extrapolated);
    for (int i = 0; i < 3; i++) {
        assert_true(system->tiers[i].latency_ns == (i == 2 ? 3000 : 0));
        assert_true(system->tiers[i].link_gb_per_s == 50);
    }
    ub_provenance lanes = origin_of(&file, "lanes");
    assert_int_equal(lanes.basis, UB_ASSUMED);
    assert_string_equal(lanes.source, "--set");
}

static void replacing_a_fitted_value_ends_the_calibration(void **state)
{
    (void)state;
    assert_true(load_system(TOY_SYSTEM, SETTINGS("calibrated=true", "fence_ns=1")).calibrated);
    assert_false(load_system(TOY_SYSTEM, SETTINGS("calibrated=true", "poll_ns=1")).calibrated);
}

static void bad_settings_name_their_cause(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"lanes", "expected KEY=VALUE"},
        {"lane=4", "unknown key 'lane'; the keys are name, description"},
        {"rack.latency_ns=1", "one of package, node, pod: name, direct, ranks"},
        {"nod.ranks=16", "unknown key 'nod.ranks'"},
        {"node.lanes=1", "unknown key 'node.lanes'"},
        {"lanes=", "from 1 to 1024, not ''"},
        {"lanes=1025", "from 1 to 1024, not '1025'"},
        {"workgroup_lanes=0", "from 1 to 1024, not '0'"},
        {"lanes=2.5", "whole number"},
        {"lanes=0x10", "not '0x10'"},
        {"lanes=unlimited", "not 'unlimited'"},
        {"in_flight=0", "or unlimited"},
        {"atomic_bytes=24", "power of two from 8 to 512"},
        {"poll_ns=nan", "not 'nan'"},
        {"poll_ns=1e999", "not '1e999'"},
        {"poll_ns=-1", "from 0 to"},
        {"poll_ns=5us", "not '5us'"},
        {"link_gb_per_s=0", "from 0.1 to"},
        {"efficiency=1.1", "from 0.05 to 1"},
        {"calibrated=yes", "true or false"},
        {"name=a\nb", "printable UTF-8"},
        {"name=\xff", "printable UTF-8"},
        {"node.name=a.b", "only letters"},
        {"node.name=pod", "two tiers are named pod"},
        {"node.ranks=10", "pod.ranks (768) must be a multiple of node.ranks (10)"},
        {"pod.latency_ns=900", "must be at least node.latency_ns (929)"},
        {"direct=true", "pod.ranks must be at most 128"}};
    for (int i = 0; i < COUNT(cases); i++) {
        ub_system system;
        ub_error error;
        assert_false(ub_system_load(&system, "cm384", cases[i], 1, &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
        assert_contains(error.text, cases[i][1]);
    }
}

static void bad_files_name_their_cause(void **state)
{
    (void)state;
    static const char *const edits[][3] = {
        {"\"schema\": 1,", "", "not a system file"},
        {"\"schema\": 1", "\"schema\": 2", "reads only schema 1"},
        {"\"lanes\": 4,", "\"lanes\": 4", "broken JSON at line 5"},
        {"\"lanes\": 4,", "\"lanes\": 4, \"lanes\": 5,", "duplicate"},
        {"\"lanes\": 4,", "", "lanes is missing"},
        {"\"lanes\"", "\"lans\"", "unknown key 'lans'; the keys are name,"},
        {"\"lanes\": 4", "\"lanes\": null", "lanes must be a single value, not null"},
        {"\"lanes\": 4", "\"lanes\": true", "not 'true'"},
        {"\"lanes\": 4", "\"lanes\": 1e999", "overflow"},
        {"\"lanes\": 4", "\"lanes\": 99999999999999999999", "from 1 to 1024"},
        {"\"value\": 100, ", "", "memory_gb_per_s: value is missing"},
        {"\"value\": 100", "\"valeu\": 100", "the keys are value, basis, source"},
        {"\"fitted\"", "\"guessed\"",
         "poll_ns: basis must be published, measured, modelled, fitted or assumed"},
        {", \"source\": \"a bench\"", "", "a fitted value needs a source"},
        {"\"ranks\": 4,", "\"size\": 4,", "tier 2: unknown key 'size'"},
        {"\"tiers\": [", "\"tiers\": [3,", "tier 1 must be an object"},
        {"\"tiers\": [", "\"tiers\": [{},{},{},{},{},", "a list of 1 to 7 tiers"},
        {"\"oversubscription\": 2", "\"direct\": true", "pod cannot be direct"}};
    for (int i = 0; i < COUNT(edits); i++) {
        ub_system_file file;
        ub_error error;
        assert_false(load_edited_toy(&file, edits[i][0], edits[i][1], &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
        assert_contains(error.text, "scratch-");
        assert_contains(error.text, edits[i][2]);
    }
}

static void other_spellings_read_the_same(void **state)
{
    (void)state;
    static const char *const edits[][2] = {{"\"schema\": 1", "\"schema\": \"1\""},
                                           {"\"lanes\": 4", "\"lanes\": \"4\""},
                                           {"\"lanes\": 4", "\"lanes\": {\"value\": 4.0}"},
                                           {"\"fitted\"", "\"Fitted\""}};
    for (int i = 0; i < COUNT(edits); i++) {
        ub_system_file file;
        ub_error error;
        assert_succeeds(load_edited_toy(&file, edits[i][0], edits[i][1], &error), error);
        assert_int_equal(file.system.lanes, 4);
        assert_int_equal(origin_of(&file, "poll_ns").basis, UB_FITTED);
    }
}

static void every_truncation_is_bad_input(void **state)
{
    (void)state;
    char toy[TEXT_BYTES];
    size_t bytes = read_toy(toy);
    for (size_t kept = 0; kept < bytes - strlen("\n"); kept++) {
        ub_system_file file;
        ub_error error;
        assert_false(load_text(&file, toy, kept, &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
    }
}

static void what_is_not_a_system_is_bad_input(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"nvl73", "unknown system 'nvl73': not one of cm384, nvl72, nvl72-gb300, nvl576, h100x8"},
        {".", "cannot read it"},
        {"/dev/zero", "over 1 MiB"}};
    for (int i = 0; i < COUNT(cases); i++) {
        ub_system system;
        ub_error error;
        assert_false(ub_system_load(&system, cases[i][0], NO_SETTINGS, &error));
        assert_int_equal(error.status, UB_BAD_INPUT);
        assert_contains(error.text, cases[i][1]);
    }
}

static void files_saved_on_windows_read_the_same(void **state)
{
    (void)state;
    char toy[TEXT_BYTES], utf8[TEXT_BYTES] = "\xef\xbb\xbf", utf16[TEXT_BYTES] = "\xff\xfe";
    size_t bytes = read_toy(toy), utf8_bytes = 3;
    for (size_t i = 0; i < bytes; i++) {
        if (toy[i] == '\n')
            utf8[utf8_bytes++] = '\r';
        utf8[utf8_bytes++] = utf16[2 + 2 * i] = toy[i];
    }
    ub_system_file plain = load_file(TOY_SYSTEM, NO_SETTINGS), marked, wide;
    ub_error error;
    assert_succeeds(load_text(&marked, utf8, utf8_bytes, &error), error);
    assert_succeeds(load_text(&wide, utf16, 2 + 2 * bytes, &error), error);
    char *texts[] = {printed(&plain), printed(&marked), printed(&wide)};
    assert_string_equal(texts[0], texts[1]);
    assert_string_equal(texts[0], texts[2]);
    for (int i = 0; i < COUNT(texts); i++)
        free(texts[i]);
}

static void printed_json_loads_to_the_same_system(void **state)
{
    (void)state;
    static const char *const names[] = {"cm384", "nvl576", TOY_SYSTEM};
    for (int i = 0; i < COUNT(names); i++) {
        ub_system_file first =
            load_file(names[i], SETTINGS("name=<\"caf\xc3\xa9\\>", "entry_ns=0.30000000000000004"));
        char *json = printed(&first);
        ub_system_file second;
        ub_error error;
        assert_succeeds(load_text(&second, json, strlen(json), &error), error);
        assert_string_equal(second.system.name, "<\"caf\xc3\xa9\\>");
        assert_true(second.system.costs.entry_ns == first.system.costs.entry_ns);
        char *again = printed(&second);
        assert_string_equal(json, again);
        free(json);
        free(again);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_toys_values_reach_their_fields),
        cmocka_unit_test(builtins_load_and_give_a_source_for_each_number_they_state),
        cmocka_unit_test(hop_classes_follow_the_tiers),
        cmocka_unit_test(settings_reach_system_and_tier_values_in_order),
        cmocka_unit_test(replacing_a_fitted_value_ends_the_calibration),
        cmocka_unit_test(bad_settings_name_their_cause),
        cmocka_unit_test(bad_files_name_their_cause),
        cmocka_unit_test(other_spellings_read_the_same),
        cmocka_unit_test(every_truncation_is_bad_input),
        cmocka_unit_test(what_is_not_a_system_is_bad_input),
        cmocka_unit_test(files_saved_on_windows_read_the_same),
        cmocka_unit_test(printed_json_loads_to_the_same_system)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
