"""The built-in workloads, and telling them from the user's own.

Their modules import torch only when one is built.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._workloads.command import Command
from threadbench._workloads.function import Function, named_function, pickled_function
from threadbench._workloads.target import Target

_MODULES = {
    "models.images": (
        *("alexnet", "vgg11", "vgg13", "vgg16", "vgg19", "resnet50", "resnext50"),
        *("mobilenet_v2", "inception_v3", "small_cnn"),
    ),
    "models.text": ("bert", "gpt2", "gpt2_autocomplete"),
    "models.vectors": ("wide_deep", "mlp", "branches"),
    "operators.convolution": ("conv",),
    "operators.products": ("gemm", "batched_gemm", "attention"),
    "operators.elementwise": ("activation", "softmax", "dropout"),
    "operators.resampling": ("pooling", "upsample"),
}
BUILT_IN = {
    name: f"threadbench._builtin.{module}:{name}"
    for module, names in _MODULES.items()
    for name in names
}


def resolve(target: str | Callable[..., Any] | Sequence[str], folder: Path = Path()) -> Target:
    """Check what the user named, without importing or running it. A file is in ``folder``."""
    if isinstance(target, str):
        if target in BUILT_IN:
            return Function(target, BUILT_IN[target], is_built_in=True)
        if function := named_function(target, folder):
            return function
        raise unknown("workload", target, BUILT_IN)
    if callable(target):
        return pickled_function(target)
    if isinstance(target, list | tuple) and target:
        return Command.of([str(word) for word in target])
    raise InputError(
        f"{shown(target)} cannot be measured: give a workload's name, a function or a command list"
    )
