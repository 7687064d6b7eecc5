"""What threadbench itself costs: a scope, the import, --help, and autotune in a loop."""

import statistics
import subprocess
import sys
import timeit
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from time import perf_counter, sleep

import numpy as np
import scipy.linalg  # noqa: F401
import threadpoolctl
import torch
from turns import in_turns, ratio, timed, with_interval

import threadbench as tb

PROFILE = str(Path(__file__).parent.parent / "tests/samples/profile-format-1.toml")


def scopes() -> None:
    def enter_and_exit(scope: Callable[[int], AbstractContextManager[object]]) -> None:
        with scope(1):
            pass

    def cost(scope: Callable[[int], AbstractContextManager[object]], calls: int) -> float:
        return timeit.timeit(partial(enter_and_exit, scope), number=calls) / calls

    cached = threadpoolctl.ThreadpoolController()
    sides = {
        "ours": partial(cost, tb.limit, 2000),
        "a cached controller": partial(cost, lambda count: cached.limit(limits=count), 2000),
        "threadpool_limits": partial(cost, threadpoolctl.threadpool_limits, 50),
    }
    found = in_turns(sides, 10)
    for name, seconds in found.items():
        against = "" if name == "ours" else with_interval(seconds, found["ours"])
        print(f"{name}: {statistics.median(seconds) * 1e6:.1f} µs {against}")


def start_up() -> None:
    commands = {
        "python alone": ["-c", "pass"],
        "import threadbench": ["-c", "import threadbench"],
        "and a first tb.limit": ["-c", "import threadbench as tb\nwith tb.limit(1): pass"],
        "threadbench exec -- true": [
            "-m",
            "threadbench",
            "exec",
            "--profile",
            PROFILE,
            "--",
            "true",
        ],
        "threadbench --help": ["-m", "threadbench", "--help"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    sides = {
        name: partial(timed, partial(run, [sys.executable, *words]))
        for name, words in commands.items()
    }
    for name, seconds in in_turns(sides, 10).items():
        print(f"{name}: {statistics.median(seconds):.3f} s")


def autotuning() -> None:
    """A loop that computes features in NumPy and feeds them to a small torch layer."""
    data = np.random.default_rng(0).standard_normal((256, 256), dtype=np.float32)
    layer = torch.nn.Linear(256, 256).requires_grad_(False)

    def step() -> None:
        layer(torch.from_numpy(data @ data.T)).sum()

    def loop(batches: object, skip: int = 0) -> float:
        sleep(0.3)  # until the last side's threads have stopped spinning
        for at, _ in enumerate(batches):
            if at == skip:
                started = perf_counter()
            step()
        return (perf_counter() - started) / (at + 1 - skip)

    sides = {
        "stock": lambda: loop(range(100)),
        "blas=1": lambda: tb.limit(blas=1)(loop)(range(400), 100),
        "all 1": lambda: tb.limit(1)(loop)(range(400), 100),
        "autotune": lambda: loop(tb.autotune(range(400)), 100),
    }
    found = in_turns(sides, 6)
    gains = {name: ratio(found["stock"], found[name]) for name in list(sides)[1:]}
    print("from step 100 on:", ", ".join(f"{name} {gain:.1f}×" for name, gain in gains.items()))

    settled = tb.autotune(range(1_000_000))
    for _ in settled:
        step()
        if settled.settings is not None:
            break
    each = (timed(lambda: sum(settled), 3) - timed(lambda: sum(range(1_000_000)), 3)) / 1e6
    print(
        f"once settled: {each * 1e9:.0f} ns a step,"
        f" {each / statistics.median(found['autotune']):.4%} of this loop's"
    )


scopes()
start_up()
autotuning()
