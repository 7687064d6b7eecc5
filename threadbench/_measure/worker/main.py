"""A worker process's main loop: pickled requests on standard input, replies on standard output."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import re
import textwrap
import traceback
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, Unsupported
from threadbench._measure.messages import BadInput, MeasureError, OutOfMemory

_LONGEST_REASON = 400
# The out-of-memory messages of torch, CUDA and its libraries, ONNX Runtime and XLA.
_NO_MEMORY = re.compile(
    r"^OutOfMemoryError|can't allocate memory|(CUDA|cuda|HIP)\b.*out of memory"
    r"|CU[A-Z]+_(STATUS_)?(\w+_)?ALLOC(ATION)?_FAILED|cudaErrorMemoryAllocation"
    r"|CUDA_ERROR_OUT_OF_MEMORY|Failed to allocate memory for requested buffer"
    r"|RESOURCE_EXHAUSTED: Out of memory"
)
_PACKAGE = str(Path(__file__).parents[2])


def _shortened(error: BaseException) -> str:
    """Return an error's text, shortened between words.

    A secret that was cut in two could not be recognised and masked.
    """
    text = str(error)[: 100 * _LONGEST_REASON]
    return textwrap.shorten(text, _LONGEST_REASON, placeholder=" ...", break_on_hyphens=False)


def _explain(error: BaseException) -> MeasureError:
    """Turn an exception into a one-line MeasureError that names the place in the user's code."""
    if isinstance(error, MeasureError):
        return error
    if isinstance(error, InputError):
        return BadInput("failed", str(error))
    if isinstance(error, Unsupported):
        return MeasureError("skipped", _shortened(error))
    text = _shortened(error)
    kind = type(error).__name__
    if isinstance(error, MemoryError) or _NO_MEMORY.search(f"{kind}: {error}"):
        return OutOfMemory("skipped", f"out of memory: {text.partition('. ')[0] or kind}")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((_PACKAGE, "<frozen"))
        and "site-packages" not in frame.filename
    ]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return MeasureError("failed", f"{kind}{': ' if text else ''}{text}{place}")


def serve() -> None:
    # The user's code gets an empty input, and its output goes to the log with its errors.
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    with contextlib.suppress(OSError):  # if memory does run out, the worker is what should go
        Path("/proc/self/oom_score_adj").write_text("1000")
    # The user's exit handlers remove temporary files. This one runs last, and skips Python's
    # slow teardown.
    atexit.register(os._exit, 0)
    from threadbench._measure.worker.timer import FunctionTimer

    timer = None
    reply: Any
    while True:
        try:
            method, arguments = pickle.load(requests)
        except EOFError:
            return
        try:
            if timer is None:
                timer = FunctionTimer(*arguments)
                reply = None
            else:
                reply = getattr(timer, method)(*arguments)
        except BaseException as error:  # noqa: BLE001  (the user's code may raise anything)
            reply = _explain(error)
        pickle.dump(reply, replies)
        replies.write(b"\n")  # srun passes output on only in whole lines
        replies.flush()
