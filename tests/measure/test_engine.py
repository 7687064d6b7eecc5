"""The engine, with real worker processes."""

import os
import platform
import sys
from statistics import median

import psutil
import pytest
from conftest import NATIVE, toy, wait_for

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._machine import memory
from threadbench._machine.identity import huge_page_mode
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Task, Turn
from threadbench._measure.turns import Side, measure_pair
from threadbench._runtimes.reading import Reading
from threadbench._settings.knobs.allocator import allocator_library


def engine_for(name, timeout=None):
    return Engine(resolve(toy(name)), None, timeout)


def readings(measurement, knob):
    return {each.value for each in measurement.observed if each.knob == knob}


def workers():
    return [each for each in psutil.Process().children() if each.cmdline()[:1] == [sys.executable]]


def test_sides_take_turns_in_processes_of_their_own_and_wait_suspended():
    before = workers()
    with engine_for("logs_calls") as engine:
        sides = [Side(str(n), Task({"n": n}, "run")) for n in (1, 2)]
        for pair in range(2):
            measure_pair(engine, sides, pair, seed=0)
        started = [each for each in workers() if each not in before]
        assert len(started) == 4
        wait_for(lambda: all(each.status() == psutil.STATUS_STOPPED for each in started))
    assert not any(each.is_running() for each in started)
    with open("calls.log") as log:
        calls = [line.split() for line in log]
    assert len({tuple(call) for call in calls}) == len({pid for _, pid in calls}) == 4
    assert sum(a[0] != b[0] for a, b in zip(calls[1:], calls[:-1], strict=True)) >= 8
    assert [len(side.measurements) for side in sides] == [2, 2]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(
    "knobs",
    [
        {
            "wait": "sleep",
            "heap": "keep",
            "huge_pages": True,
            "inter_op": 3,
            "intra_op": 1,
            "blas": 3,
        },
        {"wait": "spin", "heap": "return", "huge_pages": False, "conv": "im2col", "micro_batch": 2},
    ],
)
def test_every_knob_is_read_back(knobs):
    if huge_page_mode() in (None, "never"):
        del knobs["huge_pages"]
    with engine_for("small_net") as engine:
        measurement = engine.measure(0, Task({"batch": 4}, "step", tb.Settings(**knobs)), Turn())
    assert {knob: readings(measurement, knob) for knob in knobs} == {
        k: {v} for k, v in knobs.items()
    }
    assert list(measurement.samples) == ["backward", "step"]


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc"])
def test_a_preloaded_allocator_is_read_back(allocator, monkeypatch):
    monkeypatch.setenv("CONDA_PREFIX", str(NATIVE))
    monkeypatch.setattr(
        "threadbench._settings.knobs.allocator.allocator_library", allocator_library.__wrapped__
    )
    if not allocator_library.__wrapped__(allocator):
        pytest.skip(f"{allocator} is not installed")
    with engine_for("nap") as engine:
        measurement = engine.measure(0, Task({}, "run", tb.Settings(allocator=allocator)), Turn())
    assert readings(measurement, "allocator") == {allocator}


def test_a_knob_that_is_overruled_fails_the_row(monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", "libc.so.6")  # whose malloc then comes before ours
    with (
        engine_for("nap") as engine,
        pytest.raises(MeasureError, match="heap=keep did not take effect"),
    ):
        engine.measure(0, Task({}, "run", tb.Settings(heap="keep")), Turn())


def test_a_count_that_the_workload_overrules_fails_the_row():
    with (
        engine_for("fights_back") as engine,
        pytest.raises(MeasureError, match=r"blas=1 did not .* 3"),
    ):
        engine.measure(0, Task({}, "run", tb.Settings(blas=1)), Turn())


def test_pinning_is_read_back_and_a_knob_with_no_library_is_unverified():
    cpu = max(os.sched_getaffinity(0))
    with engine_for("nap") as engine:
        measurement = engine.measure(
            0, Task({}, "run", tb.Settings(affinity=[cpu], blas=1)), Turn()
        )
    assert Reading("process", "affinity", [cpu]) in measurement.observed
    assert readings(measurement, "blas") == {None}


def test_set_up_runs_before_each_call_and_is_not_timed():
    with engine_for("two_phases") as engine:
        measurement = engine.measure(0, Task({}, "used_up"), Turn(0.1))
    assert median(measurement.samples["used_up"]) < 0.01  # the set-up takes three times that


def test_the_peak_is_reset_between_rows():
    with engine_for("fills") as engine:
        large, small = (engine.measure(0, Task({"megabytes": n}, "run"), Turn()) for n in (300, 1))
    assert large.peak_bytes - small.peak_bytes == pytest.approx(299 << 20, rel=0.1)


def test_what_cannot_fit_is_skipped_without_running():
    with (
        engine_for("logs_calls") as engine,
        pytest.raises(MeasureError, match="needs about") as caught,
    ):
        engine.measure(0, Task({}, "run"), Turn(), needed=2 * memory.available())
    assert caught.value.status == "skipped"
    assert not os.path.exists("calls.log")


def test_a_call_is_stopped_before_memory_runs_out(monkeypatch):
    with engine_for("breaks") as engine:
        engine.measure(0, Task({"n": 1}, "run"), Turn())
        monkeypatch.setattr(
            memory, "available", lambda left=[1 << 40] * 2: left.pop() if left else 0
        )
        with pytest.raises(MeasureError, match="memory was running out"):
            engine.measure(0, Task({"n": 4}, "run"), Turn())


def test_an_idle_worker_counts_as_hung(monkeypatch):
    monkeypatch.setattr("threadbench._measure.watchdog.LONGEST_IDLE", 1.0)
    with engine_for("breaks") as engine, pytest.raises(MeasureError, match="used no CPU for 1 s"):
        engine.measure(0, Task({"n": 4}, "run"), Turn())


def test_the_garbage_of_a_set_up_is_collected_before_any_call_is_timed():
    with engine_for("leaves_garbage") as engine:
        engine.measure(0, Task({}, "run"), Turn(1e-6))
    with open("garbage.log") as log:
        warm_up, *timed = log.read().split()
    assert warm_up == "kept" and set(timed) == {"collected"}


def test_a_heap_that_grows_for_seven_calls_is_timed_after_them():
    with engine_for("grows_seven_times") as engine:
        engine.measure(0, Task({}, "run"), Turn(1e-6))
    assert os.path.exists("settled")


def test_fresh_processes_do_not_lay_their_heaps_out_alike():
    with engine_for("notes_alignment") as engine:
        for slot in range(5):
            engine.measure(slot, Task({}, "run"), Turn(0.001))
    with open("offsets.log") as log:
        assert len(set(log)) > 2
