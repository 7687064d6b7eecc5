"""How evenly the compiled kernels would divide real models' work among many threads.

python experiments/division.py [THREADS...]

Each model runs through the backend, with its jobs cut for that many threads. The pieces then run
one by one on this machine and are timed. From those times, the threads' queues and their taking of
each other's pieces are simulated. That shows the division alone: it knows nothing of shared memory
bandwidth, nor of the time that threads take to signal each other.
"""

import heapq
import sys
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch

sys.path.append(str(Path(__file__).with_name("peers")))
import networks

from threadbench.kernels._native import team

CASES = [
    ("vgg19", 1), ("ResNet-50", 1), ("ResNet-50", 8), ("MobileNetV2", 1), ("MobileNetV2", 8),
    ("ViT-S", 1), ("BERT, 6 layers", 1), ("BERT, 6 layers", 8), ("MiniLM, 16 tokens", 1),
]  # fmt: skip
NEIGHBOURS = 8  # as in c/team.c
REPEATS = 3


def logged(call: Callable[[], object], threads: int) -> Iterator[tuple[int, np.ndarray]]:
    """Each round's number of threads, and the nanoseconds of its pieces: the least of some runs."""
    logs = np.zeros((REPEATS + 2, 1 << 21), np.int64)
    with mock.patch.object(torch, "get_num_threads", lambda: threads):
        for log in logs:  # the first calls pack the filters
            team.scratch.team.log, team.scratch.team.log_room = log.ctypes.data, len(log)
            call()
    length = logs.shape[1] - team.scratch.team.log_room
    team.scratch.team.log = None
    log, at = logs[-REPEATS:].min(0), 0
    while at < length:
        _, workers, pieces = log[at : at + 3]
        yield workers, log[at + 3 : at + 3 + pieces]
        at += 3 + pieces


def round_time(workers: int, pieces: np.ndarray) -> float:
    """Each thread empties its own queue from the front, and then some others' from the back."""
    queues = [deque(each) for each in np.array_split(pieces, workers)]
    steps = [*range(1, NEIGHBOURS), *(NEIGHBOURS << n for n in range(7))]
    clocks, end = [(0.0, number) for number in range(workers)], 0.0
    while clocks:
        now, number = heapq.heappop(clocks)
        others = (queues[(number + step) % workers] for step in steps if step < workers)
        end = max(end, now)
        if queues[number]:
            heapq.heappush(clocks, (now + queues[number].popleft(), number))
        elif queue := next(filter(None, others), None):
            heapq.heappush(clocks, (now + queue.pop(), number))
    return end


counts = [int(each) for each in sys.argv[1:]] or [16, 64, 192]
print(
    "For each thread count: the share of the threads' time that is busy, and the speedup over one"
)
for name, batch in CASES:
    network, x = networks.built(name, batch)
    torch.compiler.reset()
    model = torch.compile(network.eval(), backend="threadbench")
    cells = []
    for threads in (1, *counts):
        rounds = list(logged(torch.no_grad()(lambda model=model, x=x: model(x)), threads))
        work, time = (
            sum(each.sum() for _, each in rounds),
            sum(round_time(*each) for each in rounds),
        )
        if threads == 1:
            alone = time
        else:
            cells.append(f"{threads}: {work / time / threads:4.0%} {alone / time:5.1f}×")
    print(f"{name + f', batch {batch}':<28}{alone / 1e6:6.0f} ms   {'   '.join(cells)}", flush=True)
