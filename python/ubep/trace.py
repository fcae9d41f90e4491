"""Routing in memory, and as the project's own file (docs/reference/formats.md)."""

import os
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubep.errors import BadInput
from ubep.files import AnyPath, Input, replacing

FORMAT_VERSION = 1
ARRAYS = ("ids", "weights", "step", "source_rank", "counts")
MARKS = ("names_layers", "may_count_slots")


def _on_cpu(tensor: Any) -> Any:
    tensor = tensor.detach().cpu()
    # NumPy has no bfloat16.
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def as_array(value: Any, name: str) -> NDArray[Any]:
    """Numbers from an array, nested lists or a tensor on any device."""
    try:
        array = np.asarray(_on_cpu(value) if hasattr(value, "detach") else value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"{name} is not a rectangular array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise BadInput(f"{name} holds {array.dtype}, not numbers")
    # A view with strides of 0 can have any size, and writing it out would fill the disk.
    if array.nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        raise BadInput(f"{name} has shape {array.shape}, more than fits in memory; use a part")
    return array


@dataclass(eq=False)
class Trace:
    """Either `ids`, with whatever else is known of each token, or load `counts`.

    Only the shapes are checked here. The tool checks the values when it reads them.
    """

    ids: NDArray[Any] | None = None
    """[tokens][layers][top-k]; -1 for no expert."""
    weights: NDArray[Any] | None = None
    """The same shape."""
    step: NDArray[Any] | None = None
    """[tokens]: the forward pass, from 0 and never falling."""
    source_rank: NDArray[Any] | None = None
    """[tokens]."""
    counts: NDArray[Any] | None = None
    """[steps][layers][experts]."""
    experts: int = 0
    """In a layer; 0 if unknown."""
    notes: list[str] = field(default_factory=list)
    """What was assumed in making it. They are not saved."""
    topk: int = 0
    """Of counts; 0 if unknown."""
    names_layers: bool = False
    """Whether each layer has the number that its source gave it, and not only its order."""
    may_count_slots: bool = False
    """Whether the counts may be of a load balancer's slots."""
    experts_assumed: bool = False
    """Whether the counts may lack idle experts past their last."""
    inputs: list[Input] = field(default_factory=list)
    """What it was read from, which `save` leaves as it is."""

    def __post_init__(self) -> None:
        for name, value in self._arrays().items():
            setattr(self, name, as_array(value, name))
        if self.counts is not None and len(self._arrays()) == 1:
            self._check_shape("counts", "[steps][layers][experts]", self.counts.ndim == 3)
            self.experts = self.experts or self.counts.shape[2]
            return
        if self.ids is None or self.counts is not None:
            raise BadInput("a Trace has ids, or else counts and no other array")
        shape = self.ids.shape
        self._check_shape("ids", "[tokens][layers][top-k]", len(shape) == 3)
        for name, wanted in (("weights", shape), ("step", shape[:1]), ("source_rank", shape[:1])):
            if (array := getattr(self, name)) is not None:
                self._check_shape(name, f"{wanted}, to match ids", array.shape == wanted)

    def _arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ARRAYS if getattr(self, name) is not None}

    def _check_shape(self, name: str, wanted: str, is_right: bool) -> None:
        if not is_right:
            raise BadInput(f"{name} has shape {getattr(self, name).shape}; it must be {wanted}")

    def __repr__(self) -> str:
        shapes = (f"{name}={list(array.shape)}" for name, array in self._arrays().items())
        return f"Trace({', '.join(shapes)}, experts={self.experts})"

    def save(self, path: AnyPath, *, compress: bool = False) -> None:
        """Writes the .npz that every command reads, under exactly this name."""
        marks: dict[str, Any] = {name: True for name in MARKS if getattr(self, name)}
        write = np.savez_compressed if compress else np.savez
        with replacing(path, self.inputs) as out:
            write(
                out,
                ubep_trace_version=np.int32(FORMAT_VERSION),
                experts=np.int64(0 if self.experts_assumed else self.experts),
                topk=np.int64(self.topk if self.ids is None else self.ids.shape[2]),
                **marks,
                **self._arrays(),
            )
