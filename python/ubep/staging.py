"""Gives the tool a path for each thing that a caller may hold in memory."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ubep import foreign
from ubep.errors import BadInput
from ubep.files import AnyPath, Input, check_output
from ubep.tool import Job, flags_of
from ubep.trace import Trace, as_array

Source = AnyPath | Trace | ArrayLike
OUTPUTS = ("output", "csv", "html", "timeline")


def _is_path(value: Any) -> bool:
    return isinstance(value, str | bytes | os.PathLike)


def inputs_of(source: Any) -> list[Input]:
    if isinstance(source, Trace):
        return source.inputs
    return [foreign.input_at(os.fsdecode(source))] if _is_path(source) else []


def _guard(source: Any, options: Mapping[str, Any]) -> None:
    """The tool, which guards its inputs, will see only their copy."""
    for name in OUTPUTS:
        if _is_path(options.get(name)):
            check_output(os.fsdecode(options[name]), inputs_of(source))


def _stage_path(job: Job, given: Any, options: Mapping[str, Any]) -> str:
    path = os.fsdecode(given)
    files = foreign.files_at(path)
    if not files:
        return path
    if os.path.isdir(path):
        job.notes.append(f"Of the folder, read only its {len(files)} {files[0].suffix} files.")
    _guard(path, options)
    return str(foreign.stage(job, files))


def _stage_frame(job: Job, frame: Any) -> Path:
    """As text, so that the tool's own rules find the columns."""
    if any(name is not None for name in frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    if len(frame) and any(np.ndim(cell) for cell in frame.iloc[0]):
        path = job.file(".jsonl", "the DataFrame (as JSONL)")
        frame.to_json(path, orient="records", lines=True, date_format="iso", default_handler=str)
    else:
        path = job.file(".csv", "the DataFrame (as CSV)")
        frame.to_csv(path, index=False)
    return path


def stage_trace(job: Job, source: Source, options: Mapping[str, Any]) -> str:
    if _is_path(source):
        return _stage_path(job, source, options)
    if hasattr(source, "iloc") and hasattr(source, "columns"):
        return str(_stage_frame(job, source))
    if isinstance(source, Trace):
        _guard(source, options)
        job.notes += source.notes
        path = job.file(".npz", "the Trace")
        replace(source, inputs=[]).save(path)
    else:
        path = job.file(".npy", "the array")
        np.save(path, as_array(source, "the trace"))
    return str(path)


def _is_whole_placement(item: Any, ranks: Any) -> bool:
    """A table [layer][slot] has every expert in every row, unlike one layer's [rank][slot]."""
    if _is_path(item) or isinstance(item, Mapping):
        return True
    if getattr(item, "ndim", 0) != 2:
        return getattr(item, "ndim", 0) > 2
    experts = [set(row) - {-1} for row in item.tolist()]
    return not np.array_equal(len(item), ranks) and all(row == experts[0] for row in experts)


def _stage_placement(job: Job, value: Any, options: Mapping[str, Any], label: str) -> str:
    if _is_path(value):
        return _stage_path(job, value, options)
    if not isinstance(value, Mapping):
        value = {foreign.PLACEMENT: as_array(value, label)}
    return str(job.json_file(dict(value), label))


def _numbered(name: str, values: Sequence[Any]) -> Iterator[tuple[Any, str]]:
    """Each with a label, which in records takes the place of its temporary file."""
    for number, value in enumerate(values, 1):
        yield value, f"{name} {number}" if len(values) > 1 else f"the {name}"


def _stage_placements(job: Job, value: Any, options: Mapping[str, Any]) -> list[str]:
    is_list = isinstance(value, list | tuple) and any(
        _is_whole_placement(item, options.get("ranks")) for item in value
    )
    items = _numbered("placement", value if is_list else [value])
    return [_stage_placement(job, item, options, label) for item, label in items]


def _stage_description(job: Job, name: str, value: Any, label: str) -> Any:
    """A model or a system: a name, a path, a dict, a transformers config, or a list of them."""
    if isinstance(value, list | tuple):
        return [_stage_description(job, name, *item) for item in _numbered(name, value)]
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    if isinstance(value, Mapping):
        return job.json_file(dict(value), label)
    if not _is_path(value):
        raise BadInput(f"{name}= takes a name, a path or a dict, not a {type(value).__name__}")
    return value


def arguments_of(job: Job, source: Source | None, options: Mapping[str, Any]) -> list[str]:
    """The flags, and then the trace."""
    staged = {name: value for name, value in options.items() if value is not None}
    for name, value in staged.items():
        if name in OUTPUTS and not _is_path(value):
            raise BadInput(f"{name}= takes the path of a file to write, not {value!r}")
        if name in ("model", "system"):
            staged[name] = _stage_description(job, name, value, f"the {name}")
        elif name == "placement":
            staged[name] = _stage_placements(job, value, options)
        elif name == "compare":
            staged[name] = _stage_placement(job, value, options, "the placement")
        elif name == "trace":
            staged[name] = stage_trace(job, value, options)
    operand = [] if source is None else ["--", stage_trace(job, source, options)]
    return flags_of(staged) + operand
