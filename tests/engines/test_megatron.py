"""Megatron-Core's flex token dispatcher, over the autograd functions of its `fused_a2a`."""

from types import SimpleNamespace

import excerpt
import pytest
import ranks
import torch
import torch.distributed as dist
import training
from training import EXPERTS, LOCAL, RANKS, TOPK

MOE = "megatron.core.transformer.moe"

excerpt.load(
    real=[f"{MOE}.{name}" for name in ("fused_a2a", "moe_utils", "token_dispatcher")],
    doubles={
        "megatron.core.config": {"is_experimental_enabled": lambda: False},
        "megatron.core.jit": {"jit_fuser": lambda function: function},
        "megatron.core.transformer.custom_layers.batch_invariant_kernels": {
            "is_batch_invariant_mode_enabled": lambda: False
        },
        "megatron.core.utils": {
            "internal_api": lambda function: function,
            "get_pg_size": lambda group: group.size() if group else 1,
            "get_pg_rank": lambda group: group.rank() if group else 0,
        },
    },
)

from megatron.core.transformer.moe.token_dispatcher import MoEFlexTokenDispatcher


def make_dispatcher(backend):
    config = SimpleNamespace(
        moe_flex_dispatcher_backend=backend,
        moe_flex_dispatcher_num_sms=None,
        num_moe_experts=EXPERTS,
        moe_router_topk=TOPK,
        moe_router_dtype="fp32",
        moe_expert_capacity_factor=None,
        moe_permute_fusion=False,
        moe_router_padding_for_quantization=False,
        moe_virtual_expert_load_balance=False,
        moe_use_grouped_tensor=False,
        use_transformer_engine_op_fuser=False,
        fp8=None,
        fp4=None,
    )
    groups = SimpleNamespace(ep=dist.group.WORLD, tp_ep=dist.group.WORLD, expt_tp=None)
    first = dist.get_rank() * LOCAL
    return MoEFlexTokenDispatcher(LOCAL, list(range(first, first + LOCAL)), config, groups)


@pytest.mark.parametrize("overlap", [False, True], ids=["in-order", "async"])
@pytest.mark.parametrize(
    ("backend", "token_counts"),
    [
        pytest.param("deepep", [(9, 14), (33, 1)], id="v1"),
        # V2 takes a rank's own count for the most of any. The second count makes a new buffer.
        pytest.param("deepepv2", [(9, 9), (33, 33), (1, 1)], id="v2"),
    ],
)
@ranks.on(RANKS)
def test_outputs_and_gradients(backend, token_counts, overlap):
    dispatcher = make_dispatcher(backend)
    streams = {"async_finish": overlap, "allocate_on_comm_stream": overlap}

    def layer(x, ids, weights, matrices):
        probs = torch.zeros(len(x), EXPERTS).scatter(1, ids, weights)
        x, probs = dispatcher.dispatch_preprocess(x, probs > 0, probs)
        rows, probs = dispatcher.token_dispatch(x, probs, **streams)
        rows, counts, probs = dispatcher.dispatch_postprocess(rows, probs)
        results = training.run_experts(rows, counts.tolist(), matrices) * probs[:, None]
        results = dispatcher.combine_preprocess(results.bfloat16())
        return dispatcher.combine_postprocess(dispatcher.token_combine(results, **streams))

    training.check(layer, token_counts)
