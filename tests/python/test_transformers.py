"""Stock from_pretrained and generate with ep_implementation="ubep", against "all_to_all"."""

import gc
import runpy
import sys

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
pytest.importorskip("torch.distributed.fsdp")  # or each forked rank would

import ranks
import torch.distributed as dist
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import ubep.transformers

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
OWN_BATCHES, ONE_BATCH = {"fsdp_size": 2}, {"tp_size": 2}
TINY = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 3,
    "initializer_range": 0.2,  # so that the experts matter as much as attention
    "pad_token_id": 0,
    "bos_token_id": None,
    "eos_token_id": None,
}
ROUTED = {"n_routed_experts": 8, "moe_intermediate_size": 16}
FAMILIES = {
    "mixtral": {"num_local_experts": 8},
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 16},
    "olmoe": {"num_experts": 8},
    "gpt_oss": {"num_local_experts": 8, "head_dim": 8},
    "deepseek_v3": {
        **ROUTED,
        **{"first_k_dense_replace": 0, "n_group": 2, "topk_group": 1},
        **{"q_lora_rank": 16, "kv_lora_rank": 16},
        **{"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8},
    },
    # Its experts work in a latent space, narrower than the model.
    "nemotron_h": {
        **ROUTED,
        **{"moe_latent_size": 24, "moe_shared_expert_intermediate_size": 16, "head_dim": 8},
        "layers_block_type": ["attention", "moe", "moe"],
    },
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Gives the folder of a family's tiny model, whose weights are random."""
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    root = tmp_path_factory.mktemp("models")

    def folder_of(family):
        if not (root / family).exists():
            torch.manual_seed(0)
            fields = TINY | FAMILIES[family]
            if "layers_block_type" in fields:
                del fields["num_hidden_layers"]
            config = transformers.AutoConfig.for_model(family, **fields)
            AutoModelForCausalLM.from_config(config).save_pretrained(root / family)
        return root / family

    return folder_of


def load(source, implementation, dtype, layout):
    config = DistributedConfig(ep_size=2, ep_implementation=implementation, **layout)
    return AutoModelForCausalLM.from_pretrained(source, dtype=dtype, distributed_config=config)


def tokens(*shape, seed):
    return torch.randint(1, 64, shape, generator=torch.Generator().manual_seed(seed))


def generate(model, prompts, steps):
    output = model.generate(
        prompts,
        attention_mask=torch.ones_like(prompts),
        max_new_tokens=steps,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return output.sequences, torch.stack(output.logits).float()


def distance(got, expected):
    return float((got - expected).norm() / expected.norm())


def dispatches():
    groups = [g for model in ubep.transformers._groups_of.values() for g in model._made.values()]
    return [group.counters().totals.dispatches for group in groups]


def test_pretrained_granite_writes_the_text_of_the_built_in_all_to_all():
    from huggingface_hub import snapshot_download

    folder = snapshot_download(GRANITE)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)

    def play():
        text = ("The capital of France is", "One, two, three, four,")[dist.get_rank()]
        prompt, outputs = tokenizer(text, return_tensors="pt").input_ids, []
        for implementation in ("all_to_all", "ubep"):
            model = load(folder, implementation, torch.bfloat16, OWN_BATCHES)
            model.set_reshard_after_forward(False)  # or FSDP gathers all weights at each step
            outputs.append(generate(model, prompt, 3))
        (theirs, their_logits), (ours, our_logits) = outputs
        # A last bit can change a later layer's routing, so in bf16 either of the two is up to 0.035
        # from fp32, by the prompt and the processor. The families below are exact in fp32.
        assert torch.equal(ours, theirs) and distance(our_logits, their_logits) < 0.06
        assert dispatches() == [3 * 24] and len(ranks.windows()) == 2  # its own, and its peer's
        return tokenizer.decode(ours[0, prompt.shape[1] :])

    first, second = ranks.run(2, play)
    assert first.startswith(" Paris") and second.startswith(" five")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_generates_as_with_the_built_in_all_to_all(saved, family):
    folder = saved(family)

    def play():
        rank = dist.get_rank()
        prompts = tokens(1 + 2 * rank, 6 - rank, seed=rank)
        for dtype, limit in ((torch.bfloat16, 0.02), (torch.float32, 0)):
            models = (load(folder, name, dtype, OWN_BATCHES) for name in ("all_to_all", "ubep"))
            # In bf16 a last bit may change a token, so only the first step compares.
            theirs, ours = (generate(model, prompts, 1 if limit else 3) for model in models)
            assert distance(ours[1], theirs[1]) <= (limit or 1e-6) and any(dispatches())
            assert limit or torch.equal(ours[0], theirs[0])

    ranks.run(2, play)


def gradients(model, batch):
    model.train()
    loss = model(batch, labels=batch).loss
    loss.backward()
    found = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    local = {name: getattr(grad, "to_local", grad.clone)().float() for name, grad in found.items()}
    return {"loss": loss.detach(), **local}


@pytest.mark.parametrize(
    ("layout", "dtype", "checkpoints", "trained"),
    [
        (OWN_BATCHES, torch.float32, True, ""),
        (OWN_BATCHES, torch.bfloat16, True, ".experts."),
        (ONE_BATCH, torch.float32, False, ".experts."),
        (ONE_BATCH, torch.float16, False, ""),
    ],
)
def test_training_gives_the_built_in_gradients(
    saved, monkeypatch, layout, dtype, checkpoints, trained
):
    folder = saved("qwen3_moe")
    monkeypatch.setattr(
        ubep.transformers, "PASS_TOKENS", 4
    )  # ranks need different numbers of passes

    def play():
        rank = dist.get_rank() if layout is OWN_BATCHES else 0
        batch, found = tokens(1, 11 - 8 * rank, seed=rank), []
        for implementation in ("all_to_all", "ubep"):
            model = load(folder, implementation, dtype, layout)
            for name, weights in model.named_parameters():
                weights.requires_grad_(trained in name)
            if checkpoints:
                model.gradient_checkpointing_enable()
            found.append(gradients(model, batch))
        theirs, ours = found
        assert ours.keys() == theirs.keys() and any(".experts." in name for name in ours)
        for name in theirs:
            assert distance(ours[name], theirs[name]) < 8 * max(torch.finfo(dtype).eps, 1e-6), name

    ranks.run(2, play)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_a_long_batch_needs_no_setting_and_a_rank_may_receive_nothing(saved, dtype):
    folder = saved("mixtral")
    whole = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).model.layers[0].mlp.experts

    def play():
        model, rank = load(folder, "ubep", dtype, OWN_BATCHES), dist.get_rank()
        with torch.no_grad():
            model(tokens(1, 2, seed=0))
        experts = model.model.layers[0].mlp.experts
        for count, reach in ((2 * ubep.transformers.PASS_TOKENS + 1, 8), (5, 4)):
            count = 0 if rank else count
            x = torch.randn(count, 32).to(dtype).requires_grad_()
            weights, ids = torch.rand(count, reach).topk(3)
            y = experts(x, ids, weights)
            (x_grad,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
            if count:
                expected = whole(x, ids, weights)
                limit = 4 * torch.finfo(dtype).eps
                assert distance(y.detach().float(), expected.detach().float()) < limit
                assert distance(x_grad.float(), torch.autograd.grad(expected.sum(), x)[0]) < limit
            y.sum().backward()
            assert experts.down_proj.grad.to_local().any() == (reach == 8 or rank == 0)
            experts.zero_grad()
        del model, experts, y
        gc.collect()
        assert not ranks.windows()

    ranks.run(2, play)


def test_a_model_serves_on_after_an_error_in_the_experts(saved):
    folder = saved("mixtral")

    def run_out(*_):
        raise MemoryError

    def play():
        model = load(folder, "ubep", torch.bfloat16, OWN_BATCHES)
        with torch.no_grad():
            model(tokens(1, 2, seed=0))
            experts = model.model.layers[0].mlp.experts
            weights, ids = torch.rand(9, 8).topk(3)
            batch = torch.randn(9, 32).bfloat16(), ids, weights
            before = experts(*batch)
            with pytest.MonkeyPatch.context() as patch, pytest.raises(MemoryError):
                patch.setattr(ubep.torch.experts, "_run", run_out)
                experts(*batch)
            assert torch.equal(experts(*batch), before)

    ranks.run(2, play)


def test_one_batch_is_shared_out_even_if_it_is_one_token(saved):
    folder = saved("mixtral")
    prompt = tokens(1, 5, seed=0)
    expected = generate(AutoModelForCausalLM.from_pretrained(folder), prompt, 3)

    def play():
        got = generate(load(folder, "ubep", torch.float32, ONE_BATCH), prompt, 3)
        assert torch.equal(got[0], expected[0]) and distance(got[1], expected[1]) < 1e-5

    ranks.run(2, play)


@pytest.mark.parametrize("missing", ["transformers", "transformers.distributed.expert_parallel"])
def test_it_says_what_to_install(monkeypatch, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    with pytest.raises(ubep.NotInstalled, match="pip install .*transformers"):
        runpy.run_path(ubep.transformers.__file__)
