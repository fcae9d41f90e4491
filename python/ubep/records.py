"""The tool's JSON and CSV as flat records."""

import csv
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ubep.files import AnyPath

Record = dict[str, Any]

# Users' names and digests, which may look like numbers.
TEXT_COLUMNS = {"system", "system_file", "set", "routing", "trace", "model", "placement"}
TEXT_COLUMNS |= {"inputs", "named"}


class Records(list[Record]):
    """A list of flat dicts, which `pandas.DataFrame` takes as it is."""

    def __init__(self, rows: Iterable[Record], whole: dict[str, Any], notes: list[str]) -> None:
        super().__init__(rows)
        self.json = whole
        """All that the tool's --json printed."""
        self.notes = notes
        """What was assumed."""


class Replay(Records):
    """A record for each protocol, in each combination of a sweep."""

    calls: list[Record]
    """A record for each call: the rows of --csv."""


class Placed(Records):
    """A record for each placement that was judged, and part of the trace."""

    placement: NDArray[np.int32]
    """ubep's: the expert in each slot, [layer][slot], with a row for each layer of the trace."""


class Plan(Records):
    """A record for each candidate."""

    recommendation: Record | None
    """None if nothing meets the limit."""
    closest: Record | None
    """What comes closest, in that case."""
    pareto: list[Record]
    service: Record | None
    """What to buy, with its pools. None unless both phases are planned and meet the limits."""


def flatten(nested: Mapping[str, Any], prefix: str = "") -> Record:
    """Joins nested keys with "_". Lists are left out, as no cell should hold one."""
    flat: Record = {}
    for key, value in nested.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}_")
        elif not isinstance(value, list):
            flat[prefix + key] = value
    return flat


def parse_json(text: str, relabel: Callable[[str], str]) -> dict[str, Any]:
    def mend(value: Any) -> Any:
        if isinstance(value, list):
            return [mend(item) for item in value]
        return relabel(value) if isinstance(value, str) else value

    whole: dict[str, Any] = json.loads(
        text, object_hook=lambda found: {key: mend(value) for key, value in found.items()}
    )
    return whole


def _cell(column: str, text: str) -> Any:
    if not text:
        return None
    if column in TEXT_COLUMNS:
        return text
    if text in ("true", "false"):
        return text == "true"
    try:
        return int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return text


def read_csv(path: AnyPath, relabel: Callable[[str], str]) -> list[Record]:
    with open(path, newline="", encoding="utf-8", errors="replace") as file:
        return [
            {column: _cell(column, relabel(text)) for column, text in row.items()}
            for row in csv.DictReader(file)
        ]
