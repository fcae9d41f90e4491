"""One MoE layer through a group, with experts that are called as those of transformers are."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ubep.errors import BadId, Broken, LostExpert
from ubep.torch.arrivals import Arrivals, Route
from ubep.torch.group import Group
from ubep.torch.traced import needs_grad

Experts = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From rows, the local slots that each picks and their weights, to each row's weighted sum."""


@contextlib.contextmanager
def _leaving_on(group: Group, kind: type[BaseException]) -> Iterator[None]:
    """A layer that is left without its combine would get the results of the next one."""
    try:
        yield
    except (Broken, LostExpert):
        raise  # the round is over, and an elastic group can go on
    except kind:
        group.disconnect()
        raise


def _run(experts: Experts, rows: Tensor, slot_rows: Tensor) -> Tensor:
    """To the model's own code, each row is a token that picked one slot, with weight 1."""
    slots = torch.repeat_interleave(slot_rows.long())[:, None]
    count = len(slots)
    if count:
        rows = rows[:count]
    elif rows.requires_grad:
        # The experts' weights still need a gradient, for FSDP to reduce with its peers'.
        rows, slots = torch.nn.functional.pad(rows[:0], (0, 0, 0, 1)), slots.new_zeros(1, 1)
    else:
        return rows[:0]
    results = experts(rows, slots, torch.ones_like(slots, dtype=rows.dtype))
    return results[:count].to(rows.dtype).contiguous()


def through_group(
    group: Group,
    experts: Experts,
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    layer: int = 0,
    out: Arrivals | None = None,
) -> Tensor:
    """Each token's weighted sum. Without `out`, or with a gradient, rows are counted first."""
    x, ids, weights = x.contiguous(), ids.contiguous(), weights.float().contiguous()
    if needs_grad(x, weights):
        with _leaving_on(group, BadId):
            arrivals, route = group.dispatch_routed(x, ids, weights, layer=layer)
        with _leaving_on(group, BaseException):
            results = _run(experts, arrivals.rows, arrivals.slot_rows)
        return group.combine_along(route, results)

    with _leaving_on(group, BadId):
        arrivals = group.dispatch(x, ids, weights, layer=layer, exact=out is None, out=out)
    with _leaving_on(group, BaseException):
        results = _run(experts, arrivals.rows, arrivals.slot_rows)
        if out is not None:  # on a GPU, results need as many rows as that has
            out.rows[: len(results)], results = results, out.rows
        return group.combine(results)


# ---- rows of more than 16 bits ----


def _fetch(group: Group, route: Route, rows: Tensor) -> Tensor:
    """Returns rows bit for bit, along a route on which each token has one pick.

    A combine adds up 16-bit numbers. So each byte goes as a whole number, and is a sum of one term.
    """
    digits = rows.contiguous().view(torch.uint8).to(group.config.dtype)
    return group.combine_along(route, digits, weighted=False).to(torch.uint8).view(rows.dtype)


class _Sent(torch.autograd.Function):
    """Ties the rows that have arrived to those that were sent."""

    @staticmethod
    def forward(ctx: Any, sent: Tensor, group: Group, route: Route, arrivals: Arrivals) -> Tensor:
        ctx.along = group, route
        return arrivals.rows

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        group, route = ctx.along
        return _fetch(group, route, grad), None, None, None


class _Fetched(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, results: Tensor, group: Group, route: Route) -> Tensor:
        ctx.along = group, route
        return _fetch(group, route, results)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        group, route = ctx.along
        return group.dispatch_along(route, grad.contiguous()).rows, None, None


def through_group_exactly(
    group: Group, experts: Experts, x: Tensor, ids: Tensor, weights: Tensor
) -> Tensor:
    """The same for float32 or float64. Each pick travels by itself, and is summed here.

    The group has topk 1, x's rows as its Opaque payload, and their bytes as its `hidden`.
    """
    picks = x.repeat_interleave(ids.shape[1], 0)
    with _leaving_on(group, BadId):
        arrivals, route = group.dispatch_routed(picks.detach(), ids.reshape(-1, 1).contiguous())
    with _leaving_on(group, BaseException):
        results = _run(experts, _Sent.apply(picks, group, route, arrivals), arrivals.slot_rows)
    fetched: Tensor = _Fetched.apply(results, group, route)
    return (fetched.view(*ids.shape, x.shape[1]) * weights[..., None]).sum(1)
