"""The calls that make a route or follow one."""

import ctypes
from collections.abc import Callable
from ctypes import byref
from typing import Any

import torch
from torch.compiler import is_compiling

from ubep import libubep
from ubep.errors import BadId, BadInput, Broken, Error, LostExpert
from ubep.libubep import library
from ubep.torch import traced
from ubep.torch.arrivals import Arrivals, EncodedRoute
from ubep.torch.arrivals import Route as Route
from ubep.torch.calls import RESULTS_SIZE, TOKENS_SIZE, Calls
from ubep.torch.config import Opaque
from ubep.torch.tensors import Shape, address, as_tensor, check_apart, matrix_shape, spoil
from ubep.torch.traced import needs_grad

_ROUTE_SIZE = ctypes.sizeof(libubep.Route)


class Routing(Calls):
    """These calls need `routes`, take batches of any size, and belong to no round."""

    def dispatch_routed(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor | None = None,
        *,
        scales: torch.Tensor | None = None,
        shared_weights: torch.Tensor | None = None,
        global_scale: torch.Tensor | None = None,
        layer: int = 0,
        out: Arrivals | None = None,
    ) -> tuple[Arrivals, Route]:
        """A dispatch that needs no combine, and whose arrivals have each row's `weights`.

        All ranks give `out`, or none. Without it the output has the exact size, as with `exact`.
        """
        if is_compiling() or needs_grad(x, weights, shared_weights):
            sent = traced.Sent(x, ids, weights, scales, shared_weights, global_scale, layer)
            return traced.dispatch_routed(self, sent, out is None, out)
        tokens = self._encode_tokens(x, ids, weights, scales, shared_weights, global_scale, layer)
        form = self._routed_form
        if out is None:
            out, arrivals = form.fresh(self._exact_capacity(tokens), origins=True)
        else:
            arrivals = form.encode(out)
            check_apart("x", x, out.rows)
        return out, self._dispatch_routed(tokens, out, arrivals)

    def _route_bytes(self, capacity: int, least: Callable[..., Any] = min) -> int:
        listed: int = least(capacity, self.ranks * self.config.max_tokens)
        return self.sizes.route_bytes + listed * self.sizes.route_row_bytes

    def _dispatch_routed(
        self, tokens: libubep.Tokens, out: Arrivals, arrivals: libubep.Arrivals
    ) -> Route:
        form, capacity = self._routed_form, arrivals.capacity
        size_bytes = self._route_bytes(capacity)
        memory = torch.empty(size_bytes, dtype=torch.uint8, device=self.device)
        encoded = EncodedRoute(_ROUTE_SIZE, memory.data_ptr(), size_bytes)
        bad_id = self._deliver(library.ubep_dispatch_routed, out, tokens, arrivals, encoded)
        rows = capacity if self.queues or form.padded else form.rows_used(out)
        encoded.tokens, encoded.capacity, encoded.rows = tokens.tokens, capacity, rows
        words = torch.frombuffer(encoded, dtype=torch.int64)
        route = Route(tokens.tokens, capacity, rows, memory, encoded, words)
        if isinstance(bad_id, BadId):
            bad_id.arrivals, bad_id.route = out, route
            raise bad_id
        return route

    def dispatch_along(
        self,
        route: Route,
        x: torch.Tensor,
        *,
        as_payload: bool = False,
        scales: torch.Tensor | None = None,
        global_scale: torch.Tensor | None = None,
        out: Arrivals | None = None,
    ) -> Arrivals:
        """Sends x[route.tokens, any width], of any dtype, to where the route's tokens went.

        The rows arrive as they are. With `as_payload` they are taken, and quantised, as by
        `dispatch`.
        """
        given = _checked(route), x, as_payload, scales, global_scale, out
        if is_compiling() or needs_grad(x, route._row_weights):
            return traced.dispatch_along(self, *given)
        return self._dispatch_along(*given)

    def _dispatch_along(
        self,
        route: Route,
        x: torch.Tensor,
        as_payload: bool,
        scales: torch.Tensor | None,
        global_scale: torch.Tensor | None,
        out: Arrivals | None,
    ) -> Arrivals:
        form, tokens = self._routed_form, libubep.Tokens(TOKENS_SIZE)
        tokens.tokens = count = route.tokens
        if as_payload:
            self._encode_payload(tokens, count, x, scales, global_scale)
        elif scales is not None or global_scale is not None:
            raise BadInput("scales and global_scale are for rows that are sent `as_payload`")
        else:
            width = matrix_shape("x", x)[1]
            self._check_width("x", width, x.dtype)
            tokens.rows = address("x", x, self.device, x.dtype, (count, width))
            tokens.row_bytes = width * x.dtype.itemsize
            form = form.as_it_is(Opaque(x.dtype, width))
        if out is None:
            out, arrivals = form.fresh(None if form.padded else route.capacity, origins=True)
        else:
            arrivals = form.encode(out)
            check_apart("x", x, out.rows)
            _check_rows("out", arrivals.capacity, route)
        self._deliver(library.ubep_dispatch_along, out, route._struct(), tokens, arrivals)
        return out

    def combine_along(
        self,
        route: Route,
        results: torch.Tensor,
        weights: torch.Tensor | None = None,
        *,
        ids: torch.Tensor | None = None,
        weighted: bool = True,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """As `combine`, any number of times, for results[route.rows, any width].

        If it is not `weighted`, every weight counts as 1.
        """
        if is_compiling() or needs_grad(results, weights, _checked(route)._row_weights):
            return traced.combine_along(self, route, results, weights, ids, weighted, out)
        return self._combine_along(route, results, weights, ids, weighted, None, out)

    def combine_with_weights(
        self,
        route: Route,
        results: torch.Tensor,
        row_weights: torch.Tensor,
        *,
        weighted: bool = True,
        out: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """`combine_along`, and a number that goes back to each pick, such as a weight's gradient.

        `row_weights` are laid out as the arrivals' `weights`, and have no part in the sums. They
        come back as float32 [route.tokens, picks], with 0 for a pick of nothing.
        """
        given = _checked(route), results, row_weights, weighted, out
        if is_compiling():
            return traced.combine_with_weights(self, *given)
        return self._combine_with_weights(*given)

    def _combine_with_weights(
        self,
        route: Route,
        results: torch.Tensor,
        row_weights: torch.Tensor,
        weighted: bool,
        out: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        shape = (route.tokens, self.sizes.picks)
        picks = torch.empty(shape, dtype=torch.float32, device=self.device)
        both = row_weights, picks
        return self._combine_along(route, results, None, None, weighted, both, out), picks

    def _combine_along(
        self,
        route: Route,
        results: torch.Tensor,
        weights: torch.Tensor | None,
        ids: torch.Tensor | None,
        weighted: bool,
        returned: tuple[torch.Tensor, torch.Tensor] | None,
        out: torch.Tensor | None,
    ) -> torch.Tensor:
        """`returned` has the rows' weights, and the place for the picks'."""
        dtype, device = self.config.dtype, self.device
        rows = self._rows_of("results", results, _checked(route))
        hidden = results.shape[-1]
        encoded = libubep.Results(
            RESULTS_SIZE, address("results", results, device, dtype, (*rows, hidden))
        )
        self._check_width("results", hidden, dtype)
        encoded.hidden, encoded.unweighted = hidden, not weighted
        if weights is not None and not weighted:
            raise BadInput("weights are given, but so is weighted=False")
        out, sums = self._encode_sums(route.tokens, hidden, weights, ids, out)
        check_apart("results", results, out)
        if returned:
            shape = self._rows_of("row_weights", returned[0], route)
            shape += (self.sizes.picks,) if self.sizes.by_rank else ()
            encoded.weights = address("row_weights", returned[0], device, torch.float32, shape)
            sums.pick_weights = returned[1].data_ptr()
        try:
            structs = byref(route._struct()), byref(encoded), byref(sums)
            notice = self._run(library.ubep_combine_along, *structs)
        except Broken:
            spoil(out)
            raise
        if isinstance(notice, LostExpert):
            notice.sums, notice.pick_weights = out, returned and returned[1]
            raise notice
        return out

    def _deliver(self, function: Any, out: Arrivals, *structs: ctypes.Structure) -> Error | None:
        try:
            return self._run(function, *map(byref, structs))
        except Broken:
            spoil(None, (out.slot_rows, out.source_rows), (out.origins, out.slots))
            if function is library.ubep_dispatch_along:  # whose caller knows the counts already
                with torch.inference_mode():
                    out.rows.view(torch.uint8).fill_(0xFF)
            raise

    def _rows_of(self, name: str, tensor: torch.Tensor, route: Route) -> Shape:
        """The first dimensions that it must have."""
        if not as_tensor(name, tensor).dim():
            raise BadInput(f"{name} has no dimensions, and must have a row for each that arrived")
        if self._form.padded:
            return self._form.padded
        _check_rows(name, len(tensor), route)
        return (len(tensor),)

    def _check_width(self, name: str, width: int, dtype: torch.dtype) -> None:
        """To the library, a width of 0 is the group's own."""
        most = 2 * max(self.config.hidden, self._sum_hidden) // dtype.itemsize
        if not 0 < width <= most:
            raise BadInput(
                f"{name} has rows of {width}, but this group's routes take 1 to {most} of {dtype}"
            )


def _checked(route: Route) -> Route:
    """Whether it is this group's, and not stale, is for the library to say."""
    if not isinstance(route, Route):
        raise BadInput(f"the route is {type(route).__name__}, and must be from dispatch_routed")
    return route


def _check_rows(name: str, rows: int, route: Route) -> None:
    if rows < route.rows:
        raise BadInput(f"{name} has {rows} rows, but the route needs {route.rows}")
