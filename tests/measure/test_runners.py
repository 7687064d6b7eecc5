"""What must hold for every Runner, with real processes."""

import sys
import time
from pathlib import Path

import psutil
import pytest
from conftest import gone, script, wait_for

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._measure.engine import Engine
from threadbench._measure.messages import CutOff, MeasureError, OutOfTime, Task, Turn
from threadbench._measure.runner import Runner
from threadbench._runtimes.reading import Reading

# The same work as a function and as a program.
WORK = """
    import os, pathlib, signal, sys, time
    import numpy

    def work(how="nap"):
        pathlib.Path("pid").write_text(str(os.getpid()))
        if how == "raise":
            raise ZeroDivisionError("on purpose")
        if how == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if how == "resist":
            import threadpoolctl
            threadpoolctl.threadpool_limits(3)
        held = b"x" * (200 << 20 if how == "grow" else 0)
        time.sleep(1000 if how == "hang" else 0.3)

    if __name__ == "__main__":
        work(sys.argv[1])
"""
TARGETS = {
    "FunctionRunner": lambda path: resolve(f"{path}:work"),
    "CommandRunner": lambda path: resolve([sys.executable, path, "{how}"]),
}


@pytest.fixture(params=Runner.__subclasses__(), ids=lambda kind: kind.__name__)
def kind(request):
    return request.param


@pytest.fixture
def target(kind):
    return TARGETS[kind.__name__](script(WORK))


@pytest.fixture
def engine(target):
    with Engine(target, None, None) as engine:
        yield engine


def task(how, **knobs):
    return Task({"how": how}, "run", tb.Settings(**knobs))


def it_ended():
    pid = int(Path("pid").read_text())
    return not psutil.pid_exists(pid) or gone(psutil.Process(pid))


def test_it_describes_its_target(kind, engine):
    runner = engine.runner(0)
    assert type(runner) is kind and runner.alive
    assert list(runner.signature().parameters) == ["how"]
    assert runner.jobs({"how": "nap"})["run"].phases == ("run",)
    runner.measure(task("nap"), Turn())
    assert [(pool.library, pool.knob) for pool in runner.pools()] == [("openblas (numpy)", "blas")]
    assert runner.inter_op() is None
    assert it_ended() is not kind.is_resident
    assert (runner.private_bytes() > 0) is kind.is_resident
    runner.release()
    runner.close()
    wait_for(it_ended)


def test_it_measures_time_and_memory_and_reads_the_settings_back(engine):
    measured = engine.measure(0, task("grow", blas=1, wait="sleep"), Turn())
    assert min(measured.samples["run"]) >= 0.3
    assert measured.peak_bytes > 200 << 20
    assert Reading("openblas (numpy)", "blas", 1) in measured.observed
    assert Reading("openblas (numpy)", "wait", "sleep") in measured.observed


@pytest.mark.parametrize(
    ("how", "reason"),
    [("raise", "on purpose"), ("crash", "SIGSEGV"), ("resist", "blas=1 did not take effect")],
)
def test_a_fault_names_its_cause_and_costs_one_task(engine, how, reason):
    with pytest.raises(MeasureError, match=reason) as caught:
        engine.measure(0, task(how, blas=1), Turn())
    assert caught.value.status == "failed"
    assert engine.measure(0, task("nap"), Turn()).samples["run"]


@pytest.mark.slow
def test_a_call_is_cut_off_and_leaves_no_process(engine):
    engine.measure(0, task("nap"), Turn())
    with pytest.raises(CutOff):
        engine.measure(0, task("hang"), Turn(cut_off=1))
    wait_for(it_ended)


def test_the_budget_ends_a_call(engine):
    engine.measure(0, task("nap"), Turn())
    engine.deadlines.deadline = time.monotonic() + 2
    with pytest.raises(OutOfTime):
        engine.measure(0, task("hang"), Turn())
    engine.retire()
    wait_for(it_ended)
