"""Checks an engine's MoE layer, forward and backward, against one process in float64."""

import torch
import torch.distributed as dist

RANKS, HIDDEN, TOPK, EXPERTS, LAYERS = 2, 256, 3, 8, 2
LOCAL = EXPERTS // RANKS

# Of a row's norm. Each of the dozen roundings to bf16 on a path adds up to 0.4%.
TOLERANCE = 0.02


def run_experts(rows, counts, matrices):
    """Rows that are grouped by local expert. Any after those are padding."""
    *groups, padding = rows.split([*counts, len(rows) - sum(counts)])
    results = [torch.tanh(g.float() @ m) for g, m in zip(groups, matrices, strict=True)]
    return torch.cat([*results, torch.full(padding.shape, torch.nan)]).bfloat16()


def plain_layer(x, ids, weights, matrices):
    by_expert = torch.tanh(torch.einsum("th,eho->teo", x, matrices))
    return (by_expert[torch.arange(len(x))[:, None], ids] * weights[..., None]).sum(1)


def draw(rng, tokens):
    """Tokens, each layer's ids and weights, and the gradient of the output."""
    x, gradient = torch.randn(2, tokens, HIDDEN, generator=rng).bfloat16()
    ids = torch.rand(LAYERS, tokens, EXPERTS, generator=rng).argsort(2)[..., :TOPK]
    return x, ids, 0.1 + torch.rand(ids.shape, generator=rng), gradient


def run(layer, batches, matrices, backward):
    """All forward passes come before any backward pass, as in a pipeline."""
    outputs, leaves = [], []
    for x, ids, weights, _ in batches:
        x, weights = x.clone().requires_grad_(), weights.clone().requires_grad_()
        leaves.append((x, weights))
        for depth in range(LAYERS):
            x = layer(x, ids[depth], weights[depth], matrices[depth])
        outputs.append(x)
    if not backward:
        return [[output] for output in outputs]
    for output, (*_, gradient) in zip(outputs, batches, strict=True):
        (output * gradient).sum().backward()
    return [
        [output, x.grad, weights.grad.flatten()]
        for output, (x, weights) in zip(outputs, leaves, strict=True)
    ]


def assert_close(got, exact):
    assert got.shape == exact.shape
    assert ((got - exact).norm(dim=-1) <= TOLERANCE * exact.norm(dim=-1)).all()


def check(layer, token_counts):
    """`layer(x, ids, weights, local matrices)`, on micro-batches with so many tokens on each rank.

    Compares the outputs and, unless gradients are off, those of tokens, weights and experts.
    """
    rank, backward = dist.get_rank(), torch.is_grad_enabled()
    rng = torch.Generator().manual_seed(0)
    matrices = torch.randn(LAYERS, EXPERTS, HIDDEN, HIDDEN, generator=rng) / HIDDEN**0.5
    batches = [draw(rng, tokens) for counts in token_counts for tokens in counts]
    own = slice(rank * LOCAL, (rank + 1) * LOCAL)

    whole, part = matrices.double().requires_grad_(), matrices[:, own].requires_grad_()
    wide = [(x.double(), ids, w.double(), g.double()) for x, ids, w, g in batches]
    expected = run(plain_layer, wide, whole, backward)[rank::RANKS]
    found = run(layer, batches[rank::RANKS], part, backward)
    for got, exact in zip(sum(found, []), sum(expected, []), strict=True):
        assert_close(got, exact)
    if backward:
        assert_close(part.grad.flatten(2), whole.grad[:, own].flatten(2))
