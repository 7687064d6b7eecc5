"""Scopes against the real torch, NumPy and SciPy, in each way that plain wrappers fail."""

import asyncio
import os
import random
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg  # noqa: F401
import torch
from conftest import NATIVE, needs_cpus, python
from thread_counts import CONTROLLER, STOCK, blas, counts

import threadbench as tb
from threadbench._machine.budget import cpu_budget
from threadbench._runtimes import pool


@pytest.fixture(autouse=True)
def restored():
    pool._warned.clear()
    before = counts()
    yield
    assert counts() == before


def in_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def test_one_switch_and_one_by_one():
    with tb.limit(3):
        assert counts() == (3, 3)
        with tb.limit(blas=1):
            assert counts() == (3, 1)
        with tb.limit(5, blas=4):
            assert counts() == (5, 4)
            assert {"library": "openblas (scipy)", "knob": "blas", "value": 4} in tb.current()
        assert counts() == (3, 3)


def test_a_scope_applies_on_entry_and_is_reusable_and_re_entrant():
    scope = tb.limit(3)
    assert counts() == STOCK
    for _ in range(2):
        with pytest.raises(KeyError), scope, tb.limit(5), scope:
            assert counts() == (3, 3)
            raise KeyError
        assert counts() == STOCK


def test_scopes_may_close_in_any_order():
    first, second = tb.limit(3).__enter__(), tb.limit(blas=5).__enter__()
    first.__exit__()
    assert counts() == (STOCK[0], 5)
    second.__exit__()


@pytest.mark.slow
def test_torchs_mkl_is_limited_after_set_num_threads():
    assert python("""
        import torch, threadbench as tb
        torch.set_num_threads(3)
        before = torch.__config__.parallel_info()
        with tb.limit(1):
            print({each["value"] for each in tb.current() if each["knob"] == "intra_op"})
            assert "mkl_get_max_threads() : 3" not in torch.__config__.parallel_info()
        assert torch.__config__.parallel_info() == before
    """, env={"MKL_NUM_THREADS": "2"}) == "{1}\n"  # fmt: skip


def test_a_new_thread_keeps_its_limit_through_torchs_lazy_set_up_and_loses_it_after():
    def work():
        with tb.limit(intra_op=3):
            torch.ones(300, 300).sum() * torch.ones(300, 300) @ torch.ones(300, 300)
            inside = counts()[0]
        return inside, counts()[0]

    assert in_thread(work) == (3, STOCK[0])


def test_a_torch_limit_is_local_and_the_scope_says_what_is_not():
    with tb.limit(3) as scope:
        assert in_thread(counts) == (STOCK[0], 3)
        assert {"openblas (numpy)", "openblas (scipy)"} <= {*scope.process_wide}
        assert "torch" not in scope.process_wide
    assert tb.limit(intra_op=1).process_wide == ()


def test_between_threads_the_smallest_holds_and_the_original_returns():
    with ThreadPoolExecutor(1) as a, ThreadPoolExecutor(1) as b:
        first, second = tb.limit(blas=3), tb.limit(blas=5)
        a.submit(first.__enter__).result()
        b.submit(second.__enter__).result()
        assert blas() == 3
        a.submit(first.__exit__).result()
        assert blas() == 5
        b.submit(second.__exit__).result()
        assert blas() == STOCK[1]


def test_eight_threads_and_ten_thousand_random_scopes():
    def work(seed):
        rng, opened, entered = random.Random(seed), [], 0
        while entered < 1250 or opened:
            if entered < 1250 and len(opened) < 6 and (not opened or rng.random() < 0.5):
                knobs = {
                    k: rng.randint(1, 4)
                    for k in rng.sample(["intra_op", "blas"], rng.randint(1, 2))
                }
                opened.append((tb.limit(**knobs).__enter__(), knobs))
                entered += 1
            else:
                opened.pop(rng.randrange(len(opened)))[0].__exit__()
            wanted = {knob: count for _, knobs in opened for knob, count in knobs.items()}
            assert torch.get_num_threads() == wanted.get("intra_op", STOCK[0])
            if "blas" in wanted:
                assert (
                    CONTROLLER.select(internal_api="openblas").lib_controllers[0].num_threads
                    <= wanted["blas"]
                )
        return entered

    with ThreadPoolExecutor(8) as executor:
        assert sum(executor.map(work, range(8))) == 10_000
    assert counts() == STOCK


def test_a_generator_has_the_limit_only_while_it_runs():
    @tb.limit(3)
    def body():
        received = yield counts()
        with tb.limit(blas=5):
            try:
                yield received, counts()
            except KeyError:
                yield counts()
        return counts()

    running = body()
    assert (next(running), counts()) == ((3, 3), STOCK)
    assert (running.send("x"), counts()) == (("x", (3, 5)), STOCK)
    assert in_thread(lambda: running.throw(KeyError())) == (3, 5)
    with pytest.raises(StopIteration) as stop:
        next(running)
    assert stop.value.value == (3, 3)
    closed = body()
    next(closed), closed.send(None), closed.close()


def test_coroutines_each_keep_their_own_limit():
    async def watch():
        seen = set()
        for _ in range(3):
            await asyncio.sleep(0)
            seen.add(counts())
        return seen

    @tb.limit(4)
    async def stream():
        await asyncio.sleep(0)
        yield counts()

    async def main():
        assert [(each, counts()) async for each in stream()] == [((4, 4), STOCK)]
        return await asyncio.gather(tb.limit(3)(watch)(), tb.limit(5)(watch)(), watch())

    assert asyncio.run(main()) == [{(3, 3)}, {(5, 5)}, {STOCK}]


def test_a_decorated_function_keeps_its_name_and_can_travel():
    import cloudpickle

    @tb.limit(3)
    def step(x):
        return x, torch.get_num_threads()

    assert step.__name__ == "step"
    assert cloudpickle.loads(cloudpickle.dumps(step))(1) == step(1) == (1, 3)


@pytest.mark.slow
def test_libraries_imported_inside_a_scope_get_the_limit():
    printed = python("""
        import threadbench as tb, threadpoolctl
        def blas():
            found = threadpoolctl.threadpool_info()
            return [each["num_threads"] for each in found if each["user_api"] == "blas"]
        with tb.limit(5):
            with tb.limit(1):
                import numpy, scipy.linalg, torch, numba
                print(blas(), torch.get_num_threads(), numba.get_num_threads())
            print(blas(), torch.get_num_threads(), numba.get_num_threads())
        print(blas(), torch.get_num_threads(), numba.get_num_threads())
    """, env={"OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "6"})  # fmt: skip
    assert printed.splitlines() == ["[1, 1] 1 1", "[5, 5] 5 5", "[1, 1] 1 6"]


@pytest.mark.slow
def test_starting_numba_leaves_torchs_count_alone():
    printed = python("""
        import torch, numba, threadbench as tb
        with tb.limit(intra_op=3), tb.limit(numba=1):
            print(torch.get_num_threads(), numba.get_num_threads())
        with tb.limit(intra_op=3), tb.limit(numba=4):
            print(numba.get_num_threads(), torch.get_num_threads())
    """, env={"NUMBA_NUM_THREADS": "4"})  # fmt: skip
    assert printed.split() == ["3", "1", "4", "3"]


@pytest.mark.parametrize("name", ["mkl_rt", "blis", "openblas"])
def test_blas_libraries_whose_limit_is_local_to_a_thread(name):
    if not (library := min(NATIVE.glob(f"lib/lib{name}.so*"), default=None)):
        pytest.skip(f"needs {name} under THREADBENCH_TEST_PREFIX")
    printed = python(f"""
        import ctypes, threadpoolctl, threadbench as tb
        from concurrent.futures import ThreadPoolExecutor
        ctypes.CDLL({str(library)!r}, ctypes.RTLD_GLOBAL)
        (blas,) = threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
        count = getattr(blas.dynlib, "omp_get_max_threads", None) if {name == "openblas"} else None
        count = count or blas.get_num_threads
        with tb.limit(blas=1) as scope:
            print(count(), ThreadPoolExecutor(1).submit(count).result(), scope.process_wide)
        print(count())
    """, env={"OMP_NUM_THREADS": "2", "MKL_DYNAMIC": "false"})  # fmt: skip
    assert printed.splitlines() == ["1 2 ()", "2"]


def test_an_openmp_runtime_of_its_own():
    import ctypes.util

    if not (library := ctypes.util.find_library("gomp")):
        pytest.skip("needs libgomp")
    printed = python(f"""
        import ctypes, threadbench as tb
        tb.current()
        omp = ctypes.CDLL({library!r})
        with tb.limit(openmp=7):
            print(omp.omp_get_max_threads())
        print(omp.omp_get_max_threads())
    """, env={"OMP_NUM_THREADS": "3"})  # fmt: skip
    assert printed.split() == ["7", "3"]


@pytest.mark.parametrize(
    ("knobs", "message"),
    [
        ({"blas": 128}, "maximum is 64"),
        ({"wait": "sleep"}, "export OMP_WAIT_POLICY=PASSIVE"),
        ({"inter_op": 1}, r"set_num_interop_threads\(1\)"),
        ({"affinity": [60_000]}, "cannot pin to CPU 60000"),
    ],
)
def test_a_limit_that_cannot_take_effect_warns_once(knobs, message):
    with pytest.warns(RuntimeWarning, match=message), tb.limit(**knobs):
        pass
    with warnings.catch_warnings(action="error"), tb.limit(**knobs):
        assert counts()[0] == STOCK[0]


def test_openmp_warns_once_where_torchs_is_the_only_one():
    """In a process of its own, since other tests load libraries that bring another."""
    printed = python("""
        import warnings, torch, threadbench as tb
        with warnings.catch_warnings(record=True, action="always") as caught:
            for _ in range(2):
                with tb.limit(openmp=1):
                    pass
        print(len(caught), caught[0].message)
    """)
    assert printed.startswith("1 ") and "which intra_op sets" in printed


def test_a_warning_made_an_error_leaves_nothing_set():
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning), tb.limit(128):
        pass


def test_bad_arguments():
    with pytest.raises(ValueError, match="smallest is 1"):
        tb.limit(0)
    with pytest.raises(TypeError, match="did you mean blas"):
        tb.limit(blass=1)
    with pytest.raises(ValueError, match="index 4 is not allowed: the largest is 3"):
        tb.share(4, 4)


def masks():
    return {
        frozenset(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")
    }


@needs_cpus(2)
def test_pinning_covers_every_thread_and_those_born_inside():
    np.ones((200, 200)) @ np.ones((200, 200))
    before, done = masks(), threading.Event()
    with tb.limit(1, affinity="compact"):
        born = threading.Thread(target=done.wait)
        born.start()
        assert [len(mask) for mask in masks()] == [1]
    assert masks() == before
    done.set()
    born.join()


@needs_cpus(2)
def test_a_share_is_a_ceiling_and_pins_only_with_an_index(monkeypatch):
    half, everything = cpu_budget().count // 2, os.sched_getaffinity(0)
    with tb.share(2), tb.limit(1000):
        assert counts() == (half, half) and os.sched_getaffinity(0) == everything
    parts = []
    for name, index in (("SLURM_LOCALID", "0"), ("LOCAL_RANK", "1")):
        monkeypatch.setenv(name, index)
        with tb.share(2):
            parts.append(os.sched_getaffinity(0))
    assert parts[0] | parts[1] == everything and not parts[0] & parts[1]


@needs_cpus(2)
def test_the_budget_survives_openmps_binding():
    printed = python("""
        import os, torch, threadbench as tb
        print(len(os.sched_getaffinity(0)) < tb.info()["machine"]["cpu_budget"])
    """, env={"OMP_PROC_BIND": "true"})  # fmt: skip
    assert printed == "True\n"
