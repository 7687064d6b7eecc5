"""Every library's pool through every way of limiting it, judged by the threads that work."""

import json
import sys
import textwrap
from importlib.util import find_spec

import pytest
from conftest import TESTS, cli, needs_cpus, python, refused, script
from pool_libraries import LIBRARIES

pytestmark = [needs_cpus(2), pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]
HEAD = f"""
import os, sys, warnings
sys.path.insert(0, {str(TESTS)!r})
from pool_libraries import Subject, working_threads
subject = Subject(sys.argv[1])
"""
WITH_SCOPES = """
import threadbench as tb
warned = []
warnings.simplefilter("always", RuntimeWarning)
warnings.showwarning = lambda text, *_: "threadbench" in str(text) and warned.append(str(text))
def count():
    return next(row["value"] for row in tb.current() if row["library"] == subject.library.pool)
"""


def each_library(names=LIBRARIES, but=()):
    def needs(name):
        return pytest.mark.skipif(not find_spec(LIBRARIES[name].module), reason=f"needs {name}")

    chosen = [pytest.param(name, marks=needs(name)) for name in names if name not in but]
    return pytest.mark.parametrize("name", chosen)


def run(name, code, env=None):
    return python(HEAD + WITH_SCOPES + textwrap.dedent(code), name, env=env)


@pytest.mark.slow
@each_library(but=["polars"])
def test_every_scope_holds_it_and_gives_it_back(name):
    run(name, """
        from concurrent.futures import ThreadPoolExecutor
        subject.load()
        with tb.limit(1):
            assert (subject.threads(), count()) == (1, 1)
        with tb.use(tb.Settings(**{subject.library.knob: 1})):
            assert subject.threads() == 1
        with tb.share(os.cpu_count()):
            assert subject.threads() == 1
        in_map = tb.parallel_map(lambda n: n and subject.threads(), range(2), workers=2)
        assert in_map[1] == 1 or os.cpu_count() > 3
        with ThreadPoolExecutor(1, initializer=tb.worker_init) as worker:
            assert worker.submit(subject.threads).result() == 1
        assert not warned, warned
        assert subject.is_parallel() and count() > 1
        assert subject.library.pool in [pool["library"] for pool in tb.info()["runtimes"]]
    """)  # fmt: skip


@pytest.mark.slow
@each_library()
def test_it_may_be_imported_inside_a_scope(name):
    run(name, """
        stock = dict(os.environ)
        with tb.limit(1):
            assert subject.library.module not in sys.modules
            assert (subject.threads(), count()) == (1, 1)
            assert not warned, warned
        assert not [n for n in os.environ.keys() - stock if "THREADS" in n or "CPU" in n]
        if sys.argv[1] == "polars":
            assert len(warned) == 1 and "polars stays at 1 of" in warned[0]
        else:
            assert subject.is_parallel() and not warned
    """)  # fmt: skip


@pytest.mark.slow
@each_library()
def test_what_was_at_work_before_a_scope_is_held_or_gets_one_warning(name):
    run(name, """
        assert subject.is_parallel()
        for _ in range(2):
            with tb.limit(1):
                is_held = working_threads(subject.work) == 1
        if sys.argv[1] in ("polars", "onnxruntime", "openvino"):
            assert len(warned) == 1 and sys.argv[1] in warned[0], warned
            line = warned[0].split("`")[1]
            assert "threads" in line.lower() and line.endswith("1")
        else:
            assert is_held and not warned, warned
    """)  # fmt: skip


@each_library([name for name, library in LIBRARIES.items() if library.own_count])
def test_a_count_of_the_programs_own_gets_one_warning(name):
    run(name, """
        subject.set_up()
        subject.run("session = model = None")
        for _ in range(2):
            with tb.limit(1):
                subject.run(subject.library.own_count)
        assert len(warned) == 1 and f"gave {subject.library.pool} " in warned[0], warned
    """)  # fmt: skip


@each_library(but=["polars"])
def test_a_forked_worker_is_held_and_does_not_hang(name):
    run(name, """
        import multiprocessing
        def in_worker():
            if sys.argv[1] == "xgboost":
                subject.run(subject.library.own_count)
            subject.run("kept = dict(vars())")  # the parent's objects would join their threads
            return subject.threads()
        subject.set_up()
        subject.work()
        with multiprocessing.get_context("fork").Pool(1, tb.worker_init) as pool:
            assert pool.apply_async(in_worker).get(60) == 1
    """)  # fmt: skip


@each_library()
def test_exec_holds_it_in_a_child_of_the_command(name):
    program = script(HEAD + "print(subject.threads())")
    in_a_shell = ["sh", "-c", '"$@"; true', "sh", sys.executable, program, name]
    done = cli("exec", "--threads", "1", "--", *in_a_shell)
    assert done.stdout == "1\n" and "threadbench" not in done.stderr, done.stderr


@each_library(but=["xgboost", "numexpr"])  # one variable holds these, as it does OpenCV
def test_a_profile_holds_it(name):
    library = LIBRARIES[name]
    evidence = f"[evidence]\nlibraries = {json.dumps([library.pool])}"
    script(f"format = 1\n[settings]\n{library.knob} = 1\n{evidence}", "threadbench.toml")
    done = cli("exec", "--", sys.executable, script(HEAD + "print(subject.threads())"), name)
    assert done.stdout == "1\n", done.stderr


@pytest.mark.slow
def test_exec_threads_only_lowers_keeps_to_the_budget_and_names_what_overrules_it():
    show = ["--", sys.executable, "-c", "import os; print(os.environ['POLARS_MAX_THREADS'])"]
    in_a_task = {"SLURM_CPUS_PER_TASK": "1"}
    done = cli("exec", "--threads", "64", *show, env=in_a_task)
    assert done.stdout == "1\n" and "cut from 64 to 1, set by Slurm" in done.stderr
    assert cli("exec", "--threads=auto", *show, env=in_a_task).stdout == "1\n"
    refused(cli("exec", "--threads", "0", *show), "--threads")
    script("format = 1\n[settings]\nblas = 1", "threadbench.toml")
    program = script("""
        import numpy, torch, threadbench as tb
        print(*(row["value"] for row in tb.current() if row["knob"] == "blas"))
        torch.set_num_threads(3)
    """)
    done = cli("exec", "--threads", "2", "--", sys.executable, program)
    assert done.stdout == "1\n" and "gave torch 3 threads" in done.stderr


@pytest.mark.skipif(not find_spec("duckdb"), reason="needs duckdb")
@each_library(["joblib"])
def test_joblibs_workers_share_out_a_limit(name):
    run(name, """
        import joblib
        def threads():
            import duckdb
            return duckdb.sql("SELECT current_setting('threads')").fetchall()[0][0]
        with tb.limit(2):
            assert joblib.Parallel(-1)([joblib.delayed(threads)()] * 2) == [1, 1]
    """, env={"OMP_NUM_THREADS": "2"})  # fmt: skip


@pytest.mark.slow
@each_library(["lightgbm"])
def test_fewer_joblib_workers_leave_lightgbm_its_threads(name):
    run(name, "with tb.limit(joblib=1):\n    assert subject.is_parallel()")


@each_library(["duckdb"])
def test_a_database_keeps_its_result_and_gets_its_own_count_back(name):
    run(name, """
        import duckdb
        from duckdb import connect
        threads = lambda c: c.cursor().execute("SELECT current_setting('threads')").fetchone()[0]
        first, closed = connect("file.db"), connect()
        first.execute("SET threads = 5"), closed.close(), first.execute("SELECT 42")
        with tb.limit(1):
            second = connect("file.db")
            assert [*map(threads, (first, second, connect(), duckdb))] == [1] * 4
        assert threads(first) == 5 and first.fetchall() == [(42,)] and not warned
    """)  # fmt: skip


@each_library(["openvino"])
def test_openvinos_streams_and_its_own_choice_of_device_are_limited(name):
    run(name, """
        subject.load()
        with tb.limit(1):
            subject.set_up()
            for arguments in ("", "'AUTO'", "'CPU', {'PERFORMANCE_HINT': 'THROUGHPUT'}"):
                subject.run(f"model = core.compile_model(graph, {arguments})")
                assert count() == 1
        subject.run("model = core.compile_model(graph, 'AUTO', {'PERFORMANCE_HINT': 'THROUGHPUT'})")
        assert not warned
        with tb.limit(1):
            assert "openvino keeps" in warned[0]
    """)  # fmt: skip


@each_library(["tokenizers"])
def test_a_rayon_pool_that_has_started_is_named(name):
    run(name, """
        subject.set_up(), subject.work()
        with tb.limit(2):
            assert count() == 3 and "RAYON_NUM_THREADS=2" in warned[0]
    """, env={"RAYON_NUM_THREADS": "3"})  # fmt: skip


SERVER = """
from concurrent.futures import ThreadPoolExecutor
import torch
x = torch.ones(600, 600)
def request():
    for _ in range(int(sys.argv[2])):
        x @ x
def serve(server):
    server.submit(request).result()
"""


@pytest.mark.slow
def test_request_threads_that_escape_a_scope_get_one_warning():
    def warnings_of(code, products):
        program = f"{HEAD}{WITH_SCOPES}{SERVER}{textwrap.dedent(code)}\nprint(*warned, sep='|')"
        return python(program, "joblib", str(products)).strip()

    started_inside = """
        with tb.limit(1):
            for _ in range(2):
                with ThreadPoolExecutor(1, "request", {}) as server:
                    serve(server)
            tb.parallel_map(lambda _: request(), range(4))
    """
    said = warnings_of(started_inside.format(None), 3)
    assert "does not reach torch in the thread request_0" in said and "|" not in said
    assert not warnings_of(started_inside.format("tb.worker_init"), 3)
    started_before = """
        import time
        server = ThreadPoolExecutor(1)
        serve(server)
        with tb.limit(1):
            end = time.monotonic() + 240
            while not warned and time.monotonic() < end:
                serve(server)
    """
    assert "exec --threads 1" in warnings_of(started_before, 20)


def test_current_shows_busy_threads_of_no_known_pool():
    run("joblib", """
        import numpy as np, scipy.fft, threading
        def strays():
            return [row["library"] for row in tb.current() if row["knob"] == "busy threads"]
        assert not strays()
        signals, done = np.ones((256, 8192)), threading.Event()
        def transform():
            while not done.is_set():
                scipy.fft.fft(signals, workers=2)
                sum(range(100_000))
        threading.Thread(target=transform).start()
        seen = set()
        for _ in range(500):
            seen.update(strays())
            if len(seen) > 1:
                break
        done.set()
        assert "unknown (python)" in seen and any("fft" in name for name in seen), seen
    """)  # fmt: skip


@each_library(["onnxruntime", "openvino"])
def test_a_library_that_pins_its_threads_stays_within_a_share(name):
    run(name, """
        subject.load()
        with tb.share(2, 0):
            subject.set_up(), subject.work()
            masks = [os.sched_getaffinity(int(each)) for each in os.listdir("/proc/self/task")]
            assert set().union(*masks) == os.sched_getaffinity(0)
    """)  # fmt: skip
