"""Searching the pools that did work, and workers together with their threads."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from conftest import cli, script
from test_pools import HEAD, each_library, pytestmark  # noqa: F401

from threadbench._machine.identity import Machine
from threadbench._runtimes.reading import PoolInfo
from threadbench._search.guesses import guesses
from threadbench._search.space import space_for
from threadbench._settings.catalogue import POOL_KNOBS, of_kind
from threadbench._settings.knob import SearchContext

WORK = "subject.set_up()\nfor _ in range(20):\n    subject.work()\n"


def searched(*target):
    """The knobs in the plan, which a tune prints before it is stopped."""
    done = cli("tune", "--trials", "1", "--heap", "stock", *target)
    plan = done.stderr.partition("Searching ")[2].partition("\n")[0]
    assert plan, done.stderr
    return {word.partition("=")[0] for word in plan.split()}


def rows(*arguments):
    done = cli("sweep", "--out", "r.json", *arguments)
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(Path("r.json").read_text())["rows"]


@pytest.mark.slow
@each_library(["opencv"])
def test_of_many_pools_only_those_that_worked_are_searched(name):
    others = ["duckdb", "joblib", "numexpr", "onnxruntime", "polars", "pyarrow", "tokenizers"]
    others = list(filter(find_spec, others))
    program = script(f"{HEAD}import os, {', '.join(others)}\n{WORK}")
    assert searched("--", sys.executable, program, name) & set(POOL_KNOBS) <= {"opencv", "blas"}


@pytest.mark.slow
@each_library(["onnxruntime", "duckdb"])
def test_a_functions_sweep_sets_it_and_reads_it_back(name):
    head = HEAD.replace("sys.argv[1]", repr(name))
    program = script(f"""{head}
import threadbench as tb
@tb.workload
def job():
    subject.set_up()
    return subject.work
""")
    tuned = rows(f"{program}:job", f"--{name}", "1")[-1]
    assert tuned["status"] == "ok" and tuned["settings"] == {name: 1}
    assert {"library": name, "knob": name, "value": 1} in tuned["observed"]


@each_library(["onnxruntime"])
def test_wait_reaches_a_programs_sessions(name):
    program = script(f"""{HEAD}{WORK}
import time
before = time.process_time()
time.sleep(0.1)
print(time.process_time() - before < 0.003)
""")
    script(f'format = 1\n[settings]\nwait = "sleep"\n[evidence]\nlibraries = ["{name}"]', "p.toml")
    assert (
        cli("exec", "--profile", "p.toml", "--", sys.executable, program, name).stdout == "True\n"
    )


LOADER = """
import sys, time, torch
class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, at):
        sys.argv[1] == "random" and torch.rand(1)
        return torch.utils.data.get_worker_info().num_workers
loader = torch.utils.data.DataLoader(Data(), None, num_workers=3)
print(*set(loader), loader.num_workers)
"""


@pytest.mark.slow
def test_a_loaders_workers_are_set_and_are_searched_unless_they_draw_random_numbers():
    from threadbench._measure.command.runner import CommandRunner
    from threadbench._measure.messages import Task, Turn
    from threadbench._measure.watchdog import Deadlines
    from threadbench._settings.settings import Settings
    from threadbench._workloads.command import Command

    for kind in ("random", "plain"):
        runner = CommandRunner(
            Command.of([sys.executable, script(LOADER), kind]), Deadlines(None, None)
        )
        assert runner.measure(Task({}, ""), Turn()).command.printed == "3 3\n"
        assert PoolInfo("dataloader", "dataloader", 3) in runner.pools()
        assert ("dataloader" in runner.idle_pools()) == (kind == "random")
    assert runner.measure(Task({}, "", Settings(dataloader=1)), Turn()).command.printed == "1 3\n"


def test_workers_and_their_threads_are_guessed_together_and_never_oversubscribe():
    machine = Machine("Any", 32, 32, 1, 1, 32, "all")
    pools = [PoolInfo(knob, knob, 32) for knob in ("joblib", "opencv", "polars")]
    space = space_for(SearchContext(machine, pools, {}, idle={"polars"}))
    assert "polars" not in space
    counts = (each.without(of_kind("start-up")) for each in guesses(space, machine))
    assert list(dict.fromkeys(counts))[:4] == [
        {"joblib": 1},
        {"opencv": 1},
        {"joblib": 16, "opencv": 2},
        {"joblib": 8, "opencv": 4},
    ]
    assert not space.is_sensible({"joblib": 16, "opencv": 4})
