"""The report on a sweep over a thread count, the suite ``threads``, and notebooks."""

import json
import math
import random
from pathlib import Path

import pytest
import torch
from conftest import TESTS, cli, needs_cpus, refused, script, toy
from matplotlib.figure import Figure

import threadbench as tb
from threadbench._builtin.suites import threads
from threadbench._machine.identity import Machine
from threadbench._measure.messages import Measurement, Task
from threadbench._measure.rows import rows_of
from threadbench._measure.turns import Side
from threadbench._records.schema import Document, Environment
from threadbench._records.verdicts import judged_together
from threadbench._report import tables, thread_scaling
from threadbench._workloads.jobs import JobInfo

COUNTS = (1, 2, 4, 8, 16, 32, 64, 128)


def simulated(seconds, seed=0, counts=COUNTS, pairs=5, **params):
    """A sweep on 128 cores with 2% noise, in which each round of processes has its own speed."""
    rng = random.Random(seed)
    drift = [rng.lognormvariate(0, 0.1) for _ in range(pairs)]
    sides = [Side(f"intra_op={n}", Task(params, "run", tb.Settings(intra_op=n))) for n in counts]
    for side, count in zip(sides, counts, strict=True):
        for speed in drift:
            time = seconds(count) * speed * rng.lognormvariate(0, 0.02)
            side.measurements.append(Measurement({"run": [time]}, [time * count], 1, []))
    rows = judged_together(rows_of(sides, "run", "simulated", JobInfo(("run",)), str))
    places = {"e1": Environment(machine=Machine("Simulated", 256, 128, 2, 2, cpu_budget=96))}
    return Document(kind="sweep", created="", environments=places, rows=rows)


def amdahl(serial):
    return lambda count: serial + (1 - serial) / count


@pytest.mark.parametrize(("serial", "last"), [(0.002, 128), (0.09, 64), (0.3, 16), (1, 1)])
def test_the_serial_fraction_and_the_stopping_point_are_found(serial, last):
    curves = [thread_scaling.curves(simulated(amdahl(serial), seed))[0] for seed in range(20)]
    fits = [curve.serial_fraction for curve in curves]
    assert sum(fit.low <= serial <= fit.high for fit in fits) >= 18
    assert all(fit.value == pytest.approx(serial, rel=0.15, abs=5e-4) for fit in fits)
    assert sum(curve.last_count_that_pays == last for curve in curves) >= 16


def test_contention_ends_the_gains_and_stays_out_of_the_fit():
    document = simulated(lambda count: amdahl(0.02)(count) * max(1, count / 32))
    (curve,) = thread_scaling.curves(document)
    assert curve.last_count_that_pays == 32
    assert curve.serial_fraction.value == pytest.approx(0.02, rel=0.15)
    assert thread_scaling.bounds(curve) == [(64, "one socket"), (128, "cores"), (96, "CPU budget")]
    assert "more threads stop paying at intra_op=32" in str(tb.Result(document))


def test_efficiency_is_against_the_fewest_threads_in_whatever_order_they_are_given():
    rows = simulated(amdahl(0.2), counts=(8, 2, 4)).rows
    expected = [amdahl(0.2)(2) / amdahl(0.2)(n) / (n / 2) for n in (8, 2, 4)]
    assert [row.metrics["efficiency"].value for row in rows] == pytest.approx(expected, rel=0.04)


def test_two_pairs_call_a_large_slowdown_among_other_cells_slower():
    document = simulated(lambda count: 14 if count == 128 else 1, pairs=2)
    assert document.rows[-1].speedup.verdict == "slower"


def test_a_speedup_is_the_ratio_of_the_two_times_beside_it():
    sides = [Side("stock", Task({}, "run")), Side("other", Task({}, "run"))]
    for side, times in zip(sides, ([1, 1, 8], [1, 2, 2]), strict=True):
        side.measurements = [Measurement({"run": [time]}, [], 1, []) for time in times]
    stock, other = rows_of(sides, "run", "w", JobInfo(("run",)), str)
    shown = [float(tables.time(row).split()[0]) for row in (stock, other)]
    assert shown[0] / shown[1] == pytest.approx(other.speedup.ratio, rel=0.01)


@pytest.mark.slow
@needs_cpus(2)
def test_idle_knobs_are_named_first_and_get_none_of_a_budget():
    knobs = ["--intra-op", "1,2", "--inter-op", "1,2", "--blas", "1,2"]
    done = cli("sweep", "mlp", "--phase", "forward", *knobs, "--budget", "10m", "--dry-run")
    before_the_plan = done.stderr.partition("Plan:")[0]
    assert "blas does nothing here" in before_the_plan and "only inter_op=1 is" in before_the_plan
    assert "intra_op does nothing" not in done.stderr


@needs_cpus(2)
def test_a_pool_that_works_only_at_the_largest_point_is_not_called_idle(capsys):
    @tb.workload
    def product(n=8):
        import numpy as np

        matrix = np.ones((n, n))
        return lambda: matrix @ matrix

    tb.sweep(product, params={"n": [8, 700]}, blas=[1, 2], dry_run=True)
    assert "does nothing" not in capsys.readouterr().err


def test_no_legend_is_cut_off():
    document = simulated(amdahl(0.1), counts=(1, 2))
    for number in range(14):
        more = simulated(amdahl(0.1), counts=(1, 2), text=f"{'a long value ' * 4}{number}").rows
        document.rows.extend(more)
    figure = tb.Result(document).plot()
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert len(legend.get_texts()) >= 15
    assert all(figure.bbox.contains(*corner) for corner in legend.get_window_extent().corners())


@pytest.mark.parametrize("cpus", [1, 2, 6, 16, 128, 192])
def test_the_suite_fits_its_splits_to_the_machine(cpus):
    for benchmark in threads.as_data(cpus)["benchmarks"]:
        totals = [math.prod(each.values()) for each in benchmark.get("combinations", ())]
        assert len(totals) <= 7 and all(total <= cpus for total in totals[:-1])
        assert not totals or cpus == 1 or totals[-1] > cpus
        assert max(benchmark.get("settings", {}).get("intra_op", [cpus])) == cpus


@pytest.mark.slow
@needs_cpus(2)
def test_the_suite_ends_in_a_page_that_says_what_limiting_blas_gains():
    done = cli("run", "threads", "--filter", "batched gemm", "--set", "repeats=2")
    assert done.returncode == 0 and "threads-run.html" in done.stdout, done.stdout + done.stderr
    for text in (done.stdout, Path("threads-run.html").read_text()):
        assert "What limiting the threads inside each worker gains" in text
        assert ("No CUDA baseline" in text) != torch.cuda.is_available()


def test_combinations_are_checked_with_their_line():
    head = f"- name: a\n  target: {toy('nap')}\n  combinations: "
    refused(cli("run", script(head + "[{blass: 1}]", "a.yaml")), "line 3", "did you mean blas")
    refused(cli("run", script(head + "[{blas: 1..4}]", "a.yaml")), "line 3", "one value")
    refused(cli("run", script(head + "[{workers: 2}]", "a.yaml")), "does not offer")


@pytest.mark.slow
def test_a_model_is_a_target_whose_batch_is_resized():
    class Checked(torch.nn.Linear):
        def forward(self, x, scale):
            Path(f"batch-{len(x)}-{len(scale)}").touch()
            return super().forward(x * scale)

    model = tb.Model(Checked(4, 4), (torch.ones(3, 4), torch.ones(4)))
    frame = tb.sweep(model, batch=[1, 8], tune=False, progress=False).to_dataframe()
    assert list(frame["params.batch"]) == [1, 8] and set(frame["workload"]) == {"Checked"}
    assert (frame["seconds"] > 0).all() and Path("batch-8-4").exists()
    with pytest.raises(ValueError, match=r"pass tb.Model\(module, inputs\)"):
        tb.sweep(model.module)


@pytest.mark.slow
def test_a_model_on_another_device_is_not_timed_as_the_cpu():
    model = tb.Model(torch.nn.Linear(2, 2, device="meta"), torch.ones(2, 2, device="meta"))
    (row,) = tb.sweep(model, tune=False, progress=False).rows
    assert row["status"] == "skipped" and "the Model is on meta" in row["reason"]


@pytest.mark.parametrize("kind", ["sweep", "tune", "run"])
def test_a_result_is_drawn_on_given_axes_and_shown_as_html(kind):
    saved = json.loads((TESTS / f"samples/{kind}-format-1.json").read_text())
    saved["warnings"] = ["<script>"]
    result = tb.load(script(json.dumps(saved), "result.json"))
    figure = Figure()
    left, right = figure.subplots(1, 2)
    assert result.plot(ax=right) is figure and right.has_data() and not left.has_data()
    assert "<table>" in result._repr_html_() and "<script>" not in result._repr_html_()


@pytest.mark.slow
def test_the_example_notebook_runs():
    import nbclient
    import nbformat

    notebook = nbformat.read(TESTS.parent / "docs/example.ipynb", as_version=4)
    nbclient.execute(notebook, kernel_name="python3")
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert {"text/html", "image/png"} <= {kind for each in outputs for kind in each.get("data", ())}
