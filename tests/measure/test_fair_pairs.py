"""Two copies take turns only while they compute, and a GPU's queue is on the clock."""

import json
import sys
from pathlib import Path

import pytest
from conftest import cli, python, script

# Each step notes whether another copy is alive.
PROGRAM = """
    import fcntl, os, pathlib, socket, sys, time, clocks, torch
    how, is_tuned = sys.argv[1], "MALLOC_ARENA_MAX" in os.environ
    pathlib.Path(f"{os.getpid()}.pid").touch()
    if how == "lock":
        fcntl.flock(lock := open(__file__), fcntl.LOCK_EX)
    while how == "port" and (port := socket.socket(socket.AF_UNIX)):
        try:
            port.bind("\\0" + os.getcwd()[-60:])
            break
        except OSError:
            time.sleep(0.1)
    queue = []
    if how == "gpu":
        torch.cuda.is_initialized = lambda: True
        torch.cuda.synchronize = lambda: [clocks.spend(queue.pop()) for _ in list(queue)]
    model = torch.nn.Linear(2, 2)
    clocks.spend(1)
    for step in range(4):
        seconds = 1 if is_tuned else 3
        is_waiting = how == "sleep" or (how == "winner waits" and is_tuned)
        (queue.append if how == "gpu" else clocks.wait if is_waiting else clocks.spend)(seconds)
        model(torch.ones(2))
        if sum(os.path.exists(f"/proc/{each.stem}") for each in pathlib.Path().glob("*.pid")) > 1:
            pathlib.Path("had company").touch()
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["compute", "sleep", "winner waits", "lock", "port", "gpu"])
def test_only_programs_that_compute_take_turns(how):
    options = ["--heap", "keep", "--trials", "1", "--in-place", "--json"]
    done = cli("tune", *options, "--", sys.executable, script(PROGRAM), how, set_clock=True)
    result = json.loads(done.stdout)
    assert result["tuning"]["confirmed"] and result["tuning"]["steps"], done.stdout
    assert result["rows"][1]["speedup"]["ratio"] == pytest.approx(3)
    assert how == "port" or Path("had company").exists() == (how == "compute")


@pytest.mark.slow
def test_autotune_reads_the_clock_after_the_gpu_has_finished():
    """Fewer threads make the call return sooner, and leave the GPU more to do."""
    printed = python("""
        import clocks, torch, threadbench as tb
        torch.set_num_threads(2)
        queue = []
        torch.cuda.is_initialized = lambda: True
        torch.cuda.synchronize = lambda: [clocks.spend(queue.pop()) for _ in list(queue)]
        steps = tb.autotune(range(3000))
        for _ in steps:
            has_one = torch.get_num_threads() == 1
            clocks.spend(0.5 if has_one else 1)
            queue.append(2 if has_one else 0)
        print(steps.settings.intra_op)
    """)
    assert printed == "None\n"
