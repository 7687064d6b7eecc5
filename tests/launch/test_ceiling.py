"""``exec --threads`` only lowers, and a knob resizes only its own pools."""

import sys

import pytest
from conftest import cli, needs_cpus, python, script

pytestmark = needs_cpus(2)
LARGEST_POOL = """
import numpy, threadpoolctl, torch
pools = [pool["num_threads"] for pool in threadpoolctl.threadpool_info()]
print(max(torch.get_num_threads(), *pools), end="")
"""


def under_two_threads(*command, **options):
    done = cli("exec", "--threads", "2", "--", *command, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("os.environ['OMP_NUM_THREADS'] = '1'", "1"),
        ("os.environ.setdefault('OMP_NUM_THREADS', '1')", "1"),
        ("os.environ['OMP_NUM_THREADS'] = '8'", "2"),
    ],
)
def test_a_scripts_own_variable_holds_if_it_is_smaller(line, expected):
    assert under_two_threads(sys.executable, script(f"import os\n{line}{LARGEST_POOL}")) == expected


@pytest.mark.slow
def test_a_shells_variable_holds():
    program = script(LARGEST_POOL)
    assert under_two_threads(sys.executable, program, env={"OMP_NUM_THREADS": "1"}) == "1"
    assert (
        under_two_threads("sh", "-c", 'OMP_NUM_THREADS=1 "$0" "$1"', sys.executable, program) == "1"
    )


@pytest.mark.slow
def test_torchruns_one_thread_for_each_worker_holds():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    on_loopback = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    assert under_two_threads(*torchrun, *on_loopback, script(LARGEST_POOL)) == "11"


@pytest.mark.slow
def test_intra_op_leaves_numexpr_and_pyarrow_as_they_were():
    pytest.importorskip("numexpr"), pytest.importorskip("pyarrow")
    stock = python("""
        import numexpr, pyarrow, torch
        print(numexpr.get_num_threads(), pyarrow.cpu_count(), torch.get_num_threads())
    """)
    script("format = 1\n[settings]\nintra_op = 1", "threadbench.toml")
    tuned = cli("exec", "--", sys.executable, "script.py").stdout
    assert tuned.split() == [*stock.split()[:2], "1"]


def test_scipys_workers_keep_to_a_limit_and_return_after_it():
    python("""
        import os, threading, numpy as np, threadbench as tb
        def in_tree():
            workers = set()
            threading.setprofile(lambda *_: workers.add(threading.get_native_id()))
            points = np.random.default_rng(0).random((500, 2))
            scipy.spatial.KDTree(points).query(points, workers=-1)
            return max(1, len(workers))
        def in_transform(asked):
            with scipy.fft.set_workers(asked):
                return scipy.fft.get_workers()
        with tb.limit(scipy=1):
            import scipy.fft, scipy.optimize, scipy.spatial
            assert [in_tree(), in_transform(-1), in_transform(-2), in_transform(2)] == [1, 1, 1, 2]
            # A lambda could not be sent to another process.
            scipy.optimize.brute(lambda x: x[0] ** 2, [(-1, 1)], workers=-1)
        assert in_tree() > 1 and in_transform(-1) == os.cpu_count()
    """)
