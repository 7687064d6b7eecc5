"""What shows only with many cores, SMT, quotas and schedulers. See also experiments/guest."""

import os
import platform
import resource
import sys
from types import SimpleNamespace

import pytest
from conftest import cli, needs_cpus, python, refused, script

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._machine import lscpu, memory, sysfs
from threadbench._machine.identity import Machine
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Turn
from threadbench._runtimes.catalogue import count_variables
from threadbench._runtimes.reading import PoolInfo, Reading
from threadbench._search.guesses import guesses
from threadbench._search.space import space_for
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.knob import SearchContext
from threadbench._settings.variables import thread_variables


@needs_cpus(2)
def test_a_pinning_scope_leaves_no_pool_more_threads_than_cpus():
    printed = python(
        """
        import os, numpy, threadpoolctl, torch
        import threadbench as tb
        def show():
            blas, = threadpoolctl.ThreadpoolController().select(internal_api="openblas").info()
            print(len(os.sched_getaffinity(0)), torch.get_num_threads(), blas["num_threads"])
        torch.set_num_threads(2)
        first = min(os.sched_getaffinity(0))
        with tb.limit(blas=1, affinity="compact"): show()
        with tb.limit(intra_op=1, affinity="compact"): show()
        with tb.limit(affinity=[first]): show()
        with tb.limit(2, affinity=[first]): show()
        os.environ["SLURM_CPUS_PER_TASK"] = "1"  # a budget below the CPUs, as a quota is
        with tb.limit(affinity="compact"): show()
        """,
        env={"OPENBLAS_NUM_THREADS": "2"},
    )
    assert printed.splitlines() == ["2 2 1", "1 1 1", "1 1 1", "1 2 2", "1 1 1"]


@pytest.mark.parametrize(("allowed_cores", "first"), [(64, 8), (8, 8), (4, 4)])
@pytest.mark.parametrize(("library", "knob"), [("torch", "intra_op"), ("openblas", "blas")])
def test_a_quota_on_an_smt_host_is_guessed_in_full(library, knob, allowed_cores, first):
    machine = Machine("Any", 128, 64, 2, 2, 8, threads_per_core=2, allowed_cores=allowed_cores)
    space = space_for(SearchContext(machine, [PoolInfo(library, knob, 64)], {}))
    assert guesses(space, machine)[0][knob] == first


def test_a_commands_blas_ladder_ends_at_the_librarys_maximum():
    with Engine(resolve([sys.executable, "-c", "import numpy"]), None, None) as engine:
        engine.measure(0, Task({}, "run"), Turn())
        pools = engine.runner(0).pools()
    space = space_for(SearchContext(Machine("Any", 256, 256, 2, 2, 256), pools, {}))
    assert max(space["blas"].values) == 64


@pytest.mark.slow
def test_more_intra_op_threads_than_cores_take_effect():
    many = os.cpu_count() + 1
    program = f"""
        import torch, threadbench as tb
        def counts(): return {{e["value"] for e in tb.current() if e["knob"] == "intra_op"}}
        print(counts() == {{{many}}})
        with tb.limit(intra_op={many}): print(counts() == {{{many}}})
    """
    assert python(program).split() == ["False", "True"]
    variables = thread_variables(tb.Settings(intra_op=many), {}, ["torch"])
    assert python(program, env=variables).split() == ["True", "True"]


def test_blis_keeps_its_one_thread_when_only_torchs_count_is_set():
    assert count_variables({"intra_op": 2}, {}, ["torch", "blis"])["BLIS_NUM_THREADS"] == "1"


@needs_cpus(2)
@pytest.mark.parametrize(
    ("variables", "is_pinned"),
    [
        ({"SLURM_LOCALID": "0", "SLURM_NTASKS": "1"}, False),
        ({"SLURM_LOCALID": "0", "SLURM_NTASKS": "2", "ENVIRONMENT": "BATCH"}, False),
        ({"SLURM_LOCALID": "0", "SLURM_NTASKS": "4", "SLURM_STEP_TASKS_PER_NODE": "1(x4)"}, False),
        ({"LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}, False),
        ({"SLURM_LOCALID": "0", "SLURM_STEP_TASKS_PER_NODE": "2", "SLURM_STEP_ID": "0"}, True),
    ],
)
def test_a_lone_task_is_not_taken_for_the_first_worker(variables, is_pinned, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with tb.share(2):
        inside = os.sched_getaffinity(0)
    assert (inside != os.sched_getaffinity(0)) == is_pinned


@pytest.mark.parametrize(
    ("before", "threads"), [("", 2), ("torch.set_num_threads(2); torch.ones(999, 999).exp()", 1)]
)
def test_a_forkserver_worker_gets_its_threads_unless_they_would_hang(before, threads):
    script(f"import torch\n{before}", "preloaded.py")
    printed = python("""
        import functools, multiprocessing
        import threadbench as tb
        def work():
            import torch
            torch.ones(999, 999).exp()
            return torch.get_num_threads()
        if __name__ == "__main__":
            context = multiprocessing.get_context("forkserver")
            context.set_forkserver_preload(["preloaded"])
            with context.Pool(1, functools.partial(tb.worker_init, threads=2)) as pool:
                print(pool.apply(work))
    """)
    assert int(printed) == threads


HOST = "Architecture: x86_64\nCPU(s): 24\n"
PASTED = {
    "strides": (
        "On-line CPU(s) list: 0-23\nThread(s) per core: 2\nCore(s) per socket: 6\nSocket(s): 2\n"
        "NUMA node0 CPU(s): 0-22:2\nNUMA node1 CPU(s): 1-23:2",
        (24, 12, 2, 2),
    ),
    "container": (
        "On-line CPU(s) list: 6,7,18\nThread(s) per core: 0\nCore(s) per socket: 6\nSocket(s): 2\n"
        "NUMA node(s): 2\nNUMA node0 CPU(s): 0-5,12-17\nNUMA node1 CPU(s): 6-11,18-23",
        (3, None, None, 1),
    ),
    "masks": (
        "On-line CPU(s) mask: ffffff\nThread(s) per core: 2\nCore(s) per socket: 6\nSocket(s): 2\n"
        "NUMA node0 CPU(s): 555555\nNUMA node1 CPU(s): aaaaaa",
        (24, 12, 2, 2),
    ),
    "books": (
        "Thread(s) per core: 2\nCore(s) per socket: 3\nSocket(s) per book: 2\n"
        "Book(s) per drawer: 2\nDrawer(s): 1",
        (24, 12, 4, 1),
    ),
    "a node of memory alone": (
        "Thread(s) per core: 1\nCore(s) per socket: 24\nSocket(s): 1\nNUMA node(s): 2\n"
        "NUMA node0 CPU(s): 0-23\nNUMA node1 CPU(s):",
        (24, 24, 1, 1),
    ),
    "cut short": ("", (24, None, None, 1)),
}


@pytest.mark.parametrize("name", PASTED)
def test_pasted_lscpu(name):
    text, expected = PASTED[name]
    found = lscpu.parse(HOST + text, "it")
    assert (found.cpus, found.cores, found.sockets, found.numa_nodes) == expected
    assert cli("info", "--lscpu", "-", input=HOST + text).returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        "Arquitectura: x86_64\nCPU(s): 8\nHilo(s) de procesamiento por núcleo: 2\n«Socket(s)»: 1",
        "Architecture: x86_64\nCPU(s): 8\nNUMA-Knoten0 CPU(s): 0-3\nNUMA-Knoten1 CPU(s): 4-7",
    ],
)
def test_translated_lscpu_is_refused_not_misread(text):
    refused(cli("info", "--lscpu", "-", input=text), "LC_ALL=C")


def test_strides_as_the_kernel_writes_them():
    assert sysfs.parse_cpus("0-7:2/4,9-13:2") == (0, 1, 4, 5, 9, 11, 13)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
def test_a_kept_heap_serves_large_blocks_in_other_threads_too():
    program = """
        import resource, threading
        from threadbench._settings.catalogue import KNOBS
        def fill():
            for _ in range(2):
                before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
                b"x" * (100 << 20)
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 10)
        thread = threading.Thread(target=fill)
        thread.start(), thread.join()
        print(KNOBS["heap"].read_back()[0].value)
    """
    variables = KNOBS["heap"].variables("keep", {})
    assert python(program, env=variables).split() == ["True", "keep"]
    assert python(program).split() == ["False", "return"]


def test_on_arm_the_heap_knob_is_given_to_mimalloc_and_not_claimed_as_verified(monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.setattr(os, "uname", lambda: SimpleNamespace(machine="aarch64"))
    assert KNOBS["heap"].variables("keep", {})["MIMALLOC_PURGE_DELAY"] == "-1"
    assert Reading("mimalloc (torch)", "heap", None) in KNOBS["heap"].read_back()


def test_macos_counts_a_commands_peak_in_bytes(monkeypatch):
    usage = resource.getrusage(resource.RUSAGE_SELF)
    in_kilobytes = memory.peak_of(usage)
    monkeypatch.setattr(sys, "platform", "darwin")
    assert memory.peak_of(usage) * 1024 == in_kilobytes
