"""Holds the kernel's counts and modelled times, and checks the tool that gives them."""

import functools
import json
import os
import re
import subprocess
from typing import Any, NamedTuple

import pytest


class Most(NamedTuple):
    modelled_us: float
    warp_instructions: int  # of a rank, polls apart
    system_fences: int  # of a rank


# The arguments, and the bounds of dispatch and of combine.
BOUNDS = {
    "--ranks 8 --tokens 8": (Most(9, 600_000, 32), Most(8, 700_000, 32)),
    "--ranks 8 --tokens 8 --max-tokens 4096": (Most(9, 600_000, 32), Most(8, 700_000, 32)),
    "--ranks 64 --tokens 8": (Most(11, 600_000, 32), Most(11, 700_000, 32)),
    "--ranks 8 --tokens 128": (Most(26, 1_000_000, 32), Most(24, 3_600_000, 32)),
    "--ranks 8 --tokens 128 --dtype fp8": (Most(21, 1_200_000, 32), Most(24, 3_600_000, 32)),
    "--ranks 8 --tokens 128 --dtype mxfp8": (Most(21, 1_200_000, 32), Most(24, 3_600_000, 32)),
    "--ranks 8 --tokens 128 --dtype nvfp4": (Most(19, 1_700_000, 32), Most(24, 3_600_000, 32)),
}
SMALL = "--ranks 3 --tokens 9 --hidden 256 --experts 16 --topk 4 --sms 2"


def run(arguments: str) -> subprocess.CompletedProcess[str]:
    command = [os.environ["UBEP_KERNEL_COST"], *arguments.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@functools.cache
def cost(arguments: str) -> Any:
    result = run(f"{arguments} --json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("arguments", BOUNDS)
def test_the_kernel_stays_within_its_bounds(arguments: str) -> None:
    passed = [
        f"{call} {name}: {cost(arguments)[call][name]} > {most}"
        for call, bounds in zip(("dispatch", "combine"), BOUNDS[arguments], strict=True)
        for name, most in bounds._asdict().items()
        if cost(arguments)[call][name] > most
    ]
    assert not passed


@pytest.mark.parametrize(
    "arguments", [each for each in BOUNDS if not re.search("max-|mxfp8", each)]
)
def test_the_simulator_agrees_within_a_fifth_but_for_the_launch(arguments: str) -> None:
    def ubep(words: str) -> Any:
        return subprocess.run(
            [os.environ["UBEP"], *words.split()], capture_output=True, check=False
        )

    if b"without SimGrid" in ubep("--version").stdout:
        pytest.skip("the tool has no simulator")
    system = json.loads(ubep("systems nvl72 --json").stdout)
    words = "replay --system nvl72 --model deepseek-v3 --layers 3 --protocol auto --steps 2 --json"
    dtype = "" if "--dtype" in arguments else "--dtype bf16"
    (result,) = json.loads(ubep(f"{words} {arguments} {dtype}").stdout)["results"]
    for call in ("dispatch", "combine"):
        simulated_us = result[f"{call}_us"]["mean"] - system[f"{call}_ns"]["value"] / 1e3
        assert simulated_us == pytest.approx(cost(arguments)[call]["modelled_us"], rel=0.2)


@pytest.mark.parametrize(
    "form",
    [
        "",
        "--dtype fp8",
        "--dtype nvfp4 --hidden 1024",
        "--dtype mxfp8",
        "--layout rank",
        "--protocol bsp",
        "--protocol deepep --dtype fp8",
        "--protocol ubep --results-in-window --combine pull",
        "--protocol onesided --in-window",
    ],
)
def test_each_form_is_verified_and_no_faster_than_its_link(form: str) -> None:
    for call in ("dispatch", "combine"):
        figures = cost(f"{SMALL} {form}")[call]
        assert figures["modelled_us"] > figures["link_us"] >= figures["least_link_us"] > 0


def test_work_grows_no_faster_than_the_batch() -> None:
    shape = "--ranks 2 --hidden 256 --sms 4"
    few, many = cost(f"{shape} --tokens 256"), cost(f"{shape} --tokens 2048")
    for call in ("dispatch", "combine"):
        assert 2 < many[call]["warp_instructions"] / few[call]["warp_instructions"] < 8


def test_the_send_alone_is_less_than_the_whole() -> None:
    send, whole = cost(f"{SMALL} --send-alone")["dispatch"], cost(SMALL)["dispatch"]
    assert 0 < send["warp_instructions"] < whole["warp_instructions"]


def test_loopback_uses_no_link() -> None:
    figures = cost(f"{SMALL} --loopback")["dispatch"]
    assert figures["link_bytes"] == 0 < figures["modelled_us"]


def test_a_second_run_gives_the_same() -> None:
    assert json.loads(run(f"{SMALL} --json").stdout) == cost(SMALL)


def test_the_profile_adds_up_and_names_lines_of_the_core() -> None:
    figures = cost(SMALL)["dispatch"]
    kernels = [line for line in figures["profile"] if line["depth"] == 0]
    total = sum(line["warp_instructions"] for line in kernels)
    assert total == pytest.approx(figures["warp_instructions"], rel=0.05)
    in_core = next(line for line in figures["profile"] if line["file"].startswith("core/"))
    assert f"{in_core['file']}:{in_core['line']}\n" in run(SMALL).stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--colour", "unknown option '--colour'"),
        ("--ranks", "--ranks needs a value"),
        ("--tokens 0", "--tokens must be from 1"),
        ("--dtype fp4", "--dtype cannot be 'fp4'"),
        ("--ranks 129", "128 ranks"),
        (f"{SMALL} --max-tokens 8", "at most 8"),
    ],
)
def test_bad_arguments_are_named(arguments: str, words: str) -> None:
    result = run(arguments)
    assert result.returncode == 2
    assert words in result.stderr
