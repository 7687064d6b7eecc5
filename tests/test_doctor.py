import json
import signal
import subprocess
import sys
from collections import Counter

import pytest
from conftest import COMMAND, cli, needs_cpus, refused, script

from threadbench._doctor import diagnosis
from threadbench._doctor.observer import Moment, Observation
from threadbench._doctor.owners import OWN
from threadbench._machine.budget import Budget
from threadbench._machine.identity import Machine
from threadbench._machine.topology import local_cores
from threadbench._records.schema import Environment
from threadbench._runtimes.reading import PoolInfo


def set_up(env=(), budget=64, blas=1):
    machine = Machine("Any", 64, 64, 1, 1, budget, "cgroup quota", simd=("avx2", "avx512f"))
    pools = [
        PoolInfo(library="torch", knob="intra_op", threads=64),
        PoolInfo(library="openblas", knob="blas", threads=blas),
    ]
    return diagnosis.of_set_up(
        Environment(machine=machine, env=dict(env), runtimes=pools), list(range(64))
    )


@pytest.mark.parametrize(
    ("options", "cause", "fix"),
    [
        ({"budget": 4}, "over-budget", "export OMP_NUM_THREADS=4 MKL_NUM_THREADS=4"),
        ({"blas": 64}, "competing-pools", "export OPENBLAS_NUM_THREADS=1"),
        ({"env": {"OMP_NUM_THREADS": "all"}}, "invalid-variable", "unset OMP_NUM_THREADS"),
        (
            {"env": {"OMP_NUM_THREAD": "$(x)"}},
            "invalid-variable",
            'export OMP_NUM_THREADS="$OMP_NUM_THREAD"; unset OMP_NUM_THREAD',
        ),
        (
            {"env": {"OMP_NUM_THREADS": "2", "MKL_NUM_THREADS": "8"}},
            "contradiction",
            "unset MKL_NUM_THREADS",
        ),
        (
            {"env": {"OMP_WAIT_POLICY": "passive", "GOMP_SPINCOUNT": "9"}},
            "contradiction",
            "unset GOMP_SPINCOUNT",
        ),
        ({"env": {"OPENBLAS_CORETYPE": "Haswell"}}, "forced-kernel", "unset OPENBLAS_CORETYPE"),
    ],
)
def test_set_up_findings(options, cause, fix):
    assert [(each.cause, each.fix) for each in set_up(**options)] == [(cause, fix)]


def test_a_healthy_set_up():
    assert set_up({"OMP_NUM_THREADS": "8,2", "OPENBLAS_CORETYPE": "SkylakeX"}) == []
    assert set_up({"OPENBLAS_THREAD_TIMEOUT": "4"}, blas=64) == []


@needs_cpus(len(local_cores()[0].cpus) + 1)
def test_real_binding_is_found():
    found = json.loads(cli("doctor", "--json", env={"OMP_PROC_BIND": "true"}).stdout)["findings"]
    assert (found[0]["cause"], found[0]["fix"]) == ("pinned", "unset OMP_PROC_BIND")


def test_throttling_and_a_pool_over_its_quota():
    moments = Counter({Moment(((("torch", 63), (OWN, 1)),), 64): 40})
    seen = Observation(
        Budget(4, "cgroup quota", ()),
        moments,
        {"torch": None},
        seconds=2,
        periods=20,
        throttled_periods=18,
    )
    assert [each.cause for each in diagnosis.of_program(seen)] == ["over-budget", "throttled"]


START = """
import os, time
os.environ["OPENBLAS_NUM_THREADS"] = str(len(os.sched_getaffinity(0)))
import numpy as np
square = np.random.default_rng(0).random((300, 300))
def work(also=lambda: None):
    end, cpu_end = time.monotonic() + 3, time.process_time() + 2
    while time.monotonic() < end or time.process_time() < cpu_end:
        square @ square
        also()
"""
PROGRAMS = {
    None: "work()",
    "competing-pools": "from scipy.linalg import lu_factor; work(lambda: lu_factor(square))",
    "pools-in-threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(os.cpu_count()) as pool:
    [pool.submit(work, lambda: np.linalg.qr(square)) for _ in range(os.cpu_count())]""",
    "pools-in-processes": "child = os.fork(); work(); child and os.wait()",
    "page-faults": "[b'x' * (40 << 20) and 0 for _ in range(80)]",
}


@needs_cpus(2)
@pytest.mark.parametrize("cause", PROGRAMS)
def test_a_running_program(cause):
    done = cli("doctor", "--json", "--", sys.executable, script(START + PROGRAMS[cause]))
    report = json.loads(done.stdout)
    causes = [each["cause"] for each in report["findings"]]
    assert causes[:1] == [cause] if cause else set(causes) <= {"page-faults"}
    assert "openblas (numpy)" in report["program"]["pools"]
    if cause and "pools" in cause:
        assert "openblas (numpy)" in report["findings"][0]["title"]
        assert report["findings"][0]["fix"] == "export OPENBLAS_NUM_THREADS=1"


def test_streams_and_exit_status_are_untouched():
    done = cli("doctor", "--", "sh", "-c", "cat; echo trouble >&2; exit 7", "--json", input="given")
    assert (done.returncode, done.stdout) == (7, "given")
    assert done.stderr.startswith("trouble\n") and "nothing found" in done.stderr


def test_a_signal_is_passed_on_and_comes_back():
    run = subprocess.Popen(
        [*COMMAND, "doctor", "--", "sh", "-c", "echo up; exec sleep 1000"], stdout=subprocess.PIPE
    )
    run.stdout.readline()
    run.terminate()
    run.communicate()
    assert run.returncode == -signal.SIGTERM


def test_a_command_that_is_not_there():
    refused(cli("doctor", "--", "no-such-program"), "cannot run")
    refused(cli("doctor", "python", "train.py"), "put -- before")
