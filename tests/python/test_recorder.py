"""The recorder, on real architectures of transformers with random weights."""

import zipfile

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import ubep
from ubep.command import main

EXPERTS, TOPK, LAYERS, VOCABULARY = 8, 2, 3, 64
COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 16,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_experts_per_tok": TOPK,
    "max_position_embeddings": 64,
    "initializer_range": 0.2,
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
LOCAL = {"num_local_experts": EXPERTS}
GROUPED = {
    "n_routed_experts": EXPERTS,
    "n_group": 4,
    "topk_group": 1,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 16,
}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
ARCHITECTURES = {
    "mixtral": LOCAL,
    "granitemoe": LOCAL,
    "gpt_oss": LOCAL | {"head_dim": 16},
    "llama4_text": LOCAL | {"head_dim": 16, "intermediate_size_mlp": 16},
    "olmoe": {"num_experts": EXPERTS},
    "qwen3_moe": {"num_experts": EXPERTS, "moe_intermediate_size": 16},
    "glm4_moe": GROUPED,
    "deepseek_v3": GROUPED | LATENT | {"v_head_dim": 8},
}
PROMPT = torch.arange(1, 21)[None]


def make(name):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **COMMON | ARCHITECTURES.get(name, {}))
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    for key, buffer in model.named_buffers():
        if key.endswith("e_score_correction_bias"):
            buffer.uniform_(0, 0.5)
    return model.eval()


def record(model, *args, **kwargs):
    with ubep.Recorder(model) as recorder:
        model(*args, **kwargs)
    return recorder.trace()


def moe_blocks(model):
    return [module for module in model.modules() if hasattr(module, "experts")]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_recorded_experts_are_those_that_shape_a_tokens_output(name):
    """Whatever the router does, only the experts that a token went to get a gradient from it."""
    model = make(name)
    blocks, outputs = moe_blocks(model), []
    for block in blocks:
        block.register_forward_hook(lambda _block, _args, output: outputs.append(output))
    trace = record(model, PROMPT)
    assert trace.ids.shape == (20, LAYERS - ("n_group" in ARCHITECTURES[name]), TOPK)
    assert trace.experts == EXPERTS
    for layer, (block, output) in enumerate(zip(blocks, outputs, strict=True)):
        rows = (output[0] if isinstance(output, tuple) else output).reshape(20, -1)
        for token in (0, 7, 19):
            (slope,) = torch.autograd.grad(
                rows[token].sum(), block.experts.down_proj, retain_graph=True
            )
            used = slope.flatten(1).any(dim=1).nonzero().flatten().tolist()
            assert sorted(trace.ids[token, layer]) == used


def test_deepseeks_choices_and_weights_follow_its_bias_and_groups():
    model = make("deepseek_v3")
    block, inputs = moe_blocks(model)[0], []
    block.register_forward_pre_hook(lambda _block, args: inputs.append(args[0][0].detach()))
    trace = record(model, PROMPT)
    scores = (inputs[0] @ block.gate.weight.detach().T).sigmoid()
    ids = torch.tensor(trace.ids[:, 0]).long()

    groups = (scores + block.gate.e_score_correction_bias).reshape(20, 4, 2).sum(dim=2)
    assert (ids // 2 == groups.argmax(dim=1, keepdim=True)).all()
    assert (ids.sort().values != scores.topk(TOPK).indices.sort().values).any()
    chosen = scores.gather(1, ids)
    weights = chosen / chosen.sum(dim=1, keepdim=True) * model.config.routed_scaling_factor
    assert np.allclose(trace.weights[:, 0], weights, rtol=1e-4)


def test_generation_gives_a_step_a_pass_and_leaves_out_padding():
    model = make("qwen3_moe")
    batch = torch.tensor([[5, 6, 7, 8, 9], [0, 0, 0, 3, 4]])
    with ubep.Recorder(model) as recorder:
        model.generate(batch, attention_mask=batch != 0, max_new_tokens=3, do_sample=False)
    model(PROMPT)  # after the block, so not recorded
    trace = recorder.trace()
    assert list(trace.step) == [0] * 7 + [1] * 2 + [2] * 2
    assert np.array_equal(trace.ids[5:7], record(model, batch[1:, 3:]).ids)


PADDED = torch.tensor([[5, 6, 7, 8, 9], [0, 0, 0, 3, 4]])


def generate(model, **options):
    with ubep.Recorder(model) as recorder:
        out = model.generate(PADDED, attention_mask=PADDED != 0, max_new_tokens=4, **options)
    return recorder.trace(), out[:, 5:]


@pytest.mark.parametrize("name", ["mixtral", "gpt_oss", "llama4_text"])
def test_a_static_cache_records_the_same_tokens(name):
    model = make(name)
    static = generate(model, cache_implementation="static", disable_compile=True)[0]
    assert list(np.bincount(static.step)) == [7, 2, 2, 2]
    assert np.array_equal(static.ids, generate(model)[0].ids)


def test_a_sequence_that_has_ended_is_left_out_until_the_next_call():
    model = make("mixtral")
    whole, new = generate(model)
    assert new[0, 0] not in new[1]
    with ubep.Recorder(model) as recorder:
        model.generate(PADDED, attention_mask=PADDED != 0, max_new_tokens=4, eos_token_id=new[0, 0])
        model(PADDED, PADDED != 0)
    trace = recorder.trace()
    assert list(np.bincount(trace.step)) == [7, 1, 1, 1, 7]
    assert np.array_equal(trace.ids[7:10], whole.ids[8::2])
    assert "generate" not in vars(model)


def test_every_beam_is_recorded():
    assert list(np.bincount(generate(make("mixtral"), num_beams=2)[0].step)) == [14, 4, 4, 4]


def test_a_pass_that_raises_leaves_no_half_step():
    model = make("mixtral").bfloat16()
    with ubep.Recorder(model) as recorder:
        hook = model.model.layers[1].register_forward_hook(lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            model(PROMPT)
        hook.remove()
        model.model(PROMPT[:, :4])
    assert recorder.trace().ids.shape == (4, LAYERS, TOPK)


def test_a_recording_replays_with_the_models_own_config():
    model = make("deepseek_v3")
    (result,) = ubep.replay(record(model, PROMPT), model=model.config, ranks=2, protocol="ubep")
    assert (result["verified"], result["hidden"], result["experts"]) == (True, 32, EXPERTS)


def test_what_cannot_be_recorded_is_refused():
    with pytest.raises(ubep.BadInput, match="LlamaForCausalLM .* mixture of experts"):
        ubep.Recorder(make("llama"))
    jetmoe = transformers.AutoConfig.for_model("jetmoe", **COMMON | LOCAL, kv_channels=8)
    with pytest.raises(ubep.BadInput, match="architecture cannot be recorded"):
        record(transformers.AutoModel.from_config(jetmoe), PROMPT)
    with pytest.raises(ubep.BadInput, match="nothing was recorded"):
        ubep.Recorder(make("mixtral")).trace()


def test_the_command(tmp_path, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["ubep", "record", "model", *arguments])
        return main(), capsys.readouterr().err

    monkeypatch.chdir(tmp_path)
    model = make("olmoe")
    model.save_pretrained("model")
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({str(i): i for i in range(VOCABULARY)}, unk_token="1")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("model")
    (tmp_path / "text").write_text("1 2 3 4 5 6 7 8")

    assert run("text", "text", "--tokens", "6", "--decode", "2", "-o", "out.npz")[0] == 0
    trace = ubep.load_trace("out.npz")
    assert list(np.bincount(trace.step)) == [6, 1, 1, 6, 1, 1]
    assert np.array_equal(trace.ids[:6], record(model, PROMPT[:, :6]).ids)

    assert run("text", "text", "--tokens", "6", "--decode", "2", "--compact", "-o", "z.npz")[0] == 0
    compact = ubep.load_trace("z.npz")
    assert compact.weights is None and trace.weights is not None
    assert np.array_equal(compact.ids, trace.ids) and np.array_equal(compact.step, trace.step)
    with zipfile.ZipFile("z.npz") as archive:
        assert archive.getinfo("ids.npy").compress_type == zipfile.ZIP_DEFLATED

    (tmp_path / "link").symlink_to("model/model.safetensors")
    for arguments, message in [
        (("text", "-o", "text"), "also an input"),
        (("text", "-o", "model/config.json"), "also an input"),
        (("text", "-o", "link"), "also an input"),
        (("text", "-o", "model/adapter_config.json"), "a later run would read it"),
        (("none", "-o", "x"), "none: cannot read"),
        (("text", "--decode", "60", "-o", "x"), "64 positions"),
        (("text", "--device", "abacus", "-o", "x"), "--device abacus"),
    ]:
        code, said = run(*arguments)
        assert code == 2 and message in said
