"""The precision of each part of a checkpoint, and what it makes of a plan."""

import json

import pytest
from tool import needs_sim, run, shared

pytestmark = needs_sim

WORDS = "plan --json --finalists 0 --system nvl72 --ranks 4 --batch 8 --redundant 0"
# Attention has four equal matrices. Layer 0 is dense, and the other ten have experts.
TOY = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "vocab_size": 1000,
    "num_hidden_layers": 11,
    "first_k_dense_replace": 1,
    "intermediate_size": 512,
    "moe_intermediate_size": 128,
    "n_routed_experts": 16,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
}
EXPERTS_A_RANK = 10 * 4 * 3 * 256 * 128
FP8 = {"quant_method": "fp8"}
NVFP4 = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
INT4 = {"num_bits": 4, "type": "int", "group_size": 32}
FLOAT8 = {"num_bits": 8, "type": "float"}
QUARK_FP4 = {"dtype": "fp4", "group_size": 32}
EVERY_PART = ("attention", "dense", "shared", "experts")


def tensors(*groups, **more):
    """A compressed-tensors scheme of (targets, weights) or (targets, weights, inputs)."""
    keys = ("targets", "weights", "input_activations")
    named = {f"group_{i}": dict(zip(keys, group, strict=False)) for i, group in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, **more}


def written(folder, scheme, beside=None, **keys):
    (folder / "config.json").write_text(json.dumps(TOY | {"quantization_config": scheme} | keys))
    if beside:
        (folder / "hf_quant_config.json").write_text(json.dumps({"quantization": beside}))
    return folder


def plan(model, words=""):
    done = run(f"{WORDS} {words} --model", model)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def best(model, words=""):
    return plan(model, words)["systems"][0]["best"]


def refusal(model):
    done = run(WORDS, "--model", model)
    assert (done.returncode, done.stdout) == (2, "")
    return done.stderr


@pytest.mark.parametrize(
    ("scheme", "name", "size"),
    [
        (None, "bf16", 2),
        (FP8 | {"weight_block_size": [128, 128], "ignored_layers": []}, "fp8", 1),
        ({"quant_method": "fbgemm_fp8"}, "fp8", 1),
        ({"quant_method": "mxfp8"}, "fp8", 1 + 1 / 32),
        ({"quant_method": "w8a8_int8"}, "int8", 1),
        ({"quant_method": "mxfp4"}, "mxfp4", 17 / 32),
        (FP8 | {"store_dtype": "mxfp4"}, "mxfp4", 17 / 32),
        (FP8 | {"expert_dtype": "fp4"}, "mxfp4", 17 / 32),
        (NVFP4, "nvfp4", 9 / 16),
        ({"quant_algo": "fp8_pb_wo"}, "fp8", 1),
        ({"quant_algo": "W4A16_AWQ", "group_size": 64}, "int4", 0.5 + 2 / 64),
        ({"quant_method": "awq", "bits": 4, "group_size": 64}, "int4", 0.5 + 2.5 / 64),
        (GPTQ | {"bits": 8, "group_size": -1}, "int8", 1),
        (tensors((["Linear"], INT4)), "int4", 9 / 16),
        (tensors((["Linear"], INT4 | {"symmetric": False})), "int4", 0.5 + 2.5 / 32),
        (tensors((["Linear"], INT4 | {"type": "float"})), "mxfp4", 17 / 32),
        (tensors((["Linear"], INT4 | {"type": "float", "group_size": 16})), "nvfp4", 9 / 16),
        ({"quant_method": "quark", "global_quant_config": {"weight": QUARK_FP4}}, "mxfp4", 17 / 32),
    ],
)
def test_a_form_sets_the_experts_bytes(tmp_path, scheme, name, size):
    one = best(written(tmp_path, scheme))
    assert one["weights"] == name
    assert one["memory_gb"]["experts"] == pytest.approx(EXPERTS_A_RANK * size / 1e9)


@pytest.mark.parametrize(
    ("patterns", "wide"),
    [
        (["lm_head", "gate", "mlp.gate", "re:.*mlp.gate$", "model.layers.*.mlp.router"], {}),
        (["vision_tower*", "visual.layers.0.self_attn", "mtp*", "re:vision.*attn"], {}),
        (["self_attn"], {"attention": 1}),
        (["model.layers.*.self_attn"], {"attention": 1}),
        (["*self_attn*"], {"attention": 1}),
        (["re:.*self_attn.*"], {"attention": 1}),
        (["language_model.model.layers.*.self_attn*"], {"attention": 1}),
        (["re:model.language_model.*attn"], {"attention": 1}),
        (["qkv_proj"], {"attention": 3 / 4}),
        (["*v_proj"], {"attention": 1 / 4}),
        (["model.layers.3.self_attn.o_proj.weight"], {"attention": 1 / 44}),
        ([r"re:model\.layers\.\d+\.self_attn\.(?:q|k)_proj$"], {"attention": 1 / 2}),
        ([r"model\.layers\.[\d]{2}\..*?o_proj"], {"attention": 1 / 44}),
        (["model.layers.0."], {"attention": 1 / 11, "dense": 1}),
        (["model.layers.1"], {"attention": 1 / 11, "shared": 0.1, "experts": 0.1}),
        (["model.layers.1.*"], {"attention": 1 / 11, "shared": 0.1, "experts": 0.1}),
        (["model.layers.1*"], {"attention": 2 / 11, "shared": 0.2, "experts": 0.2}),
        ([r"re:.*mlp\.(gate|up|gate_up|down)_proj.*"], {"dense": 1}),
        (["re:.*shared_experts.*"], {"shared": 1}),
        (["*.feed_forward.shared_expert.down_proj"], {"shared": 1 / 3}),
        (
            [f"model.layers.2.block_sparse_moe.experts.{i}.w2" for i in range(16)],
            {"experts": 1 / 30},
        ),
    ],
)
def test_excluded_modules_stay_in_bf16(tmp_path, patterns, wide):
    parts = plan(written(tmp_path, NVFP4 | {"ignore": patterns}))["model"]["precision"]
    assert parts.pop("head") == {"bf16": 1}
    found = {part: shares["bf16"] for part, shares in parts.items() if "bf16" in shares}
    assert found == pytest.approx(wide)


@pytest.mark.parametrize(
    "key", ["ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert"]
)
def test_each_key_excludes(tmp_path, key):
    parts = plan(written(tmp_path, FP8 | {key: ["self_attn"]}))["model"]["precision"]
    assert (parts["attention"], parts["experts"]) == ({"bf16": 1}, {"fp8": 1})


@pytest.mark.parametrize(
    ("scheme", "formats"),
    [
        ({"quant_method": "mxfp4"}, "bf16 bf16 bf16 mxfp4 bf16"),
        ({"quant_method": "w4afp8"}, "fp8 fp8 fp8 int4 bf16"),
        (
            tensors((["Linear"], FLOAT8), (["re:.*mlp.experts.*", "lm_head"], INT4)),
            "fp8 fp8 fp8 int4 int4",
        ),
        (tensors((["FusedMoE"], INT4), (["Linear"], FLOAT8)), "fp8 fp8 fp8 int4 bf16"),
        (
            GPTQ | {"dynamic": {"-:.*attn.*": {}, "+:.*shared_expert.*": {"bits": 8}}},
            "bf16 int4 int8 int4 bf16",
        ),
        (
            GPTQ | {"modules_in_block_to_quantize": [["mlp.experts"]], "lm_head": True},
            "bf16 bf16 bf16 int4 int4",
        ),
        (
            GPTQ | {"quant_method": "auto-round", "extra_config": {"self_attn": {"bits": 16}}},
            "bf16 int4 int4 int4 bf16",
        ),
        (
            {
                "quant_algo": "MIXED_PRECISION",
                "quantized_layers": {
                    f"model.layers.{layer}.{module}": {"quant_algo": algorithm}
                    for layer in range(11)
                    for module, algorithm in (("self_attn", "FP8"), ("mlp.experts", "NVFP4"))
                },
            },
            "fp8 bf16 bf16 nvfp4 bf16",
        ),
        (
            {
                "quant_method": "quark",
                "global_quant_config": {"weight": QUARK_FP4},
                "layer_quant_config": {"*self_attn*": {"weight": {"dtype": "fp8_e4m3"}}},
            },
            "fp8 mxfp4 mxfp4 mxfp4 bf16",
        ),
    ],
)
def test_parts_may_differ(tmp_path, scheme, formats):
    parts = plan(written(tmp_path, scheme))["model"]["precision"]
    assert [parts[part] for part in (*EVERY_PART, "head")] == [{f: 1} for f in formats.split()]


DELTA_NET = {
    "full_attention_interval": 12,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 64,
    "linear_value_head_dim": 64,
    "linear_conv_kernel_dim": 4,
}
NEMOTRON = {
    "model_type": "nemotron_h",
    "num_hidden_layers": 4,
    "hybrid_override_pattern": "-EME",
    "mamba_num_heads": 8,
    "mamba_head_dim": 64,
    "n_groups": 1,
    "ssm_state_size": 124,
    "conv_kernel": 4,
}


@pytest.mark.parametrize(
    ("keys", "patterns", "wide"),
    [
        (DELTA_NET, ["*self_attn*", "*conv1d"], {}),
        (DELTA_NET, ["model.language_model.layers.*.linear_attn*"], {"attention": 1}),
        (DELTA_NET, ["linear_attn.in_proj_a", "linear_attn.in_proj_b"], {"attention": 8 / 1288}),
        (DELTA_NET, ["in_proj_qkvz"], {"attention": 1024 / 1288}),
        (NEMOTRON, ["backbone.layers.2.mixer.conv1d", "backbone.layers.1.mixer.gate"], {}),
        (NEMOTRON, ["backbone.layers.2.mixer.in_proj"], {"attention": 1280 / 1792}),
        (NEMOTRON, ["backbone.layers.0.mixer.up_proj"], {"dense": 1 / 2}),
        (NEMOTRON, ["backbone.layers.1.mixer.shared_experts*"], {"shared": 1 / 2}),
        (NEMOTRON, ["backbone.layers.3.mixer.experts.0.up_proj"], {"experts": 1 / 4}),
        (
            {"enable_moe_block": True},
            ["model.language_model.layers.*.mlp*"],
            {"dense": 1, "shared": 1},
        ),
    ],
)
def test_each_familys_modules_are_found(tmp_path, keys, patterns, wide):
    parts = plan(written(tmp_path, NVFP4 | {"ignore": patterns}, **keys))["model"]["precision"]
    found = {part: parts[part]["bf16"] for part in EVERY_PART if "bf16" in parts[part]}
    assert found == pytest.approx(wide)


def test_a_compressor_is_never_quantised():
    wide = 21 * (4 * (512 + 128) + 64) + 20 * 2 * 512 + 43 * 2 * 24 * 4
    narrow = 43 * (1024 + 512 + 3 * 8192) + 21 * 2048
    parts = plan("deepseek-v4-flash", "--ranks 8")["model"]["precision"]
    assert parts["attention"]["bf16"] == pytest.approx(wide / (wide + narrow))
    assert (parts["shared"], parts["experts"]) == ({"fp8": 1}, {"mxfp4": 1})


def test_an_fp8_checkpoint_with_converted_experts_keeps_its_fp8(tmp_path):
    converted = {
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": {
            f"layers.{layer}.ffn.experts": {"quant_algo": "NVFP4"} for layer in range(11)
        },
        "ignore": ["*.attn.*", "*.ffn.shared_experts.*"],
    }
    for beside in (None, converted):
        folder = written(tmp_path, FP8 | converted | {"moe_quant_algo": "NVFP4"}, beside)
        parts = plan(folder)["model"]["precision"]
        assert [parts[part] for part in EVERY_PART] == [{"fp8": 1}] * 3 + [{"nvfp4": 1}]


def test_attention_that_is_ignored_takes_the_memory_and_time_of_bf16(tmp_path):
    keys = {"hidden_size": 4096, "num_attention_heads": 32, "num_hidden_layers": 6}
    keys |= {"first_k_dense_replace": 0, "n_shared_experts": 0}
    ignore = ["lm_head", *(f"model.layers.{layer}.self_attn*" for layer in range(6))]
    folder = written(tmp_path, NVFP4 | {"ignore": ignore}, **keys)
    one, wide = best(folder), best(folder, "--weights bf16")
    assert one["memory_gb"]["weights"] == pytest.approx(0.82, abs=0.005)
    assert one["step_ms"]["projections"] == wide["step_ms"]["projections"]
    assert best(folder, "--weights fp8")["memory_gb"]["weights"] == one["memory_gb"]["weights"]
    text = run(WORDS.replace("--json", "--verbose"), "--model", folder).stdout
    assert "published in nvfp4, with the attention in bf16." in " ".join(text.split())


@pytest.mark.parametrize("pattern", ["model.layers.11*", "mtp*"])
def test_a_draft_layer_has_its_own_precision(tmp_path, pattern):
    keys = {"num_nextn_predict_layers": 1}
    narrow = best(written(tmp_path, FP8, **keys), "--drafts 1")
    wide = best(written(tmp_path, FP8 | {"ignore": [pattern]}, **keys), "--drafts 1")
    assert narrow["memory_gb"]["experts"] == pytest.approx(1.1 * EXPERTS_A_RANK / 1e9)
    assert wide["memory_gb"]["experts"] == pytest.approx(1.2 * EXPERTS_A_RANK / 1e9)
    assert wide["step_ms"]["drafts"] > narrow["step_ms"]["drafts"]
    assert wide["step_ms"]["experts"] == narrow["step_ms"]["experts"]


@pytest.mark.parametrize("system", ["nvl72", "cm384"])
def test_hf_quant_config_is_read_from_beside_the_config(tmp_path, system):
    beside = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8", "group_size": 16}
    for scheme in (None, FP8):
        for model in (written(tmp_path, scheme, beside), tmp_path / "config.json"):
            one = best(model, f"--system {system}")
            assert (one["weights"], one["kv"]) == ("nvfp4", "fp8")
    assert best(tmp_path, f"--system {system} --kv bf16")["kv"] == "bf16"


def test_a_file_for_the_cache_alone_leaves_the_configs_weights(tmp_path):
    one = best(written(tmp_path, FP8, {"quant_algo": None, "kv_cache_quant_algo": "NVFP4"}))
    assert (one["weights"], one["kv"]) == ("fp8", "nvfp4")


def test_modelopts_exclusions_hold_from_both_of_its_files(tmp_path):
    beside, attention = {"quant_algo": "NVFP4"}, {"ignore": ["*self_attn*"]}
    plain = best(written(tmp_path, None, beside))["memory_gb"]
    excluded = best(written(tmp_path, None, beside | attention))["memory_gb"]
    assert best(written(tmp_path, NVFP4 | attention, beside))["memory_gb"] == excluded != plain
    assert best(written(tmp_path, FP8 | attention, beside))["memory_gb"] == plain


def test_a_config_of_another_name_beside_hf_quant_config_asks(tmp_path):
    written(tmp_path, None, {"quant_algo": "NVFP4"})
    (tmp_path / "config.json").rename(tmp_path / "mine.json")
    assert "hf_quant_config.json is read only for a config.json" in refusal(tmp_path / "mine.json")


def test_no_output_replaces_hf_quant_config(tmp_path):
    beside = written(tmp_path, None, {"quant_algo": "NVFP4"}) / "hf_quant_config.json"
    before = beside.read_text()
    for model in (tmp_path, tmp_path / "config.json"):
        assert run(WORDS, "--model", model, "--csv", beside).returncode == 2
    assert beside.read_text() == before


def test_a_4_bit_cache_takes_its_own_bytes(tmp_path):
    eight = best(written(tmp_path, NVFP4 | {"kv_cache_scheme": FLOAT8}))
    four = best(written(tmp_path, NVFP4 | {"kv_cache_quant_algo": "NVFP4"}))
    assert four["memory_gb"]["kv"] == pytest.approx(9 / 16 * eight["memory_gb"]["kv"])


def test_4_bit_weights_stay_4_bits_without_4_bit_products():
    one = best("gpt-oss-120b", "--system h100x8 --ranks 1")
    assert one["fits_memory"] and one["weights"] == "mxfp4"
    assert one["memory_gb"]["experts"] == pytest.approx(36 * 128 * 3 * 2880**2 * 17 / 32 / 1e9)
    full = "--system h100x8 --ranks 8 --batch 4096 --engine ideal"  # where products bind
    narrow, wide = best("gpt-oss-120b", full), best("gpt-oss-120b", f"{full} --weights bf16")
    assert narrow["layer_us"] == pytest.approx(wide["layer_us"])


def test_rows_travel_in_the_type_of_the_experts_inputs(tmp_path):
    def dispatch_us(scheme):
        return best(written(tmp_path, scheme), "--batch 512")["layer_us"]["dispatch"]

    assert dispatch_us(tensors((["Linear"], INT4))) == dispatch_us(None)
    assert dispatch_us(tensors((["Linear"], INT4, FLOAT8))) == dispatch_us(FP8) < dispatch_us(None)


@pytest.mark.parametrize(
    ("scheme", "keys", "message"),
    [
        ({"quant_method": "bitsandbytes"}, {}, '"quant_method" is "bitsandbytes"'),
        ({"bits": 4}, {}, '"quant_method" is missing'),
        ({"quant_algo": "W2A16"}, {}, '"quant_algo" is "W2A16"'),
        ({"quant_algo": "MIXED_PRECISION"}, {}, '"quantized_layers" is missing'),
        (NVFP4 | {"kv_cache_quant_algo": "FP2"}, {}, '"kv_cache_quant_algo" is "FP2"'),
        (GPTQ | {"bits": 3}, {}, 'weights of 3 "bits"'),
        (tensors((["Linear"], INT4 | {"num_bits": 6})), {}, '"num_bits" is 6'),
        (tensors((["Conv1D"], INT4)), {}, '"targets" is "Conv1D"'),
        (tensors((["re:.*novel.*"], INT4)), {}, "no module whose name is known"),
        (FP8 | {"ignore": ["re:(?!.*experts)"]}, {}, '"(?!.*experts)" is not understood'),
        (FP8 | {"ignore": [3]}, {}, '"ignore" should be a list'),
        (FP8 | {"keep_wide": ["self_attn"]}, {}, '"keep_wide" is a list'),
        ("fp8", {}, "not a JSON object"),
        (None, {"quantize": "w8a8_dynamic"}, '"quantize" is "w8a8_dynamic"'),
        (None, {"torch_dtype": "float8_e4m3fn"}, '"torch_dtype" is "float8_e4m3fn"'),
    ],
)
def test_a_form_that_is_not_understood_needs_the_flag(tmp_path, scheme, keys, message):
    said = refusal(written(tmp_path, scheme, **keys))
    assert message in said and "--weights" in said
    one = best(tmp_path, "--weights fp8")
    assert one["memory_gb"]["experts"] == pytest.approx(EXPERTS_A_RANK / 1e9)


@pytest.mark.parametrize(
    ("name", "weights", "other_gb"),
    [
        ("kimi-k2.5-nvfp4.json", "nvfp4", 19.1),
        ("kimi-k2.5.json", "int4", 23.4),
        ("deepseek-v3.1-nvfp4", "nvfp4", 18.55),
    ],
)
def test_published_checkpoints(name, weights, other_gb):
    one = best(shared(f"models/{name}"), "--ranks 8")
    assert (one["weights"], one["kv"], one["fits_memory"]) == (weights, "fp8", True)
    assert one["memory_gb"]["weights"] == pytest.approx(other_gb, abs=0.05)
