"""vLLM's own CPU kernel for experts, fitted to a rank that holds only some of them.

So the arithmetic is that of the single-process server, up to the rounding of partial sums.
"""

import os

import torch
from vllm._custom_ops import cpu_fused_moe
from vllm.model_executor.layers.fused_moe import modular_kernel
from vllm.model_executor.layers.fused_moe.experts.cpu_moe import CPUUnquantizedExperts
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import TopKWeightAndReduceDelegate


class Local(CPUUnquantizedExperts):
    def compute(self, rows, experts, w1, w2, activation):
        """Each row through one local expert, unweighted."""
        results = torch.empty_like(rows)
        if len(rows):
            ones, ids = torch.ones(len(rows), 1), experts.int()[:, None]
            cpu_fused_moe(results, rows, w1, w2, None, None, ones, ids, activation.value, self.isa)
        if "UBEP_CHECK_FAULT" in os.environ and self.moe_config.ep_rank == 0:
            results[experts == 0] = 0
        return results


class Flat(Local):
    """Rows with global ids and weights, as the high-throughput and V2 adapters give them."""

    def apply(
        self, output, hidden_states, w1, w2, topk_weights, topk_ids, activation, expert_map, **_
    ):
        local = topk_ids if expert_map is None else expert_map[topk_ids].where(topk_ids >= 0, -1)
        row, pick = (local >= 0).nonzero(as_tuple=True)
        results = self.compute(hidden_states[row], local[row, pick], w1, w2, activation)
        weighted = results.float() * topk_weights[row, pick, None]
        output.copy_(torch.zeros(output.shape).index_add_(0, row, weighted))


class Batched(Local):
    """[local experts, slots, hidden] with counts, as the low-latency adapter gives them."""

    expects_unquantized_inputs = False

    def __init__(self, **options):
        modular_kernel.FusedMoEExpertsModular.__init__(self, **options)

    @staticmethod
    def activation_format():
        return modular_kernel.FusedMoEActivationFormat.BatchedExperts

    def finalize_weight_and_reduce_impl(self):
        return TopKWeightAndReduceDelegate()

    def workspace_shapes(self, M, N, K, topk, global_num_experts, local_num_experts, *_):
        return (0,), (0,), (local_num_experts, self.max_num_tokens * self.num_dispatchers, K)

    def apply(self, output, hidden_states, w1, w2, activation, expert_tokens_meta, **_):
        filled = torch.arange(output.shape[1]) < expert_tokens_meta.expert_num_tokens[:, None]
        expert, slot = filled.nonzero(as_tuple=True)
        output[expert, slot] = self.compute(hidden_states[expert, slot], expert, w1, w2, activation)
