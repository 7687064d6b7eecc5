"""The sample programs under `exec`: as they are, and warm.

python experiments/warm_programs.py [PROGRAM...]

For the warm figures, each side is a process that makes one step at a time, in turn with the other.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from turns import in_turns, with_interval

PROGRAMS = Path(__file__).with_name("torch_programs")
PROFILE = """format = 1
[settings]
heap = "keep"
huge_pages = true
memory_format = "channels_last"
conv = "winograd"
linear = "native"
fuse = true
"""
# It replaces the range of a program's loop: a step is made for each line of the input.
ON_REQUEST = """
import sys, time
def requests(*_):
    for _ in sys.stdin:
        started = time.perf_counter()
        yield
        print(time.perf_counter() - started, flush=True)
"""
LOOPS = {
    "label_photos.py": (r"range\(12\)", "requests()"),
    "train_small_vgg.py": (
        r"itertools.islice\((.*), steps\)",
        r"(b for _, b in zip(requests(), \1))",
    ),
}
PROGRAMS_AS_THEY_ARE = [*LOOPS, "chat.py", "chat.py 36 float32"]
WARM_UP, ROUNDS, RUNS = 3, 14, int(os.environ.get("RUNS", "3"))


def step(process):
    process.send_signal(signal.SIGCONT)
    print(file=process.stdin, flush=True)
    seconds = float(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    return seconds


def warm(name, starts):
    code = ON_REQUEST + re.sub(*LOOPS[name], (PROGRAMS / name).read_text())
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    environ = os.environ | {"THREADBENCH_CAPTURE": "always"}
    processes, first = {}, {}
    try:
        for side, start in starts.items():
            processes[side] = subprocess.Popen(
                [*start, "-c", code], text=True, env=environ, **pipes
            )
            first[side] = max(step(processes[side]) for _ in range(WARM_UP))
        times = in_turns({side: lambda p=p: step(p) for side, p in processes.items()}, ROUNDS)
    finally:
        for process in processes.values():
            process.kill()
    print(f"  warm: {with_interval(times['stock'], times['this'])}")
    stock, this = median(times["stock"]), median(times["this"])
    extra = max(0, first["this"] - first["stock"])
    print(
        f"  the first step takes {extra:.1f} s more, repaid in {extra / (1 - this / stock):.0f} s"
    )


def as_it_is(name, starts):
    def work_seconds(start):
        script, *arguments = name.split()
        command = [*start, PROGRAMS / script, *arguments]
        output = subprocess.run(command, capture_output=True, text=True).stdout
        return float(re.search(r"work_seconds (\S+)", output)[1])

    sides = {side: lambda s=starts[side]: work_seconds(s) for side in ("stock", "this")}
    times = in_turns(sides, RUNS)
    gain = with_interval(times["stock"], times["this"])
    print(f"  as it is, stock takes {median(times['stock']):.1f} s: {gain}", flush=True)


with tempfile.NamedTemporaryFile("w", suffix=".toml") as profile:
    print(PROFILE, file=profile, flush=True)
    under = [sys.executable, "-P", "-m", "threadbench", "exec", "--profile", profile.name, "--"]
    starts = {"stock": [sys.executable], "this": [*under, sys.executable]}
    for name in sys.argv[1:] or PROGRAMS_AS_THEY_ARE:
        print(name, flush=True)
        if name in LOOPS:
            warm(name, starts)
        as_it_is(name, starts)
