"""Bad input exits 2, names the cause, and harms nothing."""

import resource
import shutil

import pytest
from tool import EXAMPLE, needs_sim, needs_small_address_space, run

MODEL = "--model granite-3.1-1b-a400m"


def refused(done, *words):
    assert done.returncode == 2, done.stderr
    assert done.stdout == ""
    for word in words:
        assert word in done.stderr


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "no command"),
        ("frobnicate", "frobnicate"),
        ("replay --colour", "--colour"),
        ("replay --rank 4", "--rank"),
        ("replay -x", "-x"),
        ("replay --ranks", "--ranks needs a value"),
        ("replay --ranks 0", "--ranks"),
        ("replay --ranks -3", "--ranks"),
        ("replay --tokens 12x", "'12x'"),
        ("replay --tokens 99999999999999999999", "--tokens"),
        ("replay --sync hope", "barrier, flag, fused, checksum, sentinel"),
        ("replay --count-lanes some", "--count-lanes"),
        ("replay a.npy b.npy", "b.npy"),
        ("replay --backend cuda --late 0:1", "cuda"),
        ("replay --backend host --vector mmx", "mmx"),
        ("replay --backend host --model gpt-9", "gpt-9"),
        ("replay --backend host missing.npy", "missing.npy"),
    ],
)
def test_arguments(words, cause):
    refused(run(words), cause)


@needs_sim
@pytest.mark.parametrize(
    ("words", "causes"),
    [
        ("--system dgx", ["dgx", "cm384"]),
        ("--system nvl72 --ranks 73", ["73", "72"]),
        ("--system cm384 --ranks 769", ["769", "768"]),
        ("--set warp_speed=9", ["warp_speed"]),
        ("--routing zipf:", ["zipf"]),
        ("--protocol bsp,mpi", ["mpi", "onesided"]),
        ("--protocol bsp,", ["unknown protocol"]),
        ("--protocol ubep --sync checksum --combine pull", ["pull", "checksum"]),
        ("--protocol onesided --sync sentinel", ["pull", "sentinel"]),
        ("--layout rank --dedup off", ["rank", "dedup"]),
        ("--protocol bsp --count-lanes 4", ["barrier", "count lanes"]),
        ("--protocol ubep --count-lanes 48", ["48 count lanes"]),
        ("--protocol ubep --count-lanes 1 --set lanes=1", ["one lane"]),
        ("--system nvl72 --sync fused", ["fused", "16", "8"]),
        ("--experts 4 --topk 8", ["8", "4"]),
        ("--ranks 768 --tokens 100000 --payload full", ["memory", "GiB"]),
        ("--ranks 768 --tokens 16000000", ["tokens"]),
        ("--backend host --ranks 512 --tokens 100000", ["memory", "GiB"]),
    ],
)
def test_conflicts_and_limits(words, causes):
    refused(run(f"replay --json {words}"), *causes)


@needs_sim
@needs_small_address_space
def test_a_limit_on_virtual_memory(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    words = "replay --ranks 256 --tokens 256 --hidden 256 --lanes 4 --protocol ubep"
    assert run(words, preexec_fn=limit).returncode == 0  # the worst case would need 3.7 GiB
    (kept := tmp_path / "kept.csv").write_text("earlier results")
    done = run(f"{words} --routing hot:1 --csv", kept, preexec_fn=limit)
    refused(done, "virtual memory", "ulimit -v")
    assert kept.read_text() == "earlier results"


@pytest.mark.parametrize("keep", [0, 5, 60, 5000, -1])
def test_a_truncated_trace(tmp_path, keep):
    (tmp_path / "cut.npy").write_bytes(EXAMPLE.read_bytes()[:keep])
    done = run("replay --backend host", tmp_path / "cut.npy")
    refused(done, "cut.npy", "empty" if keep == 0 else "truncated")


def test_a_truncated_jsonl_trace(tmp_path):
    (tmp_path / "cut.jsonl").write_text('{"layers": [[1, 2]]}\n{"layers": [[1, ')
    refused(run("replay --backend host", tmp_path / "cut.jsonl"), "cut.jsonl", "line 2")


def test_a_refused_run_leaves_an_earlier_csv_alone(tmp_path):
    (tmp_path / "old.csv").write_text("precious")
    refused(
        run(f"replay --backend host {MODEL} --protocol no --csv", tmp_path / "old.csv", EXAMPLE)
    )
    assert (tmp_path / "old.csv").read_text() == "precious"


def test_the_csv_may_not_be_the_trace(tmp_path):
    trace = shutil.copy(EXAMPLE, tmp_path / "trace.npy")
    refused(run(f"replay --backend host {MODEL} --csv", trace, trace), "overwrite")
    assert trace.read_bytes() == EXAMPLE.read_bytes()


def test_a_csv_that_cannot_be_made(tmp_path):
    refused(
        run(f"replay --backend host {MODEL} --csv", tmp_path / "no" / "calls.csv", EXAMPLE),
        "calls.csv",
    )
