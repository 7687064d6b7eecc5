"""Record what real programs cost a search, for the simulator in tests/simulated.py.

python experiments/search/record.py > tests/recorded_runs.json

A torch program runs twice as stock, and once with its graphs captured.
"""

import json
import math
import statistics
import sys
from itertools import pairwise
from pathlib import Path

from threadbench._launch.orders import StepCommand
from threadbench._machine.identity import local_machine
from threadbench._measure.command.runner import CommandRunner
from threadbench._measure.messages import Task, Turn
from threadbench._measure.watchdog import Deadlines
from threadbench._settings.settings import Settings
from threadbench._workloads.command import Command

EXPERIMENTS = Path(__file__).parent.parent
ON_STEPS = ("label_photos", "train_small_vgg", "chat")
ON_WHOLE_RUNS = ("numpy_and_scipy", "large_products")
TRIAL_SECONDS = 0.8


def runner_of(path: Path) -> CommandRunner:
    return CommandRunner(Command.of([sys.executable, str(path)]), Deadlines(None, None))


def trial_times(ends: list[float], steps: int) -> list[float]:
    """The times of the consecutive groups of steps that trials would get, after a warm-up."""
    return [after - before for before, after in pairwise(ends[1::steps])]


def on_steps(name: str) -> dict[str, float]:
    runner = runner_of(EXPERIMENTS / "torch_programs" / f"{name}.py")
    turn = Turn(has_steps=True, order=StepCommand(3, seconds=6))
    stock = [runner.measure(Task({}, ""), turn).command.steps for _ in range(2)]
    ends = [each.leader.ends[each.kind] for each in stock]
    step = statistics.median(after - before for before, after in pairwise(ends[1]))
    turn = Turn(has_steps=True, order=StepCommand(4, stock[0].kind))
    tuned = runner.measure(Task({}, "", Settings(fuse=True)), turn).command.steps
    first, second = (trial_times(each, math.ceil(TRIAL_SECONDS / step)) for each in ends)
    logs = [math.log(a / b) for a, b in zip(first, second, strict=False)]
    return {
        "start": stock[1].start_seconds + ends[1][0],
        "capture": tuned.capture_seconds,
        "step": step,
        "noise": statistics.stdev(logs) / math.sqrt(2),
    }


def on_whole_runs(name: str) -> dict[str, float]:
    runner = runner_of(EXPERIMENTS / "programs" / f"{name}.py")
    times = [runner.measure(Task({}, ""), Turn()).call_seconds for _ in range(5)][1:]
    return {"call": statistics.median(times), "noise": statistics.stdev(map(math.log, times))}


programs = {name: on_steps(name) for name in ON_STEPS}
programs |= {name: on_whole_runs(name) for name in ON_WHOLE_RUNS}
rounded = {name: {k: round(v, 3) for k, v in own.items()} for name, own in programs.items()}
print(json.dumps({"cpu": local_machine().model, "programs": rounded}, indent=2))
