"""SGLang's DeepEP dispatchers: V1 in its normal and low-latency modes, and V2."""

import logging
import os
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

MOE = "sglang.srt.layers.moe"
ALIGNMENT = 128

state = SimpleNamespace(prefill=False, buffers={})
gemm = {
    "ENABLE_JIT_DEEPGEMM": True,
    "DEEPGEMM_BLACKWELL": False,
    "DEEPGEMM_SCALE_UE8M0": False,
    "DEEPGEMM_NEED_TMA_ALIGNED_SCALES": True,
}


def quantize(x, block, column_major_scales, scale_tma_aligned, scale_ue8m0):
    """In place of a CUDA kernel."""
    codes, scales = reference.to_fp8(x, round_scales=scale_ue8m0)
    if scale_ue8m0:
        exponents = (scales.log2() + 127).to(torch.uint8)
        scales = exponents.flatten().view(torch.int32).view(len(x), HIDDEN // block // 4)
    return codes, scales.T.contiguous().T if column_major_scales else scales


class Struct(SimpleNamespace):
    def __init_subclass__(cls, **options):
        pass


excerpt.load(
    real=[
        "sglang.srt.environ",
        f"{MOE}.utils",
        *(f"{MOE}.token_dispatcher.{name}" for name in ("base", "deepep", "deepep_v2")),
    ],
    doubles={
        "msgspec": {"Struct": Struct},
        "sglang.kernels.ops.quantization.fp8_kernel": {
            "sglang_per_token_group_quant_fp8": quantize
        },
        "sglang.srt.eplb.expert_distribution": {
            "get_global_expert_distribution_recorder": mock.Mock()
        },
        "sglang.srt.layers.deep_gemm_wrapper": gemm,
        "sglang.srt.layers.dp_attention": {"get_is_extend_in_batch": lambda: state.prefill},
        "sglang.srt.runtime_context": {
            "get_resources": lambda: state,
            "get_server_args": lambda: None,
            "get_parallel": lambda: SimpleNamespace(tp_group=None, attn_dp_size=RANKS),
            "get_exec": lambda: SimpleNamespace(moe=SimpleNamespace(deepep_v2_mode="direct")),
            "get_flags": lambda: SimpleNamespace(
                moe=SimpleNamespace(deepep_config="", tbo_enabled=False)
            ),
        },
        "sglang.srt.utils": dict.fromkeys(
            ("is_npu", "is_hip", "is_sail", "is_flashinfer_available"), lambda: False
        ),
        "sglang.srt.utils.aiter": {"use_aiter": lambda: False},
    },
)

from sglang.srt.layers import deep_gemm_wrapper
from sglang.srt.layers.moe.token_dispatcher import deepep, deepep_v2

SHAPE = {
    "router_topk": TOPK,
    "num_experts": EXPERTS,
    "num_local_experts": LOCAL,
    "hidden_size": HIDDEN,
    "params_dtype": torch.bfloat16,
}
SENT = {
    "bf16": lambda x: x,
    "fp8": serving.through_fp8,
    "ue8m0": lambda x: serving.through_fp8(x, round_scales=True),
}
all_types = pytest.mark.parametrize("kind", SENT)


def configure(kind):
    os.environ["SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] = str(MAX_TOKENS)
    os.environ["SGLANG_DEEPEP_V2_NUM_MAX_DISPATCH_TOKENS_PER_RANK"] = str(MAX_TOKENS)
    logging.Logger.info_once = logging.Logger.info
    deep_gemm_wrapper.DEEPGEMM_BLACKWELL = deep_gemm_wrapper.DEEPGEMM_SCALE_UE8M0 = kind == "ue8m0"


def make_v1(quant_config, hooks=True):
    dispatcher = deepep.DeepEPDispatcher(
        dist.group.WORLD, async_finish=True, return_recv_hook=hooks, **SHAPE
    )
    dispatcher.set_quant_config(quant_config)
    return dispatcher


def routing(batch):
    return SimpleNamespace(topk_ids=batch.ids.int(), topk_weights=batch.weights)


def run_low_latency(got, batches, decoded=serving.decoded):
    assert got.masked_m.tolist() == serving.counts_for(batches)
    results = serving.run_batched(decoded(*got[:2]), got.masked_m)
    return deepep.DeepEPLLCombineInput(results, got.topk_ids, got.topk_weights)


def run_normal(got, batches):
    aligned = [count + -count % ALIGNMENT for count in serving.counts_for(batches)]
    assert got.num_recv_tokens_per_expert == aligned
    results = serving.run_flat(serving.decoded(*got[:2]), got.topk_ids, got.topk_weights)
    return deepep.DeepEPNormalCombineInput(results, got.topk_ids, got.topk_weights)


@all_types
@ranks.on(RANKS)
def test_v1_alternates_between_prefill_and_decode(kind):
    configure(kind)
    dispatcher = make_v1({"dispatcher_output_dtype": "bf16" if kind == "bf16" else "fp8"})
    for batches in serving.steps():
        batch = serving.own(batches)
        for state.prefill, run, roundings in ((True, run_normal, 2), (False, run_low_latency, 1)):
            sums = dispatcher.combine(run(dispatcher.dispatch(batch.x, routing(batch)), batches))
            reference.assert_sums(sums, batch, SENT[kind](batch.x), roundings)


@ranks.on(RANKS)
def test_v1_decodes_in_nvfp4_with_events():
    configure("nvfp4")
    scale = torch.tensor(24.0)
    dispatcher = make_v1({"input_global_scale": scale}, hooks=False)

    def decoded(pairs, scales):
        return serving.decoded_nvfp4(pairs.permute(2, 0, 1), scales, scale)

    for batches in serving.steps():
        batch = serving.own(batches)
        got = dispatcher.dispatch(batch.x, routing(batch))
        sums = dispatcher.combine(run_low_latency(got, batches, decoded))
        reference.assert_sums(sums, batch, serving.through_nvfp4(batch.x, scale))


@pytest.mark.parametrize("prefill", [True, False], ids=["prefill", "decode"])
@ranks.on(RANKS)
def test_v1_overlaps_two_batches(prefill):
    configure("bf16")
    state.prefill = prefill
    run = run_normal if prefill else run_low_latency

    def stages(batches):
        dispatcher, batch = make_v1({"dispatcher_output_dtype": "bf16"}), serving.own(batches)
        yield dispatcher.dispatch_a(batch.x, routing(batch))
        got = dispatcher.dispatch_b()
        yield dispatcher.combine_a(run(got, batches))
        yield reference.assert_sums(dispatcher.combine_b(), batch, roundings=1 + prefill)

    first, second = stages(serving.draw(0, (7, 12))), stages(serving.draw(1, (4, 0)))
    for _ in zip(first, second, strict=True):
        pass


def run_expanded(got):
    """Each expert's rows start at the aligned end of those before. Returns their counts too."""
    rows = serving.decoded(*got[:2])
    results, counts, start = torch.full_like(rows, torch.nan), [], 0
    for local, end in enumerate(got.psum_num_recv_tokens_per_expert.tolist()):
        unweighted = reference.run_expert(serving.first_expert() + local, rows[start:end])
        results[start:end] = unweighted * got.topk_weights[start:end, None]
        counts.append(end - start)
        start = end + -end % ALIGNMENT
    return results, counts


@all_types
@ranks.on(RANKS)
def test_v2_alternates_between_prefill_and_decode(kind):
    configure(kind)
    dispatcher = deepep_v2.DeepEPv2Dispatcher(
        dist.group.WORLD, use_fp8_dispatch=kind != "bf16", **SHAPE
    )
    for batches in serving.steps():
        batch = serving.own(batches)
        for state.prefill in (True, False):
            got = dispatcher.dispatch(batch.x, routing(batch))
            assert got.is_expanded != (state.prefill and kind == "ue8m0")
            if got.is_expanded:
                (results, counts), weights = run_expanded(got), None
                # In prefill, an idle rank sends a dummy token.
                if not state.prefill or all(len(b.x) for b in batches):
                    assert counts == serving.counts_for(batches)
            else:
                weights = got.topk_weights
                results = serving.run_flat(serving.decoded(*got[:2]), got.topk_ids, weights)
            sums = dispatcher.combine(deepep_v2.DeepEPv2CombineInput(results, weights))
            # Expanded rows are rounded when weighted, in their rank's sum and in the whole sum.
            reference.assert_sums(sums, batch, SENT[kind](batch.x), 2 + got.is_expanded)
