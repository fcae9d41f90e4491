"""The models of `ubep plan`: the built-in ones, and those of a config.json."""

import json

import pytest
from tool import needs_sim, run, shared

pytestmark = needs_sim

WORDS = "plan --json --system nvl72 --ranks 16 --batch 8 --isl 9000 --osl 1000 --finalists 0"
TOY = {
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 100,
    "moe_intermediate_size": 10,
    "num_experts": 16,
    "num_experts_per_tok": 1,
    "vocab_size": 1000,
}
ATTENTION, MOE, DENSE = 64 * (64 + 32 + 32 + 64), 16 * (3 * 64 * 10 + 64), 3 * 64 * 100
SIZE = 4 * (ATTENTION + MOE) + 2 * 64000
DELTA_NET = {
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 16,
    "linear_conv_kernel_dim": 4,
}
KDA = {"num_heads": 2, "head_dim": 8, "short_conv_kernel_size": 4, "full_attn_layers": [2, 3, 4]}
MAMBA = {"mamba_n_heads": 4, "mamba_n_groups": 1, "mamba_d_state": 8, "mamba_d_conv": 4}
MAMBA |= {"mamba_expand": 2, "mamba_d_head": "auto"}
MAMBA_SIZE = 64 * (2 * 128 + 16 + 4) + 128 * 64
ONE_PART = MAMBA | {"mlp_hidden_act": "relu2"}
ONE_PART_SIZE = MAMBA_SIZE + ATTENTION + 16 * (2 * 64 * 10 + 64) + 2 * 64 * 100 + 2 * 64000
INDEXER = {"index_topk": 128, "index_head_dim": 32, "index_n_heads": 2}
INDEXER_SIZE = 64 * (64 + 32 + 2)
WINDOWS = {"sliding_window": 100, "hybrid_layer_pattern": [0, 1, 0, 0]}
MOST = 1 << 24


def plan(model, words=""):
    done = run(f"{WORDS} {words} --model", model)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def written(folder, config):
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def test_built_in_models_are_within_2_percent_of_their_published_size():
    published = {
        "deepseek-v3": 671,
        "deepseek-r1": 671,
        "deepseek-v3.2": 671,
        "deepseek-v3.1-nvfp4": 671,
        "deepseek-v4-flash": 284,
        "deepseek-v4-pro": 1600,
        "glm-4.7": 358,
        "glm-5.2-nvfp4": 744,
        "gpt-oss-120b": 116.8,
        "granite-3.1-1b-a400m": 1.335,
        "kimi-k2": 1040,
        "kimi-k2.5": 1040,
        "kimi-k2.5-nvfp4": 1040,
        "kimi-k3": 2800,
        "kimi-linear-48b": 49.1,  # as transformers counts it; its name says less
        "llama-4-maverick": 400,
        "mimo-v2-flash": 309,
        "minimax-m2.5": 229,
        "mixtral-8x7b": 46.7,
        "nemotron-3-super-120b": 120,
        "olmoe-1b-7b": 6.9,
        "qwen3-30b-a3b": 30.5,
        "qwen3-235b-a22b": 235,
        "qwen3.5-397b-a17b": 397,
    }
    models = json.loads(run("plan --models --json").stdout)["models"]
    counted = {model["name"]: model["parameters"] / 1e9 for model in models}
    assert counted == pytest.approx(published, rel=0.02)


def test_the_list_of_models_has_their_kinds_of_layer():
    models = {
        each["name"]: each for each in json.loads(run("plan --models --json").stdout)["models"]
    }
    assert models["kimi-k3"]["layer_kinds"] == {"latent": 24, "linear": 69}
    assert models["kimi-k3"]["active_parameters"] == pytest.approx(104e9, rel=0.01)
    rows = {line.split()[0]: line for line in run("plan --models").stdout.splitlines() if line}
    assert rows.keys() >= models.keys()
    assert rows["nemotron-3-super-120b"].endswith("  8 grouped-query, 40 state-space")


PUBLISHED = """deepseek-v3.json deepseek-v3.1-nvfp4 deepseek-v4-flash.json deepseek-v4-pro.json
    glm-5.2-nvfp4.json gpt-oss-120b.json kimi-k2.json kimi-k2.5.json kimi-k2.5-nvfp4.json
    kimi-k3.json llama-4-maverick.json mimo-v2-flash.json minimax-m2.5.json mixtral-8x7b.json
    nemotron-3-super-120b.json qwen3-235b-a22b.json qwen3-30b-a3b.json qwen3.5-397b-a17b.json"""


@pytest.mark.parametrize("file", PUBLISHED.split())
def test_a_publishers_config_is_its_built_in_model(file):
    name, path = file.removesuffix(".json"), shared(f"models/{file}")
    for words in ("--ranks 64", "--ranks 64 --drafts 1"):
        read, built_in = plan(path, words), plan(name, words)
        assert read["model"]["unknown_keys"] is None
        assert read["model"] | {"name": name} == built_in["model"]
        assert read["candidates"] == built_in["candidates"] != []


def test_only_a_hybrids_full_layers_grow_with_the_context():
    words = "--engine ideal --kv bf16 --drafts 0 --microbatches 1 --isl"
    short, long = (
        plan("kimi-linear-48b", f"{words} {isl}")["candidates"][0] for isl in (1000, 99000)
    )
    states = 20 * (32 * 128 * 128 * 4 + 3 * 3 * 4096 * 2)
    assert short["memory_gb"]["kv"] == pytest.approx(8e-9 * (states + 7 * 2000 * 576 * 2))
    assert long["memory_gb"]["kv"] == pytest.approx(8e-9 * (states + 7 * 100000 * 576 * 2))
    assert 1 < long["step_ms"]["attention"] / short["step_ms"]["attention"] < 10


def test_sparse_attention_reads_less_and_stores_more():
    dense, sparse = (plan(name)["candidates"][0] for name in ("deepseek-v3", "deepseek-v3.2"))
    assert sparse["step_ms"]["attention"] < 0.5 * dense["step_ms"]["attention"]
    assert sparse["memory_gb"]["kv"] / dense["memory_gb"]["kv"] == pytest.approx((576 + 132) / 576)


@pytest.mark.parametrize(
    ("keys", "more"),
    [
        ({}, 0),
        ({"tie_word_embeddings": True}, -64000),
        ({"head_dim": 32}, 4 * ATTENTION),
        ({"first_k_dense_replace": 1, "mlp_only_layers": [0, 3]}, 2 * (DENSE - MOE)),
        ({"decoder_sparse_step": 4}, 3 * (DENSE - MOE)),
        ({"moe_layer_freq": [0, 1, 1, 1]}, DENSE - MOE),
        ({"num_dense_layers": 2}, 2 * (DENSE - MOE)),
        ({"mlp_layer_types": ["dense"] + 3 * ["sparse"]}, DENSE - MOE),
        ({"moe_layer_start_index": 1, "moe_layer_end_index": 2}, 2 * (DENSE - MOE)),
        ({"moe_layer_interval": 2, "moe_layer_end_index": -1}, 2 * (DENSE - MOE)),
        ({"moe_intermediate_size": [10] * 4, "num_shared_expert": [1] * 4}, 4 * 3 * 64 * 10),
        ({"attn_type_list": [1] * 4, "n_group": False, "top_k": 50}, 0),
        ({"n_shared_experts": 2}, 4 * 3 * 64 * 20),
        ({"shared_expert_intermediate_size": 7}, 4 * 3 * 64 * 7),
        ({"enable_moe_block": True}, 4 * DENSE),
        ({"attn_output_gate": True}, 4 * 64 * 64),
        ({"use_head_wise_attn_gate": True}, 4 * 64 * 4),
        ({"gating": "per-element"}, 4 * 64 * 64),
        (DELTA_NET | {"full_attention_interval": 4}, 3 * (64 * (32 + 3 * 64 + 8) - ATTENTION)),
        ({"linear_attn_config": KDA}, 64 * (4 * 16 + 2) + 2 * 80 * 8 - ATTENTION),
        (
            {"linear_attn_config": KDA | {"use_full_rank_gate": True}},
            64 * (5 * 16 + 2) + 80 * 8 - ATTENTION,
        ),
        ({"attn_type_list": [0, 0, 0, 1]}, 3 * (5 * 64 * 64 - ATTENTION)),
        (MAMBA | {"layer_types": ["mamba", "attention"] * 2}, 2 * (MAMBA_SIZE - ATTENTION)),
        (MAMBA | {"attn_layer_period": 4, "attn_layer_offset": 1}, 3 * (MAMBA_SIZE - ATTENTION)),
        (ONE_PART | {"hybrid_override_pattern": "ME*-"}, ONE_PART_SIZE - SIZE),
        (
            ONE_PART | {"layers_block_type": ["mamba", "moe", "attention", "mlp"]},
            ONE_PART_SIZE - SIZE,
        ),
        ({"layers_block_type": ["attention", "moe"] * 2}, -2 * (ATTENTION + MOE)),
        (INDEXER | {"index_topk_pattern": "FSSF"}, 2 * INDEXER_SIZE),
        (INDEXER | {"indexer_types": ["full"] + 3 * ["shared"]}, INDEXER_SIZE),
        (INDEXER | {"index_topk_freq": 2}, 3 * INDEXER_SIZE),
        (INDEXER | {"layer_types": ["full_attention", "indexed_attention"] * 2}, 2 * INDEXER_SIZE),
        (WINDOWS | {"swa_num_key_value_heads": 4}, 64 * 64),
        (
            WINDOWS | {"attention_other_setting": {"num_attention_heads": 8, "head_dim": 16}},
            2 * 64 * 64,
        ),
        (WINDOWS | {"global_head_dim": 32}, 3 * ATTENTION),
        (WINDOWS | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}, -3 * 64 * 48),
    ],
)
def test_parameters_are_counted(tmp_path, keys, more):
    nested = {"hidden_size": 1, "vision_config": {"depth": 3}, "text_config": TOY | keys}
    model = plan(written(tmp_path, nested))["model"]
    assert (model["parameters"], model["unknown_keys"]) == (SIZE + more, None)


@pytest.mark.parametrize(
    ("keys", "windowed"),
    [
        ({}, 4),
        ({"use_sliding_window": False}, 0),
        ({"max_window_layers": 3}, 1),
        ({"sliding_window_pattern": 4}, 3),
        ({"layer_types": ["sliding_attention", "full_attention"] * 2}, 2),
        ({"hybrid_layer_pattern": [0, 1, 1, 1], "attention_chunk_size": 7}, 3),
        ({"sliding_window": None, "attention_chunk_size": 100, "no_rope_layers": [1, 0, 0, 0]}, 1),
        ({"sliding_window": None, "attention_chunk_size": 100, "no_rope_layer_interval": 2}, 2),
        ({"sliding_window": None, "attention_chunk_size": None, "no_rope_layers": [1] * 4}, 0),
    ],
)
def test_a_window_bounds_the_cache(tmp_path, keys, windowed):
    (one,) = plan(written(tmp_path, TOY | {"sliding_window": 100} | keys))["candidates"]
    tokens = windowed * 100 + (4 - windowed) * 10000
    assert one["memory_gb"]["kv"] == pytest.approx(8 * tokens * 2 * 2 * 16 * 2e-9)


@pytest.mark.parametrize("kind", ["deepseek_sparse_attention", "indexed_attention"])
def test_layer_types_that_the_sizes_imply_change_nothing(tmp_path, kind):
    sparse = TOY | INDEXER
    without = plan(written(tmp_path, sparse))
    assert plan(written(tmp_path, sparse | {"layer_types": [kind] * 4})) == without


def test_a_published_config_plans_as_it_does_without_layer_types(tmp_path):
    config = json.loads(shared("models/glm-5.2-nvfp4.json").read_text())
    whole = plan(written(tmp_path, config))
    del config["layer_types"]
    assert plan(written(tmp_path, config)) == whole and whole["candidates"]


YARN = {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 3000}


@pytest.mark.parametrize(
    ("keys", "limit"),
    [
        ({}, 4000),
        ({"rope_scaling": YARN}, 12000),
        ({"rope_parameters": YARN}, 12000),
        ({"rope_parameters": {"full_attention": YARN}}, 12000),
        ({"rope_scaling": YARN, "max_position_embeddings": 12000}, 12000),
        ({"rope_scaling": {"type": "linear", "factor": 2}}, 8000),
        ({"rope_scaling": YARN | {"rope_type": "llama3", "factor": 8}}, 4000),
        ({"rope_parameters": {"rope_type": "default"}}, 4000),
        *(
            ({"max_position_embeddings": None, key: 5000}, 5000)
            for key in ("n_positions", "seq_length", "max_sequence_length", "max_seq_length")
        ),
    ],
)
def test_a_request_may_fill_the_context_and_no_more(tmp_path, keys, limit):
    model = written(tmp_path, TOY | {"max_position_embeddings": 4000} | keys)
    assert run(f"{WORDS} --isl {limit - 1000} --model", model).returncode == 0
    done = run(f"{WORDS} --isl {limit - 999} --model", model)
    assert (done.returncode, done.stdout) == (2, "") and f" is {limit};" in done.stderr


def test_a_built_in_model_has_its_context_limit():
    done = run("plan --model qwen3-30b-a3b --isl 200000")
    assert done.returncode == 2 and "is 40960" in done.stderr


def test_drafts_are_advised_only_with_a_draft_layer():
    def advised(name):
        changes = plan(name)["systems"][0]["changes"]
        return [change["name"] for change in changes if "draft" in change["name"]]

    assert advised("deepseek-v3") == ["--drafts 1", "--drafts 2"]
    assert advised("qwen3-235b-a22b") == []


def test_a_dense_draft_layer_has_no_experts(tmp_path):
    model = written(tmp_path, TOY | {"num_mtp_layers": 1, "mtp_mlp_layer_types": ["dense"]})
    done = run(f"{WORDS} --redundant 0 --drafts 0,1 --model", model)
    assert done.returncode == 0, done.stderr
    memory = {each["drafts"]: each["memory_gb"] for each in json.loads(done.stdout)["candidates"]}
    assert memory[1]["experts"] == memory[0]["experts"]
    more = 2e-9 * (ATTENTION + DENSE + 2 * 64 * 64)
    assert memory[1]["weights"] - memory[0]["weights"] == pytest.approx(more)


def test_sizes_are_found_in_other_sections(tmp_path):
    model = plan(written(tmp_path, {"thinker_config": {"text_config": TOY}}))["model"]
    assert (model["parameters"], model["unknown_keys"]) == (SIZE, None)
    experts = {"ffn_hidden_size": 10, "moe_num_experts": 16, "moe_top_k": 1, "novelty": 3}
    split = {"d_model": 64, "n_layers": 4, "n_heads": 4, "vocab_size": 1000}
    split |= {"attn_config": {"kv_n_heads": 2}, "ffn_config": experts}
    model = plan(written(tmp_path, split))["model"]
    assert (model["parameters"], model["unknown_keys"]) == (SIZE, "novelty")


def test_a_config_may_have_every_section_at_once(tmp_path):
    whole = {
        key: {"use_cache": True}
        for key in ("llm_config", "language_config", "ffn_config", "attn_config")
    }
    whole |= {
        "thinker_config": {"text_config": {}},
        "text_config": TOY | {"linear_attn_config": KDA},
    }
    alone = plan(written(tmp_path, whole["text_config"]))["model"]
    assert plan(written(tmp_path, whole))["model"] == alone


def test_unknown_keys_of_a_known_kind_of_layer_are_named(tmp_path):
    keys = {"linear_attn_config": KDA | {"novelty": 2}, "linear_rank": 3, "gating": "per-pair"}
    unknown = plan(written(tmp_path, TOY | keys))["model"]["unknown_keys"]
    assert unknown == "novelty, linear_rank, gating"


def test_unknown_keys_are_named(tmp_path):
    strange = {
        "attention_chunk_size": 8192,
        "hidden_act": "relu2",
        "pruned_heads": {},
        "switched_off": None,
        "rope_theta": 1e6,
    }
    report = plan(written(tmp_path, TOY | strange))
    named = "attention_chunk_size, hidden_act"
    assert report["model"]["unknown_keys"] == named and named in report["notes"][-1]
    assert "config keys" in report["candidates"][0]["extrapolated_in"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"vocab_size": None}, 'it has no "vocab_size"'),
        ({"num_experts": None}, 'it has no "n_routed_experts"'),
        ({"kv_lora_rank": 8}, 'it has no "qk_nope_head_dim"'),
        ({"head_dim": "wide"}, '"head_dim" is "wide"'),
        ({"rope_scaling": {"factor": "4"}}, '"factor" is "4"'),
        ({"num_experts_per_tok": 17}, "top-k"),
        ({"first_k_dense_replace": 4}, "none of its layers"),
        ({"layer_types": ["full_attention"]}, "should list all 4 layers"),
        ({"layer_types": ["mamba"] * 4}, '"layer_types" has "mamba"'),
        ({"layer_types": ["deepseek_sparse_attention"] * 4}, '"layer_types" has "deepseek_sp'),
        ({"layer_types": ["attention", "novel"] * 2}, '"layer_types" has "novel" for layer 1'),
        ({"layers_block_type": ["attention", "conv"] * 2}, '"layers_block_type" has "conv"'),
        ({"attn_type_list": [1, 1, 2, 1]}, '"attn_type_list" has "2" for layer 2'),
        ({"compress_ratios": [0, 4, 2, 128]}, '"compress_ratios" has "2" for layer 2'),
        ({"mtp_layer_types": ["novel"]}, '"mtp_layer_types" has "novel"'),
        (INDEXER | {"indexer_types": ["novel"] * 4}, '"indexer_types" has "novel"'),
        ({"layer_types": ["linear_attention"] * 4}, 'it has no "linear_num_value_heads"'),
        ({"compress_ratios": [4] * 4, "head_dim": 8}, 'it has no "o_lora_rank"'),
        ({"o_lora_rank": 8, "o_groups": 2, "head_dim": 8}, "is modelled only with 1"),
        ({"hybrid_layer_pattern": [0, 1, 1, 1]}, 'it has no "sliding_window"'),
        (WINDOWS | {"layer_types": ["attention"] * 4}, "differ on the kind of layer 1"),
        ({"hybrid_override_pattern": "EEEE"}, "none of its layers has attention"),
        ({"layers_block_type": ["attention", "mlp"] * 2}, "none of its layers has routed"),
        ({"linear_attn_config": KDA | {"kda_layers": [1, 2]}}, "no layer may be listed twice"),
        ({"linear_attn_config": KDA | {"full_attn_layers": [0]}}, "layers from 1 to 4"),
        (
            {"per_layer_config": {"02": {"kv_lora_rank": 8}}},
            '"per_layer_config" has "kv_lora_rank"',
        ),
        ({"num_attention_heads_per_layer": [4, 0, 4, 4]}, "a number of heads for each layer"),
        ({"attn_output_gate": "yes"}, '"attn_output_gate" is "yes"'),
        (
            MAMBA | {"attn_layer_period": 2, "mamba_ssm_dtype": "int8"},
            '"mamba_ssm_dtype" is "int8"',
        ),
        (MAMBA | {"attn_layer_period": 2, "mamba_expand": MOST}, '"mamba_expand" makes a size'),
        ({"head_dim": MOST + 1}, f'"head_dim" is {MOST + 1}; the most is'),
        ({"head_dim": MOST, "num_attention_heads": MOST}, "parameters; the most is"),
        ({"hc_mult": MOST}, "parameters; the most is"),
        (
            {"num_hidden_layers": 9, "num_attention_heads_per_layer": [*range(1, 10)]},
            "over 8 shapes",
        ),
        ({"moe_hidden_size": 32}, "not modelled: see moe_hidden_size"),
        ({"mlp_layer_types": ["novel"] * 4}, '"mlp_layer_types" has novel'),
        ({"moe_intermediate_size": [10, 10, 10, 20]}, "is a list of different values"),
        ({"linear_num_key_heads": 16}, "not modelled: see linear_num_key_heads"),
    ],
)
def test_what_cannot_be_planned_is_refused(tmp_path, keys, message):
    done = run(WORDS, "--model", written(tmp_path, TOY | keys))
    assert (done.returncode, done.stdout) == (2, "")
    assert "config.json" in done.stderr and message in done.stderr
