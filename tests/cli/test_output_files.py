"""What the outputs of every command may not overwrite, and what an interrupted replay leaves."""

import csv
import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from tool import command, needs_sim, run

SMALL = "--ranks 2 --lanes 2 --tokens 4 --experts 4 --topk 2 --hidden 256 --protocol ubep"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


MODEL = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "vocab_size": 1000,
    "intermediate_size": 512,
    "moe_intermediate_size": 128,
    "n_routed_experts": 8,
    "num_experts_per_tok": 2,
    "num_hidden_layers": 2,
}
ENGINE = {"name": "mine", "layer_us": 40, "token_mb": 15, "matmul_share": 0.6}
ROWS = (
    "system,protocol,op,ranks,tokens,hidden,topk,experts,dtype,routing,latency_us,use,source\n"
    "{system},bsp,dispatch,2,4,256,2,8,bf16,uniform,20,fit,mine\n"
)
TPOT = (
    "system,engine,model,weights,ranks,isl,osl,batch,drafts,acceptance,microbatches,tpot_ms,use,"
    "source\nsystem.json,mine,m,bf16,2,64,64,4,0,0.7,1,5,fit,mine\n"
)
TRACE_AND_MODEL = "{trace} --model {model}"
TINY = "--ranks 2 --lanes 2 --tokens 4 --steps 1 --protocol ubep"
# Each command that reads a trace: its words, its output flags, and what it needs of the build.
READERS = {
    "trace stats": ("", ["csv", "html"], ()),
    "trace convert": ("", ["output"], ()),
    "trace generate": ("", ["output"], ()),
    "place": ("--ranks 2 --system system.json --compare map.json", ["output", "html"], ()),
    "replay": (
        f"{TINY} --system system.json --placement map.json",
        ["csv", "html", "timeline"],
        needs_sim,
    ),
    "bench": ("--ranks 2 --tokens 4 --steps 1 --placement map.json", ["csv"], ()),
    "balance": (
        "--system system.json --engines engines.json --ranks 2 --tokens 1 --samples 1",
        ["html"],
        needs_sim,
    ),
    "plan": (
        "--system h100x8,system.json --engines engines.json --ranks 2 --finalists 0",
        ["csv", "html"],
        needs_sim,
    ),
}
OUTPUTS = [
    pytest.param(f"{name} {TRACE_AND_MODEL} {words} --{flag}", id=f"{name} --{flag}", marks=marks)
    for name, (words, flags, marks) in READERS.items()
    for flag in flags
]


@pytest.fixture
def inputs(tmp_path, monkeypatch):
    """A trace folder with subfolders and links in it, and one of every other input."""
    monkeypatch.chdir(tmp_path)
    for folder in ("f/sub/deep", "f/empty", "f/.hidden", "far", "m", "bare", "blobs"):
        Path(folder).mkdir(parents=True)
    for seed, name in enumerate(["f/a.npy", "f/sub/deep/b.npy", "far/c.npy", "blobs/d"]):
        ids = np.random.default_rng(seed).random((32, 2, 8)).argsort()[..., :2].astype(np.int32)
        with open(name, "wb") as file:
            np.save(file, ids)
    for name in ("m/config.json", "bare/config.json"):
        Path(name).write_text(json.dumps(MODEL))
    Path("m/hf_quant_config.json").write_text('{"quantization": {"quant_algo": "FP8"}}')
    Path("map.json").write_text(json.dumps(list(range(8))))
    Path("system.json").write_text(run("systems cm384 --json").stdout)
    Path("engines.json").write_text(json.dumps({"schema": 1, "engines": [ENGINE]}))
    Path("f/linked").symlink_to("../far")
    Path("f/d.npy").symlink_to("../blobs/d")
    Path("to-sub").symlink_to("f/sub")
    Path("soft.json").symlink_to("f/sub/deep/b.npy")
    Path("dangling.json").symlink_to("f/sub/new.json")
    os.link("f/sub/deep/b.npy", "hard.json")
    os.link("m/config.json", "hard-config.json")
    return tmp_path


def assert_refused(folder, words, cause, **options):
    before = contents(folder)
    done = run(words, **options)
    assert done.returncode == 2 and cause in done.stderr and not done.stdout, (words, done.stderr)
    assert contents(folder) == before


@pytest.mark.parametrize("words", OUTPUTS)
def test_no_file_of_a_trace_is_replaced(inputs, words):
    names = "f/a.npy f/sub/deep/b.npy to-sub/deep/b.npy far/c.npy blobs/d soft.json hard.json"
    for name in names.split():
        assert_refused(inputs, f"{words} {name}".format(trace="f", model="m"), "overwrite")
    one = words.format(trace="soft.json", model="m")
    assert_refused(inputs, f"{one} hard.json", "overwrite the input soft.json")
    with open("hard.json") as file:
        piped = words.format(trace="-", model="m")
        assert_refused(inputs, f"{piped} soft.json", "overwrite the input", stdin=file)


@pytest.mark.parametrize("words", OUTPUTS)
def test_no_file_is_added_to_a_trace_folder(inputs, words):
    names = "f/n.json f/sub/deep/n.npz f/empty/n.csv f/linked/n.json far/n.json to-sub/n.json"
    for name in [*names.split(), "dangling.json", "f/meta_info.json"]:
        assert_refused(inputs, f"{words} {name}".format(trace="f/", model="m"), "later runs")


@pytest.mark.parametrize("words", OUTPUTS)
def test_no_file_of_a_model_is_replaced_or_added(inputs, words):
    for model in ("m", "m/config.json"):
        for name in ("m/config.json", "m/hf_quant_config.json", "hard-config.json"):
            assert_refused(inputs, f"{words} {name}".format(trace="f", model=model), "overwrite")
    for name in ("hf_quant_config", "quantize_config", "quant_config", "quant_model_description"):
        added = f"{words} bare/{name}.json".format(trace="f", model="bare")
        assert_refused(inputs, added, "later runs")


@pytest.mark.parametrize("words", [w for w in OUTPUTS if ".json" in w.values[0]])
def test_no_system_placement_or_engines_file_is_replaced(inputs, words):
    for name in re.findall(r"\w+\.json", words):
        assert_refused(inputs, f"{words} {name}".format(trace="f", model="m"), f"input {name}")


@pytest.mark.parametrize("words", OUTPUTS)
def test_an_output_that_no_reader_takes_is_written(inputs, words):
    stats = json.loads(run("trace stats f --model m --json").stdout)
    assert stats["tokens"] == 128
    for name in ("f/sub/n.yaml", "f/.hidden/n.json", "blobs/n.json", "m/n.json"):
        done = run(f"{words} {name}".format(trace="f", model="m"))
        assert done.returncode == 0 and Path(name).stat().st_size, done.stderr
    later = json.loads(run("trace stats f --model m --json").stdout)
    assert later | {"notes": None} == stats | {"notes": None}


@needs_sim
@pytest.mark.parametrize(
    "words",
    [
        "calibrate rows.csv --out rows.csv",
        "calibrate rows.csv --ranks 2 --costs rows.csv",
        "calibrate rows.csv --system system.json --out system.json",
        "calibrate rows.csv --system system.json --ranks 2 --costs system.json",
        "calibrate own-system.csv --out system.json",
        "calibrate rows.csv --html rows.csv",
        "calibrate own-system.csv --html system.json",
        "calibrate --tpot tpot.csv --html m/config.json",
        "calibrate - --out rows.csv",
        "calibrate --tpot tpot.csv --out tpot.csv",
        "calibrate --tpot tpot.csv --engines engines.json --out engines.json",
        "calibrate --tpot tpot.csv --system system.json --out system.json",
        "calibrate --tpot tpot.csv --out m/config.json",
        "calibrate --tpot tpot.csv --out system.json",
        "reproduce table4 --system plots/system.json --out plots",
    ],
)
def test_calibrate_and_reproduce_replace_nothing_that_they_read(inputs, words):
    Path("rows.csv").write_text(ROWS.format(system="cm384"))
    Path("own-system.csv").write_text(ROWS.format(system="system.json"))
    Path("tpot.csv").write_text(TPOT)
    Path("plots").mkdir()
    figure = run("reproduce --help").stdout.split("Figures\n")[1].split()[0]
    for name in ("system.json", f"{figure}.svg"):
        os.link("system.json", f"plots/{name}")
    with open("rows.csv") as file:
        assert_refused(inputs, words, "overwrite the input", stdin=file)


@needs_sim
def test_calibrate_does_not_write_one_file_twice(inputs):
    assert_refused(
        inputs, "calibrate --system cm384 --out n.json --ranks 2 --costs ./n.json", "both write"
    )


def test_these_tests_name_every_flag_that_writes_a_file():
    tested = {(name, flag) for name, (_, flags, _) in READERS.items() for flag in flags}
    tested |= {
        ("calibrate", "out"),
        ("calibrate", "costs"),
        ("calibrate", "html"),
        ("reproduce", "out"),
    }
    names = re.findall(r"^  (\w+)  ", run("--help").stdout, re.MULTILINE)
    names += [f"trace {word}" for word in ("stats", "convert", "generate")]
    found = {
        (name, flag)
        for name in names
        for flag in re.findall(r"--(\w+) (?:FILE|DIR) .*\bwrite\b", run(f"{name} --help").stdout)
    }
    assert ("replay", "csv") in found and found <= tested


@needs_sim
@pytest.mark.parametrize(
    "words, cause",
    [
        ("in/t.npy --html in/t.npy", "--html would overwrite the input in/t.npy"),
        ("in/t.npy --timeline link", "--timeline would overwrite the input"),
        ("in/t.npy --csv hard_link", "--csv would overwrite the input"),
        ("in --html in/t.npy", "--html would overwrite the input in"),
        ("- --csv in/t.npy", "--csv would overwrite the input -"),
        ("--html new --timeline in/../new", "--timeline and --html would both write"),
        ("--csv dangling --html new", "--csv and --html would both write"),
        ("--csv old --timeline ./old", "would both write"),
        ("--csv old --html nowhere/p.html", "cannot write nowhere/p.html"),
        ("--timeline in", "cannot write in"),
        ("--html ''", "--html needs the name of a file"),
    ],
)
def test_a_bad_output_is_refused_before_anything_runs(tmp_path, words, cause):
    (tmp_path / "in").mkdir()
    ids = np.random.default_rng(1).random((16, 4)).argsort()[..., :2].astype(np.int32)
    np.save(tmp_path / "in/t.npy", ids)
    (tmp_path / "link").symlink_to("in/t.npy")
    (tmp_path / "dangling").symlink_to("new")
    os.link(tmp_path / "in/t.npy", tmp_path / "hard_link")
    (tmp_path / "old").write_text("kept")
    before = contents(tmp_path)
    with open(tmp_path / "in/t.npy") as trace:
        done = run(f"replay {SMALL} {words}", cwd=tmp_path, stdin=trace)
    assert done.returncode == 2 and cause in done.stderr and not done.stdout
    assert contents(tmp_path) == before


@needs_sim
def test_an_output_may_not_be_where_the_table_goes(tmp_path):
    with open(tmp_path / "out", "w") as out:
        words = command(f"replay {SMALL} --html", tmp_path / "out")
        done = subprocess.run(words, stdout=out, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 2 and "where the command prints" in done.stderr


def living_in_session(session):
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, _, _, own_session, *_ = path.read_text().rpartition(")")[2].split()
        except (OSError, ValueError):
            continue
        if int(own_session) == session and state != "Z":
            found.append(path.parent.name)
    return found


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@needs_sim
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("where", ["--jobs 2", "--backend host"])
def test_an_interrupted_replay_keeps_its_rows_and_leaves_no_process(tmp_path, where, number):
    rows, page = tmp_path / "calls.csv", tmp_path / "p.html"
    rows.touch()
    page.write_text("an earlier page")
    with subprocess.Popen(
        command(f"replay {SMALL} {where} --steps 1000000 --csv {rows} --html {page}"),
        stdout=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tool:
        try:
            wait_until(lambda: rows.read_text().count("\n") > 3)
            wait_until(lambda: len(living_in_session(tool.pid)) > 1)
            seen = rows.read_text()
            tool.send_signal(number)  # to it alone, and not to its children
            assert tool.wait(60) == -number
        finally:
            tool.kill()
    wait_until(lambda: not living_in_session(tool.pid))
    text = rows.read_text()
    assert text.startswith(seen) and text.endswith("\n")
    kept = list(csv.DictReader(text.splitlines()))
    assert [int(row["step"]) for row in kept] == list(range(len(kept)))
    assert all(None not in row and None not in row.values() for row in kept)
    assert page.read_text() == "an earlier page" and len(list(tmp_path.iterdir())) == 2
