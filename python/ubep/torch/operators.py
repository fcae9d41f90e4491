"""The operators in `torch.ops.ubep`, through which autograd and the compiler see a group's calls.

Each takes its group by name. All have an ordered effect, so that the compiler neither drops, merges
nor reorders one, whatever becomes of its outputs on this rank.

A route is two tensors here, `memory` and `words`. The library names each route differently, so it
comes from an operator of its own, and the others' outputs depend on their inputs alone.
"""

import hashlib
import itertools
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor
from torch._higher_order_ops.effects import _EffectType, _register_effectful_op
from torch._library.custom_ops import CustomOpDef

from ubep import libubep
from ubep.build import VERSION
from ubep.errors import BadInput, LostExpert, Timeout
from ubep.torch.arrivals import PARTS, Arrivals, Form, Route, blank
from ubep.torch.config import Opaque

if TYPE_CHECKING:
    from ubep.torch.group import Group

Parts = tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]
"""The fields of `Arrivals` in the order of `PARTS`, with an empty tensor for None."""

_groups: "weakref.WeakValueDictionary[str, Group]" = weakref.WeakValueDictionary()
_numbers = itertools.count()


def enrol(group: Any) -> str:
    """A group's name. Compiled graphs are cached by it, so it tells all that decides a shape."""
    shape = repr((VERSION, group.config, group.ranks, group.sizes)).encode()
    name = f"{next(_numbers)}-{hashlib.sha256(shape).hexdigest()[:16]}"
    _groups[name] = group
    return name


def group_named(name: str) -> "Group":
    if (group := _groups.get(name)) is None:
        raise BadInput(f"no group has the name {name!r}: keep a group until its backward pass")
    return group


def operator(function: Callable[..., Any]) -> CustomOpDef:
    # A replay would not run the Python that keeps track of rounds and routes.
    made = torch.library.custom_op(
        f"ubep::{function.__name__}", function, mutates_args=(), tags=[torch.Tag.cudagraph_unsafe]
    )
    _register_effectful_op(made._opoverload, _EffectType.ORDERED)
    return made


def fake_of(made: CustomOpDef) -> Callable[[Callable[..., Any]], object]:
    """Marks the function that gives an operator's outputs with no values."""
    return made.register_fake


def _parts(arrivals: Arrivals) -> Parts:
    parts = (getattr(arrivals, name) for name in PARTS)
    filled = (arrivals.slot_rows.new_empty(0) if part is None else part for part in parts)
    return cast(Parts, tuple(filled))


def _fake_parts(group: "Group", form: Form, capacity: Any) -> Parts:
    return _parts(form.empty(group.sizes.max_rows if capacity is None or form.padded else capacity))


def _fake_dispatch(group: "Group", form: Form, given: tuple[Any, ...]) -> Parts:
    """PyTorch leaves out the last arguments if they are their defaults."""
    capacity, exact = given[7] if len(given) > 7 else None, len(given) > 8 and given[8]
    if exact and not form.padded:
        capacity = torch.library.get_ctx().new_dynamic_size()
    return _fake_parts(group, form, capacity)


def _output(form: Form, capacity: int | None, blanks: bool) -> tuple[Arrivals, libubep.Arrivals]:
    out, encoded = form.fresh(None if form.padded else capacity, origins=True)
    if blanks:
        blank(out)
    return out, encoded


# ---- a round, which has no gradient ----


@operator
def begin_round(
    group: str,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None = None,
    scales: Tensor | None = None,
    shared_weights: Tensor | None = None,
    global_scale: Tensor | None = None,
    layer: int = 0,
    capacity: int | None = None,
    exact: bool = False,
    blanks: bool = True,
) -> Parts:
    """`Group.dispatch`. With `blanks`, the padding is 0, and -1 in `origins` and `slots`."""
    own = group_named(group)
    tokens = own._encode_tokens(x, ids, weights, scales, shared_weights, global_scale, layer)
    capacity = own._exact_capacity(tokens) if exact else capacity
    return _parts(own._dispatch(tokens, *_output(own._form, capacity, blanks)))


@fake_of(begin_round)
def _(group: str, *given: Any) -> Any:
    own = group_named(group)
    return _fake_dispatch(own, own._form, given)


@operator
def end_round(
    group: str, results: Tensor, tokens: int, weights: Tensor | None, ids: Tensor | None
) -> Tensor:
    """`Group.combine`, of a round to which this rank gave so many `tokens`."""
    own = group_named(group)
    out = torch.empty(tokens, own._sum_hidden, dtype=own.config.dtype, device=own.device)
    return own._combine(results, weights, ids, out)


@fake_of(end_round)
def _(group: str, results: Tensor, tokens: int, *_: Any) -> Tensor:
    return results.new_empty(tokens, group_named(group)._sum_hidden)


# ---- routes ----


@operator
def count_rows(group: str, ids: Tensor, layer: int) -> tuple[Tensor, Tensor, Tensor]:
    """`Group.count_rows`."""
    rows, slot_rows, source_rows = group_named(group)._count_rows(ids, layer)
    return rows, slot_rows, source_rows


@fake_of(count_rows)
def _(group: str, ids: Tensor, layer: int) -> tuple[Tensor, ...]:
    own = group_named(group)
    shapes = ((), (own.sizes.slots_per_rank,), (own.ranks,))
    return tuple(ids.new_empty(shape, dtype=torch.int32) for shape in shapes)


@operator
def dispatch(
    group: str,
    x: Tensor,
    ids: Tensor,
    weights: Tensor | None = None,
    scales: Tensor | None = None,
    shared_weights: Tensor | None = None,
    global_scale: Tensor | None = None,
    layer: int = 0,
    capacity: int | None = None,
    exact: bool = False,
) -> Parts:
    """`Group.dispatch_routed`, with blank padding. `last_route` then gives the route."""
    own = group_named(group)
    tokens = own._encode_tokens(x, ids, weights, scales, shared_weights, global_scale, layer)
    try:
        capacity = own._exact_capacity(tokens) if exact else capacity
        out, encoded = _output(own._routed_form, capacity, own._has_gaps or not exact)
        own._last_route = own._dispatch_routed(tokens, out, encoded)
    except Timeout as error:
        hint = "if one rank's dispatch needs a gradient, each rank's x or weights must require grad"
        raise Timeout(f"{error} ({hint})") from None
    return _parts(out)


@fake_of(dispatch)
def _(group: str, *given: Any) -> Any:
    own = group_named(group)
    return _fake_dispatch(own, own._routed_form, given)


@operator
def last_route(group: str, origins: Tensor) -> tuple[Tensor, Tensor]:
    """The `memory` and `words` of the last `dispatch`, which gave these `origins`."""
    route = group_named(group)._last_route
    if route is None or route.capacity != origins.shape[:-1].numel():
        raise BadInput("the origins are not those of this group's last torch.ops.ubep.dispatch")
    return route._memory.clone(), route._words.clone()


@fake_of(last_route)
def _(group: str, origins: Tensor) -> tuple[Tensor, Tensor]:
    size_bytes = group_named(group)._route_bytes(origins.numel() // 2, torch.sym_min)
    words = torch.empty(Route.WORDS, dtype=torch.int64, device="cpu")
    return origins.new_empty(size_bytes, dtype=torch.uint8), words


def _form_along(group: "Group", x: Tensor, as_payload: bool) -> Form:
    form = group._routed_form
    return form if as_payload else form.as_it_is(Opaque(x.dtype, x.shape[-1]))


def follow(
    group: "Group",
    route: Route,
    x: Tensor,
    capacity: int,
    as_payload: bool = False,
    scales: Tensor | None = None,
    global_scale: Tensor | None = None,
) -> Arrivals:
    """Sends rows along a route, to an output with blank padding."""
    has_padding = group._has_gaps or group.queues or capacity != route.rows
    out = _output(_form_along(group, x, as_payload), capacity, has_padding)[0]
    return group._dispatch_along(route, x, as_payload, scales, global_scale, out)


@operator
def dispatch_along(
    group: str,
    x: Tensor,
    memory: Tensor,
    words: Tensor,
    capacity: int,
    as_payload: bool,
    scales: Tensor | None,
    global_scale: Tensor | None,
) -> Parts:
    """`Group.dispatch_along`, with blank padding."""
    own, route = group_named(group), Route.of(memory, words)
    out = follow(own, route, x, capacity, as_payload, scales, global_scale)
    return _parts(out)


@fake_of(dispatch_along)
def _(
    group: str, x: Tensor, memory: Tensor, words: Tensor, capacity: int, as_payload: bool, *_: Any
) -> Any:
    own = group_named(group)
    return _fake_parts(own, _form_along(own, x, as_payload), capacity)


def _empty_sums(results: Tensor, tokens: int) -> Tensor:
    return results.new_empty(tokens, results.shape[-1])


@operator
def combine(
    group: str,
    results: Tensor,
    memory: Tensor,
    words: Tensor,
    tokens: int,
    row_weights: Tensor | None,
    weights: Tensor | None,
    ids: Tensor | None,
    weighted: bool,
) -> Tensor:
    """`Group.combine_along`.

    `row_weights` are the `weights` that the route's `dispatch` gave. The route has their values, so
    they are here only to be given their gradient.
    """
    own, route, out = group_named(group), Route.of(memory, words), _empty_sums(results, tokens)
    try:
        return own._combine_along(route, results, weights, ids, weighted, None, out)
    except LostExpert:
        # The combine was made, but a graph that raises does not get to note that.
        if own._route_due is not None and own._route_due._memory.is_set_to(memory):
            own._route_due = None
        raise


@fake_of(combine)
def _(group: str, results: Tensor, memory: Tensor, words: Tensor, tokens: int, *_: Any) -> Tensor:
    return _empty_sums(results, tokens)


@operator
def combine_with_weights(
    group: str,
    results: Tensor,
    memory: Tensor,
    words: Tensor,
    tokens: int,
    row_weights: Tensor,
    weighted: bool,
) -> tuple[Tensor, Tensor]:
    """`Group.combine_with_weights`."""
    route, out = Route.of(memory, words), _empty_sums(results, tokens)
    return group_named(group)._combine_with_weights(route, results, row_weights, weighted, out)


@fake_of(combine_with_weights)
def _(
    group: str, results: Tensor, memory: Tensor, words: Tensor, tokens: int, *_: Any
) -> tuple[Tensor, Tensor]:
    picks = results.new_empty(tokens, group_named(group).sizes.picks, dtype=torch.float32)
    return _empty_sums(results, tokens), picks
