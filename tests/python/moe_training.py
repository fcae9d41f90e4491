"""Layers through a group as a user would write them, against autograd in one process.

An expert is tanh(x @ matrix). Each row meets every local expert, and is then masked, so no shape
depends on the counts, and anything but zeros in the padding would reach the matrices' gradient.
"""

from typing import NamedTuple

import moe_reference as reference
import torch
import torch.distributed as dist


class Inputs(NamedTuple):
    x: torch.Tensor
    ids: torch.Tensor
    weights: torch.Tensor
    shared_weights: torch.Tensor | None
    matrices: torch.Tensor


def experts(group, arrivals, matrices):
    config, rows = group.config, arrivals.rows.flatten(0, -2).float()
    own = matrices[group.placement[group.rank]].transpose(0, 1)
    outputs = (rows @ own.flatten(1)).unflatten(1, own.shape[1:]).tanh()
    if group.sizes.by_rank:
        is_slot = arrivals.slots[..., None] == torch.arange(group.sizes.slots_per_rank)
        shares = (is_slot * arrivals.weights[..., None]).sum(1)
    else:
        counts, unit = arrivals.slot_rows, config.slot_capacity or config.alignment or 1
        rooms = counts * 0 + unit if config.slot_capacity else (counts + unit - 1) // unit * unit
        offsets = torch.arange(rows.shape[0])[:, None] - (rooms.cumsum(0) - rooms)
        shares = (offsets >= 0) & (offsets < counts)
    results = (outputs * shares[..., None]).sum(1).to(config.dtype)
    return results.view(*arrivals.rows.shape[:-1], results.shape[-1])


def by_round(group, x, ids, weights, shared_weights, matrices, exact=False):
    arrivals = group.dispatch(x, ids, weights, shared_weights=shared_weights, exact=exact)
    return group.combine(experts(group, arrivals, matrices))


def by_exact_round(group, *inputs):
    return by_round(group, *inputs, exact=True)


def with_late_weights(group, x, ids, weights, shared_weights, matrices):
    arrivals = group.dispatch(x, ids, shared_weights=shared_weights, exact=True)
    return group.combine(experts(group, arrivals, matrices), weights)


def by_route(group, x, ids, weights, shared_weights, matrices):
    _, route = group.dispatch_routed(
        torch.zeros_like(x), ids, weights, shared_weights=shared_weights
    )
    return group.combine_along(route, experts(group, group.dispatch_along(route, x), matrices))


def in_one_process(_, x, ids, weights, shared_weights, matrices):
    if shared_weights is not None:
        shared = torch.where((ids >= 0).any(1, keepdim=True), len(matrices) - 1, -1)
        ids = torch.cat([ids, shared], 1)
        weights = torch.cat([weights, shared_weights[:, None]], 1)
    results = torch.einsum("th,tkho->tko", x, matrices[ids.clamp(min=0)]).tanh()
    return (results * (weights * (ids >= 0))[..., None]).sum(1)


def draw(config, counts, seed=0):
    """All ranks' inputs together, with repeated ids and ids of -1."""
    rng, tokens, hidden = torch.Generator().manual_seed(seed), sum(counts), config.hidden
    (_, ids, weights), shared = (
        reference.draw(seed, [tokens], 1, config.topk, config.experts)[0],
        None,
    )
    if config.shared_expert:
        shared = torch.rand(tokens, generator=rng)
    shape = config.experts + config.shared_expert, hidden, config.combine_hidden or hidden
    x = torch.randn(tokens, hidden, generator=rng).to(config.dtype)
    return Inputs(x, ids, weights, shared, torch.randn(shape, generator=rng) / hidden**0.5)


def assert_near(got, exact, roundings=3):
    """Rows travel in 16 bits, so each term is off by a few roundings of the largest values."""
    largest = float(exact.abs().max()) if exact.numel() else 0
    assert got.shape == exact.shape
    assert ((got.double() - exact).abs() <= roundings * 2**-7 * largest).all()


def check(group, layer, counts, frozen=(), whole=None, plain=in_one_process):
    """The output, and the gradient of each input that is not `frozen` on this rank."""
    whole = whole or draw(group.config, counts)
    mine = slice(sum(counts[: group.rank]), sum(counts[: group.rank + 1]))
    own, exact = {}, {}
    for name, tensor in whole._asdict().items():
        own[name] = exact[name] = tensor
        if tensor is not None:
            own[name] = (tensor if name == "matrices" else tensor[mine]).clone()
            if tensor.is_floating_point():
                own[name].requires_grad_(name not in frozen)
                exact[name] = tensor.double().requires_grad_()

    y, exact_y = layer(group, *own.values()), plain(None, *exact.values())
    factors = torch.randn(exact_y.shape, generator=torch.Generator().manual_seed(1))
    (y * factors[mine]).sum().backward()
    (exact_y * factors).sum().backward()
    assert_near(y.detach(), exact_y.detach()[mine])
    for name, tensor in own.items():
        if tensor is not None and tensor.requires_grad:
            if name == "matrices":
                dist.all_reduce(tensor.grad)  # each rank has the gradient of its own
            assert_near(tensor.grad, exact[name].grad[slice(None) if name == "matrices" else mine])


def twice(layer):
    """Two layers with one group. The second's tokens pick other experts."""

    def both(group, x, ids, *others):
        first = layer(group, x, ids, *others)
        return layer(group, x + first, torch.where(ids > 0, ids - 1, ids), *others)

    return both
