"""The man page, the reference page and the completion follow from the flag tables."""

import re
import subprocess

import pytest
from tool import ROOT, UBEP, needs_sim, run

MANUAL = ROOT / "cli" / "manual"


def made(form):
    return subprocess.check_output(["sh", MANUAL / "make.sh", form, UBEP], text=True)


@needs_sim
def test_the_reference_page_is_current():
    page = (ROOT / "docs" / "reference" / "cli.md").read_text()
    assert page == made("markdown"), "run: cmake --build build --target cli_reference"


@needs_sim
def test_the_sections_are_the_commands_and_no_figure():
    names = "replay,trace,trace stats,trace convert,trace generate,plan,bench,place,balance,verify"
    commands = [f"ubep {name}" for name in f"{names},calibrate,reproduce,systems,doctor".split(",")]
    assert re.findall(r"^## `(.*)`", made("markdown"), re.M) == ["ubep", *commands]
    assert re.findall(r"^\.SH (.*)", made("man"), re.M) == [
        *("NAME", "SYNOPSIS", "DESCRIPTION"),
        *(command.upper() for command in commands),
        *("EXIT STATUS", "SEE ALSO"),
    ]


@pytest.mark.parametrize("command", ["", "replay", "trace", "trace stats"])
def test_help_before_a_command_gives_its_help(command):
    done = run(f"help {command}")
    assert (done.returncode, done.stdout) == (0, run(f"{command} --help").stdout)
    assert done.stdout.startswith(f"usage: ubep {command}")


def test_help_for_no_command_is_bad_input():
    done = run("help replai")
    assert done.returncode == 2 and "unknown command 'replai'" in done.stderr


def test_the_help_of_bench_leaves_out_what_only_a_replay_has():
    bench, replay = (
        set(re.findall(r"^  --(\S+)", run(f"{command} --help").stdout, re.M))
        for command in ("bench", "replay")
    )
    faults = {"slow-rank", "degrade-link", "late", "dead-rank", "die-at", "serve-on"}
    outputs = {"resume", "explain", "timeline", "html"}
    assert bench < replay
    assert replay - bench == faults | outputs | {
        "batches",
        "controls",
        "network",
        "payload",
        "jobs",
    }
    assert "Faults" not in run("bench --help").stdout


@pytest.mark.parametrize("command", ["replay", "trace stats", "doctor"])
def test_the_man_page_has_an_entry_for_each_flag(command):
    section = made("man").split(f".SH UBEP {command.upper()}\n")[1].split(".SH ")[0]
    entries = re.findall(r"^\.TP\n\.B \\&(\S+).*\n\\&\S", section.replace("\\-", "-"), re.M)
    assert entries == re.findall(r"^  (--\S+)", run(f"{command} --help").stdout, re.M)
    assert "--help" in entries


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        (["tr"], ["trace"]),
        (["trace", "con"], ["convert"]),
        (["trace", "stats", "x.npy", "--ax"], ["--axes"]),
        (["replay", "--dtype", ""], ["bf16", "fp8", "int8", "nvfp4"]),
        (["replay", "--sync", "f"], ["flag", "fused"]),
        (["replay", "--protocol", ""], ["bsp", "deepep", "onesided", "ubep", "auto"]),
        (["bench", "--protocol", "bsp,u"], ["bsp,ubep"]),
        (["bench", "--backend", ""], ["host", "cuda"]),
        (["replay", "--placement", "e"], ["eplb"]),
        (["replay", "--vector", "a"], ["avx2", "avx512"]),
        (["place", "--system", "nvl7"], ["nvl72", "nvl72-gb300"]),
        (["replay", "--csv", ""], []),
        (["help", "trace", "st"], ["stats"]),
        pytest.param(["replay", "--model", "deepseek-r"], ["deepseek-r1"], marks=needs_sim),
        pytest.param(["reproduce", "table4"], ["table4"], marks=needs_sim),
        pytest.param(["reproduce", "--json", "split,fig7"], ["split,fig7"], marks=needs_sim),
        (["replay", ""], []),
    ],
)
def test_completion_offers_commands_flags_and_choices(typed, offered):
    script = 'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _ubep "$1"'
    script += '; echo "${COMPREPLY[@]}"'
    words = ["bash", "-c", script, MANUAL / "ubep.bash", UBEP, *typed]
    assert subprocess.check_output(words, text=True).split() == offered
