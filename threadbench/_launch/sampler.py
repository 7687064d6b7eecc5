"""Inside a program that ``doctor`` watches: where in torch its time goes.

A thread looks at the others' Python stacks now and then. Nothing in torch is hooked or changed.
"""

from __future__ import annotations

import _thread
import contextlib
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

CONVOLUTIONS = "convolutions"
DENSE = "dense layers"
OTHER_LAYERS = "other layers"
BACKWARD = "backward passes"
OPTIMIZER = "optimizer"
DATA = "waiting for data"
OUTSIDE = "outside torch's models"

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
    """The innermost of torch's parts on a stack decides, unless a loader has called it."""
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
    """Seconds by activity, from the first sample inside torch to the last."""
    seconds: Counter[str] = Counter()
    outside = 0.0
    last = time.monotonic()
    samples = 0
    while True:
        time.sleep(_INTERVAL)
        activity = next(filter(None, map(_activity, sys._current_frames().values())), None)
        passed = time.monotonic() - last
        last += passed
        if activity is None:
            outside += passed if seconds else 0
            continue
        seconds.update({activity: passed, OUTSIDE: outside})
        outside = 0.0
        samples += 1
        if samples % _SAMPLES_A_SAVE == 0:
            _save(path, seconds)


def _save(path: str, seconds: Counter[str]) -> None:
    on_gpu = sys.modules["torch"].cuda.is_initialized()
    try:
        with open(f"{path}.part", "w") as file:
            json.dump({"seconds": seconds, "on_gpu": on_gpu}, file)
        os.replace(f"{path}.part", path)
    except OSError:  # it has outlived the doctor
        _thread.exit()


def start(folder: str) -> None:
    """The thread is not one of ``threading``'s, so the program neither lists nor joins it."""
    _thread.start_new_thread(_sample, (os.path.join(folder, f"{os.getpid()}.json"),))


def note_registered(threadpoolctl: Any) -> None:
    """Tell the doctor of each library that is registered, so that it can name its threads."""

    def register(original: Any, controller: Any) -> None:
        original(controller)
        path = Path(os.environ[SAMPLES_VARIABLE], f"{id(controller)}{REGISTERED_SUFFIX}")
        with contextlib.suppress(OSError):
            path.write_text("\n".join([controller.internal_api, *controller.filename_prefixes]))

    if hasattr(threadpoolctl, "register"):
        intercept(threadpoolctl, "register", register)
