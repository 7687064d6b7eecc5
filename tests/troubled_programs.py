"""A small program for each of the doctor's causes, with the change that a comment-only fix names.

Each runs for the seconds in its first argument, and prints a cost: lower is better. With FIXED in
its environment, it makes that change.
"""

HEAD = """
import os, sys, time
FIXED = "FIXED" in os.environ
def cost(call, clock=time.perf_counter):
    end, before, calls = time.monotonic() + float(sys.argv[1]), clock(), 0
    while time.monotonic() < end:
        call()
        calls += 1
    print((clock() - before) / calls * 1000)
"""
# For each cause: the program, its variables, and the unit of what it prints.
PROGRAMS = {
    "fork-hang": (
        """
import multiprocessing, torch
square = torch.ones(600, 600)
square.sin()
worker = multiprocessing.get_context("fork").Process(target=square.sin)
worker.start()
worker.join(float(sys.argv[1]))
print(int(worker.is_alive()))
worker.kill()
""",
        {},
        "workers that hang",
    ),
    "idle-spinning": (
        """
import numpy as np
square = np.ones((200, 200))
cost(lambda: (square @ square, time.sleep(0.04)), time.process_time)
""",
        {},
        "ms of CPU time a frame",
    ),
    "one-thread": (
        """
import numpy as np
square = np.ones((900, 900))
cost(lambda: square @ square)
""",
        {"OMP_NUM_THREADS": "1"},
        "ms a product",
    ),
    "busy-neighbour": (
        """
import torch
values = torch.ones(200_000)
cost(values.sin)
""",
        {},
        "ms a call",
    ),
    "small-parallel-calls": (
        """
import joblib
cost(lambda: joblib.Parallel(-1, prefer="threads")(map(joblib.delayed(abs), range(8))))
""",
        {},
        "ms a call",
    ),
    "half-precision": (
        """
import torch
torch.set_grad_enabled(False)
kind = torch.float32 if FIXED else torch.bfloat16
layer, rows = torch.nn.Linear(768, 768, dtype=kind), torch.ones(256, 768, dtype=kind)
cost(lambda: layer(rows))
""",
        {},
        "ms a call",
    ),
    "denormals": (
        """
import torch
torch.set_flush_denormal(FIXED)
torch.set_grad_enabled(False)
layer, rows = torch.nn.Linear(512, 512), torch.rand(64, 512)
layer.weight.view(torch.int32).random_(1, 1 << 22)
cost(lambda: layer(rows))
""",
        {},
        "ms a call",
    ),
    "varied-shapes": (
        """
import random, resource, torch
torch.set_grad_enabled(False)
torch.set_num_threads(1)
layers = torch.nn.Sequential(*(torch.nn.Conv2d(32, 32, 3, padding=1) for _ in range(3)))
sizes, started = random.Random(1), time.perf_counter()
for _ in range(300):
    layers(torch.ones(1, 32, sizes.randrange(60, 120), sizes.randrange(120, 360)))
print(f"{time.perf_counter() - started:.2f} s", file=sys.stderr)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
""",
        {},
        "MB at the peak",
    ),
}
BUSY = "import os\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nwhile True: pass"
