"""The page of --html, and names from users' files in all outputs."""

import csv
import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest
from tool import UBEP, command, needs_sim, replay, run

pytestmark = needs_sim
SMALL = "--ranks 4 --lanes 4 --tokens 8 --experts 8 --topk 2 --hidden 7168 --protocol bsp,ubep"
SYSTEM = "=1+1</title><img src=x onerror=\"a('é')\">&amp;"
TRACE = b"@<script>'a' $(b) \"\xc3\xa9\"\n\xff.npy"
TAG_NAMES = (
    "html meta title style main h1 h2 p section div span table thead tbody tr th td i b ul "
    "li pre svg path line circle text"
)
TAGS = set(TAG_NAMES.split())


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        self.texts.append([tag, ""])

    def handle_data(self, data):
        if self.texts:
            self.texts[-1][1] += data

    def all(self, tag):
        return [text.strip() for name, text in self.texts if name == tag]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """All outputs of a replay whose inputs have awkward names."""
    path = tmp_path_factory.mktemp("page")
    system = json.loads(run("systems cm384 --json").stdout) | {"name": SYSTEM}
    (path / "mine.json").write_text(json.dumps(system))
    ids = np.random.default_rng(1).random((32, 3, 8)).argsort()[..., :2].astype(np.int32)
    with open(path / os.fsdecode(TRACE), "wb") as file:
        np.save(file, ids)
    words = f"replay {SMALL} --system mine.json --json --csv c.csv --timeline t.json --html p.html"
    words += " --axes token,layer,topk"
    with open(path / "out.json", "w") as out:
        subprocess.run(command(words, os.fsdecode(TRACE)), cwd=path, stdout=out, check=True)
    return path


def read(path):
    return path.read_text(encoding="utf-8")  # which refuses a stray byte


def test_the_page_has_the_figures_of_the_json(folder):
    page, report = Page(read(folder / "p.html")), json.loads(read(folder / "out.json"))
    wanted = {"Protocols", "Time by phase", "Time by layer", "Traffic", "Link use"}
    assert wanted | {"What was assumed", "To repeat it"} <= set(page.all("h2"))
    assert report["basis"] in page.all("span") and set(report["notes"]) <= set(page.all("li"))
    assert any("held-out measurements" in text for text in page.all("p"))
    for result in report["results"]:
        assert f"{result['round_trip_us']['mean']:.1f}" in page.all("td")
        assert f"{result['dispatch_us']['mean']:.1f} µs" in page.all("b")
        assert result["explanation"]["combine"]["causes"][0]["text"] in page.all("li")


def test_names_stay_text(folder):
    page = Page(read(folder / "p.html"))
    assert page.tags <= TAGS and not page.attributes & {"src", "href", "onerror"}
    assert any(f"Simulated on {SYSTEM} (" in text for text in page.all("p"))
    assert page.all("title") == ["Replay of @<script>'a' $(b) \"é\"??.npy"]
    assert json.loads(read(folder / "t.json"))["otherData"]["system"] == SYSTEM
    assert json.loads(read(folder / "out.json"))["trace"].startswith("@<script>")
    with open(folder / "c.csv", newline="", encoding="utf-8") as file:
        row = next(csv.DictReader(file))
    assert row["system"] == "'" + SYSTEM
    assert row["routing"] == "'@<script>'a' $(b) \"é\"\n?.npy"


def test_the_command_on_the_page_makes_the_same_page(folder):
    before = read(folder / "p.html")
    line = Page(before).all("pre")[-1]
    (folder / "p.html").unlink()
    script = f'ubep() {{ "$0" "$@"; }}; {line}'
    subprocess.run(["bash", "-c", script, UBEP], cwd=folder, capture_output=True, check=True)
    assert read(folder / "p.html") == before


@pytest.mark.parametrize("words", ["--backend host --ranks 2 --lanes 1", "--ranks 1"])
def test_a_run_without_links_has_a_page(tmp_path, words):
    replay(f"{SMALL} {words} --html", tmp_path / "p.html")
    text = read(tmp_path / "p.html")
    assert "No links" in text and "Time by step" in text and not re.search(r"\b(nan|inf)\b", text)
    assert ("measured" in Page(text).all("span")) == ("host" in words)


# The page may run no script, so one beside it looks in through a frame.
PROBE = """<iframe src=p.html width=1200 height=900 onload="
  const page = contentDocument, all = what => [...page.querySelectorAll(what)];
  const drawn = shape => shape.getBBox().width > 0;
  document.body.textContent = JSON.stringify({
    tags: [...new Set(all('*').map(each => each.localName))],
    title: page.title,
    spills: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    charts: all('svg').map(chart => [...chart.querySelectorAll('path,circle')].some(drawn)),
    bars: all('.bar div i').every(part => part.offsetHeight > 0),
    loaded: contentWindow.performance.getEntriesByType('resource').length})"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_chromium_draws_the_page(folder):
    (folder / "probe.html").write_text(PROBE)
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --no-first-run"
    flags += " --disable-component-update --disable-dev-shm-usage --allow-file-access-from-files"
    flags += " --dump-dom"
    no_network = "--host-resolver-rules=MAP * ~NOTFOUND"
    browser = ["chromium", *flags.split(), no_network, f"--user-data-dir={folder}/profile"]
    done = subprocess.run(
        [*browser, (folder / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    seen = json.loads(Page(done.stdout).all("body")[0])
    assert set(seen["tags"]) <= TAGS | {"head", "body"} and "<script>" in seen["title"]
    assert seen["charts"] == [True] * 7 and seen["bars"]
    assert not seen["spills"] and seen["loaded"] == 0
