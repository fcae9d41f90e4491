"""vLLM's all-to-all managers and prepare-and-finalize classes, put together by its own factory."""

import os
import signal
from types import SimpleNamespace
from unittest import mock

import excerpt
import moe_reference as reference
import pytest
import ranks
import serving
import torch
import torch.distributed as dist
from serving import EXPERTS, HIDDEN, LOCAL, MAX_TOKENS, RANKS, TOPK

MOE = "vllm.model_executor.layers.fused_moe"
FP8 = torch.float8_e4m3fn

settings = SimpleNamespace(
    parallel_config=SimpleNamespace(enable_fault_tolerance=False, all2all_timeout_seconds=None),
    kernel_config=SimpleNamespace(),
)
step = SimpleNamespace(dp_metadata=SimpleNamespace())

excerpt.load(
    real=[
        "vllm.envs",
        "vllm.model_executor.layers.quantization.utils.quant_utils",
        "vllm.utils.import_utils",
        "vllm.utils.math_utils",
        "vllm.utils.nccl",
        "vllm.v1.worker.ubatching",
        "vllm.distributed.device_communicators.all2all",
        "vllm.distributed.device_communicators.base_device_communicator",
        *(f"{MOE}.{name}" for name in ("all2all_utils", "config", "modular_kernel", "utils")),
        f"{MOE}.topk_weight_and_reduce",
        *(f"{MOE}.prepare_finalize.deepep_{name}" for name in ("ll", "ht", "v2")),
    ],
    doubles={
        "vllm.logger": {"init_logger": lambda name: mock.Mock()},
        "vllm.config": {"get_current_vllm_config": lambda: settings},
        "vllm.forward_context": {
            "get_forward_context": lambda: step,
            "is_forward_context_available": lambda: True,
        },
        "vllm.platforms": {
            "current_platform": SimpleNamespace(
                is_cuda_alike=lambda: True,
                is_rocm=lambda: False,
                fp8_dtype=lambda: FP8,
                simple_compile_backend=None,
            )
        },
        "vllm.distributed.parallel_state": {
            "get_dp_group": lambda: SimpleNamespace(
                rank_in_group=dist.get_rank(), world_size=RANKS
            ),
            "get_tp_group": lambda: None,
            "in_the_same_node_as": lambda group, source_rank: [True] * RANKS,
        },
        "vllm.third_party.triton_kernels": {"__file__": "absent"},
        "vllm.utils.torch_utils": {"PIN_MEMORY": False},
        "vllm.model_executor.layers.quantization.utils.fp8_utils": {
            "per_token_group_quant_fp8": lambda x, block, **_: reference.to_fp8(x)
        },
    },
)

from vllm.distributed.device_communicators import all2all
from vllm.model_executor.layers.fused_moe import all2all_utils, topk_weight_and_reduce
from vllm.model_executor.layers.fused_moe.config import FusedMoEQuantConfig

PLAIN = FusedMoEQuantConfig.make()
BLOCK_FP8 = FusedMoEQuantConfig.make(FP8, block_shape=[128, 128])
MANAGERS = {
    "ll": all2all.DeepEPLLAll2AllManager,
    "ht": all2all.DeepEPHTAll2AllManager,
    "v2": all2all.DeepEPV2All2AllManager,
}
both_types = pytest.mark.parametrize("quant", [PLAIN, BLOCK_FP8], ids=["bf16", "fp8"])


class Layer:
    """Calls an adapter as vLLM's modular kernel does."""

    def __init__(self, kind, quant, **options):
        moe = SimpleNamespace(
            moe_parallel_config=SimpleNamespace(
                use_passthrough_all2all=False, use_all2all_kernels=True, sp_size=1
            ),
            dp_size=RANKS,
            max_num_tokens=MAX_TOKENS,
            hidden_dim=HIDDEN,
            num_experts=EXPERTS,
            num_local_experts=LOCAL,
            experts_per_token=TOPK,
            **{f"use_deepep_{name}_kernels": name == kind for name in MANAGERS},
        )
        self.quant = quant
        self.manager = MANAGERS[kind](dist.group.WORLD)
        self.adapter = all2all_utils.maybe_make_prepare_finalize(
            moe, quant, all2all_manager=self.manager, **options
        )

    def prepare(self, batch):
        x, ids, weights = batch
        return finish(self.adapter.prepare_async(x, weights, ids, EXPERTS, None, False, self.quant))

    def finalize(self, batch, results, reduction):
        sums = torch.full_like(batch.x, torch.nan)
        finish(
            self.adapter.finalize_async(sums, results, batch.weights, batch.ids, False, reduction)
        )
        return sums


def finish(pending):
    if callable(pending):
        return pending()
    hook, receiver = pending
    hook()
    return receiver()


def run_batched(layer, batch, decoded=serving.decoded):
    """The sums, and the count of each local expert."""
    rows, scales, meta, _, _ = layer.prepare(batch)
    counts = meta.expert_num_tokens.tolist()
    results = serving.run_batched(decoded(rows, scales), counts)
    reduction = topk_weight_and_reduce.TopKWeightAndReduceDelegate()
    return layer.finalize(batch, results, reduction), counts


def check_batched(layer, sent=lambda x: x, decoded=serving.decoded):
    for batches in serving.steps():
        batch = serving.own(batches)
        sums, counts = run_batched(layer, batch, decoded)
        assert counts == serving.counts_for(batches)
        reference.assert_sums(sums, batch, sent(batch.x))


def check_flat(layer, counted):
    for batches in serving.steps():
        batch = serving.own(batches)
        step.dp_metadata.num_tokens_across_dp_cpu = torch.tensor([len(b.x) for b in batches])
        rows, scales, meta, ids, weights = layer.prepare(batch)
        local = ids - serving.first_expert()
        local[(local < 0) | (local >= LOCAL)] = -1
        assert [(local == e).sum() for e in range(LOCAL)] == serving.counts_for(batches)
        if counted:
            assert meta.expert_num_tokens.tolist() == serving.counts_for(batches)
        results = serving.run_flat(serving.decoded(rows, scales), local, weights)
        sums = layer.finalize(batch, results, topk_weight_and_reduce.TopKWeightAndReduceNoOP())
        sent = serving.through_fp8(batch.x) if layer.quant is BLOCK_FP8 else batch.x
        reference.assert_sums(sums, batch, sent, roundings=2)
    layer.manager.destroy()


@both_types
@ranks.on(RANKS)
def test_low_latency(quant):
    layer = Layer("ll", quant)
    check_batched(layer, serving.through_fp8 if quant is BLOCK_FP8 else lambda x: x)
    layer.manager.destroy()


@ranks.on(RANKS)
def test_low_latency_with_packed_scales():
    layer = Layer("ll", BLOCK_FP8)
    layer.adapter.post_init_setup(SimpleNamespace(supports_packed_ue8m0_act_scales=lambda: True))
    check_batched(layer, lambda x: serving.through_fp8(x, round_scales=True))


@ranks.on(RANKS)
def test_low_latency_in_nvfp4():
    os.environ["VLLM_DEEPEPLL_NVFP4_DISPATCH"] = "1"
    scale = torch.tensor(24.0)
    check_batched(
        Layer("ll", FusedMoEQuantConfig.make("nvfp4", a1_gscale=scale.repeat(LOCAL))),
        lambda x: serving.through_nvfp4(x, scale),
        lambda pairs, scales: serving.decoded_nvfp4(pairs, scales, scale),
    )


@both_types
@ranks.on(RANKS)
def test_high_throughput(quant):
    check_flat(Layer("ht", quant), counted=True)


def globalize(local_ids, rows_up_to_rank, first_expert, experts):
    """In place of a Triton kernel."""
    received = torch.arange(len(local_ids))[:, None] < rows_up_to_rank[-1]
    return torch.where(received & (local_ids >= 0), local_ids + first_expert, -1)


@pytest.mark.parametrize(
    ("quant", "expand", "cpu_sync"),
    [
        pytest.param(PLAIN, False, False, id="default"),
        pytest.param(BLOCK_FP8, False, True, id="fp8-synced"),
        pytest.param(PLAIN, True, True, id="expanded-synced"),
        pytest.param(BLOCK_FP8, True, False, id="fp8-expanded"),
    ],
)
@ranks.on(RANKS)
def test_v2(quant, expand, cpu_sync):
    from vllm.model_executor.layers.fused_moe.prepare_finalize import deepep_v2

    os.environ["EP_DISABLE_GIN"] = "1"
    deepep_v2._globalize_recv_topk_idx = globalize
    settings.kernel_config.deepep_v2_do_expand = expand
    settings.kernel_config.deepep_v2_do_cpu_sync = cpu_sync
    settings.parallel_config.all2all_timeout_seconds = 60
    check_flat(Layer("v2", quant, expert_input_alignment=16 if expand else 1), counted=expand)


def tolerant_layer():
    """After some whole rounds."""
    os.environ["UBEP_TIMEOUT_MS"] = "2000"
    settings.parallel_config.enable_fault_tolerance = True
    layer = Layer("ll", PLAIN)
    dist.barrier()
    check_batched(layer)
    assert health(layer) == ([0, 0], False)
    dist.barrier()
    return layer


def health(layer):
    return layer.manager.query_active_mask().tolist(), layer.manager.query_fault().item()


def check_without_rank_1(layer, seed):
    batch = serving.draw(seed, [9])[0]
    sums, counts = run_batched(layer, batch)
    assert counts == serving.counts_for([batch])
    reference.assert_sums(sums, batch._replace(ids=batch.ids.where(batch.ids < LOCAL, -1)))


def test_a_dead_rank_is_masked_and_the_other_serves_on():
    def serve():
        layer = tolerant_layer()
        if dist.get_rank() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        check_without_rank_1(layer, seed=10)
        assert health(layer) == ([0, 1], True)
        # vLLM's recovery.
        layer.manager.clean_buffers()
        layer.manager.update_mask(1, masked=True)
        check_without_rank_1(layer, seed=11)
        assert health(layer) == ([0, 1], False)

    ranks.run(RANKS, serve, replacement=lambda: None)


@pytest.mark.parametrize("comes_late", [False, True], ids=["skipped", "late"])
@ranks.on(RANKS)
def test_a_rank_that_missed_a_round_returns_when_all_clean_their_buffers(comes_late):
    layer = tolerant_layer()
    if dist.get_rank() == 0:
        check_without_rank_1(layer, seed=10)
        assert health(layer) == ([0, 1], True)
    dist.barrier()
    if dist.get_rank() == 1 and comes_late:
        run_batched(layer, serving.draw(11, [9])[0])
        assert health(layer) == ([1, 0], True)
    dist.barrier()
    layer.manager.clean_buffers()
    dist.barrier()
    check_batched(layer)
    assert health(layer) == ([0, 0], False)
