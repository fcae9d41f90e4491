"""scripts/gpu-check: with the real programs on the driver's test double, and with stand-ins that
fail, hang or are missing."""

import json
import os
import re
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "gpu-check"
BUILD = Path(os.environ["UBEP_BUILD"])
SIZES = ("4x8", "8x8", "8x128", "8x4096")
BENCHES = {f"bench-{size}-{dtype}" for size in SIZES for dtype in ("bf16", "fp8")}
MODELS = {name.replace("bench", "model") for name in BENCHES if "4096" not in name}
IN_PYTORCH = ("--skip", "pytorch,flashinfer,ubep-torch")
TINY = "--ranks 2 --tokens 3 --hidden 256 --experts 8 --topk 2 --lanes 2 --iterations 2"

# A dispatch takes 10 us in bf16 and 13 in fp8, a combine 20, and every copy 9.
TIMER = """case "$*" in *fp8*) us=13;; *) us=10;; esac
rest='"bytes": 5000000, "copy_us": 9}'
echo '{"gpu": "A card", "gpu_sms": 4, "round_us": 50, "dispatch": {"us": '$us", $rest,"\\
     '"combine": {"us": 20,'" $rest}"
"""
PROGRAMS = {
    "ubep-gpu-time": TIMER,
    "ubep-gpu-bench": 'echo "bench $@"',
    "tests/gpu/gpu_list": "echo 'GPUs: 4; worst path: nvlink; driver: CUDA 13.0'",
    "tests/gpu/gpu_conformance": 'echo "on ${CUDA_VISIBLE_DEVICES-all}"',
    **{
        f"tests/gpu/gpu_{name}": 'echo "$@"'
        for name in ("forms", "hazards", "graphs", "processes", "serving")
    },
    "bin/compute-sanitizer": 'echo "$@"',
    "model": """printf '{\\n"dispatch": {"modelled_us": 8},\\n"combine": {"modelled_us": 25}}'""",
}


def gpu_check(folder, *arguments, script=SCRIPT, **variables):
    """The exit status, each step's result and note, and the report."""
    done = subprocess.run(
        [sys.executable, script, "--out", folder / "out", "--kernel-cost", folder / "model"]
        + list(arguments),
        env={**os.environ, **variables},
        capture_output=True,
        text=True,
        timeout=800,
    )
    assert done.stderr == ""
    assert sorted(os.listdir(folder / "out")) == ["logs.tar.gz", "report.md"]
    report = (folder / "out" / "report.md").read_text()
    rows = re.findall(r"^\| ([a-z\d-]+) \| (\w+) \| \d+ \| (.*) \|$", report, re.MULTILINE)
    return done.returncode, {name: (result, note) for name, result, note in rows}, report


def having(steps, result):
    return {name for name in steps if steps[name][0] == result}


def log_of(folder, step):
    with tarfile.open(folder / "out" / "logs.tar.gz") as archive:
        return archive.extractfile(f"logs/{step}.log").read().decode()


def write_programs(folder, programs):
    for name, body in programs.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)


def with_stand_ins(folder, changes, *arguments):
    write_programs(folder, {name: body for name, body in {**PROGRAMS, **changes}.items() if body})
    path = f"{folder}/bin:{os.environ['PATH']}"
    return gpu_check(folder, "--build", folder, *IN_PYTORCH, *arguments, PATH=path)


def on_the_double(folder, machine, *arguments, **variables):
    options = ["--small", "--build", BUILD, "--seconds", "700", "--jobs", "2", *IN_PYTORCH]
    return gpu_check(
        folder, *options, *arguments, UBEP_DOUBLE=machine, UBEP_NCCL=os.devnull, **variables
    )


# ---- the real programs ----


def test_it_times_every_shape_first(tmp_path):
    status, steps, report = on_the_double(tmp_path, "gpus=1", "--only", "bench,gpus,model")
    assert status == 0, report
    assert having(steps, "passed") == BENCHES | {"gpus"}
    assert having(steps, "skipped") == MODELS | {"bench-gpus"}
    assert [name for name in steps if name not in MODELS][0] == "bench-4x8-bf16"
    assert json.loads(log_of(tmp_path, "bench-8x4096-fp8"))["layout"] == "rank"
    assert "not a GPU" in report and "times mean nothing" in report and "MISSED" not in report


@pytest.mark.parametrize(
    "machine, skipped",
    [
        ("gpus=1", {"processes-fabric", "bench-gpus"}),
        ("gpus=3,fabric=works", set()),
        ("path=pcie,vmm=0", {"processes-fabric", "processes-fd"}),
    ],
)
def test_graphs_and_processes(tmp_path, machine, skipped):
    only = "gpus,bench-gpus,graphs,processes"
    status, steps, report = on_the_double(tmp_path, machine, "--only", only)
    assert status == 0, report
    expected = {"gpus", "bench-gpus", "graphs-loopback", "graphs-processes"}
    expected |= {"processes-fabric", "processes-fd", "processes-ipc"}
    assert having(steps, "passed") == expected - skipped
    assert f"{3 if 'gpus=3' in machine else 2} processes" in steps["processes-ipc"][1]


@pytest.mark.parametrize(
    "suite, test",
    [("conformance", "sums_repeat"), ("forms", "each_token"), ("hazards", "different_shapes")],
)
def test_the_suites_run_without_cmocka(tmp_path, suite, test):
    # CTest runs the whole of each suite by itself.
    variables = {"UBEP_TEST_ONLY": test, "UBEP_TEST_FEW_LANES": "1"}
    status, steps, report = on_the_double(tmp_path, "guard=0,sms=32", "--only", suite, **variables)
    assert (status, steps) == (0, {suite: ("passed", "1 of 1 tests passed")}), report


def test_without_a_gpu_nothing_passes(tmp_path):
    status, steps, _ = on_the_double(tmp_path, "gpus=0")
    assert (status, having(steps, "passed")) == (1, set())
    assert BENCHES | {"gpus", "conformance", "forms", "hazards"} <= having(steps, "FAILED")
    assert steps["conformance"][1] == "exit 1: 0 of 3 tests passed"


def time_tiny(*arguments):
    command = [BUILD / "ubep-gpu-time", *TINY.split(), "--timeout", "120", *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


@pytest.mark.parametrize(
    "flags, row_bytes",
    [
        ("--max-tokens 9", 512),
        ("--dtype fp8 --results-in-window", 256 + 2 * 4),
        ("--protocol bsp --no-graph", 512),
        ("--no-verify", 512),
    ],
)
def test_the_timer_counts_the_rows_that_arrive(flags, row_bytes):
    done = time_tiny("--json", *flags.split())
    assert done.returncode == 0, done.stderr
    record, rows = json.loads(done.stdout), 2 * 3 * 2
    assert (record["dispatch"]["bytes"], record["combine"]["bytes"]) == (
        rows * row_bytes,
        rows * 512,
    )
    assert record["verified"] == (flags != "--no-verify")
    assert all(
        record[call]["least_us"] <= record[call]["us"] != 0 for call in ("dispatch", "combine")
    )


def test_the_timer_leaves_rows_in_the_window():
    done = time_tiny("--layout", "rank", "--rows-in-window")
    assert done.returncode == 0, done.stderr
    assert "2 ranks x 3 tokens, bf16, auto, by rank, verified" in done.stdout


@pytest.mark.parametrize("flags", ["--topk 9", "--max-tokens 2", "--dtype fp4", "--ranks 65", "x"])
def test_the_timer_refuses_bad_flags(flags):
    done = time_tiny(*flags.split())
    assert (done.returncode, done.stdout) == (2, "")


# ---- stand-ins ----


def test_it_uses_all_gpus_and_judges_the_targets_and_the_model(tmp_path):
    status, steps, report = with_stand_ins(tmp_path, {})
    assert (status, having(steps, "passed")) == (0, set(steps))
    assert (steps["graphs-processes"][1], steps["processes-fd"][1]) == ("processes 4", "fd 4")
    assert (steps["serving-loopback"][1], steps["serving-ipc"][1]) == ("loopback 8", "ipc 4")
    assert steps["conformance"][1] == "on all" and "bench --ranks 4" in report
    for row in (
        "| 8x128-bf16 | dispatch | 10.0 | 5.0 | 500 | 9.0 | 90% |",
        "| Every step passes | not measured |",
        "| 8x128-bf16 dispatch reaches 80% of the copy rate | met | 90.0% |",
        "| 8x128-bf16 combine reaches 80% of the copy rate | MISSED | 45.0% |",
        "| 4x8-bf16 dispatch takes at most 12 us | met | 10.00 us |",
        "| 4x8-fp8 dispatch takes at most 12 us | MISSED | 13.00 us |",
        "| 8x8 dispatch is no slower in fp8 than in bf16 | MISSED | 13.00 us against 10.00 |",
        "| 8x8-bf16 | dispatch | 8.0 | 10.0 | -20% |",
        "| 8x8-bf16 | combine | 25.0 | 20.0 | +25% |",
    ):
        assert row in report


def test_it_times_full_sizes_with_the_defaults(tmp_path):
    _, steps, _ = with_stand_ins(tmp_path, {"ubep-gpu-time": 'echo "$@"'}, "--only", "bench-8x4")
    assert set(steps) == {"bench-8x4096-bf16", "bench-8x4096-fp8"}
    flags = steps["bench-8x4096-fp8"][1]
    assert "8 --tokens 4096 --dtype fp8 --hidden 7168 --experts 256 --topk 8 --layout rank" in flags
    assert not re.search("--(sms|lanes|protocol|no-)", flags)


def test_gpus_without_peer_access_leave_one_to_use(tmp_path):
    listing = {"tests/gpu/gpu_list": "echo 'GPUs: 4; worst path: none'"}
    status, steps, _ = with_stand_ins(tmp_path, listing)
    assert (status, steps["conformance"][1], steps["processes-fd"][1]) == (0, "on 0", "fd 2")
    assert steps["serving-fd"][1] == "fd 3"
    assert having(steps, "skipped") == {"bench-gpus"}


def test_it_goes_on_after_failures(tmp_path):
    changes = {
        "ubep-gpu-time": f'case "$*" in *4096*) echo "a wrong row" >&2; exit 1;; esac\n{TIMER}',
        "tests/gpu/gpu_forms": None,
        "tests/gpu/gpu_processes": "case $1 in fabric) exit 77;; fd) kill -SEGV $$;; esac",
    }
    status, steps, report = with_stand_ins(tmp_path, changes)
    failed = {"bench-8x4096-bf16", "bench-8x4096-fp8", "forms", "processes-fd"}
    assert (status, having(steps, "FAILED")) == (1, failed)
    assert having(steps, "skipped") == {"processes-fabric"}
    assert report.startswith("# gpu-check: FAILED") and "a wrong row" in report
    assert "| Every step passes | MISSED |" in report
    assert "| 8x4096 dispatch is no slower in fp8 than in bf16 | not measured |" in report


def test_the_sanitizers_run_when_named(tmp_path):
    body = 'case "$*" in *racecheck*) echo "$@";; *memcheck*) exit 1;; '
    changes = {"bin/compute-sanitizer": body + '*) echo "Device not supported"; exit 1;; esac'}
    status, steps, _ = with_stand_ins(tmp_path, changes, "--only", "sanitizer")
    assert (status, having(steps, "FAILED")) == (1, {"sanitizer-memcheck", "sanitizer-long-rows"})
    assert having(steps, "skipped") == {"sanitizer-synccheck"}
    assert "--error-exitcode 1" in steps["sanitizer-racecheck"][1]


def test_steps_that_hang_are_killed_within_the_limit(tmp_path):
    start, hang = time.monotonic(), "trap '' TERM; sleep 100"
    changes = {"tests/gpu/gpu_graphs": hang, "model": hang}
    status, steps, report = with_stand_ins(tmp_path, changes, "--seconds", "8", "--jobs", "1")
    assert time.monotonic() - start < 15
    assert (status, steps["conformance"][0]) == (1, "passed")
    assert steps["graphs-loopback"][0] == "FAILED" and "its limit" in steps["graphs-loopback"][1]
    assert steps["processes-ipc"] == ("FAILED", "no time was left for it")
    assert having(steps, "skipped") == MODELS and "Skipped: no shape" in report


def test_a_missing_package_is_said(tmp_path):
    _, steps, _ = gpu_check(tmp_path, "--build", tmp_path, "--only", "flashinfer")
    result, note = steps["flashinfer"]
    assert result == "skipped" and re.search("is not installed|finds no CUDA GPU", note)


@pytest.mark.parametrize("tools, generator", [(["ninja"], "Ninja"), ([], "Unix Makefiles")])
def test_it_compiles_for_the_gpus_present_and_stops_if_that_fails(tmp_path, tools, generator):
    # A copy of the script, so that its build folder is the test's.
    subprocess.run(["cp", "-r", SCRIPT.parent, tmp_path], check=True)
    programs = {
        "nvidia-smi": r"printf '10.0\n9.0\n9.0\n'",
        "cmake": 'echo "$@"; [ "$1" != --build ]',
    }
    write_programs(tmp_path / "bin", programs | dict.fromkeys(tools, "true"))
    write_programs(tmp_path / "build" / "gpu-check", {"ubep-gpu-time": TIMER})  # a stale one
    status, steps, _ = gpu_check(
        tmp_path, *IN_PYTORCH, script=tmp_path / "scripts" / "gpu-check", PATH=f"{tmp_path}/bin"
    )
    assert f"-DUBEP_CUDA_ARCHITECTURES=90;100 -G {generator}" in log_of(tmp_path, "configure")
    assert (status, having(steps, "FAILED")) == (1, {"build"})
    assert having(steps, "passed") == {"configure"}


@pytest.mark.parametrize(
    "arguments",
    [["--seconds", "soon"], ["--build"], ["--fast"], ["--only", "benhc"], ["--out", SCRIPT]],
)
def test_bad_arguments(arguments):
    assert subprocess.run([SCRIPT, *arguments], capture_output=True, timeout=60).returncode == 2
