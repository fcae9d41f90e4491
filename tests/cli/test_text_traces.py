"""Seeded routing, written as loggers write it, must come back from `trace convert` unchanged."""

import base64
import csv
import io
import json

import numpy as np
import pytest
from tool import run, shared

T, L, K, E = 24, 4, 2, 16
RNG = np.random.default_rng(7)
ARRAY = np.argsort(RNG.random((T, L, E)))[..., :K]
IDS = ARRAY.tolist()
WEIGHTS = (RNG.integers(1, 64, (T, L, K)) / 64).tolist()
BY_LAYER = ARRAY.swapaxes(0, 1).tolist()
COUNTS = RNG.multinomial(4000, [1 / E] * E, (3, L)).tolist()
PAIRS = [(t, n) for t in range(T) for n in range(L)]
LAYER_MAJOR = sorted(PAIRS, key=lambda pair: pair[1])
SHUFFLED = [PAIRS[i] for i in RNG.permutation(len(PAIRS))]
PASSES = [(0, 11), (11, 16), (16, T)]
STEPS = [step for step, (a, b) in enumerate(PASSES) for _ in range(a, b)]


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(header, rows, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows([*([header] if header else []), *rows])
    return text.getvalue()


def npy(array):
    data = io.BytesIO()
    np.save(data, array.astype(np.uint8))
    return base64.b64encode(data.getvalue()).decode()


def convert(folder, text, flags=""):
    (folder / "in").write_bytes(text.encode())
    return run(f"trace convert {flags} --output", folder / "out.npz", folder / "in")


def read(folder, text, flags=""):
    done = convert(folder, text, flags)
    assert done.returncode == 0, done.stderr
    with np.load(folder / "out.npz") as members:
        return {name: members[name].tolist() for name in members}


def routes(pairs):
    return [
        {"Token_Idx": t, "LAYER": n, "topk_ids": IDS[t][n], "topk_weights": WEIGHTS[t][n]}
        for t, n in pairs
    ]


TOKENS = [{"tok": t, "layers": IDS[t]} for t in range(T)]
WORDS = ['"', ",", "a\nb", "the", "the", "", "#", "[", "12", 'say "x", y', "é", " "] * 2
WIDE = ["token", "layer", "expert_0", "expert_1", "weight_0", "weight_1"]
WIDE_ROWS = [[t, n, *IDS[t][n], *WEIGHTS[t][n]] for t, n in PAIRS]
PICKS = [[t, n, k, IDS[t][n][k], WEIGHTS[t][n][k]] for t, n in PAIRS for k in range(K)]
SHEET = table(WIDE, [[*map(float, row), "", ""] for row in WIDE_ROWS], delimiter=";")

PLAIN = {
    "token": jsonl(TOKENS),
    "untidy": '\ufeffRun 7\r\n{"layers": [0, 1, 2, 3], "experts": 16}\r\n\r\n# go\r\n'
    + jsonl({"p": [float("nan"), -float("inf")], "s": '"NaN', **r} for r in TOKENS)
    + '{"done": true}',
    "bare lines": jsonl(IDS),
    "unknown name": jsonl({"m": {"x": ids}, "input_ids": [[5, 6]]} for ids in IDS),
    "floats": jsonl({"experts": ids} for ids in ARRAY.astype(float).tolist()),
    "under a key": json.dumps({"model": "m", "data": TOKENS}, indent=2),
    "nested": json.dumps(IDS),
    "nested by layer": json.dumps({"layers": BY_LAYER}),
    "by layer": json.dumps({n: BY_LAYER[n] for n in (3, 1, 0, 2)}),
    "by module": json.dumps({f"model.layers.{n}.mlp.gate": BY_LAYER[n] for n in range(L)}),
    "token by layer": jsonl({"pos": t, "routing": dict(enumerate(IDS[t]))} for t in range(T)),
    "layer objects": jsonl({"layers": [{"experts": route} for route in ids]} for ids in IDS),
    "no token": jsonl({"layer": n, "ids": IDS[t][n]} for t, n in LAYER_MAJOR),
    "no layer": jsonl({"token": t, "ids": IDS[t][n]} for t, n in PAIRS),
    "record counter": jsonl({"t": t * L + n, "l": n, "e": IDS[t][n]} for t, n in PAIRS),
    "requests": jsonl({"id": a, "routed_experts": IDS[a:b]} for a, b in PASSES),
    "vllm": jsonl({"choices": [{"routed_experts": npy(ARRAY[a:b])}]} for a, b in PASSES),
    "csv list": table(["Token", "Layer", "Experts"], ([WORDS[t], n, IDS[t][n]] for t, n in PAIRS)),
    "csv unquoted": "layer,experts\n" + "".join(f"{n},{IDS[t][n]}\n" for t, n in PAIRS),
    "csv spaces": "layer_id,expert_ids\n"
    + "".join(f"{n},{IDS[t][n][0]} {IDS[t][n][1]}\n" for t, n in LAYER_MAJOR),
    "csv pandas": table(
        ["", "layer", "top1", "top2"], ([t * L + n, n, *IDS[t][n]] for t, n in PAIRS)
    ),
    "index and count": table(
        ["", "layer", "num_tokens", "experts"], ([t * L + n, n, 1, IDS[t][n]] for t, n in PAIRS)
    ),
    "first pick too": table(
        ["token", "layer", "expert", "choices"], ([t, n, IDS[t][n][0], IDS[t][n]] for t, n in PAIRS)
    ),
    "csv layers": table(
        ["pos", *(f"layer_{n}" for n in range(L))], ([t, *IDS[t]] for t in range(T))
    ),
    "csv flat": table(
        [f"L{n}_E{k}" for n in range(L) for k in range(K)], ARRAY.reshape(T, -1).tolist()
    ),
}
WEIGHTED = {
    "token-major": jsonl(routes(PAIRS)),
    "layer-major": jsonl(routes(LAYER_MAJOR)),
    "shuffled": json.dumps(routes(SHUFFLED)),
    "unnamed weights": jsonl({"x": IDS[t], "y": WEIGHTS[t]} for t in range(T)),
    "pick objects": jsonl(
        {"layer": n, "experts": [{"id": IDS[t][n][k], "w": WEIGHTS[t][n][k]} for k in range(K)]}
        for t, n in PAIRS
    ),
    "quoted numbers": jsonl(
        {"layer": n, "ids": IDS[t][n], "weights": list(map(str, WEIGHTS[t][n]))} for t, n in PAIRS
    ),
    "flattened": jsonl(
        {
            "layer": n,
            "top_k": K,
            "topk_ids": ARRAY[:, n].ravel().tolist(),
            "topk_weights": np.array(WEIGHTS)[:, n].ravel().tolist(),
        }
        for n in range(L)
    ),
    "csv": table(WIDE, WIDE_ROWS),
    "tsv": table(WIDE, WIDE_ROWS, delimiter="\t"),
    "sheet": "\ufeffsep=;\r\nRouting, run 7;;\r\n;;;;\r\n" + SHEET.replace(".", ",") + ";;;\r\n",
    "long": table(["token", "layer", "rank", "expert", "weight"], PICKS),
    "melted": table(["token", "layer", "k", "expert_id", "score"], PICKS[::2] + PICKS[1::2]),
}
STEPPED = {
    "calls": jsonl({"layer": n, "ids": BY_LAYER[n][a:b]} for a, b in PASSES for n in range(L)),
    "bare calls": jsonl(
        {"topk_weights": [b - a, K], "topk_ids": BY_LAYER[n][a:b]}
        for a, b in PASSES
        for n in range(L)
    ),
    "restarts": jsonl(
        {"token_idx": t - a, "layer": n, "ids": IDS[t][n]}
        for a, b in PASSES
        for n in range(L)
        for t in range(a, b)
    ),
    "chaos": json.dumps([{n: BY_LAYER[n][a:b] for n in range(L)} for a, b in PASSES]),
    "column": table(
        ["step", "layer", "e0", "e1"], ([10 * STEPS[t], n, *IDS[t][n]] for t, n in PAIRS)
    ),
}
CELLS = [(n, e) for n in range(L) for e in range(E)]
TURNED = np.transpose(COUNTS[0]).tolist()
TOTALS = [[n, *COUNTS[0][n], 4000] for n in range(L)] + [["Total", *map(sum, TURNED), 4000 * L]]
TALLIES = [[n, e, COUNTS[0][n][e]] for n, e in CELLS]
LOADS = {
    "turned lists": (json.dumps(TURNED), 1),
    "turned table": (table([f"layer_{n}" for n in range(L)], TURNED), 1),
    "turned frame": (table(["", *range(L)], ([e, *TURNED[e]] for e in range(E))), 1),
    "totals": (table(["", *range(E), "Sum"], TOTALS), 1),
    "tokens": (table(["layer", "expert", "tokens"], TALLIES), 1),
    "sglang": (json.dumps({"rank": 0, "logical_count": COUNTS}), 3),
    "lines": (
        jsonl({"step": s, "layer": n, "load": COUNTS[s][n]} for s in range(3) for n in range(L)),
        3,
    ),
    "bare": (json.dumps(COUNTS[0]), 1),
    "by layer": (json.dumps(dict(enumerate(COUNTS[0]))), 1),
    "by expert": (json.dumps({n: dict(enumerate(COUNTS[0][n])) for n in range(L)}), 1),
    "labelled": (
        table(
            ["", *(f"expert_{e}" for e in range(E))],
            ([f"layer_{n}", *COUNTS[0][n]] for n in range(L)),
        ),
        1,
    ),
    "numbered": (table(["layer", *range(E)], ([n, *COUNTS[0][n]] for n in range(L))), 1),
    "transposed": (
        table(
            ["expert", *(f"layer_{n}" for n in range(L))],
            ([e, *(COUNTS[0][n][e] for n in range(L))] for e in range(E)),
        ),
        1,
    ),
    "savetxt": (table(None, ([f"{c:.18e}" for c in row] for row in COUNTS[0]), delimiter=" "), 1),
    "long": (
        table(["layer_id", "expert_id", "count"], ([n, e, COUNTS[0][n][e]] for n, e in CELLS)),
        1,
    ),
}


@pytest.mark.parametrize("form", PLAIN)
def test_ids(tmp_path, form):
    assert read(tmp_path, PLAIN[form])["ids"] == IDS


@pytest.mark.parametrize("form", WEIGHTED)
def test_weights(tmp_path, form):
    trace = read(tmp_path, WEIGHTED[form])
    assert (trace["ids"], trace["weights"]) == (IDS, WEIGHTS)
    assert "source_rank" not in trace and "step" not in trace


@pytest.mark.parametrize("form", STEPPED)
def test_steps(tmp_path, form):
    trace = read(tmp_path, STEPPED[form])
    assert (trace["ids"], trace["step"]) == (IDS, STEPS)


@pytest.mark.parametrize("form", LOADS)
def test_counts(tmp_path, form):
    text, steps = LOADS[form]
    assert read(tmp_path, text)["counts"] == COUNTS[:steps]


def test_large_counts(tmp_path):
    text = 'layer,expert,count\n0,0,"1,204"\n0,2,5000000000\n'
    assert read(tmp_path, text)["counts"] == [[[1204, 0, 5_000_000_000]]]


def test_every_cut_of_a_line_is_named(tmp_path):
    first = json.dumps(TOKENS[0]) + "\n"
    for size in range(1, len(first) - 1, 4):
        assert "line 2: the line is cut short" in convert(tmp_path, first + first[:size]).stderr


def test_source_ranks(tmp_path):
    ranks = [t % 3 for t in range(T)]
    for text in (
        jsonl({"dp_rank": ranks[t], "layers": IDS[t]} for t in range(T)),
        jsonl({"layer": n, "origin_rows": ranks, "topk_ids": BY_LAYER[n]} for n in range(L)),
    ):
        trace = read(tmp_path, text)
        assert (trace["ids"], trace["source_rank"]) == (IDS, ranks)


def test_fields_name_what_cannot_be_told(tmp_path):
    text = jsonl({"depth": n, "a": IDS[t][n]} for t, n in PAIRS)
    assert "--fields layer=depth" in convert(tmp_path, text).stderr
    assert read(tmp_path, text, "--fields layer=depth")["ids"] == IDS
    assert "no such field" in convert(tmp_path, text, "--fields layer=deep").stderr
    text = table(None, (row[:4] for row in WIDE_ROWS))
    assert "no header" in convert(tmp_path, text).stderr
    assert read(tmp_path, text, "--fields token=1,layer=2,ids=3-4")["ids"] == IDS


def test_sglang_replies_take_their_shape_from_the_model(tmp_path):
    ids = np.argsort(RNG.random((5, 32, 8)))[..., :2].astype("<i4")
    text = json.dumps({"meta_info": {"routed_experts": base64.b64encode(ids.tobytes()).decode()}})
    assert "--model" in convert(tmp_path, text).stderr
    assert read(tmp_path, text, "--model mixtral")["ids"] == ids.tolist()


def test_equal_calls_are_told_from_tokens_by_their_hot_experts(tmp_path):
    heat = 6 * np.log(RNG.random((1, 6, 1, 32)))
    ids = np.argsort(-heat - RNG.gumbel(size=(20, 6, 8, 32)))[..., :4]
    trace = read(tmp_path, jsonl({"topk_ids": call} for call in ids.reshape(-1, 8, 4).tolist()))
    assert trace["ids"] == ids.swapaxes(1, 2).reshape(-1, 6, 4).tolist()


def test_numbered_keys_may_be_requests(tmp_path):
    heat = 6 * np.log(RNG.random((1, 6, 32)))
    ids = np.argsort(-heat - RNG.gumbel(size=(60, 6, 32)))[..., :4]
    by_request, by_layer = ids.reshape(3, 20, 6, 4), ids.swapaxes(0, 1).reshape(6, 3, 20, 4)
    for cubes in (by_request, by_layer):
        assert read(tmp_path, json.dumps(dict(enumerate(cubes.tolist()))))["ids"] == ids.tolist()


def test_ids_that_go_round_are_no_counts(tmp_path):
    rows = [[(t + k) % 8 for k in range(4)] for t in range(40)]
    assert read(tmp_path, jsonl(rows), "--keep-repeats")["ids"] == [[row] for row in rows]


def spoil(text, line, *new):
    lines = text.splitlines()
    lines[line - 1 : line] = new
    return "\n".join(lines) + "\n"


ROUTES, CSV = WEIGHTED["token-major"], WEIGHTED["csv"]
BROKEN = [
    (PLAIN["token"][:-9], "line 24: the line is cut short"),
    (spoil(PLAIN["token"], 3, '{"tok": 2, "layers": [[1,'), "line 3: the line is cut short"),
    (spoil(PLAIN["token"], 3, "Traceback:"), "line 3: not valid JSON"),
    (spoil(PLAIN["token"], 3, '{"tok": 2}'), 'line 3: "layers" is missing'),
    (spoil(PLAIN["token"], 3, '{"layers": [[1, 2], [3]]}'), 'line 3: "layers" has 1 number'),
    (spoil(PLAIN["token"], 3, '{"layers": [[1, 2]]}'), 'line 3: "layers" has 1 row'),
    (spoil(PLAIN["token"], 3, '{"layers": [[1, 2.5]]}'), 'line 3: "layers" holds 2.5'),
    (spoil(PLAIN["token"], 3, '{"layers": [[1, NaN]]}'), 'line 3: "layers" holds "NaN"'),
    (spoil(PLAIN["token"], 3, *[json.dumps(TOKENS[2])] * 2), "line 4: token 2 is there twice"),
    (spoil(ROUTES, 6), "line 5: this token has layer 0, but layer 1 is missing"),
    (spoil(ROUTES, 6, *[ROUTES.splitlines()[5]] * 2), "line 7: layer 1 has this token more"),
    (spoil(STEPPED["bare calls"], 12), "line 9: the last pass has 3 of 4"),
    (spoil(CSV, 5, "0,3,1"), "line 5: it has 3 cells"),
    (spoil(CSV, 5, "0,3,1,,0.5,0.5"), "line 5: "),
    (spoil(CSV, 5, '"0,3,1,2,0.5,0.5'), "line 5: a quote opens"),
    (spoil(WEIGHTED["long"], 5), "line 4: this token has 1 pick"),
    (spoil(LOADS["long"][0], 2, "0,0,n/a"), 'line 2: "count" is "n/a"'),
    (spoil(LOADS["long"][0], 2, "0,0,"), 'line 2: "count" is ""'),
    (spoil(LOADS["long"][0], 3, "0,0,5"), "line 3: layer 0, expert 0 is counted twice"),
    (spoil(LOADS["long"][0], 3, "#REF!,1,5"), "line 3: its layer is not"),
    ("token,expert,second_expert\n0,3,4\n1,5,6\n", "ids=expert+second_expert"),
    (jsonl({"a": ids, "b": ids} for ids in IDS), 'both "a" and "b"'),
    (json.dumps({"physical_to_logical_map": [list(range(E))]}), "--placement"),
    (json.dumps([RNG.permutation(E).tolist() for _ in range(L)]), "--placement"),
    (jsonl([t, n, IDS[t][n]] for t, n in PAIRS), "line 1: the list holds a list among numbers"),
    (jsonl([t, n, *IDS[t][n]] for t, n in PAIRS), "its first column counts tokens or layers"),
    (jsonl({"layer": n, "topk_ids": ARRAY[:, n].ravel().tolist() * 2} for n in range(L)), "--topk"),
    (table(["layer", "expert", "x"], TALLIES), "goes through the experts in order"),
    (table(["layer", "expert", "count", "row_count"], ([*r, 1] for r in TALLIES)), "counts=NAME"),
    ("step,layer,load\n0,0,1 2 3\n,0,3 2 1\n", "line 3: its step is missing"),
    ("token,expert,expert2\n0,3,4\n1,5,6\n", "ids=expert+expert2"),
    ("[" * 100000, "nested over 64 deep"),
    ("Dear reader,\nhello.\n", "neither JSON nor a table"),
]


@pytest.mark.parametrize(("text", "message"), BROKEN, ids=[message for _, message in BROKEN])
def test_refusals(tmp_path, text, message):
    done = convert(tmp_path, text)
    assert done.returncode == 2 and message in done.stderr, done.stderr


def test_records_that_straddle_the_window(tmp_path):
    ids = np.argsort(RNG.random((3000, L, E)))[..., :K].tolist()
    lines = ({"text": '\\"N' * 90, "p": float("nan"), "layers": token} for token in ids)
    assert read(tmp_path, jsonl([{"prompt": "x" * 3_000_000}, *lines]))["ids"] == ids


def test_layers_that_are_alike_do_not_shorten_the_pass(tmp_path):
    ids = np.load(shared("traces/qwen3-30b-a3b.npy"))[:100]
    calls = jsonl({"topk_ids": [route]} for route in ids.reshape(-1, 8).tolist())
    assert read(tmp_path, calls)["ids"] == ids.tolist()
    rows = table(None, ids.reshape(100, -1).tolist())
    assert read(tmp_path, rows, "--model qwen3-30b-a3b")["ids"] == ids.tolist()


def test_published_files(tmp_path):
    by_layer = shared("traces/mixtral-by-layer.json").read_text()
    layers = json.loads(by_layer)
    ids = np.array([layers[str(n)] for n in range(32)]).swapaxes(0, 1)
    assert read(tmp_path, by_layer, "--keep-repeats")["ids"] == ids.tolist()
    calls = shared("traces/qwen3-30b-a3b-calls.jsonl").read_text()
    trace = read(tmp_path, calls, "--keep-repeats")
    assert trace["step"][-1] == 31 and "weights" not in trace
    assert trace["ids"][23:2103] == np.load(shared("traces/qwen3-30b-a3b.npy")).tolist()
    placement = shared("traces/vllm-ascend-expert-map.json").read_text()
    assert "--placement" in convert(tmp_path, placement).stderr
