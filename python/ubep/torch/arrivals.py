"""The outputs of a dispatch: what arrived, and its route."""

import ctypes
from dataclasses import dataclass, field, replace
from typing import ClassVar

import torch

from ubep import libubep
from ubep.errors import BadInput
from ubep.torch.config import Config, Opaque, Sizes, code_of
from ubep.torch.recycling import WORTH_BYTES, Recycler
from ubep.torch.tensors import CPU, Shape, address, as_tensor

PARTS = ("rows", "scales", "slot_rows", "source_rows", "origins", "slots", "weights")
_SIZE = ctypes.sizeof(libubep.Arrivals)
_Part = tuple[str, torch.dtype, Shape]


@dataclass(slots=True)
class Arrivals:
    """Rows past the counts are left as they were. A field that a config lacks is None.

    With `slot_capacity`, [slots_per_rank, slot_capacity] stands in place of [capacity].
    """

    rows: torch.Tensor
    """[capacity, hidden]; with `rows_in_window`, [capacity, 0]."""
    slot_rows: torch.Tensor
    """int32 [slots_per_rank]: the tokens that picked each slot."""
    source_rows: torch.Tensor
    """int32 [ranks]: the rows that each rank sent."""
    origins: torch.Tensor | None = None
    """int32 [capacity, 2]: each row's rank and token. May always be None."""
    scales: torch.Tensor | None = None
    """[capacity, scales of a row], with the strides of the config's `scale_layout`.

    If that is "tiled", the bytes are in the tiles' order, and only whole tiles can be sliced.
    """
    slots: torch.Tensor | None = None
    """By rank, int32 [capacity, picks]: each row's local slots, or -1."""
    weights: torch.Tensor | None = None
    """By rank, float32 [capacity, picks]. By slot, from a call with a route, [capacity]."""


def blank(out: Arrivals) -> None:
    """For a new output whose padding will be read: 0 throughout, and -1 for each index."""
    for name in PARTS:
        if (part := getattr(out, name)) is not None:
            part.untyped_storage().fill_(0xFF if name in ("origins", "slots") else 0)


class EncodedRoute(libubep.Route):
    """With a `Route`'s numbers after it, so that its bytes and the memory are the whole route."""

    _fields_ = [(name, ctypes.c_int64) for name in ("tokens", "capacity", "rows")]


@dataclass(frozen=True, eq=False, slots=True)
class Route:
    """Where a dispatch sent each token. It owns its memory, so to drop it is enough."""

    WORDS: ClassVar[int] = ctypes.sizeof(EncodedRoute) // 8

    tokens: int
    capacity: int
    """Of the dispatch's output, and so of each new one along the route."""
    rows: int
    """That results and outputs must have: on the CPU those that came, and on a GPU or from compiled
    code `capacity`."""
    _memory: torch.Tensor = field(repr=False)
    _encoded: libubep.Route | None = field(repr=False)
    """None in a route from the operators."""
    _words: torch.Tensor = field(repr=False)
    """An `EncodedRoute`, as int64 on the CPU."""
    _row_weights: torch.Tensor | None = field(default=None, repr=False)
    """From the operators: the arrivals' weights, through which a combine's gradient goes back."""

    @property
    def nbytes(self) -> int:
        return self._memory.nbytes

    @staticmethod
    def of(memory: torch.Tensor, words: torch.Tensor) -> "Route":
        """From those two of a route, or from copies of them."""
        start = address("words", words, CPU, torch.int64, (Route.WORDS,))
        encoded = EncodedRoute.from_buffer_copy(EncodedRoute.from_address(start))
        encoded.memory = address("memory", memory, memory.device, torch.uint8, (encoded.bytes,))
        return Route(encoded.tokens, encoded.capacity, encoded.rows, memory, encoded, words)

    def _struct(self) -> libubep.Route:
        return self._encoded or Route.of(self._memory, self._words)._struct()


def _blocks(count: int, size: int) -> int:
    return -(-count // size)


def delivered_payload(config: Config) -> Opaque:
    if isinstance(config.payload, Opaque):
        return config.payload
    if config.payload == "plain":
        return Opaque(config.dtype, config.hidden)
    if config.payload == "int8":
        return Opaque(torch.int8, config.hidden, torch.float32, 1)
    if config.payload in ("nvfp4", "mxfp8"):
        is_nvfp4 = config.payload == "nvfp4"
        scales = _blocks(config.hidden, 16 if is_nvfp4 else 32)
        if config.scale_layout == "tiled":
            scales = 4 * _blocks(scales, 4)
        if is_nvfp4:
            pairs = _blocks(config.hidden, 2)
            return Opaque(torch.float4_e2m1fn_x2, pairs, torch.float8_e4m3fn, scales)
        return Opaque(torch.float8_e4m3fn, config.hidden, torch.float8_e8m0fnu, scales)
    scales = _blocks(config.hidden, 128)
    if config.scale_layout == "ue8m0":
        return Opaque(torch.float8_e4m3fn, config.hidden, torch.int32, _blocks(scales, 4))
    return Opaque(torch.float8_e4m3fn, config.hidden, torch.float32, scales)


class Form:
    """The shapes of one group's arrivals: those of a round, or of a call with a route."""

    def __init__(
        self, config: Config, sizes: Sizes, ranks: int, device: torch.device, routed: bool = False
    ) -> None:
        self.payload = delivered_payload(config)
        self.padded: Shape = (
            (sizes.slots_per_rank, config.slot_capacity) if config.slot_capacity else ()
        )
        self._config, self._sizes, self._ranks, self._device = config, sizes, ranks, device
        self._scale_layout = code_of("scale_layout", config.scale_layout)
        self._by_column = config.scale_layout in ("column", "ue8m0")
        self._routed = routed
        self._optional = ("origins",) if sizes.by_rank else ("origins", "weights")
        self._capacity = -1
        self._parts: list[_Part] = []
        self._recycler: Recycler | None = None

    def as_it_is(self, rows: Opaque) -> "Form":
        """For such rows along a route, in place of the group's payload."""
        config = replace(self._config, payload=rows, scale_layout="row")
        return Form(config, self._sizes, self._ranks, self._device, routed=True)

    def recycle_rows(self, is_on: bool) -> None:
        """Those of the worst case, if they are large. For the CPU: PyTorch does so on a GPU."""
        recycler = Recycler(*self._parts_for(self._sizes.max_rows)[0][1:])
        self._recycler = recycler if is_on and recycler.size_bytes >= WORTH_BYTES else None

    def _parts_for(self, capacity: int) -> list[_Part]:
        if capacity != self._capacity:
            self._parts, self._capacity = self._list_parts(capacity), capacity
        return self._parts

    def _list_parts(self, capacity: int) -> list[_Part]:
        """Those that the config has, from the rows on, with each shape as it lies in memory."""
        payload, sizes, slots = self.payload, self._sizes, self._sizes.slots_per_rank
        rows: Shape = (slots, capacity // slots) if self.padded else (capacity,)
        scales = (*rows, payload.scales)
        if self._by_column:
            scales = (rows[0], payload.scales, rows[1])
        weights = (*rows, sizes.picks) if sizes.by_rank else rows
        forms = (
            (payload.dtype, (*rows, 0 if self._config.rows_in_window else payload.width)),
            (payload.scale_dtype, scales) if payload.scales else None,
            (torch.int32, (sizes.slots_per_rank,)),
            (torch.int32, (self._ranks,)),
            (torch.int32, (*rows, 2)),
            (torch.int32, (*rows, sizes.picks)) if sizes.by_rank else None,
            (torch.float32, weights) if sizes.by_rank or self._routed else None,
        )
        return [(name, *form) for name, form in zip(PARTS, forms, strict=True) if form]

    def empty(self, capacity: int) -> Arrivals:
        """As `fresh`, for tensors that have no memory, and a capacity that may be a symbol."""
        made = {
            name: torch.empty(shape, dtype=dtype, device=self._device)
            for name, dtype, shape in self._list_parts(capacity)
        }
        if self._by_column:
            made["scales"] = made["scales"].mT
        return Arrivals(**made)

    def fresh(
        self, capacity: int | None, origins: bool, slot_capacity: int = 0
    ) -> tuple[Arrivals, libubep.Arrivals]:
        """A new output, and its struct: what was just made needs no check.

        A padded one may have a smaller `slot_capacity` than the group's.
        """
        if slot_capacity:
            capacity = self._sizes.slots_per_rank * slot_capacity
        elif capacity is None:
            capacity = self._sizes.max_rows
        elif self.padded or not hasattr(capacity, "__index__") or capacity < 0:
            raise BadInput(f"the capacity is {capacity}; it takes 0 or more, and no slot_capacity")
        made, encoded = {}, libubep.Arrivals(_SIZE, capacity)
        encoded.slot_capacity = slot_capacity
        recycler = self._recycler if slot_capacity or capacity == self._sizes.max_rows else None
        for name, dtype, shape in self._parts_for(capacity):
            if recycler and name == "rows":
                made[name] = tensor = recycler.empty(shape)
            elif origins or name != "origins":
                made[name] = tensor = torch.empty(*shape, dtype=dtype, device=self._device)
            else:
                continue
            setattr(encoded, name, tensor.data_ptr())
        if self._scale_layout:
            encoded.scale_layout = self._scale_layout
            if self._by_column:
                made["scales"] = made["scales"].mT
        return Arrivals(**made), encoded

    def encode(self, out: Arrivals) -> libubep.Arrivals:
        if not isinstance(out, Arrivals):
            raise BadInput(f"out is {type(out).__name__}, and must be as new_arrivals() gives it")
        shape = as_tensor("out.rows", out.rows).shape
        capacity = self._sizes.max_rows if self.padded or not shape else shape[0]
        encoded = libubep.Arrivals(_SIZE, capacity)
        encoded.scale_layout, by_column = self._scale_layout, self._by_column
        for name, dtype, shape_in_memory in self._parts_for(capacity):
            label, tensor = "out." + name, getattr(out, name)
            if tensor is None and name in self._optional:
                continue
            if by_column and name == "scales" and getattr(tensor, "ndim", 0) == 3:
                label, tensor = "out.scales.mT", tensor.mT
            setattr(encoded, name, address(label, tensor, self._device, dtype, shape_in_memory))
        return encoded

    def rows_used(self, out: Arrivals) -> int:
        """With padding. On a GPU this would wait for the stream."""
        if self._sizes.by_rank:
            return sum(out.source_rows.tolist())
        counts: list[int] = out.slot_rows.tolist()
        unit = self._config.alignment
        return sum(-(-count // unit) * unit for count in counts) if unit else sum(counts)
