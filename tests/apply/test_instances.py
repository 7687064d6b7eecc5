"""Several pinned copies of a command."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import clocks
import psutil
import pytest
from conftest import COMMAND, cli, gone, needs_cpus, refused, script, toy, wait_for

import threadbench as tb
from threadbench._machine.budget import cpu_budget

pytestmark = needs_cpus(2)
SAYS = """
    import json, os, sys, numpy, threadpoolctl
    threads = threadpoolctl.threadpool_info()[0]["num_threads"]
    seen = [sorted(os.sched_getaffinity(0)), threads, sys.stdin.read()]
    with open(f"copy-{os.environ['THREADBENCH_INSTANCE']}", "w") as file:
        json.dump(seen, file)
"""


def test_exec_gives_each_copy_its_own_cpus_and_threads():
    done = cli("exec", "--instances", 2, "--", sys.executable, script(SAYS), input="typed")
    assert done.returncode == 0, done.stderr
    first, second = (json.loads(Path(f"copy-{index}").read_text()) for index in (0, 1))
    assert set(first[0]).isdisjoint(second[0]) and (first[2], second[2]) == ("typed", "")
    assert first[1] <= len(first[0]) and second[1] <= len(second[0])


def test_exec_ends_with_the_status_of_a_copy_that_fails_and_passes_signals_on():
    failing = cli("exec", "--instances", 2, "--", "sh", "-c", "exit $((7 * THREADBENCH_INSTANCE))")
    assert failing.returncode == 7
    with subprocess.Popen([*COMMAND, "exec", "--instances", "2", "--", "sleep", "99"]) as process:
        wait_for(lambda: len(psutil.Process(process.pid).children()) == 2)
        copies = psutil.Process(process.pid).children()
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM and all(map(gone, copies))


def test_exec_refuses_what_cannot_work():
    refused(cli("exec", "--instances", cpu_budget().count + 1, "--", "true"), "CPU budget")
    refused(cli("exec", "--instances", "0", "--", "true"), "--instances")
    refused(cli("exec", "--instances", "2", "--", "no-such-program"), "cannot run")


def test_a_sweep_judges_the_copies_throughput(set_clock):
    one, two = tb.sweep(clocks.taking(2), instances=[1, 2], progress=False).rows
    assert two["metrics"]["throughput"]["speedup"]["ratio"] > 1.5
    pinned = [
        next(e["value"] for e in r["observed"] if e["knob"] == "instances") for r in (one, two)
    ]
    assert pinned == [1, 2]


def test_one_failing_copy_ends_the_others():
    command = [
        "sh",
        "-c",
        '[ "$THREADBENCH_INSTANCE" = 1 ] && exit 3; sleep ${THREADBENCH_INSTANCE:+999}0',
    ]
    _, two = tb.sweep(command, instances=2, progress=False).rows
    assert two["status"] == "failed" and "status 3" in two["reason"]


@pytest.mark.slow
def test_tune_finds_the_copies_and_says_how_to_run_them():
    options = ("--objective", "throughput", "--instances", "1,2", "--trials", "2")
    done = cli("tune", *options, "--", *clocks.taking(200), set_clock=True)
    assert "threadbench exec --instances 2 -- sh -c 'echo spent 200" in done.stdout, (
        done.stdout + done.stderr
    )
    assert "add --instances 2" in cli("exec", "--", *clocks.taking(1)).stderr


@pytest.mark.slow
@pytest.mark.parametrize("target", [[toy("nap")], ["--", "true"]], ids=["function", "command"])
def test_too_few_open_files_cost_a_row(target):
    words = [*COMMAND, "sweep", "--instances", "1,16", *target]
    limited = ["sh", "-c", 'ulimit -n 64; exec "$@"', "-", *words]
    done = subprocess.run(limited, capture_output=True, text=True)
    assert done.returncode == 0 and "`ulimit -n` allows 64" in done.stdout, done.stderr
