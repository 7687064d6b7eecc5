"""What must hold for every runtime, against the real library."""

import ctypes.util
import json
import re
import sys
from importlib.util import find_spec

import pytest
from conftest import NATIVE, needs_cpus, python
from pool_libraries import LIBRARIES

import threadbench as tb
from threadbench._runtimes.catalogue import RUNTIMES, pool_in, runtime_of
from threadbench._runtimes.runtime import Sizing
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.variables import relevant, thread_variables


def package(name, code=""):
    return find_spec(name) and f"import {name}; {code}"


def library(name):
    path = min(NATIVE.glob(f"lib/lib{name}.so*"), default=None) or ctypes.util.find_library(name)
    return path and f"import ctypes; ctypes.CDLL({str(path)!r}, ctypes.RTLD_GLOBAL)"


# The line that loads each runtime that has a pool, or None where it is not installed.
LOADING = {
    "torch": package("torch"),
    "openblas": package("numpy"),
    "blis": library("blis"),
    "mkl": library("mkl_rt"),
    "flexiblas": library("flexiblas"),
    "openmp": library("gomp"),
    "numba": package("numba"),
    "onnxruntime": package("onnxruntime"),
    "jax": package("jax", "import jax.numpy; jax.numpy.ones(1).block_until_ready()"),
    "tensorflow": package("tensorflow"),
}
ONLY_KNOWN_OF = {"libtbb", "accelerate"}
TESTED_ELSEWHERE = {"scipy", "registered"}  # in test_ceiling.py and test_threadpoolctl.py
# test_pools.py counts the threads that work in these.
AT_WORK = {runtime_of(each.pool).name for each in LIBRARIES.values()} - {"openmp"}


def each_runtime(sizing=None):
    chosen = [
        each
        for each in RUNTIMES
        if sizing is None or (each.sizing is sizing and each.name in LOADING)
    ]
    return pytest.mark.parametrize("runtime", chosen, ids=lambda runtime: runtime.name)


def loading(runtime):
    return LOADING[runtime.name] or pytest.skip(f"needs {runtime.name}")


@each_runtime()
def test_what_it_declares_reaches_the_knobs_and_the_records(runtime):
    assert runtime.name in LOADING.keys() | ONLY_KNOWN_OF | AT_WORK | TESTED_ELSEWHERE
    assert {runtime.knob, *runtime.count_variables.values()} - {""} <= KNOBS.keys()
    assert runtime.idle_variables.keys() <= set(KNOBS["wait"].choices)
    idle = {name: text for each in runtime.idle_variables.values() for name, text in each.items()}
    named = {*runtime.count_variables, *runtime.kernel_variables, *runtime.syntax, *idle}
    assert relevant(dict.fromkeys(named, "1")).keys() == named
    for name, text in (dict.fromkeys(runtime.count_variables, "128") | idle).items():
        syntax = runtime.syntax.get(name)
        assert not syntax or re.fullmatch(syntax.pattern, text.lower())


@each_runtime(Sizing.LIVE)
def test_a_scope_finds_it_sets_it_reads_it_back_and_restores_it(runtime):
    three = {"OMP_NUM_THREADS": "3", "NUMBA_NUM_THREADS": "3", "MKL_DYNAMIC": "false"}
    printed = python(f"""
        import json, threadbench as tb
        from threadbench._runtimes.registry import pools
        from threadbench._runtimes.catalogue import runtime_of

        def own():
            return next(p for p in pools() if runtime_of(p.library).name == {runtime.name!r})

        def count():
            name = own().library
            return next(each["value"] for each in tb.current() if each["library"] == name)

        assert not pools()
        with tb.limit(1):
            {loading(runtime)}
            counts = [count()]
            with tb.limit({runtime.knob}=2):
                counts.append(count())
            counts.append(count())
        print(json.dumps([[*counts, count()], own().info().__dict__]))
    """, env=three)  # fmt: skip
    counts, info = json.loads(printed)
    assert counts[:3] == [1, 2, 1] and counts[3] == info["threads"]
    assert info["threads"] > 1 or tb.info()["machine"]["cpu_budget"] == 1
    assert info["knob"] == runtime.knob and runtime_of(info["library"]) is runtime
    if runtime.internal_api and runtime.threads_file:  # another process knows it by the same name
        assert pool_in(info["path"]) == info["library"]


@needs_cpus(2)
@each_runtime(Sizing.LIVE)
def test_its_variables_size_it_in_a_new_process(runtime):
    code = f"""
        import threadbench as tb
        from threadbench._runtimes.catalogue import runtime_of
        {loading(runtime)}
        own = (r for r in tb.current() if runtime_of(r["library"]).name == {runtime.name!r})
        print(next(own)["value"])
    """
    loaded = ["libgomp" if runtime.name == "openmp" else runtime.name]
    for count in (1, 2):
        variables = thread_variables(tb.Settings(**{runtime.knob: count}), {}, loaded)
        assert python(code, env=variables) == f"{count}\n"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@each_runtime(Sizing.START_UP)
def test_its_variables_decide_how_many_threads_it_starts(runtime):
    counts = dict(zip(runtime.count_variables.values(), (3, 5), strict=False))
    code = f"""
        from threadbench._runtimes.catalogue import runtime_of
        {loading(runtime)}
        print(runtime_of({runtime.name!r}).counts())
    """
    variables = thread_variables(tb.Settings(**counts), {}, [runtime.name])
    assert python(code, env=variables) == f"{counts}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
@each_runtime(Sizing.PER_OBJECT)
def test_each_of_its_objects_has_its_own_count(runtime):
    printed = python(f"""
        {loading(runtime)}
        from onnxruntime.datasets import get_example
        from threadbench._runtimes.onnx_sessions import SizedSession
        model = get_example("sigmoid.onnx")
        cpu = ["CPUExecutionProvider"]
        sessions = [SizedSession(model, {{"intra_op": n}}, cpu) for n in (3, 1)]
        print(*(each.observe()[0].value for each in sessions))
    """)
    assert printed == "3 1\n"
