"""scripts/gpu-check: with the real programs on the driver's test double, and with stand-ins that
fail, hang or are missing."""

import os
import re
import subprocess
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"
PROGRAMS = {
    "tests/gpu/gpu_list": "echo 'GPUs: 4; worst path: nvlink; driver: CUDA 13.0'",
    "tests/gpu/gpu_graphs": 'echo "$@"',
    "tests/gpu/gpu_processes": 'echo "$@"',
    "tests/backends/soak_cuda": 'echo "$@ on ${CUDA_VISIBLE_DEVICES-all}"',
    "ubep-gpu-bench": 'echo "bench $@"',
    "bin/compute-sanitizer": 'echo "$@"',
}


def gpu_check(folder, *arguments, **variables):
    """The exit status, each step's result and note, and the report."""
    done = subprocess.run(
        [SCRIPT, "--out", folder / "out", *arguments],
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert done.stderr == ""
    report = (folder / "out" / "report.md").read_text()
    rows = re.findall(r"^\| ([a-z-]+) \| (\w+) \| \d+ \| (.*) \|$", report, re.MULTILINE)
    return done.returncode, {name: (result, note) for name, result, note in rows}, report


def having(steps, result):
    return {name for name in steps if steps[name][0] == result}


def with_stand_ins(folder, changes, *arguments, builds=False):
    for name, body in {**PROGRAMS, **changes}.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
    arguments += () if builds else ("--build", folder)
    return gpu_check(folder, *arguments, PATH=f"{folder}/bin:{os.environ['PATH']}")


@pytest.mark.parametrize(
    "machine, skipped",
    [
        ("gpus=1", {"processes-fabric", "bench-gpus"}),
        ("gpus=3,fabric=works", set()),
        ("path=pcie,vmm=0", {"processes-fabric", "processes-fd"}),
    ],
)
def test_on_the_double(tmp_path, machine, skipped):
    # CTest runs the suites by themselves, and a sanitizer and NCCL need a GPU.
    options = ["--small", "--build", os.environ["UBEP_BUILD"], "--skip", "suite", "--skip", "sanit"]
    status, steps, report = gpu_check(tmp_path, *options, UBEP_DOUBLE=machine, UBEP_NCCL=os.devnull)
    assert status == 0, report
    expected = {"gpus", "conformance", "graphs-loopback", "graphs-processes", "bench-loopback"}
    expected |= {"processes-fabric", "processes-fd", "processes-ipc", "bench-gpus"}
    assert having(steps, "passed") - {"doctor"} == expected - skipped
    assert f"{3 if 'gpus=3' in machine else 2} processes" in steps["processes-ipc"][1]
    assert "not a GPU" in report and "times mean nothing" in report


def test_without_a_gpu_nothing_passes(tmp_path):
    options = ["--small", "--build", os.environ["UBEP_BUILD"]]
    status, steps, _ = gpu_check(tmp_path, *options, UBEP_DOUBLE="gpus=0")
    assert (status, having(steps, "FAILED"), having(steps, "passed")) == (1, {"gpus"}, set())


def test_it_uses_all_gpus_and_full_sizes(tmp_path):
    status, steps, report = with_stand_ins(tmp_path, {})
    assert status == 0
    assert having(steps, "skipped") == {"build", "doctor", "suite-hazards", "suite-conformance"}
    assert "nothing failed (skipped: doctor suite-hazards suite-conformance)" in report
    assert steps["conformance"][1] == "all on all"
    assert (steps["graphs-processes"][1], steps["processes-fd"][1]) == ("processes 4", "fd 4")
    assert "--tool racecheck --error-exitcode 1" in steps["sanitizer-racecheck"][1]
    assert "bench --loopback --ranks 8 --tokens 128 --hidden 7168" in report
    assert "bench --ranks 4" in report


def test_gpus_without_peer_access_leave_one_to_use(tmp_path):
    listing = {"tests/gpu/gpu_list": "echo 'GPUs: 4; worst path: none'"}
    status, steps, _ = with_stand_ins(tmp_path, listing)
    assert (status, steps["conformance"][1], steps["processes-fd"][1]) == (0, "all on 0", "fd 2")
    assert {"several-gpus", "bench-gpus"} <= having(steps, "skipped")


def test_it_goes_on_after_failures(tmp_path):
    changes = {
        "tests/backends/soak_cuda": "echo 'a wrong row' >&2; exit 1",
        "tests/gpu/gpu_processes": "case $1 in fabric) exit 77;; fd) kill -SEGV $$;; esac",
        "bin/compute-sanitizer": '[ "$2" = memcheck ] || echo "Device not supported"; exit 1',
    }
    status, steps, report = with_stand_ins(tmp_path, changes)
    assert status == 1
    failed = {"conformance", "processes-fd", "sanitizer-memcheck", "sanitizer-long-rows"}
    assert having(steps, "FAILED") == failed
    assert {"processes-fabric", "sanitizer-synccheck"} <= having(steps, "skipped")
    assert {"processes-ipc", "bench-gpus"} <= having(steps, "passed")
    assert report.startswith("# gpu-check: FAILED") and "a wrong row" in report


def test_a_step_that_hangs_is_killed_within_the_limit(tmp_path):
    start = time.monotonic()
    changes = {"tests/gpu/gpu_graphs": "trap '' TERM; sleep 100"}
    status, steps, _ = with_stand_ins(tmp_path, changes, "--seconds", "8")
    assert time.monotonic() - start < 15
    assert (status, steps["conformance"][0]) == (1, "passed")
    assert steps["graphs-loopback"][0] == "FAILED" and "its limit" in steps["graphs-loopback"][1]
    assert steps["bench-loopback"] == ("FAILED", "no time was left for it")


def test_it_compiles_for_the_gpus_present_and_stops_if_that_fails(tmp_path):
    changes = {
        "bin/nvidia-smi": r"printf '10.0\n9.0\n9.0\n'",
        "bin/cmake": 'echo "$@"; [ "$1" != --build ]',
    }
    status, steps, _ = with_stand_ins(tmp_path, changes, builds=True)
    assert "-DUBEP_CUDA_ARCHITECTURES=90;100 " in (tmp_path / "out" / "configure.log").read_text()
    assert (status, having(steps, "FAILED"), having(steps, "passed")) == (
        1,
        {"build"},
        {"configure"},
    )
    assert steps["conformance"] == ("skipped", "the build failed")


@pytest.mark.parametrize("arguments", [["--seconds", "soon"], ["--build"], ["--fast"]])
def test_bad_arguments(arguments):
    assert subprocess.run([SCRIPT, *arguments], capture_output=True, timeout=60).returncode == 2
