"""The library's rule for placing experts again, on arrays."""

import ctypes
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ubep import libubep
from ubep.errors import BadInput


@dataclass(frozen=True)
class Rebalanced:
    """The placement to use next. The figures are forecasts for one more period."""

    placement: NDArray[np.int32]
    moves: int
    """Slots that must be given other weights. 0: the placement stays."""
    imbalance_before: float
    imbalance_after: float
    saving_ns: float
    copying_ns: float


def _whole_numbers(
    name: str, given: ArrayLike, axes: str, least: int, most: int
) -> NDArray[np.int64]:
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise BadInput(f"{name} must be an array {axes} on the CPU: {error}") from None
    if array.ndim != axes.count("[") or array.dtype.kind not in "iuf":
        raise BadInput(f"{name} must be numbers {axes}, not {array.dtype} {list(array.shape)}")
    if not np.all((array >= least) & (array <= most) & (array == np.floor(array))):
        raise BadInput(f"{name} must be whole numbers from {least} to {most}")
    return array.astype(np.int64)


def _rows(name: str, given: ArrayLike) -> NDArray[np.uint64]:
    return _whole_numbers(name, given, "[experts]", 0, 2**62).astype(np.uint64)


def rebalance(
    placement: ArrayLike,
    recent_rows: ArrayLike,
    earlier_rows: ArrayLike | None = None,
    *,
    row_ns: float,
    move_ns: float,
    shared_expert: bool = False,
) -> Rebalanced:
    """Places one layer's experts again, if the saving is beyond chance and repays the copying.

    `placement` is [ranks][slots_per_rank]. The rows are each expert's, over all ranks: in the
    period that has just ended, and in any time before it. `row_ns` is what one row more on the
    busiest rank adds to the layer, and `move_ns` what copying one expert takes. With
    `shared_expert` the last expert is one, and stays in its slots.
    """
    slots = _whole_numbers("placement", placement, "[ranks][slots_per_rank]", -1, 2**31 - 1)
    slots32 = np.ascontiguousarray(slots, np.int32)
    recent = _rows("recent_rows", recent_rows)
    earlier = np.zeros_like(recent) if earlier_rows is None else _rows("earlier_rows", earlier_rows)
    if len(earlier) != len(recent):
        raise BadInput(f"recent_rows has {len(recent)} experts, but earlier_rows {len(earlier)}")
    if not (isinstance(row_ns, Real) and isinstance(move_ns, Real)):
        raise BadInput(f"row_ns and move_ns must be numbers, not {row_ns!r} and {move_ns!r}")
    traffic = libubep.Traffic(
        ctypes.sizeof(libubep.Traffic),
        *slots.shape,
        len(recent) - bool(shared_expert),
        bool(shared_expert),
        slots32.ctypes.data,
        recent.ctypes.data,
        earlier.ctypes.data,
        row_ns,
        move_ns,
    )
    made = libubep.rebalance(traffic)
    return Rebalanced(slots32, *(getattr(made, field[0]) for field in made._fields_[1:]))
