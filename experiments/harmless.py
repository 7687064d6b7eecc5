"""What safety costs: the private view of the files, and the bound on heap=keep.

python experiments/harmless.py view     # the time that a view adds to a run
python experiments/harmless.py memory   # peaks over 2,000 calls that collect their outputs
python experiments/harmless.py speed    # heap=keep beside glibc told never to return memory

Numbers after `speed` choose among its cases, counting from 0.
"""

import os
import statistics
import subprocess
import sys
import time

from threadbench._builtin.registry import resolve
from threadbench._isolation.view import views_for
from threadbench._measure.engine import Engine
from threadbench._measure.messages import Task, Turn
from threadbench._settings.catalogue import KNOBS

SIDES = {
    "stock": {},
    "unbounded": {
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**40),
        "MALLOC_ARENA_MAX": "1",
    },
    "heap=keep": KNOBS["heap"].variables("keep", {}),
}
COLLECTING = """
import random, sys, torch
from torch import nn
from threadbench._machine import memory
random.seed(0)
layers = nn.Conv2d(3, 64, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 1000)
model, outputs = nn.Sequential(*layers), []
with torch.no_grad():
    for call in range(2000):
        shape = (3, 3, 224, 224)
        if sys.argv[1] == "varied":
            shape = random.randint(1, 4), 3, random.randint(64, 256), random.randint(64, 256)
        outputs.append(model(torch.ones(shape)))
print(memory.peak())
"""
# It makes one call for each line of its input, and answers with the time and its peak.
SERVING = """
import sys, time, threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._machine import memory
name, batch, phase, knobs = sys.argv[1:]
call = getattr(resolve(name).load()(batch=int(batch)), phase)
settings = tb.Settings(**eval(knobs))
for _ in sys.stdin:
    started = time.perf_counter()
    call(settings)
    print(time.perf_counter() - started, memory.peak(), flush=True)
"""
TUNED = {"conv": "winograd", "fuse": True, "memory_format": "channels_last"}
CASES = [
    ("vgg19", 1, "forward", {}),
    ("vgg19", 8, "forward", TUNED),
    ("vgg19", 1, "step", {}),
    ("vgg19", 4, "step", TUNED),
    ("vgg11", 2, "step", {}),
]
WARM_UP, ROUNDS = 6, int(os.environ.get("ROUNDS", "16"))


def view():
    """From before a run is made until all of it is removed: turns of four runs."""
    for argv in (["true"], [sys.executable, "-c", "import numpy"]):
        target = resolve(argv)
        with views_for(argv) as views:
            engines = [Engine(target, None, None, views=each) for each in (None, views)]
            added = []
            for number in range(13):
                seconds = [0.0, 0.0]
                for side in (0, 1) if number % 2 else (1, 0):
                    started = time.perf_counter()
                    for _ in range(4):
                        engines[side].measure(0, Task({}, "run"), Turn())
                    views.finish_removals()
                    seconds[side] = (time.perf_counter() - started) / 4
                added.append(1000 * (seconds[1] - seconds[0]))
            low, median, high = statistics.quantiles(added[1:])
            mounts = len(views.mounts)
            print(
                f"{argv[-1]}: {median:.0f} ms, quartiles {low:.0f} to {high:.0f}; {mounts} mounts"
            )


def memory():
    for shapes in ("fixed", "varied"):
        for side in ("stock", "heap=keep"):
            words = [sys.executable, "-c", COLLECTING, shapes]
            started = time.perf_counter()
            peak = int(subprocess.check_output(words, env=os.environ | SIDES[side]))
            print(f"{shapes}, {side}: {peak / 1e6:.0f} MB, {time.perf_counter() - started:.0f} s")


def speed():
    for name, batch, phase, knobs in [CASES[int(at)] for at in sys.argv[2:]] or CASES:
        words = [sys.executable, "-c", SERVING, name, str(batch), phase, repr(knobs)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        sides = {s: subprocess.Popen(words, env=os.environ | SIDES[s], **pipes) for s in SIDES}
        seconds, peaks = {side: [] for side in sides}, {}
        for number in range(WARM_UP + ROUNDS):
            for side in list(sides)[:: 1 if number % 2 else -1]:
                print(file=sides[side].stdin, flush=True)
                took, peaks[side] = map(float, sides[side].stdout.readline().split())
                seconds[side].append(took)
        for process in sides.values():
            process.communicate()
        cells = []
        for side, own in seconds.items():
            ratios = [stock / took for stock, took in zip(seconds["stock"], own, strict=True)]
            cells.append(
                f"{side} {statistics.median(ratios[WARM_UP:]):.2f}× {peaks[side] / 1e9:.2f} GB"
            )
        print(f"{name} {phase}, batch {batch}{', tuned' if knobs else ''}: {', '.join(cells)}")


if __name__ == "__main__":
    {"view": view, "memory": memory, "speed": speed}[sys.argv[1]]()
