"""`ubep plan` counts the parameters that transformers builds from the same config."""

import json
import subprocess

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from ubep.build import tool_path

PLAN = "plan --json --system nvl72 --ranks 8 --batch 1 --isl 100 --osl 10 --finalists 0 --model"
FOUR = {"num_hidden_layers": 4}
GEMMA = {
    "enable_moe_block": True,
    "num_experts": 128,
    "top_k_experts": 8,
    "moe_intermediate_size": 704,
    "hidden_size_per_layer_input": 0,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 2,
}
WINDOWS = {"layer_types": ["full_attention"] + 3 * ["sliding_attention"], "sliding_window": 512}
# The prefix of each family's classes, and what differs from its config's defaults.
FAMILIES = {
    "Afmoe": {},
    "Beam": {},
    "DeepseekV3": {},
    "DeepseekV32": {},
    "DeepseekV4": {},
    "Gemma4Text": GEMMA,
    "Glm4Moe": {},
    "GlmMoeDsa": {"index_topk_freq": 4, "index_skip_topk_offset": 3},
    "GptOss": {},
    "GraniteMoeHybrid": FOUR | {"layer_types": 3 * ["mamba"] + ["attention"]},
    "Jamba": {},
    "KimiLinear": {},
    "Laguna": FOUR | WINDOWS | {"num_attention_heads_per_layer": [48, 64, 64, 64]},
    "Llama4Text": {"interleave_moe_layer_step": 2},
    "LongcatFlash": {},
    "MiMoV2Flash": {},
    "MiniMax": {},
    "MiniMaxM2": {},
    "MiniMaxM3VLText": FOUR
    | {
        "moe_layer_freq": [0, 1, 1, 1],
        "sparse_attention_config": {"sparse_attention_freq": [0, 1, 1, 1]},
    },
    "Mixtral": {},
    "NemotronH": {"hybrid_override_pattern": "MEM*E-", "moe_latent_size": 1024},
    "Qwen3Moe": {},
    "Qwen3Next": {},
    "Qwen3_5MoeText": {},
    "Step3p7Text": FOUR | WINDOWS | {"attention_other_setting": {"num_attention_heads": 96}},
}
LEFT_OUT = {"LongcatFlash": "zero_expert_num"}


def built_parameters(family, config):
    with torch.device("meta"):
        body = getattr(transformers, f"{family}Model")(config)
    head = 0 if config.tie_word_embeddings else config.vocab_size * config.hidden_size
    return head + sum(each.numel() for each in body.parameters())


@pytest.mark.parametrize("family", FAMILIES)
def test_parameters_are_those_that_transformers_builds(tmp_path, family):
    config = getattr(transformers, f"{family}Config")(**FAMILIES[family])
    config.to_json_file(tmp_path / "config.json", use_diff=False)
    done = subprocess.run([tool_path(), *PLAN.split(), tmp_path], capture_output=True, text=True)
    assert done.stdout, done.stderr
    model = json.loads(done.stdout)["model"]
    assert model["unknown_keys"] == LEFT_OUT.get(family)
    # Norms, biases and convolutions are not counted. A wider margin would hide a missing gate.
    assert model["parameters"] == pytest.approx(built_parameters(family, config), rel=5e-4)
