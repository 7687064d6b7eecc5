"""The ``memory_format`` knob: the layout of a module's weights and images."""

from __future__ import annotations

from itertools import chain
from typing import Any

import torch
from torch import Tensor

from ..kernels._native import library, pixels
from .action import Action
from .eligibility import is_float32, is_unobserved

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _laid_out(tensor: Tensor, name: str) -> Tensor:
    if tensor.dim() not in _CHANNELS_LAST:
        return tensor
    layout = _CHANNELS_LAST[tensor.dim()] if name == "channels_last" else torch.contiguous_format
    return tensor.contiguous(memory_format=layout)


def _can_be_interleaved(tensor: Tensor) -> bool:
    """By the compiled kernel, which is several times quicker than torch's copy."""
    is_data = is_float32(tensor) and not tensor.requires_grad
    return is_data and tensor.dim() == 4 and library.is_available() and is_unobserved()


class MemoryFormatAction(Action):
    """Lays out the weights in place, and each image as it comes."""

    probes = (None,)  # what it offers is seen from the layers, which need not be converted

    def convert(self, module: torch.nn.Module) -> None:
        for layer in module.modules() if self.value else ():
            for tensor in chain(layer._parameters.values(), layer._buffers.values()):
                if tensor is not None and _laid_out(tensor, self.value) is not tensor:
                    tensor.data = _laid_out(tensor.data, self.value)

    def feed(self, tensor: Tensor) -> Tensor:
        if self.value == "channels_last" and _can_be_interleaved(tensor):
            return pixels.channels_last(tensor)
        return _laid_out(tensor, self.value) if self.value else tensor

    def read_back(self, module: torch.nn.Module) -> Any:
        is_held = all(_laid_out(weight, self.value) is weight for weight in module.parameters())
        return self.value if is_held else "mixed"

    def offered(self, module: torch.nn.Module, training: bool) -> tuple[Any, ...]:
        kinds = (torch.nn.Conv2d, torch.nn.Conv3d)
        has_images = any(isinstance(layer, kinds) for layer in module.modules())
        return ("contiguous", "channels_last") if has_images else ()


ACTION = MemoryFormatAction
