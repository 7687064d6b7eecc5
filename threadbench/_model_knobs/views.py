"""Keeping ``.view`` working on images that a knob has made channels-last."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

FUNCTIONS = {Tensor.view, Tensor.view_as}


def viewed(function: Any, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    try:
        return function(tensor, *args, **kwargs)
    except RuntimeError:
        if tensor.is_contiguous():
            raise
    if tensor._is_view() or not tensor.is_contiguous(memory_format=torch.channels_last):
        return function(tensor.contiguous(), *args, **kwargs)
    tensor.data = tensor.detach().contiguous()  # so a write through the view still reaches it
    return function(tensor, *args, **kwargs)
