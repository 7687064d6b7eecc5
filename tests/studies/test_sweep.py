import json
import threading
import time
from pathlib import Path

import pytest
import torch
from conftest import needs_cpus, python, script, toy

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._measure.engine import Engine
from threadbench._report import text
from threadbench._search.policy import POLICY


@pytest.fixture(autouse=True)
def few_pairs(monkeypatch):
    monkeypatch.setitem(vars(POLICY), "usual_pairs", 3)
    monkeypatch.setitem(vars(POLICY), "sweep_seconds", 1e6)  # counts end a search


def sweep(name, **options):
    return tb.sweep(toy(name), progress=False, **options)


def by_label(result):
    return {row["label"]: row for row in result.rows}


@pytest.mark.slow
@needs_cpus(2)
def test_the_search_finds_a_gain_and_fresh_pairs_confirm_it():
    result = sweep("likes_one_blas_thread")
    stock, tuned = by_label(result)["stock"], by_label(result)["tuned"]
    assert tuned["settings"]["blas"] == 1 and stock["settings"] == {} and stock["speedup"] is None
    assert tuned["speedup"]["baseline"] == stock["id"]
    assert tuned["speedup"]["ratio"] > 2
    assert len(tuned["samples"]) == len(stock["samples"]) == tuned["speedup"]["pairs"] >= 3
    assert {"library": "openblas (numpy)", "knob": "blas", "value": 1} in tuned["observed"]
    trials = result.to_dict()["trials"]
    assert len({repr(trial["settings"]) for trial in trials}) == len(trials)
    assert "with tb.limit(blas=1)" in str(result) and "Thread counts alone" in str(result)
    assert "thread counts: blas=1" in str(result) and len(result.plot().subfigs) == 2


@pytest.mark.slow
def test_a_winner_keeps_what_earns_its_place_and_starts_the_next_search(capsys):
    result = tb.sweep(toy("likes_a_kept_heap"), params={"n": [1, 2]})
    tuned = [row for row in result.rows if row["label"] == "tuned"]
    assert all(row["settings"]["heap"] == "keep" for row in tuned)
    (breakdown,) = result.to_dict()["breakdowns"]
    assert {"heap": "keep"} in [each["settings"] for each in breakdown["additions"]]
    assert "thread counts" in str(result) and "Where the gain comes from" in result.report("html")
    printed = capsys.readouterr().err
    assert all(f"{text.figures(row['speedup']['ratio'], 2)}×" in printed for row in tuned)

    again = tb.tune(toy("likes_a_kept_heap"), trials=1, progress=False)
    assert again.to_dict()["trials"][0]["settings"] == tuned[0]["settings"]


def test_it_says_so_when_nothing_beats_stock():
    result = sweep("long_nap")
    assert "nothing beats stock" in str(result).splitlines()[0]
    assert "To get these" not in str(result) and "To try these" not in str(result)


def test_a_grid_is_judged_against_its_first_settings_smallest_first():
    result = sweep("likes_workers", params={"n": "2,1"}, workers=[1, 4])
    assert [(row["params"]["n"], row["label"]) for row in result.rows] == [
        (1, "workers=1"), (1, "workers=4"), (2, "workers=1"), (2, "workers=4"),
    ]  # fmt: skip
    assert result.rows[3]["speedup"]["baseline"] == result.rows[2]["id"]
    assert result.rows[3]["speedup"]["ratio"] > 2
    assert result.to_dict()["trials"] == [] and result.complete
    assert "unverified" in str(result)


@pytest.mark.slow
def test_one_setting_is_judged_against_stock_and_ranges_are_clipped():
    result = sweep("likes_one_blas_thread", blas=4000)
    assert list(by_label(result)) == ["stock", "blas=64"]
    assert "blas stops at 64" in str(result)


@pytest.mark.slow
def test_a_crash_a_hang_or_an_error_costs_one_row():
    result = sweep("breaks", params={"n": "1..6:1"}, tune=False)
    assert [row["status"] for row in result.rows] == ["ok", *["failed"] * 3, "skipped", "ok"]
    reasons = [row["reason"] for row in result.rows]
    assert reasons[1].startswith("ZeroDivisionError: on purpose (toy_workloads.py, line")
    assert "SIGSEGV" in reasons[2] and "hung" in reasons[3] and "out of memory" in reasons[4]


def test_parameters_get_their_types_and_phases_can_be_chosen():
    params = {"scale": "2", "mode": "10", "flag": "on"}
    (row,) = sweep("two_phases", params=params, phase="plain", tune=False).rows
    assert (row["phase"], json.dumps(row["params"])) == (
        "plain",
        '{"scale": 2.0, "mode": "10", "flag": true}',
    )


@pytest.mark.slow
def test_stock_that_cannot_fit_is_skipped_and_tuned_runs_in_micro_batches(monkeypatch, one_pair):
    # The machine that is lacking: one with room for a worker and some hundreds of samples.
    with Engine(resolve(toy("small_net")), None, None) as engine:
        from threadbench._measure.messages import Task, Turn

        base = engine.measure(0, Task({"batch": 2}, "step"), Turn()).peak_bytes
    monkeypatch.setattr(Engine, "room", lambda self: int(base * 1.2 + 100e6))
    monkeypatch.setitem(vars(POLICY), "sweep_seconds", 1.0)
    rows = by_label(sweep("small_net", batch=2048, phase="step"))
    assert rows["stock"]["status"] == "skipped" and "needs about" in rows["stock"]["reason"]
    assert rows["tuned"]["status"] == "ok" and rows["tuned"]["speedup"] is None
    assert rows["tuned"]["settings"]["micro_batch"] < 2048
    assert rows["tuned"]["metrics"]["throughput"]["unit"] == "samples/s"


@pytest.mark.slow
def test_a_gpu_row_is_synchronised_and_its_lack_of_memory_is_a_skip(one_pair):
    result = sweep("on_pretend_gpu", params={"n": [1, 2]}, tune=False)
    stock, gpu, _, full = result.rows
    assert (gpu["device"], gpu["peak_bytes"], gpu["speedup"]["baseline"]) == (
        "cuda",
        1234,
        stock["id"],
    )
    assert gpu["seconds"] >= 0.004  # queuing alone takes microseconds
    assert {"library": "cudnn", "knob": "tf32", "value": True} in gpu["observed"]
    assert (full["status"], full["reason"]) == ("skipped", "out of memory: CUDA out of memory")
    assert "Pretend" in str(result) and "(TF32)" in str(result)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_model_runs_on_a_real_gpu():
    rows = [row for row in sweep("small_net", tune=False).rows if row["device"] == "cuda"]
    assert [row["status"] for row in rows] == ["ok"] * 3
    assert all(row["speedup"] and row["peak_bytes"] for row in rows)


def test_a_dry_run_plans_and_saves_nothing():
    result = sweep("small_net", batch="1..64", dry_run=True, out="run.json").to_dict()
    steps = [each for each in result["missing"] if each["phase"] == "step"]
    assert result["rows"] == [] and len(steps) == 7 and not Path("run.json").exists()
    assert steps[-1]["peak_bytes"] > steps[0]["peak_bytes"]
    assert torch.cuda.is_available() or result["warnings"] == [
        "No CUDA baseline: torch sees no GPU."
    ]


@pytest.mark.slow
def test_a_closure_travels_from_a_script_with_no_main_guard():
    printed = python("""
        import time
        import threadbench as tb
        print("top")
        pause = 0.001
        result = tb.sweep(lambda n=1: time.sleep(pause * n), params={"n": 2}, tune=False)
        result.save("run.json")
        result.plot("run.svg")
        print(tb.load("run.json").rows == result.rows, result.rows[0]["seconds"] >= 0.002)
    """)
    assert printed.split() == ["top", "True", "True"]
    assert "<svg" in Path("run.svg").read_text()


def test_a_callable_that_cannot_travel_fails_at_once():
    lock = threading.Lock()
    with pytest.raises(ValueError, match=r"@tb\.workload"):
        tb.sweep(lambda: lock.locked())


@pytest.mark.slow
def test_a_budget_cuts_even_a_call_that_is_running():
    result = tb.sweep(lambda: time.sleep(10_000), budget=3, timeout="1h", progress=False)
    assert not result.complete and result.rows == []


@pytest.mark.slow
def test_a_parameter_keeps_a_name_that_a_later_knob_has():
    script("def own(fuse='a', linear=0): assert fuse in 'ab' and linear in (0, 7)", "own.py")
    given = {"fuse": "a,b", "linear": 7}
    rows = tb.sweep("own.py:own", params=given, tune=False, progress=False).rows
    found = [(row["params"], row["settings"], row["status"]) for row in rows]
    assert found == [({"fuse": each, "linear": 7}, {}, "ok") for each in "ab"]


def test_that_name_is_the_knobs_where_there_is_no_such_parameter():
    options = {"params": {"linear": "onednn"}, "phase": "forward", "progress": False}
    request = tb.sweep(toy("small_net"), dry_run=True, **options)._document.request
    assert "linear" not in request["params"]
    assert request["knobs"] == {"linear": ["onednn"]} and not request["tune"]
