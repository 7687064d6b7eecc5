"""The doctor names the library that owns the threads, and its fix works when it is pasted."""

import json
import subprocess
import sys

import pytest
from conftest import cli, script
from test_pools import HEAD, each_library, pytestmark  # noqa: F401

WORK = """
import time
def work():
    subject.set_up()
    {after_set_up}
    if sys.argv[2] == "count":
        return print(subject.threads(), flush=True)
    # On a busy machine the doctor gets fewer samples a second, so the work lasts longer too.
    end, cpu_end = time.monotonic() + 2.5, time.process_time() + 2
    while time.monotonic() < end or time.process_time() < cpu_end:
        subject.work()
"""
IN_PROCESSES = """
children = [os.fork() or sys.exit(work()) for _ in os.sched_getaffinity(0)]
[os.waitpid(child, 0) for child in children]
"""
NARROWING = """
    subject.work()
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), [min(os.sched_getaffinity(0))])
"""


def findings(program, name):
    done = cli("doctor", "--json", "--", sys.executable, program, name, "watch")
    assert done.returncode == 0, done.stderr
    of_the_machine = ("page-faults", "busy-neighbour")  # the other tests are neighbours
    return [e for e in json.loads(done.stdout)["findings"] if e["cause"] not in of_the_machine]


def threads_after(fix, program, name):
    line = ["bash", "-c", f'{fix}\nexec "$@"', "bash", sys.executable, program, name, "count"]
    return set(subprocess.check_output(line, text=True).split())


@pytest.mark.slow
@each_library(but=["dask", "joblib", "xgboost"])  # which have no native threads of their own
def test_a_pool_in_each_process(name):
    work = HEAD + WORK.format(after_set_up="")
    program = script(work + IN_PROCESSES)
    found = findings(program, name)[0]
    assert found["cause"] == "pools-in-processes" and name in found["title"], found
    assert threads_after(found["fix"], script(work + "work()"), name) == {"1"}


@pytest.mark.slow
@each_library(["onnxruntime", "polars", "pyarrow", "duckdb"])
def test_a_healthy_program(name):
    work = WORK.format(after_set_up="")
    assert findings(script(HEAD + work + "work()"), name) == []


@pytest.mark.slow
@each_library(["onnxruntime", "opencv"])
def test_a_program_that_narrows_its_own_affinity(name):
    program = script(HEAD + WORK.format(after_set_up=NARROWING) + "work()")
    found = findings(program, name)[0]
    assert found["cause"] == "pinned" and name in found["title"] and "unset" not in found["fix"]
    assert threads_after(found["fix"], program, name) == {"1"}


@pytest.mark.slow
@pytest.mark.parametrize("blas, fixes", [("", ["export OPENBLAS_NUM_THREADS=1"]), ("1", [])])
def test_threads_that_take_turns_in_openblas(blas, fixes):
    program = script(f"""
        import os, threading, time
        os.environ["OPENBLAS_NUM_THREADS"] = {blas!r}
        import numpy as np
        square, end = np.ones((1200, 1200)), time.monotonic() + 2.5
        def multiply():
            while time.monotonic() < end:
                square @ square
        [threading.Thread(target=multiply).start() for _ in range(2)]
    """)
    assert [each["fix"] for each in findings(program, "")] == fixes
