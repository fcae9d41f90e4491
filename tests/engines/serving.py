"""Batches for the serving engines, and plain experts for each layout that their adapters give."""

import moe_reference as reference
import torch
import torch.distributed as dist

RANKS, MAX_TOKENS, HIDDEN, TOPK, EXPERTS = 2, 64, 2048, 3, 8
LOCAL = EXPERTS // RANKS


def draw(seed, counts):
    """A batch for each rank. As from a router, no token names an expert twice."""
    batches = reference.draw(seed, counts, HIDDEN, TOPK, EXPERTS)
    for _, ids, _ in batches:
        ids[(ids[:, :, None] == ids[:, None]).tril(-1).any(2)] = -1
    return batches


def steps():
    """All ranks' batches for each step: uneven, an idle rank, one that receives nothing, full."""
    yield draw(0, (7, 12))
    yield draw(1, (0, 5))
    yield [b._replace(ids=b.ids.where(b.ids < LOCAL, -1)) for b in draw(2, (3, 1))]
    yield draw(3, (MAX_TOKENS, MAX_TOKENS))


def own(batches):
    return batches[dist.get_rank()]


def first_expert():
    return dist.get_rank() * LOCAL


def counts_for(batches):
    return [len(reference.rows_for(batches, first_expert() + local)) for local in range(LOCAL)]


def through_fp8(x, round_scales=False):
    return reference.from_fp8(*reference.to_fp8(x, round_scales))


def decoded(rows, scales):
    """bf16 rows, from themselves or from fp8 with float or packed UE8M0 scales."""
    if scales is None:
        return rows
    if scales.dtype == torch.int32:
        exponents = (scales[..., None] >> torch.arange(0, 32, 8)).flatten(-2) & 255
        scales = torch.exp2(exponents - 127.0)
    return reference.from_fp8(rows, scales)


def run_flat(rows, local_ids, weights):
    """Each row's weighted sum over the local experts that it names."""
    sums = torch.zeros(rows.shape)
    for local in range(LOCAL):
        row, pick = (local_ids == local).nonzero(as_tuple=True)
        results = reference.run_expert(first_expert() + local, rows[row])
        sums.index_add_(0, row, results * weights[row, pick, None])
    # A combine must not read the padding.
    return sums.masked_fill((local_ids < 0).all(1, keepdim=True), torch.nan).bfloat16()


def run_batched(rows, counts):
    """[local experts, slots, hidden], with NaN in the slots that a combine must not read."""
    results = torch.full_like(rows, torch.nan)
    for local, count in enumerate(counts):
        results[local, :count] = reference.run_expert(first_expert() + local, rows[local, :count])
    return results


def from_nvfp4(pairs, scales, global_scale):
    """bf16 rows, from bytes that hold two e2m1 codes, and an e4m3 scale for each 16 channels."""
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    pairs = pairs.view(torch.uint8).long()
    values = torch.cat([sizes, -sizes])[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)]
    factors = scales.view(torch.float8_e4m3fn).float() / global_scale
    return (values * factors.repeat_interleave(16, -1)).bfloat16()


def through_nvfp4(x, global_scale):
    return from_nvfp4(*reference.to_nvfp4(x, global_scale), global_scale)


def decoded_nvfp4(pairs, scales, global_scale):
    """From [local experts, slots, hidden / 2], with scales tiled for FlashInfer's masked GEMM."""
    slots = RANKS * MAX_TOKENS
    assert pairs.shape == (LOCAL, slots, HIDDEN // 2)
    assert scales.shape == (32, 4, slots // 128, 4, HIDDEN // 64, LOCAL)
    assert pairs.is_contiguous() and scales.permute(5, 2, 4, 0, 1, 3).is_contiguous()
    by_row = scales.view(torch.uint8).permute(5, 2, 1, 0, 4, 3).reshape(LOCAL, slots, -1)
    return from_nvfp4(pairs, by_row, global_scale)
