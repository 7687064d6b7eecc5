"""What MALLOC_ARENA_MAX=1, which is a part of heap=keep, costs a threaded program."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter

from threadbench._settings.catalogue import KNOBS
from threadbench._stats import ratios

KEEP = KNOBS["heap"].variables("keep", {}) | {"OMP_NUM_THREADS": "1"}
PAIRS = 6


def small_tensors() -> None:
    import torch

    tensor = torch.ones(20_000)
    for _ in range(5000):
        tensor + tensor


def only_malloc() -> None:
    """Splitting a tensor allocates each piece's header, and does so without the GIL."""
    import torch

    tensor = torch.ones(2000, 1)
    for _ in range(60):
        torch.cat(tensor.unbind())


def seconds(name: str, arenas: dict[str, str]) -> float:
    return float(subprocess.check_output([sys.executable, __file__, name], env=os.environ | arenas))


if sys.argv[1:]:
    threads = len(os.sched_getaffinity(0))
    with ThreadPoolExecutor(threads) as pool:
        for _ in range(2):  # the first is the warm-up
            started = perf_counter()
            for each in [pool.submit(globals()[sys.argv[1]]) for _ in range(threads)]:
                each.result()
    print(perf_counter() - started)
else:
    for work in (small_tensors, only_malloc):
        sides = KEEP | {"MALLOC_ARENA_MAX": "64"}, KEEP
        pairs = [[seconds(work.__name__, side) for side in sides] for _ in range(PAIRS)]
        gain = ratios.paired("", *zip(*pairs, strict=True))
        print(f"{work.__name__}: {gain.ratio:.2f}× [{gain.low:.2f}, {gain.high:.2f}] as fast")
