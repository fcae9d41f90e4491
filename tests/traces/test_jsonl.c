#include <stdio.h>
#include <sys/stat.h>

#include "tests/traces/fixtures.h"

#define A "[[1, 2], [3, 4]]"
#define B "[[5, 6], [7, -1]]"
#define LINE_A "{\"tok\": 0, \"layers\": " A "}"
#define LINE_B "{\"tok\": 1, \"layers\": " B "}"

static void assert_reads_a_and_b(const char *text)
{
    const ub_trace *trace = read_trace(write_text("t.jsonl", text));
    assert_int_equal(trace->tokens, 2);
    assert_int_equal(trace->layers, 2);
    assert_int_equal(trace->topk, 2);
    assert_memory_equal(trace->ids, ((int32_t[]){1, 2, 3, 4, 5, 6, 7, -1}), 32);
}

static const char *refusal(const char *text)
{
    return trace_refusal(write_text("t.jsonl", text));
}

static void untidy_files_read_as_clean_ones(void **state)
{
    (void)state;
    assert_reads_a_and_b(LINE_A "\n" LINE_B);
    assert_reads_a_and_b("\xef\xbb\xbf" LINE_A "\r\n\r\n \t\r\n" LINE_B "\r\n\n");
    assert_reads_a_and_b("\xef\xbb\xbf" LINE_A "\n\xef\xbb\xbf" LINE_B "\n");
    assert_reads_a_and_b("{\"t\": \"\\\"NaN\", \"p\": [NaN, -Infinity], \"layers\": " A
                         "}\n" LINE_B);
    assert_reads_a_and_b("{\"layers\": [[1.0, 2e0], [3, 4.00]]}\n" LINE_B);
    assert_reads_a_and_b("{\"text\": \"caf\xe9\", \"hash\": 18446744073709551615, \"layers\": " A
                         "}\n" LINE_B);
}

static void lines_without_routing_are_skipped_and_noted(void **state)
{
    (void)state;
    assert_reads_a_and_b("{\"model\": \"m\", \"layers\": 2}\n" LINE_A "\n" LINE_B);
    assert_says(all_notes(), "Skipped line 1,");
    assert_reads_a_and_b("\nRun 7\n" LINE_A "\n# again\n" LINE_B "\n{\"done\": true}\n");
    assert_says(all_notes(), "Skipped 3 lines that hold no routing; the first is line 2");
}

static void the_field_is_found_by_structure_then_name(void **state)
{
    (void)state;
    assert_reads_a_and_b(A "\n" B);
    assert_reads_a_and_b("{\"w\": [[0.5, 0.5], [0.5, 0.5]], \"x\": " A "}\n{\"x\": " B "}");
    assert_says(all_notes(), "\"x\"");
    assert_reads_a_and_b("{\"m\": {\"x\": " A "}}\n{\"m\": {\"x\": " B "}}");
    assert_reads_a_and_b("{\"spans\": " B ", \"TopK-Ids\": " A "}\n{\"TopK-Ids\": " B "}");
    assert_reads_a_and_b("{\"weights\": " B ", \"x\": " A "}\n{\"x\": " B "}");
    assert_says(refusal("{\"a\": " A ", \"b\": " B "}\n"), "both \"a\" and \"b\"");
}

static void many_tokens_survive_growth(void **state)
{
    (void)state;
    FILE *file = fopen("long.jsonl", "w");
    assert_non_null(file);
    for (int token = 0; token < 1000; token++)
        fprintf(file, "[[%d], [%d]]\n", token, token + 1000);
    fclose(file);
    const ub_trace *trace = read_trace("long.jsonl");
    assert_int_equal(trace->tokens, 1000);
    for (int i = 0; i < 2000; i++)
        assert_int_equal(trace->ids[i], i / 2 + i % 2 * 1000);
}

static void broken_lines_are_named(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\"layers\": [[5, 6], [7]]}", "line 3: layer 1 has 1 id, but layer 0 of line 1 has 2"},
        {"{\"layers\": [[5, 6]]}", "line 3: it has 1 row of ids, but line 1 has 2"},
        {"{\"layers\": [[5, 6], null]}", "line 3: layer 1 is null"},
        {"{\"layers\": [[5, 6.5], [7, 8]]}", "line 3: layer 0 holds 6.5"},
        {"{\"layers\": [[5, \"6\"], [7, 8]]}", "line 3: layer 0 holds \"6\""},
        {"{\"layers\": [[5, 6], [7, -2]]}", "line 3: layer 1 holds -2"},
        {"{\"layers\": [[5, 6], [7, 1e30]]}", "line 3: layer 1 holds 1e+30"},
        {"{\"tok\": 1}", "line 3: it has no \"layers\" array"},
        {"{\"other\": " B "}", "line 3: it has no \"layers\" array"},
        {"{\"layers\": [[5, NaN], [7, 8]]}", "line 3: layer 0 holds \"NaN\""},
        {"{\"layers\": " B ",}", "line 3: not valid JSON"},
        {LINE_B "\r" LINE_B, "line 3: lines end in a bare carriage return"},
        {LINE_B LINE_B, "line 3: not valid JSON"},
        {"Traceback (most recent call last):", "line 3: not valid JSON"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        char text[256];
        snprintf(text, sizeof text, LINE_A "\n\n%s\n" LINE_B, cases[i][0]);
        assert_says(refusal(text), cases[i][1]);
    }
    assert_says(refusal("{\"layers\": [[1, 2], [3]]}\n" LINE_B), "line 1: layer 1 has 1 id");
}

static void every_cut_of_a_line_is_named(void **state)
{
    (void)state;
    const char text[] = LINE_A "\n" LINE_B;
    for (size_t size = sizeof LINE_A + 1; size < sizeof text - 1; size++)
        assert_says(trace_refusal(write_bytes("t", text, size)), "line 2: the line is cut short");
}

static void other_forms_are_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "an empty file"},
        {"\n\n", "blank lines"},
        {"token,layer,e0,e1\n0,0,1,2\n", "CSV"},
        {"{\"0\": " A ", \"1\": " B "}", "a key per layer"},
        {"{\"layer_0\": " A ", \"layer_1\": " B "}", "a key per layer"},
        {"{\n  \"layers\": " A "\n}\n", "several lines"},
        {A, "a single JSON array"},
        {"{\"logical_count\": " A "}", "load counts"},
        {"{\"Layer\": 0, \"ids\": " A "}\n{\"Layer\": 1, \"ids\": " B "}", "per router call"},
        {"{\"topk_ids\": " A "}\n{\"topk_ids\": [[1, 2]]}", "per router call"},
        {"{\"tok\": 0, \"layer\": 0, \"ids\": [1, 2]}", "no [layers][top-k] array"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const char *message = refusal(cases[i][0]);
        assert_contains(message, cases[i][1]);
        assert_contains(message, "is not a supported form; supported are");
    }
    assert_says(refusal("{\"physical_to_logical_map\": " A "}"), "--placement");
    assert_says(trace_refusal(write_bytes("t", "\7\0\0\0\5\0\0\0", 8)), "binary data");
    assert_says(trace_refusal("absent"), "No such file");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(untidy_files_read_as_clean_ones),
        cmocka_unit_test(lines_without_routing_are_skipped_and_noted),
        cmocka_unit_test(the_field_is_found_by_structure_then_name),
        cmocka_unit_test(many_tokens_survive_growth),
        cmocka_unit_test(broken_lines_are_named),
        cmocka_unit_test(every_cut_of_a_line_is_named),
        cmocka_unit_test(other_forms_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
