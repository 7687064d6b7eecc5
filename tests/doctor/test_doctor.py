import json
import shlex
import signal
import subprocess
import sys
from collections import Counter

import pytest
import troubled_programs
from conftest import COMMAND, cli, needs_cpus, refused, script

import threadbench as tb
from threadbench._doctor import diagnosis
from threadbench._doctor.advice import Advice
from threadbench._doctor.finding import Finding
from threadbench._doctor.observer import Observation, SchedulerSample
from threadbench._doctor.owners import OWN
from threadbench._doctor.stack_samples import StackSamples
from threadbench._launch import symptoms
from threadbench._machine import other_load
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


@pytest.mark.slow
@needs_cpus(len(local_cores()[0].cpus) + 1)
def test_real_binding_is_found():
    found = json.loads(cli("doctor", "--json", env={"OMP_PROC_BIND": "true"}).stdout)["findings"]
    assert (found[0]["cause"], found[0]["fix"]) == ("pinned", "unset OMP_PROC_BIND")


def test_throttling_and_a_pool_over_its_quota():
    moments = Counter({SchedulerSample(((("torch", 63), (OWN, 1)),), 64): 40})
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


@pytest.mark.slow
@needs_cpus(2)
@pytest.mark.parametrize("cause", PROGRAMS)
def test_a_running_program(cause):
    done = cli("doctor", "--json", "--", sys.executable, script(START + PROGRAMS[cause]))
    report = json.loads(done.stdout)
    causes = [each["cause"] for each in report["findings"] if each["cause"] != "busy-neighbour"]
    assert causes[:1] == [cause] if cause else set(causes) <= {"page-faults"}
    assert "openblas (numpy)" in report["program"]["pools"]
    if cause and "pools" in cause:
        assert "openblas (numpy)" in report["findings"][0]["title"]
        assert report["findings"][0]["fix"] == "export OPENBLAS_NUM_THREADS=1"


def watched(cause):
    code, variables, _ = troubled_programs.PROGRAMS[cause]
    program = [sys.executable, script(troubled_programs.HEAD + code), "4"]
    found = json.loads(cli("doctor", "--json", "--", *program, env=variables).stdout)["findings"]
    return {each["cause"]: each for each in found}


@pytest.mark.slow
@needs_cpus(2)
@pytest.mark.parametrize("cause", ["idle-spinning", "small-parallel-calls", "varied-shapes"])
def test_a_cause_that_shows_on_any_machine(cause):
    if cause == "small-parallel-calls":
        pytest.importorskip("joblib")
    assert watched(cause)[cause]["fix"].startswith("export ")


@pytest.mark.slow
def test_a_16_bit_type_is_named_only_on_a_cpu_without_it():
    is_native = bool({"avx512_bf16", "amx_bf16", "bf16"} & set(diagnosis._cpu_words()))
    assert ("half-precision" in watched("half-precision")) != is_native


def test_denormal_numbers_are_seen_in_a_layers_weight():
    import torch

    assert not symptoms._has_denormals(torch.rand(1000) * (torch.rand(1000) > 0.5))
    assert symptoms._has_denormals(torch.rand(1000) * -1e-39)
    assert symptoms._has_denormals(torch.rand(1000).double().numpy() * 1e-310)


@pytest.mark.slow
@needs_cpus(2)
def test_a_hang_after_a_fork_is_named_and_its_fix_cures_it():
    fix = watched("fork-hang")["fork-hang"]["fix"]
    assert fix.endswith(f"-- {sys.executable} script.py 4")
    assert cli(*shlex.split(fix)[1:-1], "60").stdout == "0\n"


def on_64_cpus(moment, others=0.0, variables=(), native=4.0):
    seen = Observation(Budget(64, "", ()), Counter({moment: 40}), {"torch": None}, seconds=4)
    seen.allowed_cpus, seen.other_cpus, seen.variables = 64, others, dict(variables)
    seen.stacks = StackSamples(4.0, native, {}, 0, 0, 0, 0.0, 4.0)
    return [(each.cause, each.fix) for each in diagnosis.of_program(seen)]


def test_a_neighbour_is_named_only_if_it_takes_cpus_that_the_pool_needs():
    fix = "export OMP_NUM_THREADS=60 MKL_NUM_THREADS=60"
    assert on_64_cpus(SchedulerSample(((("torch", 63), (OWN, 1)),), 64), 4.0) == [
        ("busy-neighbour", fix)
    ]
    assert on_64_cpus(SchedulerSample(((("torch", 15), (OWN, 1)),), 64), 4.0) == []


def test_one_thread_in_each_rank_is_named_only_for_native_work_on_an_idle_machine():
    ranks, one = SchedulerSample((((OWN, 1),),) * 4, 64), {"OMP_NUM_THREADS": "1"}
    assert on_64_cpus(ranks, 0.0, one) == [("one-thread", "export OMP_NUM_THREADS=16")]
    assert on_64_cpus(ranks, 60.0, one) == on_64_cpus(ranks, 0.0, one, native=0.5) == []


def test_advice_fits_the_launcher_and_hides_secrets():
    finding = Finding("pools-in-processes", "", "", "export OMP_NUM_THREADS=2", "Pool(...)")
    advice = Advice(["gunicorn", "-w", "4", "app:app", "--token", "hunter2"], port=8000)
    assert advice.fitted(finding).otherwise.startswith("gunicorn --env OMP_NUM_THREADS=2 -w 4")
    assert "--ready 8000" in advice.tune_command and "-w '{workers}'" in advice.tune_command
    assert "hunter2" not in advice.tune_command


@pytest.mark.parametrize(
    "driver, governor, named",
    [("acpi-cpufreq", "ondemand", True), ("intel_pstate", "powersave", False)],
)
def test_a_governor_that_follows_the_load_is_named(tmp_path, driver, governor, named):
    folder = tmp_path / "sys/devices/system/cpu/cpu0/cpufreq"
    folder.mkdir(parents=True)
    (folder / "scaling_driver").write_text(driver)
    (folder / "scaling_governor").write_text(governor)
    assert other_load.scaling_governor(0, tmp_path) == (governor if named else None)


def test_another_load_is_named_once_before_timing(monkeypatch, capsys):
    monkeypatch.setattr(other_load, "busy_cpus", len)
    tb.sweep(["true"], tune=False)
    assert capsys.readouterr().err.count("Other programs are using") == 1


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
