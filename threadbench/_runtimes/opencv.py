"""OpenCV's pool for its parallel loops."""

from __future__ import annotations

from typing import Any

from .pool import Pool, SharedPool
from .runtime import COUNT, Runtime


class _OpenCvPool(SharedPool):
    """OpenCV's pool. Shrinking it joins its threads, which a forked process does not have."""

    library = knob = "opencv"
    hangs_after_fork = True
    own_call = "`cv2.setNumThreads`"

    def __init__(self, cv2: Any) -> None:
        super().__init__()
        self._cv2 = cv2
        self.version = cv2.__version__

    def get(self) -> int:
        return max(1, int(self._cv2.getNumThreads()))

    def set(self, count: int) -> None:
        self._cv2.setNumThreads(0 if count == 1 else count)  # 0 bypasses its threads


class OpenCv(Runtime):
    """The OpenCV runtime, which has the same calls whichever threading library it was built on."""

    name = knob = "opencv"
    knob_help = "Threads of OpenCV"
    package = "cv2"
    threads_file = r"/(cv2\.[^/]*so|libopencv_(core|world)[^/]*)$"
    has_own_threads = True

    count_variables = {"OPENCV_FOR_THREADS_NUM": knob}
    syntax = {"OPENCV_FOR_THREADS_NUM": COUNT}

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = hasattr(module, "setNumThreads") and hasattr(module, "__version__")
        return _OpenCvPool(module) if is_loaded else None
