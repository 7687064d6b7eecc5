"""The native libraries that threadpoolctl finds: registered ones, conda-forge's and odd set-ups."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import NATIVE, TESTS, cli, needs_cpus, python, script

import threadbench as tb
from threadbench._machine import budget, cgroup
from threadbench._runtimes import polars

LOOMS = """
#include <pthread.h>
#include <time.h>
static STORAGE int count = 8;
int looms_get(void) { return count; }
void looms_set(int wanted) { count = wanted; }
static void *spin(void *end) { while (time(0) < *(time_t *)end); return 0; }
void looms_weave(int seconds) {
    pthread_t threads[4096];
    time_t end = time(0) + seconds;
    for (int i = 0; i < count; i++) pthread_create(threads + i, 0, spin, &end);
    for (int i = 0; i < count; i++) pthread_join(threads[i], 0);
}
"""
CONTROLLER = """
import ctypes, os, sys, threadpoolctl

class Looms(threadpoolctl.LibController):
    user_api = internal_api = "looms"
    filename_prefixes = ("liblooms",)
    def get_num_threads(self): return self.dynlib.looms_get()
    def set_num_threads(self, count): self.dynlib.looms_set(count)
    def get_version(self): return "1"
"""
LOAD = "looms = ctypes.CDLL('./liblooms.so')\n"
REGISTER = "threadpoolctl.register(Looms)\n"


def build_looms(storage=""):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    flags = [
        "-shared",
        "-fPIC",
        "-pthread",
        f"-DSTORAGE={storage}",
        "-o",
        "liblooms.so",
        "-xc",
        "-",
    ]
    subprocess.run(["cc", *flags], input=LOOMS, text=True, check=True)


@pytest.mark.parametrize(("storage", "is_shared"), [("", True), ("_Thread_local", False)])
def test_a_scope_holds_a_library_that_is_registered_after_the_first_scope(storage, is_shared):
    build_looms(storage)
    printed = python(
        f"{CONTROLLER}{LOAD}import threadbench as tb\nwith tb.limit(1): pass\n{REGISTER}"
        "with tb.limit(2) as scope:\n"
        "    (listed,) = [row for row in tb.current() if row['library'] == 'looms (registered)']\n"
        "    print(looms.looms_get(), listed['value'], listed['library'] in scope.process_wide)\n"
        "print(looms.looms_get())"
    )
    assert printed == f"2 2 {is_shared}\n8\n"


@pytest.mark.parametrize("order", [LOAD + REGISTER, REGISTER + LOAD])
def test_exec_holds_a_registered_library(order):
    build_looms()
    program = script(f"{CONTROLLER}{order}print(looms.looms_get())")
    assert cli("exec", "--threads", "1", "--", sys.executable, program).stdout == "1\n"


@pytest.mark.slow
def test_tune_searches_a_registered_library_and_exec_applies_the_result():
    build_looms()
    spend = "import clocks\nclocks.spend(100 * looms.looms_get())"
    command = ["--", sys.executable, script(CONTROLLER + LOAD + REGISTER + spend)]
    done = cli("tune", "--heap", "stock", "--allocator", "stock", *command, set_clock=True)
    assert tb.use().settings.registered == 1, done.stdout + done.stderr
    assert "spent 100" in cli("exec", *command).stderr


@pytest.mark.slow
def test_the_doctor_names_a_registered_librarys_threads():
    build_looms()
    work = "looms.looms_set(4 * len(os.sched_getaffinity(0)))\nlooms.looms_weave(3)"
    program = script(CONTROLLER + LOAD + REGISTER + work)
    findings = json.loads(cli("doctor", "--json", "--", sys.executable, program).stdout)["findings"]
    assert "looms (registered)" in findings[0]["title"] and "registered=" in findings[0]["fix"]


def test_a_scope_leaves_the_environment_and_the_programs_own_import_alone():
    printed = python("""
        import os, sys
        os.environ.pop("KMP_DUPLICATE_LIB_OK", None)
        import numpy, threadbench as tb
        with tb.limit(1):
            print("KMP_DUPLICATE_LIB_OK" in os.environ, "threadpoolctl" in sys.modules)
        import threadpoolctl
        print("KMP_DUPLICATE_LIB_OK" in os.environ)
    """)
    assert printed == "False False\nTrue\n"


def test_a_library_loaded_by_a_relative_path_is_found_after_a_change_of_folder():
    import torch

    if not (gomp := next(Path(torch.__file__).parent.glob("lib/libgomp*"), None)):
        pytest.skip("needs the GNU OpenMP of torch's wheel")
    shutil.copy(gomp, "libgomp.so.1")
    printed = python("""
        import ctypes, os, threadbench as tb
        gomp = ctypes.CDLL("./libgomp.so.1")
        os.chdir("/")
        with tb.limit(3):
            print(gomp.omp_get_max_threads())
    """)
    assert printed == "3\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [("OMP_THREAD_LIMIT", "1", "1"), ("OMP_DYNAMIC", "true", "None")],
)
def test_the_count_read_back_is_what_openmp_would_run(variable, value, expected):
    code = """
        import torch, threadbench as tb
        with tb.limit(intra_op=2):
            print(next(row["value"] for row in tb.current() if row["knob"] == "intra_op"))
    """
    assert python(code, env={variable: value}) == f"{expected}\n"


def test_rusts_pools_obey_a_quota(monkeypatch):
    monkeypatch.setattr(cgroup, "cpu_quota", lambda root: 1.5)
    monkeypatch.setattr(budget, "_budget_on", budget._budget_on.__wrapped__)
    assert polars._size_by_default() == 1


def searched_by_tune(*command):
    done = cli("tune", "--trials", "1", "--budget", "25s", "--", *command)
    return next(line for line in done.stderr.splitlines() if "Searching" in line)


PRODUCTS = "a = torch.ones(700, 700)\nfor _ in range(150): a @ a"


@pytest.mark.slow
@needs_cpus(2)
def test_torch_is_searched_when_it_runs_on_an_openmp_that_was_loaded_first():
    pytest.importorskip("lightgbm")
    program = script(f"import lightgbm, torch\n{PRODUCTS}")
    assert "intra_op=" in searched_by_tune(sys.executable, program)


@pytest.fixture
def conda_python():
    found = Path(os.environ.get("THREADBENCH_TEST_CONDA_TORCH", "absent"), "bin/python")
    return found if found.exists() else pytest.skip("needs conda-forge's torch with MKL")


@pytest.mark.slow
@needs_cpus(2)
def test_conda_forges_torch_is_searched(conda_python):
    assert "intra_op=" in searched_by_tune(conda_python, script(f"import torch\n{PRODUCTS}"))


@needs_cpus(2)
def test_conda_forges_torch_and_numpy_share_one_mkl_count(conda_python):
    program = script("""
        import numpy, torch, threadbench as tb
        numpy.ones((9, 9)) @ numpy.ones((9, 9))
        def counts():
            return {row["value"] for row in tb.current() if row["knob"] in ("intra_op", "blas")}
        stock = counts()
        with tb.limit(1):
            assert counts() == {1}
        with tb.limit(intra_op=2, blas=1):
            assert counts() == {2}
        assert counts() == stock
    """)
    environ = os.environ | {"PYTHONPATH": str(TESTS.parent)}
    done = subprocess.run([conda_python, program], env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "blas has no effect" in done.stderr and "the program gave" not in done.stderr


FLEXIBLAS_STAND_IN = """
static int count = 4;
int flexiblas_get_num_threads(void) { return count; }
void flexiblas_set_num_threads(int wanted) { count = wanted; }
"""


def flexiblas():
    """The real one if it is installed, and else one whose backend has a count for the process."""
    if real := min(NATIVE.glob("lib/libflexiblas.so*"), default=None):
        return real
    flags = ["-shared", "-fPIC", "-o", "libflexiblas.so", "-xc", "-"]
    subprocess.run(["cc", *flags], input=FLEXIBLAS_STAND_IN, text=True, check=True)
    return Path("libflexiblas.so").absolute()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_overlapping_scopes_give_flexiblas_its_count_back():
    printed = python(f"""
        import ctypes, threading, threadbench as tb
        count = ctypes.CDLL({str(flexiblas())!r}).flexiblas_get_num_threads
        stock, entered, left = count(), threading.Event(), threading.Event()
        def other():
            with tb.limit(blas=1):
                entered.set(), left.wait()
        thread = threading.Thread(target=other)
        with tb.limit(blas=1):
            thread.start(), entered.wait()
            print(count())
        left.set(), thread.join()
        print(count() == stock)
    """)
    assert printed == "1\nTrue\n"
