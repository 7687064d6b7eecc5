"""Moving a Model to a device, with the tensors that its loss function holds, such as labels."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.utils.weak
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from threadbench._workloads.model import Model


class _ToDeviceMode(TorchFunctionMode):
    """A torch function mode that replaces each call's CPU tensors with copies on a device."""

    def __init__(self, device: str) -> None:
        super().__init__()
        self._device = device
        self._copies = torch.utils.weak.WeakTensorKeyDictionary()
        self.met: dict[int, Tensor] = {}

    def _moved(self, tensor: Tensor) -> Any:
        if not tensor.is_cpu:
            return tensor
        if tensor.dim():  # a device takes a CPU scalar as it is
            self.met[id(tensor)] = tensor
        if tensor not in self._copies:
            self._copies[tensor] = tensor.to(self._device)
        return self._copies[tensor]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(Tensor, self._moved, (args, kwargs or {}))
        return func(*args, **kwargs)

    def move_for_good(self) -> None:
        self._copies.clear()  # a tensor that is weakly referred to cannot be swapped
        for tensor in self.met.values():
            with contextlib.suppress(RuntimeError):  # nor can one that has views
                torch.utils.swap_tensors(tensor, tensor.detach().to(self._device))


class _PlacedLoss:
    """A loss function whose own CPU tensors, such as labels, are moved to a device.

    The first call finds those tensors and moves them, and the second shows whether that worked.
    Substituting copies costs about 100 µs a call, so it goes on only for a loss that needs it.
    """

    def __init__(self, loss: Callable[[Any], Tensor], device: str) -> None:
        self._loss = loss
        self._mode: _ToDeviceMode | None = _ToDeviceMode(device)
        self._has_moved = False

    def __call__(self, output: Any) -> Tensor:
        mode = self._mode
        if mode is None:
            return self._loss(output)
        with mode:
            value = self._loss(output)
        if not mode.met:
            self._mode = None
        elif not self._has_moved:
            self._has_moved = True
            mode.move_for_good()
        mode.met.clear()
        return value


def on_device(model: Model, device: str) -> Model:
    inputs = tree_map_only(Tensor, lambda tensor: tensor.to(device), model.inputs)
    loss = model.loss and _PlacedLoss(model.loss, device)
    return replace(model, module=model.module.to(device), inputs=inputs, loss=loss)
