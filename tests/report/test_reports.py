"""``report``: every format, history, and the HTML in a real browser."""

import csv
import io
import json
import os
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from conftest import TESTS, cli, refused
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

import threadbench as tb
from threadbench._report.writers import markdown

SAMPLES = TESTS / "samples"
NAMES = ["<script>", "=1+1", "a|b", "</script><img src=x onerror=alert(1)>", "[x](y) *z* `q` @me"]


def sample(kind):
    return json.loads((SAMPLES / f"{kind}-format-1.json").read_text())


def saved(document, name="r.json"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(document))
    return name


def awkward(kind="run"):
    """Each name as a benchmark with a curve of two points."""
    document = sample("sweep") | {"kind": kind, "trials": [], "request": {"sides": NAMES[:2]}}
    first = document["rows"][0]
    speedup = {
        "baseline": "",
        "pairs": 5,
        "ratio": 0.5,
        "low": 0.4,
        "high": 0.6,
        "verdict": "slower",
    }
    document["rows"] = [
        first
        | {"id": f"{name}{n}", "workload": name, "params": {"batch": n}, "label": name}
        | {"speedup": speedup | {"baseline": f"{name}1"} if n == 2 else None}
        for name in NAMES
        for n in (1, 2)
    ]
    return document


class Texts(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(source))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@given(st.text("ab1 .:|<>&*_`~[]()!#@$\\-+=/w", min_size=1).filter(str.strip))
@example("1. a")
@example("[a]: b")
def test_any_text_stays_text_in_markdown(words):
    for source in (markdown.escaped(words), f"| a |\n|-|\n| {markdown.escaped(words)} |"):
        found = Texts(source)
        assert words.strip() in found.text
        assert found.tags <= {"p", "table", "thead", "tbody", "tr", "th", "td"}


@pytest.mark.parametrize("kind", ["run", "compare"])
def test_names_stay_text_in_tables_markdown_and_csv(kind):
    result = tb.load(saved(awkward(kind)))
    rendered = Texts(result.report("markdown"))
    assert not rendered.tags & {"script", "img", "a", "em", "code"}
    assert all(name in rendered.text and name in result.report() for name in NAMES)
    lines = list(csv.DictReader(io.StringIO(result.report("csv"))))
    assert [line["workload"] for line in lines[::2]] == [n.replace("=1", "'=1") for n in NAMES]
    assert lines[1]["speedup"] == "0.5" and float(lines[1]["seconds"]) == result.rows[1]["seconds"]


def test_a_comment_fits_githubs_limit():
    document = awkward("compare")
    document["rows"] += [document["rows"][1] | {"id": str(n)} for n in range(3000)]
    comment = tb.load(saved(document)).report("markdown")
    assert len(comment) < 65_536 and "do not fit in a comment" in comment


def history():
    for day in range(12):
        document = sample("tune")
        document["created"] = f"2026-03-{day + 1:02}T10:00:00Z"
        document["environments"]["e1"]["commit"] = f"c0ffee{day:04}" + "0" * 30
        document["rows"][0]["seconds"] = (1.0 if day < 7 else 1.5) + day % 3 / 100
        saved(document, f"runs/{11 - day}.json")
        document["environments"]["e1"]["machine"]["model"] = "Other"
        document["rows"][0]["seconds"] = 9.0
        saved(document, f"runs/other-{day}.json")
    Path("runs/cut.json").write_text('{"format": 1, "ki')


def test_history_names_the_commit_of_a_shift_and_skips_a_damaged_file():
    history()
    done = cli("report", "runs")
    assert done.returncode == 0 and "cut.json is cut short" in done.stdout
    assert done.stdout.startswith("1 shift in 24 results, 4 benchmarks, 2 machines.")
    (line,) = (line for line in done.stdout.splitlines() if "slower" in line)
    assert line.split()[-2:] == ["c0ffee0006", "c0ffee0007"] and "1.50×" in line
    done = cli("report", "runs", "--format", "csv")
    assert len(done.stdout.splitlines()) == 49 and "cut.json" in done.stderr


def test_bad_requests_lose_nothing():
    before = Path(saved(sample("tune"))).read_text()
    refused(cli("report", "r.json", "--format", "html", "--out", "r.json"), "cannot write a report")
    refused(cli("report", "r.json", "--format", "pdf"), "unknown format")
    os.mkdir("empty")
    refused(cli("report", "empty"), "no result")
    assert Path("r.json").read_text() == before


@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def opened(browser):
    """Opens a report offline. It must raise no error, and ask for nothing but itself."""
    page, events = browser.new_context(offline=True).new_page(), []
    for name in ("pageerror", "dialog", "console", "request"):
        page.on(name, lambda event: events.append(event))

    def open_report(*results):
        assert cli("report", *results, "--out", "report.html").returncode == 0
        page.goto(Path("report.html").resolve().as_uri())
        return page

    yield open_report
    assert [event.url for event in events] == [page.url]


@pytest.mark.slow
def test_a_sweep_in_the_browser(opened):
    page = opened(SAMPLES / "sweep-format-1.json")
    assert page.inner_text("body").startswith("vgg19: tuned is")
    page.locator(".chart .dot").first.hover(force=True)
    assert page.inner_text("#tip").startswith("stock, batch 1: 400 ms [")
    assert {"forward", "backward"} <= set(page.locator("figcaption").all_inner_texts())
    page.get_by_label("Filter rows").first.fill("backward tuned")
    assert page.locator("table").first.locator("tbody tr:visible").count() == 9
    assert "AMD EPYC" in page.inner_text("section:last-of-type")


@pytest.mark.slow
def test_a_tune_and_a_heat_map_in_the_browser(opened):
    grid = sample("sweep") | {"trials": []}
    grid["rows"] = [
        grid["rows"][0]
        | {"id": f"{a}{b}", "label": f"blas={a} workers={b}", "settings": {"blas": a, "workers": b}}
        for a in (1, 2)
        for b in (1, 2, 4)
    ]
    page = opened(SAMPLES / "tune-format-1.json", saved(grid))
    assert page.locator(".heat td").count() == 6 and "what it gives" in page.inner_text("body")
    page.locator(".chart .dot").first.hover(force=True)
    assert page.inner_text("#tip").startswith("trial 1, ")


@pytest.mark.slow
def test_names_stay_text_in_the_browser(opened):
    page = opened(saved(awkward()))
    page.wait_for_selector(".chart .dot")
    assert all(name in page.inner_text("table") for name in NAMES)
    assert all(
        name in page.inner_text(".legend >> nth=" + str(2 * at))
        for at, name in enumerate(NAMES[:2])
    )
    assert page.locator("img").count() == 0


def test_history_in_the_browser(opened):
    history()
    page = opened("runs")
    assert "c0ffee0007" in page.wait_for_selector(".chart svg").text_content()
    page.get_by_label("Filter rows").last.fill("c0ffee0003")
    assert page.locator("table").last.locator("tbody tr:visible").count() == 2


def test_a_report_reads_the_same_in_an_ascii_locale():
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = cli("report", SAMPLES / "sweep-format-1.json", env=plain).stdout
    assert "×" in printed and printed == cli("report", SAMPLES / "sweep-format-1.json").stdout
