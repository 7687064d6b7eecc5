"""NumPy arrays and CPU tensors as views of each other."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError

Array = NDArray[Any]
_LINE_BYTES = 64


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _array(name: str, value: Any) -> Array:
    if is_tensor(value):
        torch = sys.modules["torch"]
        if not value.is_cpu or value.layout != torch.strided:
            raise InputError(
                f"{name} must be a dense CPU tensor: it is {value.layout} on {value.device}"
            )
        if value.dtype in (torch.float32, torch.float64):
            return value.numpy(force=True)  # type: ignore[no-any-return]
    elif not isinstance(value, np.ndarray):
        raise TypeError(f"{name} must be a NumPy array or a CPU tensor, not {type(value).__name__}")
    elif value.dtype.char in "fd":
        native = value.dtype.isnative and value.flags.aligned
        return np.asarray(value) if native else np.array(value, value.dtype.char)
    raise TypeError(f"{name} has dtype {value.dtype}: only float32 and float64 are supported")


def arrays(**named: Any) -> list[Array]:
    """Return the arguments as NumPy arrays that share their memory. All must have one dtype."""
    converted = [_array(name, value) for name, value in named.items()]
    if any(each.dtype != converted[0].dtype for each in converted):
        kinds = ", ".join(
            f"{name} is {each.dtype}" for name, each in zip(named, converted, strict=True)
        )
        raise TypeError(f"the dtypes must be the same: {kinds}")
    return converted


class _Writable:
    """A wrapper that presents a read-only array as writable, so that torch does not warn.

    The memory is only ever read.
    """

    def __init__(self, array: Array) -> None:
        self._array = array
        interface = array.__array_interface__
        self.__array_interface__ = interface | {"data": (interface["data"][0], False)}


def tensor(array: Array) -> Any:
    import torch

    if any(step < 0 or step % array.itemsize for step in array.strides):
        array = array.copy()
    return torch.from_numpy(array if array.flags.writeable else np.asarray(_Writable(array)))


def empty_aligned(sizes: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An array for a result, which starts on a cache line so that no vector is stored across two.

    NumPy asks for huge pages, so a large one has few page faults.
    """
    memory = np.empty(math.prod(sizes) * dtype.itemsize + _LINE_BYTES, np.uint8)
    return np.ndarray(sizes, dtype, memory, -memory.ctypes.data % _LINE_BYTES)


def empty_channels_last(sizes: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
    return tensor(empty_aligned((sizes[0], *sizes[2:], sizes[1]), dtype)).movedim(-1, 1)


def like(model: object, result: Any) -> Any:
    """Return ``result`` as a tensor if ``model`` is a tensor, and otherwise as a NumPy array."""
    if isinstance(result, np.ndarray):
        return tensor(result) if is_tensor(model) else result
    return result if is_tensor(model) else result.numpy()
