"""Small workloads for the tests. Those that are timed set the clock, so their times are exact."""

import json
import os
import signal
import time
from pathlib import Path

from clocks import spend

import threadbench as tb


def count_of(knob):
    return next(each["value"] for each in tb.current() if each["knob"] == knob)


@tb.workload
def nap(n: int = 1):
    print("what a workload prints stays out of the result")
    return tb.Phase(lambda: spend(0.002 * n), items=n, flops=1e6 * n)


@tb.workload
def long_nap(n: int = 1):
    return lambda: spend(0.05 * n)


@tb.workload
def two_phases(scale: float = 1.0, mode: str = "a", flag: bool = False):
    ready = []

    def setup():
        spend(0.03)
        ready.append(True)

    return {"used_up": tb.Phase(ready.pop, setup), "plain": lambda: spend(0.001 * scale)}


@tb.workload
def likes_one_blas_thread(n: int = 1):
    import numpy  # noqa: F401

    return lambda: spend(0.002 if count_of("blas") == 1 else 0.01)


@tb.workload
def likes_workers(n: int = 1, workers: int = 1):
    return lambda: spend(0.012 / min(workers, 4))


@tb.workload
def likes_a_kept_heap(n: int = 1):
    return lambda: spend(0.004 if "MALLOC_ARENA_MAX" in os.environ else 0.02)


@tb.workload
def fights_back():
    import numpy  # noqa: F401
    import threadpoolctl

    return lambda: threadpoolctl.threadpool_limits(3)


@tb.workload
def breaks(n: int = 1):
    def run():
        if n == 2:
            raise ZeroDivisionError("on purpose")
        if n == 3:
            os.kill(os.getpid(), signal.SIGSEGV)
        if n == 4:
            time.sleep(1000)
        if n == 5:
            raise MemoryError
        time.sleep(0.001)

    return run


@tb.workload
def cannot_start():
    raise RuntimeError("no data")


def _wait_at_gate():
    """Stand still while the result that the file ``gate`` names has as many rows as it says.

    So a test can interrupt a run at a known point. ``at-gate`` tells it that the point has come.
    """
    while True:
        try:
            result, rows = Path("gate").read_text().split()
            if len(json.loads(Path(result).read_text())["rows"]) < int(rows):
                return
        except FileNotFoundError:
            return
        Path("at-gate").touch()
        sum(range(100_000))  # a worker that only sleeps counts as hung


@tb.workload
def logs_calls(n: int = 1):
    def run():
        with Path("calls.log").open("a") as log:
            log.write(f"{n} {os.getpid()}\n")
        spend(0.02)
        _wait_at_gate()

    return run


@tb.workload
def fills(megabytes: int = 1):
    return lambda: b"x" * (megabytes << 20)


@tb.workload
def small_net(batch: int = 4):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)]
    module = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 5))
    labels = torch.arange(batch) % 5
    return tb.Model(
        module,
        torch.randn(batch, 3, 24, 24),
        lambda output: nn.functional.cross_entropy(output, labels),
        independent_samples=True,
    )


@tb.workload
def on_pretend_gpu(n: int = 1, device: str = "cpu"):
    """Stands in for the hardware: work is queued, and takes its time when it is waited for."""
    from types import SimpleNamespace

    import torch

    queue = []
    torch.cuda.is_available, torch.cuda.device_count = lambda: True, lambda: 1
    torch.cuda.get_device_capability = lambda _: (int(os.environ.get("CAPABILITY", "8")), 0)
    torch.cuda.get_device_properties = lambda _: SimpleNamespace(name="Pretend", total_memory=8)
    torch.cuda.synchronize = lambda _=None: [time.sleep(queue.pop()) for _ in list(queue)]
    torch.cuda.reset_peak_memory_stats, torch.cuda.max_memory_allocated = id, lambda _: 1234

    def run():
        if device == "cpu":
            time.sleep(0.02)
        elif n > 1:
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 9 GiB")
        else:
            queue.append(0.004)

    return run


@tb.workload
def on_small_gpu(device: str = "cpu"):
    """It has room for one process's context, which lasts as long as the process."""
    import fcntl

    run = on_pretend_gpu(device=device)
    try:
        fcntl.flock(os.open("context", os.O_CREAT), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        Path("was full").touch()
        raise RuntimeError("CUDA error: out of memory") from None
    return run


def takes_a_knob_name(blas=1):
    return blas


def plain(n: int):
    time.sleep(0.001 * n)


@tb.workload
def waits(ms: float = 2, megabytes: int = 0, tag: str = ""):
    held = b"x" * (megabytes << 20)
    return lambda: (spend(ms / 1000), held, _wait_at_gate())


@tb.workload
def logs_overlap():
    def run():
        started = time.monotonic()
        time.sleep(0.01)
        spend(0.01)
        with Path(f"{os.getpid()}.calls").open("a") as log:
            log.write(f"{started} {count_of('affinity')}\n")

    return run


@tb.workload
def rank_checks(dies: bool = False, raises: bool = False):
    """Each rank has other data, so its gradients equal the rest's only if they were averaged."""
    import torch

    rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
    module = torch.nn.Linear(1, 1)

    def note(weight):
        Path(f"{os.getpid()}.pid").touch()
        spend(0.01)
        if raises and rank == 1:
            raise OSError("the worker lost its disk")
        if dies and rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)

    module.weight.register_post_accumulate_grad_hook(note)
    clear = module.zero_grad

    def log_and_clear(_=None):
        if module.weight.grad is not None and torch.distributed.is_initialized():
            size = torch.distributed.get_world_size()
            Path(f"gradient-{size}-{rank}").write_text(str(module.weight.grad.item()))
        clear()

    module.zero_grad = log_and_clear
    return tb.Model(module, torch.full((4, 1), rank + 1.0), torch.mean)


@tb.workload
def leaves_garbage():
    """Each call notes whether the set-up's garbage has been collected."""
    import gc
    import weakref

    class Ring(list):
        pass

    gc.disable()
    ring = Ring([[] for _ in range(200_000)])
    ring.append(ring)
    alive = weakref.ref(ring)

    def call():
        with open("garbage.log", "a") as log:
            print("kept" if alive() else "collected", file=log)

    return call


@tb.workload
def grows_seven_times():
    held = []

    def call():
        spend(0.01)
        if len(held) < 7:
            held.append(b"x" * (128 << 20))
        else:
            open("settled", "w").close()

    return call


@tb.workload
def notes_alignment():
    import numpy as np

    block = np.empty(100_000, np.uint8)
    with open("offsets.log", "a") as log:
        print(block.ctypes.data % 4096, file=log)
    return block.sum
