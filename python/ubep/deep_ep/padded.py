"""A group for decoding. It checks each of the caller's tensors once, by DeepEP's name for it."""

import ctypes
from collections.abc import Callable
from ctypes import byref

import torch

from ubep import libubep
from ubep.errors import BadInput
from ubep.libubep import library
from ubep.torch import Arrivals, Group
from ubep.torch.tensors import address, check_apart

Receive = Callable[[], object]

_TOKENS_SIZE = ctypes.sizeof(libubep.Tokens)
_RESULTS_SIZE = ctypes.sizeof(libubep.Results)
_SUMS_SIZE = ctypes.sizeof(libubep.Sums)


def check_ids(topk_idx: torch.Tensor, device: torch.device, shape: tuple[int, int]) -> int:
    narrow = getattr(topk_idx, "dtype", None) is torch.int32
    return address("topk_idx", topk_idx, device, torch.int32 if narrow else torch.int64, shape)


class PaddedGroup(Group):
    """With `defers`, a call only sends, and gives the function that receives."""

    def dispatch_padded(
        self, x: torch.Tensor, topk_idx: torch.Tensor, count: int, defers: bool
    ) -> tuple[Arrivals, Receive | None]:
        config, device = self.config, self.device
        if count > config.max_tokens:
            raise BadInput(
                f"x has {count} tokens, but num_max_dispatch_tokens_per_rank is {config.max_tokens}"
            )
        rows = address("x", x, device, config.dtype, (count, config.hidden))
        tokens = libubep.Tokens(_TOKENS_SIZE, rows)
        tokens.tokens = count
        if topk_idx.dtype is torch.int32:
            tokens.ids = check_ids(topk_idx, device, (count, config.topk))
        else:
            tokens.wide_ids = check_ids(topk_idx, device, (count, config.topk))
        out, arrivals = self._form.fresh(None, origins=False)
        if not defers:
            return self._dispatch(tokens, out, arrivals), None
        self._dispatch_send(tokens)
        return out, lambda: self._dispatch_receive(out, arrivals)

    def combine_padded(
        self,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        out: torch.Tensor | None,
        count: int,
        defers: bool,
    ) -> tuple[torch.Tensor, Receive | None]:
        """All is checked before the send, which cannot be taken back."""
        config, device = self.config, self.device
        rows = address("x", x, device, config.dtype, (*self._form.padded, config.hidden))
        weights = address("topk_weights", topk_weights, device, torch.float32, (count, config.topk))
        if out is None:
            out = torch.empty(count, config.hidden, dtype=config.dtype, device=device)
        else:
            address("out", out, device, config.dtype, (count, config.hidden))
            if not defers:
                check_apart("x", x, out)
        results = libubep.Results(_RESULTS_SIZE, rows)
        sums = libubep.Sums(_SUMS_SIZE, out.data_ptr(), weights)
        if not defers:
            self._run(library.ubep_combine, byref(results), byref(sums))
            self._received.popleft()
            return out, None
        self._run(library.ubep_combine_send, byref(results))
        self._returned.append(self._received.popleft())
        return out, lambda: self._finish_combine(sums, topk_weights, out)

    def _finish_combine(self, sums: libubep.Sums, *_kept: torch.Tensor) -> None:
        """`_kept` is what `sums` points at, which the caller may have dropped by now."""
        self._run(library.ubep_combine_receive, byref(sums))
        self._returned.popleft()
