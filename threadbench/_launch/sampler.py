"""The thread that samples the Python stacks of a program that ``doctor`` watches.

It finds where in torch the time goes, and hooks or changes nothing.
"""

from __future__ import annotations

import _thread
import contextlib
import itertools
import json
import linecache
import os
import re
import sys
import time
from collections import Counter
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from .._runtimes.patching import intercept
from .program import SAMPLES_VARIABLE
from .symptoms import Symptoms

CONVOLUTIONS = "convolutions"
DENSE = "dense layers"
OTHER_LAYERS = "other layers"
BACKWARD = "backward passes"
OPTIMIZER = "optimizer"
DATA = "waiting for data"
OUTSIDE = "outside torch's models"

THREAD_NAME = "stack sampler"
REGISTERED_SUFFIX = ".registered"
_INTERVAL = 0.02
_SAMPLES_A_SAVE = 10
_CALLS = {
    CONVOLUTIONS: re.compile(r"\b(F|functional|torch)\.conv(_transpose)?[123]d\("),
    DENSE: re.compile(r"\b(F|functional|torch)\.(linear|addmm)\("),
}
_FILES = {
    "/torch/nn/modules/module.py": OTHER_LAYERS,
    "/torch/autograd/graph.py": BACKWARD,
    "/torch/optim/": OPTIMIZER,
    "/torch/utils/data/dataloader.py": DATA,
}


@lru_cache(maxsize=4096)
def _by_line(path: str, line: int) -> str | None:
    source = linecache.getline(path, line)
    return next((name for name, call in _CALLS.items() if call.search(source)), None)


@lru_cache(maxsize=4096)
def _by_file(path: str) -> str | None:
    return next((name for part, name in _FILES.items() if part in path), None)


def _activity(innermost: FrameType) -> str | None:
    """Return the torch activity that a stack is in, or None.

    The innermost torch frame decides, unless a DataLoader has called it.
    """
    activity = None
    frame: FrameType | None = innermost
    while frame is not None:
        name = _by_file(frame.f_code.co_filename)
        if name == DATA and frame.f_code.co_name in ("__next__", "__iter__"):
            return DATA
        if name == OTHER_LAYERS and frame.f_code.co_name == "_call_impl":
            in_layer = _by_line(innermost.f_code.co_filename, innermost.f_lineno or 0)
            activity = activity or in_layer or OTHER_LAYERS
        elif name == BACKWARD or (name == OPTIMIZER and frame.f_code.co_name == "step"):
            activity = activity or name
        frame = frame.f_back
    return activity


def _sample(path: str) -> None:
    """Sample every thread's stack for the life of the process, and save the totals to ``path``.

    Activities are counted from the first sample inside torch to the last.
    """
    with contextlib.suppress(OSError):
        Path("/proc/thread-self/comm").write_text(THREAD_NAME)
    seconds: Counter[str] = Counter()
    symptoms = Symptoms()
    outside = sampled = native = 0.0
    last, used = time.monotonic(), time.process_time()
    for samples in itertools.count(1):
        asleep = time.monotonic()
        time.sleep(_INTERVAL)
        now, cpu_seconds = time.monotonic(), time.process_time()
        # Beside running Python code, this thread waits a whole switch interval for the GIL.
        has_gil_at_once = now - asleep - _INTERVAL < sys.getswitchinterval() / 2
        passed, worked = now - last, cpu_seconds - used
        last, used = now, cpu_seconds
        stacks = [top for id_, top in sys._current_frames().items() if id_ != _thread.get_ident()]
        if not any(map(_is_importing, stacks)):
            sampled += passed
            native += passed * (has_gil_at_once and worked > _INTERVAL / 2)
            symptoms.note(stacks, passed, worked)
        activity = next(filter(None, map(_activity, stacks)), None)
        del stacks  # or they would keep the program's objects alive
        if activity:
            seconds.update({activity: passed, OUTSIDE: outside})
        outside = outside + passed if seconds and not activity else 0.0
        if samples % _SAMPLES_A_SAVE == 0:
            times = {"seconds": seconds, "sampled_seconds": sampled, "native_seconds": native}
            _save(path, times | symptoms.summary() | {"cpu_seconds": used})


def _is_importing(innermost: FrameType | None) -> bool:
    while innermost and "importlib._bootstrap" not in innermost.f_code.co_filename:
        innermost = innermost.f_back
    return innermost is not None


def _save(path: str, said: dict[str, Any]) -> None:
    cuda = sys.modules.get("torch.cuda")
    on_gpu = getattr(cuda, "is_initialized", bool)()
    try:
        with open(f"{path}.part", "w") as file:
            json.dump(said | {"on_gpu": on_gpu}, file)
        os.replace(f"{path}.part", path)
    except OSError:  # doctor has exited and removed the folder
        _thread.exit()


@lru_cache(maxsize=1)
def start() -> None:
    """Start the sampling thread, once, if ``doctor`` has asked for samples.

    The thread is not one of ``threading``'s, so the program neither lists nor joins it.
    """
    if folder := os.environ.get(SAMPLES_VARIABLE):
        _thread.start_new_thread(_sample, (os.path.join(folder, f"{os.getpid()}.json"),))


def note_registered(threadpoolctl: Any) -> None:
    """Record each library registered with threadpoolctl, so ``doctor`` can name its threads."""

    def register(original: Any, controller: Any) -> None:
        original(controller)
        path = Path(os.environ[SAMPLES_VARIABLE], f"{id(controller)}{REGISTERED_SUFFIX}")
        with contextlib.suppress(OSError):
            path.write_text("\n".join([controller.internal_api, *controller.filename_prefixes]))

    if hasattr(threadpoolctl, "register"):
        intercept(threadpoolctl, "register", register)
