"""The operators' backward passes, in which a dispatch and a combine change places.

Each makes the same exchanges on every rank, whichever of that rank's inputs need a gradient: a peer
may need the others.
"""

from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ubep.errors import BadInput, Unsupported
from ubep.torch import operators
from ubep.torch.arrivals import PARTS, Route
from ubep.torch.config import Config
from ubep.torch.operators import Parts, fake_of, follow, group_named, operator

if TYPE_CHECKING:
    from ubep.torch.group import Group

_SMALLEST_NORMAL_BITS = 1 << 23  # of a float32


def check_rows(config: Config, x: Tensor, as_payload: bool) -> None:
    """Refuses rows that need a gradient and cannot have one."""
    if x.requires_grad and as_payload and config.payload != "plain":
        name = config.payload if isinstance(config.payload, str) else "Opaque"
        raise BadInput(
            f"x requires grad, but payload {name!r} has no gradient: use payload 'plain', or "
            "x.detach() to train the weights and the experts alone"
        )
    if x.requires_grad and x.dtype != config.dtype:
        raise BadInput(f"x requires grad and has dtype {x.dtype}, but sums are {config.dtype}")


def check_no_ids(ids: Tensor | None) -> None:
    if ids is not None:
        raise BadInput("a combine that is given `ids` has no gradient: give only its weights")


def _check_first_order() -> None:
    if torch.is_grad_enabled():
        raise Unsupported("create_graph=True: dispatch and combine have no second derivative")


def _keep_differentiable(ctx: Any, output: Parts, *names: str) -> None:
    others = (part for name, part in zip(PARTS, output, strict=True) if name not in names)
    ctx.mark_non_differentiable(*others)


def _prepare_dispatch(ctx: Any, inputs: tuple[Any, ...], output: Parts) -> None:
    ctx.group, x, _, weights = inputs[:4]
    group = group_named(ctx.group)
    check_rows(group.config, x, as_payload=True)
    ctx.tokens, ctx.is_plain = x.shape[0], group.config.payload == "plain"
    ctx.weights_width = None if weights is None else weights.shape[1]
    _keep_differentiable(ctx, output, "weights", *(["rows"] if ctx.is_plain else []))
    ctx.save_for_backward(*operators.last_route(ctx.group, output[PARTS.index("origins")]))


def _dispatch_backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    _check_first_order()
    group, rows, row_weights = group_named(ctx.group), grads[0], grads[PARTS.index("weights")]
    if not ctx.is_plain:
        shape = row_weights.shape[:-1] if group.sizes.by_rank else row_weights.shape
        rows = row_weights.new_zeros(*shape, 1, dtype=group.config.dtype)
    x_grad, picks = operators.combine_with_weights(
        ctx.group,
        rows.contiguous(),
        *ctx.saved_tensors,
        ctx.tokens,
        row_weights.contiguous(),
        False,
    )
    found = {1: x_grad, 3: _own_picks(group, picks, ctx.weights_width), 5: picks[:, -1]}
    return tuple(found[i] if needs else None for i, needs in enumerate(ctx.needs_input_grad))


def _own_picks(group: "Group", picks: Tensor, width: int | None) -> Tensor:
    """Without the shared expert's. With no tokens, weights may have had any `width`."""
    topk = group.config.topk
    return picks[:, :topk] if width is None or width == topk else picks.new_zeros(0, width)


def _prepare_dispatch_along(ctx: Any, inputs: tuple[Any, ...], output: Parts) -> None:
    ctx.group, x, memory, words, _, as_payload = inputs[:6]
    check_rows(group_named(ctx.group).config, x, as_payload)
    ctx.tokens = x.shape[0]
    _keep_differentiable(ctx, output, *(["rows"] if x.requires_grad else []))
    ctx.save_for_backward(memory, words)


def _dispatch_along_backward(ctx: Any, rows: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    _check_first_order()
    x_grad = operators.combine(
        ctx.group, rows.contiguous(), *ctx.saved_tensors, ctx.tokens, None, None, None, False
    )
    return None, x_grad, *[None] * 6


def _prepare_combine(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.group, results, memory, words, _, row_weights, weights, ids, ctx.weighted = inputs
    check_no_ids(ids)
    ctx.capacity = results.shape[0] if row_weights is None else row_weights.shape[0]
    ctx.save_for_backward(results, memory, words, weights)


def _combine_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    _check_first_order()
    results, memory, words, weights = ctx.saved_tensors
    group = group_named(ctx.group)
    results_grad, row_weights_grad, picks = combine_backward(
        ctx.group, grad.contiguous(), results, memory, words, ctx.capacity, weights, ctx.weighted
    )
    width = None if weights is None else weights.shape[1]
    found = {1: results_grad, 5: row_weights_grad, 6: _own_picks(group, picks, width)}
    return tuple(found[i] if needs else None for i, needs in enumerate(ctx.needs_input_grad))


def _zero_weight_grads(group: "Group", grad: Tensor, capacity: int) -> tuple[Tensor, Tensor]:
    """For the arrivals' weights, and for the picks."""
    picks = group.sizes.picks
    shape = (*(group._form.padded or (capacity,)), *([picks] if group.sizes.by_rank else []))
    shapes = shape, (grad.shape[0], picks)
    by_row, by_pick = (grad.new_zeros(each, dtype=torch.float32) for each in shapes)
    return by_row, by_pick


@operator
def combine_backward(
    group: str,
    grad: Tensor,
    results: Tensor,
    memory: Tensor,
    words: Tensor,
    capacity: int,
    weights: Tensor | None,
    weighted: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of a `combine`'s results, of its `row_weights`, and of its own `weights`.

    Those of padding are 0, whatever the results hold there.
    """
    own, route = group_named(group), Route.of(memory, words)
    arrivals = follow(own, route, grad, len(results))
    by_row, by_pick = _zero_weight_grads(own, grad, capacity)
    if own.sizes.by_rank or not weighted:
        return arrivals.rows, by_row, by_pick

    assert arrivals.weights is not None and arrivals.origins is not None
    shares, has_arrived = arrivals.weights, arrivals.origins[..., 0] >= 0
    dots = (arrivals.rows.float() * results).sum(-1).where(has_arrived, 0)
    if weights is not None:
        by_pick = _to_picks(own, route, dots)
        replaced, is_replaced = _to_rows(own, route, weights, dots.shape)
        shares, dots = replaced.where(is_replaced, shares), dots.where(~is_replaced, 0)
    by_row[: len(dots)] = dots[:capacity]
    return arrivals.rows.mul_(shares[..., None]), by_row, by_pick


@fake_of(combine_backward)
def _(
    group: str, grad: Tensor, results: Tensor, memory: Tensor, words: Tensor, capacity: int, *_: Any
) -> tuple[Tensor, ...]:
    return results.new_empty(results.shape), *_zero_weight_grads(group_named(group), grad, capacity)


def _to_picks(group: "Group", route: Route, numbers: Tensor) -> Tensor:
    """Gives each pick the number of its row."""
    nothing = numbers.new_zeros(*numbers.shape, 1, dtype=group.config.dtype)
    return group._combine_with_weights(route, nothing, numbers, False, None)[1]


def _to_rows(
    group: "Group", route: Route, weights: Tensor, shape: torch.Size
) -> tuple[Tensor, Tensor]:
    """The sum of the weights of the picks that each row serves, and whether it serves any.

    A row does not know its picks. So it sends them a tag, and looks for that in its token's.
    """
    numbers = torch.arange(shape.numel(), dtype=torch.int32, device=group.device).view(shape)
    tags = (numbers * group.ranks + group.rank + _SMALLEST_NORMAL_BITS).view(torch.float32)
    topk = group.config.topk
    both = _to_picks(group, route, tags)[:, :topk], weights.reshape(route.tokens, topk)
    their_tags, their_weights = (follow(group, route, x.contiguous(), shape[0]).rows for x in both)
    is_served = their_tags == tags[..., None]
    return their_weights.where(is_served, 0).sum(-1), is_served.any(-1)


operators.dispatch.register_autograd(_dispatch_backward, setup_context=_prepare_dispatch)
operators.dispatch_along.register_autograd(
    _dispatch_along_backward, setup_context=_prepare_dispatch_along
)
operators.combine.register_autograd(_combine_backward, setup_context=_prepare_combine)
