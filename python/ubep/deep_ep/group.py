"""A group under DeepEP's calls. It checks each of the caller's tensors once, by DeepEP's name."""

import contextlib
import ctypes
from collections.abc import Callable
from ctypes import byref

import torch

from ubep import libubep
from ubep.errors import BadId, Broken
from ubep.libubep import library
from ubep.torch import Arrivals, Group, Route
from ubep.torch.calls import RESULTS_SIZE, SUMS_SIZE, TOKENS_SIZE
from ubep.torch.tensors import address, check_apart, ids_address, matrix_shape, point_at_ids, spoil

Receive = Callable[[], object]

_COUNTS_SIZE = ctypes.sizeof(libubep.Counts)


class EngineGroup(Group):
    """With `defers`, a call only sends, and gives the function that receives.

    A padded call's slots may hold fewer rows than the group's, and its tokens have fewer picks.
    """

    was_captured = False

    def dispatch_flat(
        self,
        x: torch.Tensor,
        scales: torch.Tensor | None,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor | None,
        capacity: int,
    ) -> Arrivals:
        """The tensors of this call and the next three have been checked."""
        tokens = _tokens(x, scales, topk_idx, topk_weights)
        out = self._dispatch(tokens, *self._form.fresh(capacity, False))
        self.was_captured |= self._received[-1].is_captured
        return out

    def dispatch_with_route(
        self,
        x: torch.Tensor,
        scales: torch.Tensor | None,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor | None,
        capacity: int,
        zeroes_padding: bool,
    ) -> tuple[Arrivals, Route]:
        if self.queues:
            self.poll()
            self.was_captured |= self.is_capturing()
        out, arrivals = self._routed_form.fresh(capacity, not self.config.dedup)
        for tensor in (out.rows, out.scales, out.weights) if zeroes_padding else ():
            if tensor is not None:
                tensor.view(torch.uint8).zero_()
        return out, self._dispatch_routed(_tokens(x, scales, topk_idx, topk_weights), out, arrivals)

    def combine_flat(self, x: torch.Tensor, count: int, route: Route | None = None) -> torch.Tensor:
        """Plain sums, along the route or else of the oldest round."""
        width = x.shape[-1]
        out = torch.empty(count, width, dtype=x.dtype, device=self.device)
        results = libubep.Results(RESULTS_SIZE, x.data_ptr())
        structs = byref(results), byref(libubep.Sums(SUMS_SIZE, out.data_ptr()))
        if route:
            results.hidden, results.unweighted = width, True
            self._run(library.ubep_combine_along, byref(route._struct()), *structs)
        else:
            self._run(library.ubep_combine, *structs)
            self._take_received()
        return out

    def count_flat(self, topk_idx: torch.Tensor) -> list[int]:
        """Each slot's rows, and then the capacity. A bad id is left for the dispatch to report."""
        counts = torch.empty(self.sizes.slots_per_rank + 1, dtype=torch.int32, device=self.device)
        start = counts.data_ptr()
        encoded = libubep.Counts(_COUNTS_SIZE, start + counts.nbytes - counts.itemsize, start)
        tokens = _tokens(topk_idx, None, topk_idx, None)
        self._run(library.ubep_count_rows, byref(tokens), byref(encoded))
        if self.queues:
            with contextlib.suppress(BadId):
                self.wait()
        return counts.tolist()

    def dispatch_padded(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        global_scale: torch.Tensor | None,
        count: int,
        slot_capacity: int,
        defers: bool,
    ) -> tuple[Arrivals, Receive | None]:
        """`topk_idx` has two dimensions, and `global_scale` has been checked."""
        config, device = self.config, self.device
        rows = address("x", x, device, self._input.dtype, (count, self._input.width))
        tokens, picks = libubep.Tokens(TOKENS_SIZE, rows), (count, config.topk)
        tokens.tokens = count
        if topk_idx.shape != picks:
            topk_idx = self._widened_ids(topk_idx, count)
        point_at_ids(tokens, "topk_idx", topk_idx, device, picks)
        if global_scale is not None:
            tokens.global_scale = global_scale.data_ptr()
        out, arrivals = self._form.fresh(None, True, slot_capacity)
        if not defers:
            self._dispatch(tokens, out, arrivals)
            self.was_captured |= self._received[-1].is_captured
            return out, None
        self._dispatch_send(tokens)
        self.was_captured |= self._sent[-1].is_captured
        return out, lambda: self._dispatch_receive(out, arrivals)

    def combine_padded(
        self,
        x: torch.Tensor,
        topk_idx: torch.Tensor,
        topk_weights: torch.Tensor,
        out: torch.Tensor | None,
        count: int,
        slot_capacity: int,
        defers: bool,
    ) -> tuple[torch.Tensor, Receive | None]:
        """All is checked before the send, which cannot be taken back."""
        config, device, picks = self.config, self.device, (count, self.config.topk)
        shape = (self.sizes.slots_per_rank, slot_capacity, config.hidden)
        results = libubep.Results(RESULTS_SIZE, address("x", x, device, config.dtype, shape))
        if getattr(topk_idx, "shape", None) != picks:
            given = matrix_shape("topk_idx", topk_idx)
            topk_idx = self._widened_ids(topk_idx, count)
            address("topk_weights", topk_weights, device, torch.float32, given)
            topk_weights = _widened(topk_weights, config.topk, 0)
        weights = address("topk_weights", topk_weights, device, torch.float32, picks)
        if out is None:
            out = torch.empty(count, config.hidden, dtype=config.dtype, device=device)
        else:
            address("out", out, device, config.dtype, (count, config.hidden))
            if not defers:
                check_apart("x", x, out)
        sums = libubep.Sums(SUMS_SIZE, out.data_ptr(), weights)
        point_at_ids(sums, "topk_idx", topk_idx, device, picks)
        if not defers:
            self._run(library.ubep_combine, byref(results), byref(sums))
            self._take_received()
            return out, None
        self._run(library.ubep_combine_send, byref(results))
        self._returned.append(self._take_received())
        return out, lambda: self._finish_combine(sums, out, topk_idx, topk_weights)

    def _finish_combine(self, sums: libubep.Sums, out: torch.Tensor, *_kept: torch.Tensor) -> None:
        """`_kept` is what else `sums` points at, which the caller may have dropped by now."""
        try:
            self._run(library.ubep_combine_receive, byref(sums))
        except Broken:
            spoil(out)
            raise
        self._returned.popleft()

    def _note_received(self, out: Arrivals, encoded: libubep.Arrivals) -> None:
        """Its callers check the results against the whole output, and save reading the counts."""
        self._add_received(self._sent.popleft())

    def end_round(self, rows: int) -> None:
        """Combines the oldest round, whose output had so many rows, in all or in each slot.

        The results are NaN, in case a peer does want its sums.
        """
        config = self.config
        shape = (self.sizes.slots_per_rank, rows) if config.slot_capacity else (rows,)
        results = torch.empty(*shape, self._sum_hidden, dtype=config.dtype, device=self.device)
        self.combine_flat(results.fill_(torch.nan), self._received[0].tokens)

    def _widened_ids(self, topk_idx: torch.Tensor, count: int) -> torch.Tensor:
        width, topk = topk_idx.shape[1], self.config.topk
        ids_address(
            "topk_idx", topk_idx, self.device, (count, min(width, topk) if count else width)
        )
        return _widened(topk_idx, topk, -1)


def _tokens(
    x: torch.Tensor, scales: torch.Tensor | None, ids: torch.Tensor, weights: torch.Tensor | None
) -> libubep.Tokens:
    tokens = libubep.Tokens(TOKENS_SIZE, x.data_ptr())
    tokens.tokens = ids.shape[0]
    setattr(tokens, "ids" if ids.dtype is torch.int32 else "wide_ids", ids.data_ptr())
    if scales is not None:
        tokens.scales = scales.data_ptr()
    if weights is not None:
        tokens.weights = weights.data_ptr()
    return tokens


def _widened(picks: torch.Tensor, topk: int, filling: int) -> torch.Tensor:
    if not len(picks):
        return picks.new_empty((0, topk))
    return torch.nn.functional.pad(picks, (0, topk - picks.shape[1]), value=filling)
