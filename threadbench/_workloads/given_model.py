"""A ``Model`` object as a target, with a batch that can be resized."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch

from threadbench._workloads.api import workload
from threadbench._workloads.model import Model
from threadbench._workloads.passes import batch_size, map_tensors


def resized(model: Model, batch: int) -> Model:
    """Return ``model`` with each batched input cut or repeated to hold ``batch`` samples."""
    given = batch_size(model)

    def resize(tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.dim() or len(tensor) != given:
            return tensor
        rows = tensor.detach()[torch.arange(batch) % given]
        return rows.requires_grad_(tensor.requires_grad)

    if batch == given:
        return model
    flops = model.flops and model.flops * batch / given
    return replace(model, inputs=map_tensors(resize, model.inputs), flops=flops)


def as_workload(model: Model) -> Callable[..., Model]:
    @workload
    def set_up(batch: int = batch_size(model)) -> Model:
        return resized(model, batch)

    set_up.__name__ = type(model.module).__name__
    return set_up
