"""A group's calls as operators, for when autograd or the compiler is to see them.

The compiler reads this code, so it touches no pointer. What a call sends depends on whether it
needs a gradient, and not on whether it is compiled: one rank alone may fall back to eager mode.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_compiling

from ubep.errors import BadInput
from ubep.torch import gradients, operators
from ubep.torch.arrivals import PARTS, Arrivals, Route
from ubep.torch.tensors import as_tensor, matrix_shape

if TYPE_CHECKING:
    from ubep.torch.group import Group
    from ubep.torch.routes import Routing


class Sent(NamedTuple):
    """A dispatch's arguments, in the operators' order."""

    x: Tensor
    ids: Tensor
    weights: Tensor | None
    scales: Tensor | None
    shared_weights: Tensor | None
    global_scale: Tensor | None
    layer: int


def needs_grad(first: object, second: object = None, third: object = None) -> bool:
    return torch.is_grad_enabled() and (
        getattr(first, "requires_grad", False)
        or getattr(second, "requires_grad", False)
        or getattr(third, "requires_grad", False)
    )


def _check_gradient(group: "Routing", out: object) -> None:
    if not group.sizes.route_bytes:
        raise BadInput(
            "a tensor requires grad, and a backward pass needs a group with Config(routes=True); "
            "or use torch.no_grad()"
        )
    if out is not None:
        raise BadInput("a tensor requires grad, and a call with `out` has no gradient")


def _arrivals(parts: tuple[Tensor, ...], out: Arrivals | None) -> Arrivals:
    """An absent part comes as int32 [0]."""
    rows, scales, slot_rows, source_rows, origins, slots, weights = parts
    made = Arrivals(
        rows,
        slot_rows,
        source_rows,
        origins,
        scales if scales.dim() > 1 else None,
        slots if slots.dim() > 1 else None,
        weights if weights.is_floating_point() else None,
    )
    if out is None:
        return made
    for name in PARTS:
        if getattr(out, name) is not None and getattr(made, name) is not None:
            _into(getattr(out, name), getattr(made, name), "out." + name)
    return out


def _into(out: Tensor | None, made: Tensor, name: str = "out") -> Tensor:
    if out is None:
        return made
    if out.dtype != made.dtype or out.shape != made.shape:
        raise BadInput(f"{name} must have dtype {made.dtype} and shape {list(made.shape)}")
    return out.copy_(made)


def _sizing(group: "Routing", sent: Sent, exact: bool, out: Arrivals | None) -> tuple[Any, bool]:
    """A dispatch's `capacity` and `exact`."""
    if not (exact and is_compiling()) or group._form.padded:
        return None if out is None else out.rows.shape[0], exact
    # Inductor loses track of a size that an operator with an effect finds for itself.
    rows = operators.count_rows(group.name, sent.ids, sent.layer)[0].item()
    torch._check(rows >= 0)
    return rows, False


def dispatch_routed(
    group: "Routing", sent: Sent, exact: bool, out: Arrivals | None
) -> tuple[Arrivals, Route]:
    tokens = matrix_shape("x", sent.x)[0]
    as_tensor("ids", sent.ids)
    if needs_grad(sent.x, sent.weights, sent.shared_weights):
        _check_gradient(group, out)
        gradients.check_rows(group.config, sent.x, as_payload=True)
    parts = operators.dispatch(group.name, *sent, *_sizing(group, sent, exact, out))
    origins, row_weights = parts[4], parts[6]
    memory, words = operators.last_route(group.name, origins)
    capacity = origins.numel() // 2
    rows = capacity if is_compiling() else Route.of(memory, words).rows
    return _arrivals(parts, out), Route(tokens, capacity, rows, memory, None, words, row_weights)


def _assign(group: "Group", name: str, due: object) -> None:
    """The compiler allows no change to an outside object within a checkpoint, since it would not
    repeat it in the backward pass. But a combine undoes its dispatch's."""

    def assign() -> None:
        setattr(group, name, due)

    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(assign)
    else:
        assign()


def dispatch(group: "Group", sent: Sent, exact: bool, out: Arrivals | None) -> Arrivals:
    """With a gradient it makes a route, and the library has no round for it."""
    if exact and out is not None:
        raise BadInput("give `exact` or `out`, not both")
    # Of two, a combine could not tell which is meant, if one had been lost to an exception.
    if group._route_due is not None:
        raise BadInput(
            "a dispatch with a gradient awaits its combine: call drop_dispatch() if its step "
            "failed, or use dispatch_routed and combine_along to have several in flight"
        )
    tokens = group._tokens_due
    if not needs_grad(sent.x, sent.weights, sent.shared_weights):
        count = matrix_shape("x", sent.x)[0]
        sizing = _sizing(group, sent, exact, out)
        parts = operators.begin_round(group.name, *sent, *sizing, False)
        _assign(group, "_tokens_due", (*tokens, count))
        return _arrivals(parts, out)
    if tokens or group._sent:
        raise BadInput("a round with no gradient is in flight: combine it first")
    arrivals, route = dispatch_routed(group, sent, exact, out)
    _assign(group, "_route_due", route)
    return arrivals


def combine(
    group: "Group", results: Tensor, weights: Tensor | None, ids: Tensor | None, out: Tensor | None
) -> Tensor:
    route, tokens = group._route_due, group._tokens_due
    if route is not None:
        # Before the call, as a checkpoint that runs it again stops there with an exception.
        _assign(group, "_route_due", None)
        try:
            return combine_along(group, route, results, weights, ids, True, out)
        except BadInput:
            _assign(group, "_route_due", route)
            raise
    if not tokens:
        group._refuse_order()
    if needs_grad(results, weights):
        _refuse_late_gradient(group)
    sums = operators.end_round(group.name, results, tokens[0], weights, ids)
    # Copies, or the compiler would fetch them from the group again once the graph has changed it.
    _assign(group, "_tokens_due", tuple(count + 0 for count in tokens[1:]))
    return _into(out, sums)


def _refuse_late_gradient(group: "Routing") -> None:
    _check_gradient(group, None)
    raise BadInput(
        "the combine needs a gradient, but nothing in its dispatch did, so that is not ready for a "
        "backward pass: give the dispatch x.requires_grad_(), or weights that require grad"
    )


def combine_along(
    group: "Routing",
    route: Route,
    results: Tensor,
    weights: Tensor | None,
    ids: Tensor | None,
    weighted: bool,
    out: Tensor | None,
) -> Tensor:
    as_tensor("results", results)
    if needs_grad(results, weights, route._row_weights):
        _check_gradient(group, out)
        gradients.check_no_ids(ids)
        if group._has_gaps and route._row_weights is None:
            _refuse_late_gradient(group)
    along = route._memory, route._words, route.tokens, route._row_weights
    return _into(out, operators.combine(group.name, results, *along, weights, ids, weighted))


def dispatch_along(
    group: "Routing",
    route: Route,
    x: Tensor,
    as_payload: bool,
    scales: Tensor | None,
    global_scale: Tensor | None,
    out: Arrivals | None,
) -> Arrivals:
    matrix_shape("x", x)
    if needs_grad(x):
        _check_gradient(group, out)
        gradients.check_rows(group.config, x, as_payload)
    along = route._memory, route._words, route.capacity if out is None else out.rows.shape[0]
    parts = operators.dispatch_along(group.name, x, *along, as_payload, scales, global_scale)
    arrivals = _arrivals(parts, out)
    if out is None and route._row_weights is not None:
        arrivals.weights = route._row_weights  # the same numbers, with their gradient
    return arrivals


def combine_with_weights(
    group: "Routing",
    route: Route,
    results: Tensor,
    row_weights: Tensor,
    weighted: bool,
    out: Tensor | None,
) -> tuple[Tensor, Tensor]:
    if needs_grad(results, row_weights):
        raise BadInput("a tensor requires grad, and combine_with_weights has no gradient")
    along = route._memory, route._words, route.tokens
    sums, picks = operators.combine_with_weights(group.name, results, *along, row_weights, weighted)
    return _into(out, sums), picks
