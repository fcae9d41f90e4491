"""The tool's analyses as functions. Each keyword is a flag: count_lanes=12 is --count-lanes 12."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from ubep.records import Placed, Plan, Record, Records, Replay, flatten, parse_json, read_csv
from ubep.staging import Source, arguments_of, inputs_of
from ubep.tool import Job, new_job
from ubep.trace import ARRAYS, MARKS, Trace


def _ask(
    job: Job, command: str, source: Source | None, options: Mapping[str, Any]
) -> dict[str, Any]:
    arguments = arguments_of(job, source, options)
    return parse_json(job.run(*command.split(), "--json", "--verbose", *arguments), job.relabel)


def _keep_csv(job: Job, options: dict[str, Any]) -> None:
    if options.get("csv") is None:
        options["csv"] = job.file(".csv", "the CSV")


def _records_of_run(run: Mapping[str, Any]) -> Iterator[Record]:
    setting = flatten(run) | {"set": " ".join(run.get("set", []))}
    return ({"protocol": None} | setting | flatten(result) for result in run["results"])


def replay(trace: Source | None = None, **options: Any) -> Replay:
    """`ubep replay`: a record for each protocol, and in `.calls` one for each call.

    `trace` is a path, an array, a tensor, a DataFrame or a Trace; without one, `routing=` draws it.
    Lists for `system`, `ranks`, `tokens` and `placement` give records for every combination.
    """
    with new_job() as job:
        _keep_csv(job, options)
        whole = _ask(job, "replay", trace, options)
        rows = (row for run in whole.get("runs", [whole]) for row in _records_of_run(run))
        records = Replay(rows, whole, job.notes)
        records.calls = read_csv(options["csv"], job.relabel)
        return records


def trace_stats(trace: Source, **options: Any) -> Records:
    """`ubep trace stats`: a record for each layer. `.json` has the summary and the loads."""
    with new_job() as job:
        _keep_csv(job, options)
        whole = _ask(job, "trace stats", trace, options)
        return Records(read_csv(options["csv"], job.relabel), whole, job.notes)


def plan(model: Any, trace: Source | None = None, **options: Any) -> Plan:
    """`ubep plan`: a record for each candidate.

    `model` is a built-in name, the path of a config.json, a dict or a transformers config.
    """
    with new_job() as job:
        whole = _ask(job, "plan", trace, options | {"model": model})
    setting = {"model": whole["model"]["name"]}
    setting |= {key: whole[key] for key in ("routing", "isl", "osl", "limit_ms")}

    def record_of(candidate: Mapping[str, Any]) -> Record:
        return setting | flatten(candidate)

    records = Plan(map(record_of, whole["candidates"]), whole, job.notes)
    records.pareto = [record_of(candidate) for candidate in whole["pareto"]]
    records.recommendation = whole["recommendation"] and record_of(whole["recommendation"])
    records.closest = whole["closest"] and record_of(whole["closest"])
    records.service = whole["service"] and setting | flatten(whole["service"])
    return records


def place(trace: Source, **options: Any) -> Placed:
    """`ubep place`: a record for each placement and part of the trace.

    ubep's own is in `.placement`, and `output=` saves it for an engine.
    """
    with new_job() as job:
        whole = _ask(job, "place", trace, options)
        setting: Record = {key: whole[key] for key in ("trace", "system", "ranks", "experts")}
        rows = (
            {"placement": name, "part": part} | setting | flatten(score)
            for part in ("fitted", "held_out")
            for name, score in (whole[part] or {}).items()
        )
        records = Placed(rows, whole, job.notes)
        records.placement = np.array(whole["placement"], np.int32)
        return records


def balance(trace: Source, **options: Any) -> Records:
    """`ubep balance`: a record for each policy. `.json` has the bound and the recommendation."""
    with new_job() as job:
        whole = _ask(job, "balance", trace, options)
        setting = {key: whole[key] for key in ("trace", "system", "ranks", "slots", "tokens")}
        chosen = whole["recommendation"]["name"]
        rows = (
            flatten(policy) | setting | {"is_recommended": policy["name"] == chosen}
            for policy in whole["policies"]
        )
        return Records(rows, whole, job.notes)


def load_trace(trace: Source, **options: Any) -> Trace:
    """`ubep trace convert`, into memory: any form of trace or load counts, .pt and Parquet too."""
    with new_job() as job:
        path = job.file(".npz", "the converted trace")
        job.run(
            "trace", "convert", "--verbose", *arguments_of(job, trace, options | {"output": path})
        )
        with np.load(path) as members:
            parts = {name: members[name] for name in ARRAYS if name in members}
            parts |= {name: bool(members[name]) for name in MARKS if name in members}
            return Trace(
                **parts,
                experts=int(members["experts"]),
                topk=int(members["topk"]),
                experts_assumed="counts" in members and not members["experts"],
                notes=job.notes,
                inputs=inputs_of(trace),
            )
