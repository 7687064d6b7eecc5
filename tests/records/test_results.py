"""Stored results: opening, reporting and drawing them."""

import json
from pathlib import Path

import pytest
from conftest import TESTS, cli, refused

import threadbench as tb
from threadbench._report.text import seconds

SAMPLES = TESTS / "samples"
SWEEP = SAMPLES / "sweep-format-1.json"


def holds(opened, stored):
    """Whether all that was stored is there. Fields that are newer than the file may be too."""
    if isinstance(stored, dict):
        return all(key in opened and holds(opened[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(opened) == len(stored) and all(map(holds, opened, stored))
    return opened == stored


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.json")), ids=lambda path: path.name)
def test_every_released_format_opens_whole(path):
    result = tb.load(path)
    assert holds(result.to_dict(), json.loads(path.read_text()))
    assert result.rows[0]["workload"] in str(result)
    assert result.plot().axes


def test_an_erratic_stocks_slow_runs_do_not_make_the_headline():
    document = json.loads((SAMPLES / "tune-format-1.json").read_text())
    tuned = document["rows"][1]["seconds"]
    document["tuning"]["stock_seconds"] = [1.5 * tuned, 20 * tuned]
    Path("r.json").write_text(json.dumps(document))
    assert ": 1.5× faster than stock at its best" in str(tb.load("r.json")).splitlines()[0]


def test_the_report_leads_with_its_conclusion_and_its_lines_run():
    lines = str(tb.load(SWEEP)).splitlines()
    assert lines[0].startswith("vgg19: tuned is") and len(lines) < 60
    calls = [line.strip() for line in lines if line.startswith("  model.")]
    assert calls

    class Recording:
        forward = step = staticmethod(lambda settings: settings)

    measured = [tb.Settings(**row["settings"]) for row in tb.load(SWEEP).rows]
    exports = " ".join(line for line in lines if line.startswith("  export"))
    assert "libkeep_heap.so MALLOC_ARENA_MAX=1" in exports
    for call in calls:
        pasted = eval(call, {"tb": tb, "model": Recording})
        assert any(
            (each.conv, each.micro_batch) == (pasted.conv, pasted.micro_batch) for each in measured
        )


@pytest.mark.parametrize(
    ("name", "metric", "start"),
    [
        ("a.png", "time", b"\x89PNG"),
        ("a.svg", "throughput", b"<?xml"),
        ("a.PDF", "speedup", b"%PDF"),
    ],
)
def test_plot(name, metric, start):
    assert cli("plot", SWEEP, "--out", name, "--metric", metric).returncode == 0
    assert Path(name).read_bytes().startswith(start)


def test_curves_have_log_axes_and_bands():
    result = tb.load(SWEEP)
    axes = result.plot(metric="time").axes[0]
    assert (axes.get_xscale(), axes.get_yscale(), axes.get_title()) == ("log", "log", "forward")
    stock = [r["seconds"] for r in result.rows if (r["label"], r["phase"]) == ("stock", "forward")]
    assert list(axes.lines[0].get_ydata()) == stock
    assert axes.collections[0].get_paths()


def test_bad_plot_requests():
    refused(cli("plot", SWEEP, "--out", "a.gif"), ".png, .svg or .pdf")
    refused(cli("plot", SWEEP, "--out", "a.png", "--metric", "speed"), "did you mean speedup")
    refused(cli("plot", "absent.json"), "cannot read")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda text: text[: len(text) // 2], "cut short"),
        (lambda text: "", "cut short"),
        (lambda text: "[1]", "no format number"),
        (lambda text: "[" * 100_000, "nested too deeply"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "upgrade threadbench"),
        (lambda text: json.dumps(json.loads(text) | {"rows": [{}]}), "$.rows[0]"),
        (lambda text: json.dumps(json.loads(text) | {"environments": {}}), "environment"),
    ],
)
def test_damaged_files(damage, words):
    Path("run.json").write_text(damage(SWEEP.read_text()))
    refused(cli("plot", "run.json"), "run.json", words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_result_saved_by_windows_opens(encoding):
    Path("run.json").write_text(SWEEP.read_text(), encoding=encoding, newline="\r\n")
    assert tb.load("run.json").rows == tb.load(SWEEP).rows


def test_users_text_stays_text():
    name = r"[red]$\oops{$<b>" + "\x1b[2J"
    Path("run.json").write_text(SWEEP.read_text().replace('"vgg19"', json.dumps(name)))
    result = tb.load("run.json")
    assert r"[red]$\oops{$<b>\x1b[2J" in str(result)
    result.plot("run.svg")
    assert "<b>" not in Path("run.svg").read_text()


def test_a_time_never_rounds_to_a_thousand_of_a_unit():
    assert [seconds(0.9975, digits) for digits in (2, 3)] == ["1.0 s", "998 ms"]
