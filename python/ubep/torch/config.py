"""What describes a group: ubep_config, with words for its constants."""

import ctypes
import operator
import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import torch
from numpy.typing import NDArray

from ubep import libubep
from ubep.errors import BadInput

ScaleLayout = Literal["row", "column", "ue8m0", "tiled"]
Placement = Sequence[Sequence[int]] | torch.Tensor | NDArray[Any]

UNBOUNDED = -1
"""For `max_window_bytes`: no batch streams."""


@dataclass(frozen=True)
class Opaque:
    """A payload that the caller has encoded: rows of `width`, and `scales` for each."""

    dtype: torch.dtype
    width: int
    scale_dtype: torch.dtype = torch.float32
    scales: int = 0


# The values of each field, in the order of the header's constants.
_CHOICES: dict[str, tuple[object, ...]] = {
    "dtype": (torch.bfloat16, torch.float16),
    "payload": ("plain", "fp8", "int8", Opaque, "nvfp4", "mxfp8"),
    "scale_layout": ("row", "column", "ue8m0", "tiled"),
    "sharing": (None, "fabric", "fd", "ipc"),
    **{name: (None, *values) for name, values in libubep.SWITCHES.items() if values},
    **dict.fromkeys(libubep.OFF_ON_SWITCHES, (None, False, True)),
}
_TILE_ROWS = 128
_DEFAULT_TIMEOUT_MS = 60_000
_NUMBERS = (
    *("max_tokens", "hidden", "topk", "experts", "shared_expert", "slots_per_rank", "alignment"),
    *("slot_capacity", "result_rows", "rows_in_window", "round_scales", "lanes"),
    *("max_sms", "atomic_bytes", "allow_pcie"),
    *("window_tokens", "elastic", "layers", "combine_hidden"),
    *(name for name, values in libubep.SWITCHES.items() if not values),
)


@dataclass(frozen=True)
class Sizes:
    """What follows from a config, for each rank."""

    window_bytes: int
    private_bytes: int
    max_rows: int
    slots_per_rank: int
    picks: int
    by_rank: bool
    window_tokens: int = 0
    """A round streams if any rank gives it more tokens than this."""
    route_bytes: int = 0
    route_row_bytes: int = 0
    """A route takes `route_bytes`, and this for each row of its output."""


@dataclass(frozen=True, kw_only=True)
class Config:
    """The same on every rank. include/ubep/ubep.h explains each field; 0 or None is its default."""

    max_tokens: int
    hidden: int
    topk: int
    experts: int
    shared_expert: bool = False
    slots_per_rank: int = 0
    placement: Placement | None = None
    layers: int = 0
    combine_hidden: int = 0

    dtype: torch.dtype = torch.bfloat16
    payload: Literal["plain", "fp8", "int8", "nvfp4", "mxfp8"] | Opaque = "plain"
    round_scales: bool = False
    scale_layout: ScaleLayout = "row"

    layout: Literal["expert", "rank"] | None = None
    alignment: int = 0
    slot_capacity: int = 0
    result_rows: int = 0
    rows_in_window: bool = False

    max_window_bytes: int = 0
    window_tokens: int = 0
    routes: bool | None = None
    """None: with protocol "auto", on if the group can have them and no more batches then stream."""
    elastic: bool = False

    lanes: int = 0
    timeout_ms: int = 0
    protocol: Literal["auto", "ubep", "bsp", "onesided", "deepep"] = "auto"
    sync: Literal["barrier", "flag", "fused", "checksum", "sentinel"] | None = None
    schedule: (
        Literal["expert", "balanced", "hierarchical", "token", "token-pull", "pick"] | None
    ) = None
    count_lanes: int = 0
    dedup: bool | None = None
    combine: Literal["push", "pull"] | None = None
    bundle: bool | None = None
    overlap: bool | None = None
    replicas: Literal["rotate", "nearest", "load", "fewest"] | None = None

    max_sms: int = 0
    sharing: Literal["fabric", "fd", "ipc"] | None = None
    atomic_bytes: int = 0
    allow_pcie: bool = False

    def sizes(self, ranks: int, device: torch.device | str = "cpu") -> Sizes:
        """Checks the config, and touches neither a GPU nor another rank."""
        return sizes_of(encode(self, 0, ranks, backend_of(torch.device(device))))


def backend_of(device: torch.device) -> int:
    if device.type not in ("cpu", "cuda"):
        raise BadInput(f"the device is {device}, and must be the CPU or a CUDA GPU")
    return libubep.BACKEND_CUDA if device.type == "cuda" else libubep.BACKEND_HOST


def sizes_of(encoded: libubep.Config) -> Sizes:
    c = libubep.get_sizes(encoded)
    by_rank = _CHOICES["layout"][c.layout] == "rank"
    names = (field.name for field in fields(Sizes) if field.name != "by_rank")
    return Sizes(by_rank=by_rank, **{name: getattr(c, name) for name in names})


def code_of(field: str, value: object) -> int:
    if value not in _CHOICES[field]:
        choices = ", ".join(map(repr, _CHOICES[field]))
        raise BadInput(f"{field} is {value!r}, and must be one of {choices}")
    return _CHOICES[field].index(value)


def whole_number(name: str, value: Any, bits: int = 32) -> int:
    """ctypes would keep the low bits of a larger one."""
    limit = 1 << (bits - 1)
    if not hasattr(value, "__index__") or not -limit <= operator.index(value) < limit:
        raise BadInput(f"{name} is {value!r}, and must be a whole number of {bits} bits")
    return operator.index(value)


def timeout_ms(given: int = 0, default: int = _DEFAULT_TIMEOUT_MS) -> int:
    """Of any one wait: the caller's, or else the environment's."""
    if whole_number("timeout_ms", given) < 0:
        raise BadInput(f"timeout_ms is {given}, and must not be negative")
    if given:
        return operator.index(given)
    text = os.environ.get("UBEP_TIMEOUT_MS", "0")
    if not text.isdecimal():
        raise BadInput(f"UBEP_TIMEOUT_MS is {text!r}, and must be a number of milliseconds")
    return whole_number("UBEP_TIMEOUT_MS", int(text)) or default


def _rows_of(placement: Placement, ranks: int) -> Any:
    """A flat array has all ranks' slots in turn, as a layer of `ubep.place`'s placement does."""
    array: Any = placement
    if not hasattr(array, "ndim"):
        return placement
    if array.ndim == 1 and ranks > 0 and len(array) and len(array) % ranks == 0:
        array = array.reshape(ranks, -1)
    return array.tolist()


def encode_placement(placement: Placement, ranks: int, slots: int) -> "ctypes.Array[Any]":
    rows = _rows_of(placement, ranks)
    if len(rows) != ranks or any(not hasattr(row, "__len__") or len(row) != slots for row in rows):
        raise BadInput(f"the placement must have {ranks} rows, one a rank, of {slots} experts each")
    experts = [whole_number("an expert of the placement", expert) for row in rows for expert in row]
    return (ctypes.c_int32 * len(experts))(*experts)


def _check_scale_layout(config: Config) -> None:
    """The library is told of it only by a dispatch, which is late for a refusal."""
    if config.scale_layout == "tiled":
        rows = config.alignment or config.slot_capacity
        if config.payload not in ("nvfp4", "mxfp8") or not rows or rows % _TILE_ROWS:
            raise BadInput(
                "scale_layout 'tiled' needs payload 'nvfp4' or 'mxfp8', and an alignment or a "
                f"slot_capacity that is a multiple of {_TILE_ROWS}"
            )
    elif code_of("scale_layout", config.scale_layout) and not (
        config.payload == "fp8" and config.slot_capacity
    ):
        raise BadInput(
            f"scale_layout {config.scale_layout!r} needs payload 'fp8' and slot_capacity"
        )


def encode(config: Config, rank: int, ranks: int, backend: int) -> libubep.Config:
    c = libubep.Config(ctypes.sizeof(libubep.Config), str(config.protocol).encode())
    c.backend, c.rank, c.ranks = backend, rank, whole_number("ranks", ranks)
    c.timeout_ms = timeout_ms(config.timeout_ms)
    c.max_window_bytes = whole_number("max_window_bytes", config.max_window_bytes, 64)
    for field in _NUMBERS:
        setattr(c, field, whole_number(field, getattr(config, field)))
    for field in _CHOICES.keys() - {"payload", "scale_layout"}:
        setattr(c, field, code_of(field, getattr(config, field)))
    if isinstance(opaque := config.payload, Opaque):
        c.payload = code_of("payload", Opaque)
        c.row_bytes = whole_number("a row's size", opaque.width * opaque.dtype.itemsize)
        c.scale_bytes = whole_number(
            "its scales' size", opaque.scales * opaque.scale_dtype.itemsize
        )
    else:
        c.payload = code_of("payload", config.payload)
    _check_scale_layout(config)
    if config.placement is not None:
        rows = _rows_of(config.placement, ranks)
        if not c.slots_per_rank and len(rows) and hasattr(rows[0], "__len__"):
            c.slots_per_rank = len(rows[0])
        c.kept = encode_placement(rows, ranks, c.slots_per_rank)
        c.placement = ctypes.addressof(c.kept)
    if config.routes is not None:
        c.routes = whole_number("routes", config.routes)
    elif config.protocol == "auto":
        _add_routes_if_harmless(c)
    return c


def _add_routes_if_harmless(c: libubep.Config) -> None:
    window_tokens, c.routes = libubep.get_sizes(c).window_tokens, 1
    try:
        c.routes = libubep.get_sizes(c).window_tokens == window_tokens
    except BadInput:
        c.routes = 0
