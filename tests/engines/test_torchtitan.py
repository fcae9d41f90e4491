"""torchtitan's `deepep` module: its operators, their gradients, and its layout for inference."""

import excerpt
import pytest
import ranks
import torch
import torch.distributed as dist
import torch_remat
import training
from training import EXPERTS, HIDDEN, LOCAL, RANKS, TOPK

excerpt.load(real=["torchtitan.distributed.deepep.deepep"], doubles={})

from torchtitan.distributed.deepep import deepep

# torchtitan registers these for CUDA tensors only.
deepep._lib.impl("dispatch", deepep._dispatch_op_impl, "CPU")
deepep._lib.impl("combine", deepep._combine_op_impl, "CPU")

# It pads the ranks' batches to one size.
TOKEN_COUNTS = [(9, 9), (33, 33), (1, 1)]


def make_layer(recompute=False, static=False):
    deepep.get_buffer(
        dist.group.WORLD,
        hidden=HIDDEN,
        num_max_tokens_per_rank=64,
        num_topk=TOPK,
        deterministic=recompute,
    )

    def layer(x, ids, weights, matrices):
        rows, counts, state = deepep.dispatch_tokens(
            *(x, ids, weights, LOCAL, EXPERTS),
            num_tokens_per_rank=len(x),
            remat_region_name="dispatch",
            recompute=recompute,
            cuda_graph_compatible=static,
        )
        assert state.cuda_graph_compatible == static
        results = training.run_experts(rows, counts.tolist(), matrices)
        sums = deepep.combine_tokens(
            results, state, remat_region_name="combine", recompute=recompute
        )
        deepep.sync_combine()
        return sums

    return layer


@ranks.on(RANKS)
def test_outputs_and_gradients():
    training.check(make_layer(), TOKEN_COUNTS)


@ranks.on(RANKS)
def test_gradients_when_the_backward_pass_repeats_the_dispatch():
    training.check(torch_remat.checkpoint()(make_layer(recompute=True)), TOKEN_COUNTS)


@pytest.mark.parametrize("static", [False, True], ids=["compact", "expanded"])
@ranks.on(RANKS)
def test_inference(static):
    with torch.no_grad():
        training.check(make_layer(static=static), TOKEN_COUNTS)
