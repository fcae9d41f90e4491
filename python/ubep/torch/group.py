"""The calls of a round."""

import ctypes
from collections import deque
from ctypes import byref
from dataclasses import dataclass
from typing import NoReturn

import torch
import torch.distributed as dist
from torch.compiler import is_compiling

from ubep import libubep
from ubep.errors import BadId, BadInput, Broken, LostExpert
from ubep.libubep import library
from ubep.torch import traced
from ubep.torch.arrivals import Arrivals, Route
from ubep.torch.calls import RESULTS_SIZE
from ubep.torch.config import Config
from ubep.torch.peers import Peers, Seat
from ubep.torch.routes import Routing
from ubep.torch.tensors import address, check_apart, matrix_shape, spoil
from ubep.torch.traced import needs_grad


@dataclass(slots=True)
class _Round:
    """What the later calls of a round are checked against."""

    tokens: int
    is_captured: bool
    rows: int = 0  # that the results must have


class Group(Routing):
    """One rank's membership of a group. All ranks of the process group make theirs together.

    Every rank makes the same calls in the same order, with or without tokens. On a GPU they are
    queued on the current stream. A tensor is not needed after the call that took it.

    With a `Seat` in place of the process group it waits for nobody, and `connect` must follow.
    """

    def __init__(
        self,
        config: Config,
        process_group: dist.ProcessGroup | Peers | Seat | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(config, process_group, device)
        self._form.recycle_rows(not self.queues)
        # The rounds that are due for each of the last three steps, oldest first.
        self._sent: deque[_Round] = deque()
        self._received: deque[_Round] = deque()
        self._returned: deque[_Round] = deque()
        # Each one's tokens in `_received`, in a form that the compiler can follow.
        self._tokens_due: tuple[int, ...] = ()
        # Of a dispatch with a gradient that awaits its combine.
        self._route_due: Route | None = None
        self._views: dict[int, torch.Tensor] = {}

    def new_arrivals(
        self, capacity: int | None = None, *, origins: bool = True, routed: bool = False
    ) -> Arrivals:
        """An output for `out=`, with room for so many rows; by default, for any dispatch.

        A `routed` one is for a call with a route, and has `weights` in the layout by slot too.
        """
        return (self._routed_form if routed else self._form).fresh(capacity, origins)[0]

    def dispatch(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor | None = None,
        *,
        scales: torch.Tensor | None = None,
        shared_weights: torch.Tensor | None = None,
        global_scale: torch.Tensor | None = None,
        layer: int = 0,
        exact: bool = False,
        out: Arrivals | None = None,
    ) -> Arrivals:
        """Sends x[tokens, hidden] to the experts ids[tokens, topk], and takes this rank's rows.

        With `exact`, which all ranks give or none, it counts them first, and the output has room
        for no more. That needs `routes`, and on a GPU it waits for the stream.
        """
        if is_compiling() or self._route_due or needs_grad(x, weights, shared_weights):
            sent = traced.Sent(x, ids, weights, scales, shared_weights, global_scale, layer)
            return traced.dispatch(self, sent, exact, out)
        tokens = self._encode_tokens(x, ids, weights, scales, shared_weights, global_scale, layer)
        if out is None:
            capacity = self._exact_capacity(tokens) if exact else None
            return self._dispatch(tokens, *self._form.fresh(capacity, origins=True))
        if exact:
            raise BadInput("give `exact` or `out`, not both")
        arrivals = self._form.encode(out)
        check_apart("x", x, out.rows)
        return self._dispatch(tokens, out, arrivals)

    def dispatch_send(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor | None = None,
        *,
        scales: torch.Tensor | None = None,
        shared_weights: torch.Tensor | None = None,
        global_scale: torch.Tensor | None = None,
        layer: int = 0,
    ) -> None:
        """A round has halves only if no rank has more tokens than `sizes.window_tokens`."""
        self._dispatch_send(
            self._encode_tokens(x, ids, weights, scales, shared_weights, global_scale, layer)
        )

    def dispatch_receive(self, *, out: Arrivals | None = None) -> Arrivals:
        if out is None:
            return self._dispatch_receive(*self._form.fresh(None, origins=True))
        return self._dispatch_receive(out, self._form.encode(out))

    def combine(
        self,
        results: torch.Tensor,
        weights: torch.Tensor | None = None,
        *,
        ids: torch.Tensor | None = None,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Returns a result for each row that arrived, and gives each token's weighted sum.

        `weights` replace those of the dispatch, in a group with `dedup=False`. `ids` then say whose
        they are, and a pick that they leave out is skipped.
        """
        if is_compiling() or self._route_due or needs_grad(results, weights):
            return traced.combine(self, results, weights, ids, out)
        return self._combine(results, weights, ids, out)

    def _combine(
        self,
        results: torch.Tensor,
        weights: torch.Tensor | None,
        ids: torch.Tensor | None,
        out: torch.Tensor | None,
    ) -> torch.Tensor:
        try:
            encoded = self._encode_results(results)
            due = self._received[0] if self._received else self._refuse_order()
            out, sums = self._encode_sums(due.tokens, self._sum_hidden, weights, ids, out)
            check_apart("results", results, out)
            notice = self._run(library.ubep_combine, byref(encoded), byref(sums))
        except Broken:
            spoil(out)
            raise
        self._take_received()
        if isinstance(notice, LostExpert):
            notice.sums = out
            raise notice
        return out

    def drop_dispatch(self) -> None:
        """Gives up a dispatch with a gradient, if one awaits its combine. All ranks do so."""
        self._route_due = None

    def combine_send(self, results: torch.Tensor) -> None:
        if self._route_due:
            raise BadInput("a dispatch that needs a gradient takes a whole combine")
        self._run(library.ubep_combine_send, byref(self._encode_results(results)))
        self._returned.append(self._take_received())

    def combine_receive(
        self,
        weights: torch.Tensor | None = None,
        *,
        ids: torch.Tensor | None = None,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        try:
            due = self._returned[0] if self._returned else self._refuse_order()
            out, sums = self._encode_sums(due.tokens, self._sum_hidden, weights, ids, out)
            notice = self._run(library.ubep_combine_receive, byref(sums))
        except Broken:
            spoil(out)
            raise
        self._returned.popleft()
        if isinstance(notice, LostExpert):
            notice.sums = out
            raise notice
        return out

    def result_buffer(self) -> torch.Tensor:
        """With `result_rows`: where the experts write for the round that is combined next."""
        pointer, config = ctypes.c_void_p(), self.config
        self._open().call(library.ubep_result_buffer, byref(pointer))
        size_bytes = self._result_rows() * self._sum_hidden * config.dtype.itemsize
        rows = self._view(pointer, size_bytes).view(config.dtype)
        return rows.view(*(self._form.padded or (-1,)), self._sum_hidden)

    def row_buffer(self) -> torch.Tensor:
        """With `rows_in_window`: [ranks, max_tokens, hidden], until the round's combine."""
        pointer, stride, payload = ctypes.c_void_p(), ctypes.c_uint64(), self._form.payload
        self._open().call(library.ubep_row_buffer, byref(pointer), byref(stride))
        cells = self._view(pointer, self.config.max_tokens * self.ranks * stride.value)
        rows = cells.view(payload.dtype).view(self.config.max_tokens, self.ranks, -1)
        return rows[:, :, : payload.width].transpose(0, 1)

    def wait(self) -> None:
        """Waits for a GPU's queued calls, and raises what they ran into."""
        try:
            self._open().call(library.ubep_wait)
        finally:
            # The library has forgotten what a failed capture left half done.
            for rounds in (self._sent, self._received, self._returned):
                while rounds and rounds[-1].is_captured and not self._place.is_capturing():
                    rounds.pop()
            self._tokens_due = self._tokens_due[: len(self._received)]

    def close(self, *, with_peers: bool = True) -> None:
        try:
            super().close(with_peers=with_peers)
        finally:
            self._views.clear()
            self._route_due = self._last_route = None
            self._form.recycle_rows(False)

    def _forget_rounds(self) -> None:
        for rounds in (self._sent, self._received, self._returned):
            rounds.clear()
        self._tokens_due, self._route_due, self._has_failed = (), None, False

    def _view(self, pointer: ctypes.c_void_p, size_bytes: int) -> torch.Tensor:
        start = pointer.value or 0
        if start not in self._views:
            self._views[start] = self._place.view(self._open(), start, size_bytes)
        return self._views[start]

    def _result_rows(self) -> int:
        asked, most = self.config.result_rows, self.sizes.max_rows
        return asked if 0 < asked < most else most

    def _dispatch(
        self, tokens: libubep.Tokens, out: Arrivals, encoded: libubep.Arrivals
    ) -> Arrivals:
        try:
            bad_id = self._run(library.ubep_dispatch, byref(tokens), byref(encoded))
        except Broken:
            spoil(None, (out.slot_rows, out.source_rows), (out.origins, out.slots))
            raise
        self._sent.append(_Round(tokens.tokens, self._place.is_capturing()))
        self._note_received(out, encoded)
        if isinstance(bad_id, BadId):
            bad_id.arrivals = out
            raise bad_id
        return out

    def _dispatch_send(self, tokens: libubep.Tokens) -> None:
        bad_id = self._run(library.ubep_dispatch_send, byref(tokens))
        self._sent.append(_Round(tokens.tokens, self._place.is_capturing()))
        if bad_id:
            raise bad_id

    def _dispatch_receive(self, out: Arrivals, encoded: libubep.Arrivals) -> Arrivals:
        try:
            self._run(library.ubep_dispatch_receive, byref(encoded))
        except Broken:
            spoil(None, (out.slot_rows, out.source_rows), (out.origins, out.slots))
            raise
        self._note_received(out, encoded)
        return out

    def _note_received(self, out: Arrivals, encoded: libubep.Arrivals) -> None:
        due = self._sent.popleft()
        due.rows = min(encoded.capacity, self._result_rows())
        if not self._place.queues and not self._form.padded:
            due.rows = min(due.rows, self._form.rows_used(out))
        self._add_received(due)

    def _add_received(self, due: _Round) -> None:
        self._received.append(due)
        self._tokens_due += (due.tokens,)

    def _take_received(self) -> _Round:
        self._tokens_due = self._tokens_due[1:]
        return self._received.popleft()

    def _encode_results(self, results: torch.Tensor) -> libubep.Results:
        config = self.config
        rows = self._form.padded or (matrix_shape("results", results)[0],)
        pointer = address("results", results, self.device, config.dtype, (*rows, self._sum_hidden))
        if self._received and not self._form.padded and rows[0] < self._received[0].rows:
            cause = "the arrivals have room for" if self._place.queues else "the arrivals take up"
            raise BadInput(f"results has {rows[0]} rows, but {cause} {self._received[0].rows}")
        return libubep.Results(RESULTS_SIZE, pointer)

    def _refuse_order(self) -> NoReturn:
        self.poll()  # which says so if the group is closed or broken
        raise BadInput(
            "no round is due for this call: the order is dispatch (or its send and its "
            "receive), and then combine (or its send and its receive)"
        )
