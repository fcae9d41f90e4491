/* The work of each kind of layer, against figures worked out by hand from docs/design/layers.md. */
#include <stdio.h>

#include "tests/traces/fixtures.h"

static ub_model model;

static void load(const char *name)
{
    ub_key_list unknown;
    ub_error error;
    if (!ub_model_load_whole(&model, name, &unknown, &error))
        fail_msg("%s", error.text);
    assert_string_equal(unknown.text, "");
}

static const ub_mixer *mixer_of(const char *name, int layer, ub_mixer_kind kind)
{
    load(name);
    const ub_mixer *mixer = model.body.mixers + model.body.parts[layer].mixer;
    assert_true(model.body.parts[layer].has_mixer);
    assert_string_equal(ub_mixer_names[mixer->kind], ub_mixer_names[kind]);
    return mixer;
}

/* One layer, 64 wide, with 4 heads. */
static const char *toy_with(const char *keys)
{
    char text[768];
    snprintf(text, sizeof text,
             "{'hidden_size': 64, 'num_experts': 4, 'num_experts_per_tok': 1, 'vocab_size': 9, "
             "'num_hidden_layers': 1, 'intermediate_size': 8, 'num_attention_heads': 4, %s}",
             keys);
    for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    return write_text("config.json", text);
}

static const char *spelled(ub_mixer_work work, char text[static 256])
{
    snprintf(text, 256, "kv %.1f, %.1f; index %.1f, %.1f; state %.1f, %.1f", work.kv_values,
             work.kv_flops, work.index_bytes, work.index_flops, work.state_bytes, work.state_flops);
    return text;
}

#define assert_work(work, ...)                                                                     \
    assert_string_equal(spelled(work, (char[256]){0}),                                             \
                        spelled((ub_mixer_work){__VA_ARGS__}, (char[256]){0}))

static void grouped_attention_reads_every_key_and_value(void **state)
{
    (void)state;
    const ub_mixer *mixer = mixer_of("qwen3-235b-a22b", 0, UB_MIX_GROUPED);
    assert_work(ub_mixer_decode(mixer, 1000, 2), .kv_values = 1024000, 2000 * 32768.0);
    assert_work(ub_mixer_prefill(mixer, 1000), .kv_values = 1024000, 500500 * 32768.0);
    assert_work(ub_mixer_cache(mixer, 1000), .kv_values = 1024000);
}

static void latent_attention_is_absorbed_in_decode_alone(void **state)
{
    (void)state;
    const ub_mixer *mixer = mixer_of("deepseek-v3", 0, UB_MIX_LATENT);
    assert_int_equal(mixer->parameters, 187105280);
    assert_work(ub_mixer_decode(mixer, 1000, 1), .kv_values = 576000, 1000 * 256 * 1088.0);
    assert_work(ub_mixer_prefill(mixer, 1000), .kv_values = 576000, 500500 * 256 * 320.0);
}

static void a_window_has_its_own_heads_and_bounds_all_work(void **state)
{
    (void)state;
    assert_work(ub_mixer_cache(mixer_of("mimo-v2-flash", 5, UB_MIX_GROUPED), 1000),
                .kv_values = 1280000);
    const ub_mixer *mixer = mixer_of("mimo-v2-flash", 1, UB_MIX_WINDOW);
    assert_work(ub_mixer_decode(mixer, 1000, 1), .kv_values = 128 * 2560, 128 * 40960);
    assert_work(ub_mixer_decode(mixer, 100, 1), .kv_values = 100 * 2560, 100 * 40960);
    assert_work(ub_mixer_prefill(mixer, 1000), .kv_values = 128 * 2560,
                (8256 + 872 * 128) * 40960.0);
}

static void each_chunk_of_a_prompt_starts_anew(void **state)
{
    (void)state;
    mixer_of("llama-4-maverick", 3, UB_MIX_GROUPED);
    const ub_mixer *mixer = mixer_of("llama-4-maverick", 2, UB_MIX_WINDOW);
    assert_work(ub_mixer_prefill(mixer, 2 * 8192 + 10), .kv_values = 8192 * 2048,
                (2 * 33558528.0 + 55) * 20480);
    assert_work(ub_mixer_decode(mixer, 20000, 1), .kv_values = 8192 * 2048, 8192 * 20480.0);
}

static void sparse_attention_scores_all_and_reads_its_picks(void **state)
{
    (void)state;
    const ub_mixer *mixer = mixer_of("deepseek-v3.2", 0, UB_MIX_SPARSE);
    assert_work(ub_mixer_decode(mixer, 10000, 2), .kv_values = 4096 * 576, 4096 * 278528.0, 1320000,
                20000 * 16384.0);
    assert_work(ub_mixer_decode(mixer, 3000, 2), .kv_values = 3000 * 576, 4096 * 278528.0, 396000,
                6000 * 16384.0);
    assert_work(ub_mixer_prefill(mixer, 1000), .kv_values = 576000, 500500 * 81920.0, 132000,
                500500 * 16384.0);
    assert_work(ub_mixer_prefill(mixer, 4096), .kv_values = 4096 * 576,
                (2098176 + 2048 * 2048) * 278528.0, 4096 * 132, 8390656 * 16384.0);
}

static void a_layer_that_shares_picks_has_no_indexer(void **state)
{
    (void)state;
    const ub_mixer *own = mixer_of("glm-5.2-nvfp4", 6, UB_MIX_SPARSE);
    const ub_mixer *sharing = mixer_of("glm-5.2-nvfp4", 3, UB_MIX_SPARSE);
    assert_int_equal(own->layers, 21);
    assert_int_equal(sharing->layers, 57);
    assert_ptr_equal(model.body.mixers + model.body.draft_mixer, own);
    assert_int_equal(own->parameters - sharing->parameters, 2048 * 4096 + 6144 * (128 + 32));
    assert_work(ub_mixer_decode(sharing, 10000, 1), .kv_values = 2048 * 576, 2048 * 128 * 1088.0);
    assert_work(ub_mixer_cache(own, 10000), .kv_values = 5760000, .index_bytes = 1320000);
}

static void an_indexer_may_pick_blocks(void **state)
{
    (void)state;
    const ub_mixer *mixer = mixer_of(
        toy_with("'sparse_attention_config': {'sparse_attention_freq': [1], 'sparse_block_size': "
                 "8, 'sparse_topk_blocks': 3, 'sparse_num_index_heads': 2, 'sparse_index_dim': 6}"),
        0, UB_MIX_SPARSE);
    assert_work(ub_mixer_decode(mixer, 100, 1), .kv_values = 24 * 128, 24 * 256, 1000, 2400);
}

static void compressed_attention_sees_a_window_and_entries(void **state)
{
    (void)state;
    const double pair = 2 * 64 * 1024;
    const ub_mixer *mixer = mixer_of("deepseek-v4-flash", 2, UB_MIX_COMPRESSED);
    assert_work(ub_mixer_decode(mixer, 12800, 1), .kv_values = 640 * 512, 640 * pair, 3200 * 132,
                3200 * 16384.0, 3 * 10240);
    assert_work(ub_mixer_cache(mixer, 12800), .kv_values = 3328 * 512, 0, 3200 * 132, 0, 8 * 10240);
    assert_work(ub_mixer_prefill(mixer, 4096), .kv_values = 1152 * 512,
                (516160 + 6292480 / 4.0) * pair, 1024 * 132, 8390656 / 4.0 * 16384, 8 * 10240);
    mixer = mixer_of("deepseek-v4-flash", 3, UB_MIX_COMPRESSED);
    assert_work(ub_mixer_decode(mixer, 12800, 2), .kv_values = 228 * 512, 456 * pair,
                .state_bytes = 4 * 4096);
    assert_work(ub_mixer_cache(mixer, 12800), .kv_values = 228 * 512, .state_bytes = 128 * 4096);
    mixer = mixer_of("deepseek-v4-pro", 61, UB_MIX_WINDOW);
    assert_int_equal(mixer->layers, 0);
    assert_ptr_equal(model.body.mixers + model.body.draft_mixer, mixer);
    assert_work(ub_mixer_cache(mixer, 12800), .kv_values = 128 * 512);
}

static void a_delta_rule_has_one_state_at_any_length(void **state)
{
    (void)state;
    const double values = 1048576, bytes = 4 * values + 3 * 12288 * 2, conv = 8 * 12288;
    const ub_mixer *mixer = mixer_of("qwen3.5-397b-a17b", 0, UB_MIX_LINEAR);
    assert_int_equal(model.body.mixers[model.body.draft_mixer].kind, UB_MIX_GROUPED);
    assert_work(ub_mixer_cache(mixer, 200000), .state_bytes = bytes);
    assert_work(ub_mixer_decode(mixer, 200000, 1), .state_bytes = 2 * bytes, 7 * values + conv);
    assert_work(ub_mixer_decode(mixer, 5, 3), .state_bytes = 4 * bytes, 3 * (7 * values + conv));
    assert_work(ub_mixer_prefill(mixer, 10), .state_bytes = bytes,
                10 * (6 * values + 128 * 5 * 8192 + conv));
    assert_work(ub_mixer_cache(mixer_of("kimi-k3", 0, UB_MIX_LINEAR), 1),
                .state_bytes = 4 * 1572864 + 3 * 36864 * 2);
    mixer_of("kimi-k3", 92, UB_MIX_LATENT);
}

static void lightning_attention_has_no_convolution(void **state)
{
    (void)state;
    const ub_mixer *mixer = mixer_of(toy_with("'attn_type_list': [0]"), 0, UB_MIX_LINEAR);
    assert_work(ub_mixer_decode(mixer, 100, 1), .state_bytes = 8192, 5120);
    assert_work(ub_mixer_prefill(mixer, 10), .state_bytes = 4096, 10 * (4096 + 128 * 128));
}

static void both_mambas_keep_a_state(void **state)
{
    (void)state;
    const double values = 1048576, bytes = 4 * values + 3 * 10240 * 2, conv = 8 * 10240;
    const ub_mixer *mixer = mixer_of("nemotron-3-super-120b", 0, UB_MIX_STATE_SPACE);
    assert_work(ub_mixer_decode(mixer, 100, 1), .state_bytes = 2 * bytes, 5 * values + conv);
    assert_work(ub_mixer_prefill(mixer, 10), .state_bytes = bytes,
                10 * (4 * values + 128 * (1024 + 8192) + conv));
    mixer = mixer_of(
        toy_with(
            "'attn_layer_period': 2, 'attn_layer_offset': 1, 'mamba_expand': 2, 'mamba_dt_rank': "
            "'auto', 'mamba_d_state': 16, 'mamba_d_conv': 4, 'mamba_ssm_dtype': 'bfloat16', "
            "'layer_types': ['mamba'], 'mtp_layer_types': ['attention']"),
        0, UB_MIX_STATE_SPACE);
    assert_int_equal(mixer->parameters, 64 * 256 + 128 * 36 + 128 * 4 + 128 * 64);
    assert_work(ub_mixer_prefill(mixer, 10), .state_bytes = 4096 + 768, 10 * (10240 + 1024));
}

static void parts_need_not_add_up_to_layers(void **state)
{
    (void)state;
    load("nemotron-3-super-120b");
    assert_int_equal(model.body.moe_layers, 40);
    assert_int_equal(model.body.dense_layers, 0);
    assert_int_equal(ub_model_sizes_of(&model).expert, 2 * 1024 * 2688);
    assert_int_equal(model.body.mixers[model.body.draft_mixer].kind, UB_MIX_GROUPED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(grouped_attention_reads_every_key_and_value),
        cmocka_unit_test(latent_attention_is_absorbed_in_decode_alone),
        cmocka_unit_test(a_window_has_its_own_heads_and_bounds_all_work),
        cmocka_unit_test(each_chunk_of_a_prompt_starts_anew),
        cmocka_unit_test(sparse_attention_scores_all_and_reads_its_picks),
        cmocka_unit_test(a_layer_that_shares_picks_has_no_indexer),
        cmocka_unit_test(an_indexer_may_pick_blocks),
        cmocka_unit_test(compressed_attention_sees_a_window_and_entries),
        cmocka_unit_test(a_delta_rule_has_one_state_at_any_length),
        cmocka_unit_test(lightning_attention_has_no_convolution),
        cmocka_unit_test(both_mambas_keep_a_state),
        cmocka_unit_test(parts_need_not_add_up_to_layers),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, leave_scratch_folder);
}
