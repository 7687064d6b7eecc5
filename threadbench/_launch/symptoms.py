"""What ``doctor`` reads from the values on a running program's stack: types, shapes and numbers.

It calls no operator, and it reads an array's numbers through /proc, which cannot crash a program.
"""

from __future__ import annotations

import array
import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from types import FrameType
from typing import Any

from .._machine import memory

DENORMAL = "denormal"
PARALLEL = "joblib"
HALF_TYPES = ("bfloat16", "float16")
_MANY_ROWS = 16  # with fewer, a product waits for its weights, and 16 bits halve that wait
_NUMBERS_READ = 256
_DENORMAL_SHARE = 0.02
_SETTLED_SHAPES = 5  # memory is counted from the time that one layer has met this many shapes
_MOST_SHAPES = 1000
# For each type: its code in ``array`` as an integer, and the bits of its sign and of its exponent.
_FLOATS = {"float32": ("I", 1, 8), "float64": ("Q", 1, 11)}


def _frames(innermost: FrameType) -> Iterator[FrameType]:
    frame: FrameType | None = innermost
    while frame is not None:
        yield frame
        frame = frame.f_back


def _type_name(value: Any) -> str:
    return str(value.dtype).removeprefix("torch.")


def _is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return type(value).__name__ in ("Tensor", "Parameter") and bool(torch) and value.is_cpu


def _extent(value: Any) -> tuple[int, int] | None:
    """Return the address and the number of elements of a dense array or tensor, or else None."""
    if _is_tensor(value) and value.is_contiguous():
        return value.data_ptr(), value.numel()
    if type(value).__name__ == "ndarray" and value.flags.forc:
        return value.__array_interface__["data"][0], value.size
    return None


def _has_denormals(value: Any) -> bool:
    extent = _extent(value)
    if not extent or extent[1] < _NUMBERS_READ or _type_name(value) not in _FLOATS:
        return False
    code, sign_bits, exponent_bits = _FLOATS[_type_name(value)]
    numbers = array.array(code)
    bits = 8 * numbers.itemsize
    middle = extent[0] + (extent[1] - _NUMBERS_READ) // 2 * numbers.itemsize
    with open("/proc/self/mem", "rb", buffering=0) as own:
        numbers.frombytes(os.pread(own.fileno(), _NUMBERS_READ * numbers.itemsize, middle))
    magnitude, least_normal = (1 << bits - sign_bits) - 1, 1 << bits - sign_bits - exponent_bits
    tiny = sum(0 < each & magnitude < least_normal for each in numbers)
    return tiny > _DENORMAL_SHARE * _NUMBERS_READ


class Symptoms:
    """The seconds for which stack samples showed each cause of slowness, such as denormals."""

    def __init__(self) -> None:
        self._seconds: Counter[str] = Counter()
        self._shapes: dict[int, set[tuple[int, ...]]] = defaultdict(set)  # by convolution
        self._settled_bytes = self._grown_bytes = 0
        self._parallel_calls = 0
        self._parallel_cpu_seconds = 0.0
        self._last_parallel_call: object = None

    def _note_shape(self, layer: Any, shape: tuple[int, ...]) -> None:
        shapes = self._shapes[id(layer)]
        if len(shapes) < _MOST_SHAPES:
            shapes.add(shape)
        if len(shapes) >= _SETTLED_SHAPES:
            self._settled_bytes = self._settled_bytes or memory.resident()
            self._grown_bytes = max(self._grown_bytes, memory.resident() - self._settled_bytes)

    def _in_layer(self, frame: FrameType) -> set[str]:
        layer, args = frame.f_locals["self"], frame.f_locals["args"]
        weight, given = layer._parameters.get("weight"), args[0]
        found = {DENORMAL} if _has_denormals(weight) or _has_denormals(given) else set()
        if _is_tensor(weight) and _is_tensor(given) and weight.dim() > 1:
            rows = given.numel() // max(1, weight.size(1))
            if _type_name(weight) in HALF_TYPES and rows >= _MANY_ROWS:
                found.add(_type_name(weight))
            if weight.dim() > 2:
                self._note_shape(layer, tuple(given.shape))
        return found

    def _in_parallel_call(self, frame: FrameType) -> set[str]:
        parallel = frame.f_locals["self"]
        if frame.f_locals.get("n_jobs", 1) == 1:
            return set()
        call = id(parallel), getattr(parallel, "_start_time", None)
        self._parallel_calls += call != self._last_parallel_call
        self._last_parallel_call = call
        return {PARALLEL}

    def _shown_by(self, innermost: FrameType) -> set[str]:
        for frame in _frames(innermost):
            code = frame.f_code
            if code.co_name == "_call_impl" and "/torch/nn/" in code.co_filename:
                return self._in_layer(frame)
            if code.co_name == "__call__" and code.co_filename.endswith("/joblib/parallel.py"):
                return self._in_parallel_call(frame)
        # Reading a function's locals would keep them alive, so only its globals are looked at.
        named = map(innermost.f_globals.get, innermost.f_code.co_names)
        return {DENORMAL} if any(map(_has_denormals, named)) else set()

    def note(self, stacks: list[FrameType], seconds: float, cpu_seconds: float) -> None:
        shown: set[str] = set()
        for innermost in stacks:
            try:
                shown |= self._shown_by(innermost)
            except Exception:  # noqa: BLE001  (a frame may end, or hold anything, as it is read)
                continue
        self._seconds.update(dict.fromkeys(shown, seconds))
        self._parallel_cpu_seconds += cpu_seconds * (PARALLEL in shown)

    def summary(self) -> dict[str, Any]:
        return {
            "symptoms": self._seconds,
            "shapes": max(map(len, self._shapes.values()), default=0),
            "grown_bytes": self._grown_bytes,
            "parallel_calls": self._parallel_calls,
            "parallel_cpu_seconds": self._parallel_cpu_seconds,
        }
