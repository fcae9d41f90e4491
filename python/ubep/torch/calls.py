"""What rounds and routes share: from tensors to the library's structs, and making a call."""

import ctypes
from ctypes import byref
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.compiler import is_compiling

from ubep import libubep
from ubep.errors import BadId, BadInput, Broken, Error, LostExpert
from ubep.libubep import library
from ubep.torch import operators
from ubep.torch.arrivals import Form, Route
from ubep.torch.config import Config, Opaque, whole_number
from ubep.torch.membership import Membership
from ubep.torch.peers import Peers, Seat
from ubep.torch.tensors import Shape, address, matrix_shape, picks_shape, point_at_ids

TOKENS_SIZE = ctypes.sizeof(libubep.Tokens)
RESULTS_SIZE = ctypes.sizeof(libubep.Results)
SUMS_SIZE = ctypes.sizeof(libubep.Sums)


class RowCounts(NamedTuple):
    """What a dispatch would bring this rank, as int32 on the group's device."""

    rows: torch.Tensor
    """One number: the capacity that the arrivals need, with padding."""
    slot_rows: torch.Tensor
    source_rows: torch.Tensor


class Calls(Membership):
    def __init__(
        self,
        config: Config,
        process_group: dist.ProcessGroup | Peers | Seat | None,
        device: torch.device | str,
    ) -> None:
        super().__init__(config, process_group, device)
        self._form = Form(config, self.sizes, self.ranks, self.device)
        self._routed_form = Form(config, self.sizes, self.ranks, self.device, routed=True)
        payload = config.payload
        self._input = (
            payload if isinstance(payload, Opaque) else Opaque(config.dtype, config.hidden)
        )
        self._sum_hidden = config.combine_hidden or config.hidden
        self._has_failed = False
        self._has_gaps = bool(config.alignment > 1 or config.slot_capacity)  # between slots' rows
        self._last_route: Route | None = None
        self.name = operators.enrol(self)
        """What the operators in `torch.ops.ubep` know this group by."""

    def place_layer(self, layer: int, placement: torch.Tensor) -> None:
        """Gives one layer the placement int32 [ranks, slots_per_rank], on the group's device.

        Every rank gives the same one, before the same round. On a GPU the call is queued, may be
        captured, and reads the tensor when it runs.
        """
        shape = (self.ranks, self.sizes.slots_per_rank)
        pointer = address("placement", placement, self.device, torch.int32, shape)
        index = ctypes.c_int32(whole_number("layer", layer))
        self._common_placement = None
        self._run(library.ubep_place_layer, index, ctypes.c_void_p(pointer))

    def count_rows(self, ids: torch.Tensor, *, layer: int = 0) -> RowCounts:
        """What a dispatch of ids[tokens, topk] would bring this rank. It needs `routes`."""
        if is_compiling():
            return RowCounts(*operators.count_rows(self.name, ids, layer))
        return self._count_rows(ids, layer)

    def _count_rows(self, ids: torch.Tensor, layer: int) -> RowCounts:
        tokens = libubep.Tokens(TOKENS_SIZE)
        self._encode_ids(tokens, "ids", matrix_shape("ids", ids)[0], ids, layer)
        counts, bad_id = self._count(tokens)
        if isinstance(bad_id, BadId):
            bad_id.counts = counts
            raise bad_id
        return counts

    def _count(self, tokens: libubep.Tokens) -> tuple[RowCounts, Error | None]:
        shapes = ((), (self.sizes.slots_per_rank,), (self.ranks,))
        counts = RowCounts(*(torch.empty(n, dtype=torch.int32, device=self.device) for n in shapes))
        encoded = libubep.Counts(ctypes.sizeof(libubep.Counts), *(n.data_ptr() for n in counts))
        return counts, self._run(library.ubep_count_rows, byref(tokens), byref(encoded))

    def _exact_capacity(self, tokens: libubep.Tokens) -> int | None:
        """A bad id is left for the dispatch to report. So is a GPU's failure, which counts 0."""
        if self._form.padded:
            return None
        if self._place.is_capturing():
            raise BadInput(
                "an output of the exact size waits for the GPU, which a capture cannot; give `out`"
            )
        rows = torch.empty((), dtype=torch.int32, device=self.device)
        counts = libubep.Counts(ctypes.sizeof(libubep.Counts), rows.data_ptr())
        self._run(library.ubep_count_rows, byref(tokens), byref(counts))
        return self._place.read(rows)

    def _run(self, function: Any, *structs: object) -> BadId | LostExpert | None:
        """A call that gives one of these was made all the same, so it must still be noted."""
        member = self._open()
        if self._has_failed:
            # The library counted the failed call and we did not, so it would fill an output that
            # was checked against another round's size.
            self.poll()
        self._place.follow_stream(member)
        try:
            member.call(function, *structs)
        except (BadId, LostExpert) as error:
            return error
        except Error as error:
            self._has_failed = isinstance(error, Broken)
            raise
        except BaseException:
            # From a signal's handler, such as Ctrl-C's. The library may have made the call.
            self._has_failed = True
            self.disconnect()
            raise
        return None

    def _encode_tokens(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor | None,
        scales: torch.Tensor | None,
        shared_weights: torch.Tensor | None,
        global_scale: torch.Tensor | None,
        layer: int,
    ) -> libubep.Tokens:
        tokens, count = libubep.Tokens(TOKENS_SIZE), matrix_shape("x", x)[0]
        self._encode_payload(tokens, count, x, scales, global_scale)
        picks = self._encode_ids(tokens, "x", count, ids, layer)
        if weights is not None:
            tokens.weights = address("weights", weights, self.device, torch.float32, picks)
        if shared_weights is not None:
            if not self.config.shared_expert:
                raise BadInput("shared_weights are given, but the group has no shared_expert")
            tokens.shared_weights = address(
                "shared_weights", shared_weights, self.device, torch.float32, (count,)
            )
        return tokens

    def _encode_ids(
        self, tokens: libubep.Tokens, counted: str, count: int, ids: torch.Tensor, layer: int
    ) -> Shape:
        """Gives their shape. `counted` names the tensor that `count` is from."""
        config = self.config
        if count > config.max_tokens:
            raise BadInput(
                f"{counted} has {count} tokens, but the group's max_tokens is {config.max_tokens}"
            )
        picks = (count, config.topk) if count else picks_shape("ids", ids, count, config.topk)
        tokens.tokens = count
        point_at_ids(tokens, "ids", ids, self.device, picks)
        if layer != 0:
            tokens.layer = whole_number("layer", layer)
        return picks

    def _encode_payload(
        self,
        tokens: libubep.Tokens,
        count: int,
        x: torch.Tensor,
        scales: torch.Tensor | None,
        global_scale: torch.Tensor | None,
    ) -> None:
        device, form = self.device, self._input
        tokens.rows = address("x", x, device, form.dtype, (count, form.width))
        if form.scales:
            tokens.scales = address(
                "scales", scales, device, form.scale_dtype, (count, form.scales)
            )
        elif scales is not None:
            raise BadInput("scales are given, but the group's payload is not an Opaque with scales")
        if global_scale is not None:
            if self.config.payload != "nvfp4":
                raise BadInput("global_scale is given, but the group's payload is not 'nvfp4'")
            shape = (1,) if getattr(global_scale, "ndim", 0) else ()
            tokens.global_scale = address(
                "global_scale", global_scale, device, torch.float32, shape
            )

    def _encode_sums(
        self,
        tokens: int,
        hidden: int,
        weights: torch.Tensor | None,
        ids: torch.Tensor | None,
        out: torch.Tensor | None,
    ) -> tuple[torch.Tensor, libubep.Sums]:
        config, device = self.config, self.device
        if out is None:
            out = torch.empty(tokens, hidden, dtype=config.dtype, device=device)
        sums = libubep.Sums(SUMS_SIZE, address("out", out, device, config.dtype, (tokens, hidden)))
        if weights is not None:
            picks = picks_shape("weights", weights, tokens, config.topk)
            sums.weights = address("weights", weights, device, torch.float32, picks)
            if ids is not None:
                point_at_ids(sums, "ids", ids, device, picks)
        elif ids is not None:
            raise BadInput("ids are given, and need weights")
        return out, sums
