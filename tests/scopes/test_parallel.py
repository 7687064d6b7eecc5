import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import python, wait_for
from thread_counts import STOCK, counts

import threadbench as tb


def test_order_is_kept_and_each_worker_has_one_thread():
    def work(item):
        time.sleep(0.001 * (item % 3))
        return item, counts()

    with tb.limit(4):
        assert tb.parallel_map(work, iter(range(20))) == [(item, (1, 1)) for item in range(20)]
        assert counts() == (4, 4)
    assert tb.parallel_map(work, []) == []


def test_spare_cores_go_to_blas_but_an_enclosing_limit_holds():
    with tb.limit(8):
        assert tb.parallel_map(lambda _: counts(), range(2)) == [(4, 4)] * 2
        with tb.limit(blas=1):
            assert tb.parallel_map(lambda _: counts(), range(2)) == [(4, 1)] * 2


def test_nesting_does_not_multiply_threads():
    running, most, together = set(), [], threading.Barrier(4, timeout=240)

    def leaf(_):
        running.add(threading.get_ident())
        together.wait()
        most.append(len(running))
        running.discard(threading.get_ident())
        return counts()

    with tb.limit(4):
        found = tb.parallel_map(lambda _: tb.parallel_map(leaf, range(6), workers=99), range(2))
    assert found == [[(1, 1)] * 6] * 2 and max(most) == 4


def test_the_earliest_exception_is_passed_on_and_the_rest_is_not_started():
    started, has_failed = [], threading.Event()

    def work(item):
        started.append(item)
        if item == 0:  # it fails after the next one has
            assert has_failed.wait(240)
        has_failed.set()
        raise KeyError(item)

    with pytest.raises(KeyError, match="0"):
        tb.parallel_map(work, range(100), workers=2)
    assert len(started) <= 2 and counts() == STOCK


def test_workers_have_the_callers_gradient_mode():
    with torch.no_grad():
        assert not any(tb.parallel_map(lambda _: torch.is_grad_enabled(), range(4), workers=2))
    assert all(tb.parallel_map(lambda _: torch.is_grad_enabled(), range(4), workers=2))


def test_a_thread_pools_limit_ends_with_its_threads():
    with ThreadPoolExecutor(2, initializer=lambda: tb.worker_init(threads=3)) as executor:
        assert executor.submit(counts).result() == (3, 3)
    wait_for(lambda: counts() == STOCK, seconds=10)


@pytest.mark.slow
@pytest.mark.parametrize(("method", "torch_threads"), [("fork", 1), ("spawn", 3)])
def test_process_workers(method, torch_threads):
    printed = python("""
        import functools, multiprocessing, sys
        from concurrent.futures import ProcessPoolExecutor
        import numpy, threadpoolctl, torch
        import threadbench as tb

        def look(_):
            import scipy.linalg  # loaded only now, in the worker
            torch.ones(1_000_000).exp()  # with more threads, this hangs after a fork
            found = threadpoolctl.threadpool_info()
            blas = [each["num_threads"] for each in found if each["user_api"] == "blas"]
            return [torch.get_num_threads(), *blas]

        if __name__ == "__main__":
            torch.ones(1_000_000).exp()
            context = multiprocessing.get_context(sys.argv[1])
            with context.Pool(1, tb.worker_init) as pool:
                print(pool.apply(look, [0]))
            three = functools.partial(tb.worker_init, threads=3)
            with ProcessPoolExecutor(1, context, three) as executor:
                print(executor.submit(look, 0).result())
            loader = torch.utils.data.DataLoader(
                [0], num_workers=1, collate_fn=look, worker_init_fn=tb.worker_init,
                multiprocessing_context=context,
            )
            print(*loader)
    """, method)  # fmt: skip
    assert printed.splitlines() == ["[1, 1, 1]", f"[{torch_threads}, 3, 3]", "[1, 1, 1]"]


def test_a_fork_forgets_the_scopes_and_workers_of_other_threads():
    printed = python("""
        import os, numpy, threadbench as tb
        from concurrent.futures import ThreadPoolExecutor
        tb.parallel_map(abs, range(4), workers=2)
        other = ThreadPoolExecutor(1)
        other.submit(tb.limit(blas=5).__enter__).result()
        if not os.fork():
            print(tb.current()[0]["value"], tb.parallel_map(abs, [-1, -2], workers=2), flush=True)
            os._exit(0)
        os.wait()
    """, env={"OPENBLAS_NUM_THREADS": "1"})  # fmt: skip
    assert printed == "1 [1, 2]\n"
