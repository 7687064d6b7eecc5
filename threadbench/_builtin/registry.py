"""The built-in workloads, and telling them from the user's own.

Their modules import torch only when one is built.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._workloads.command import Command
from threadbench._workloads.function import Function, named_function, pickled_function
from threadbench._workloads.model import Model
from threadbench._workloads.target import Target

GivenTarget = str | Callable[..., Any] | Model | Sequence[str]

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


def resolve(target: GivenTarget, folder: Path = Path()) -> Target:
    """Turn what the user named into a ``Target``, without importing or running it.

    A relative file name is taken from ``folder``.
    """
    if isinstance(target, str):
        if target in BUILT_IN:
            return Function(target, BUILT_IN[target], is_built_in=True)
        if function := named_function(target, folder):
            return function
        raise unknown("workload", target, BUILT_IN)
    if isinstance(target, Model):
        from threadbench._workloads.given_model import as_workload

        return pickled_function(as_workload(target))
    if "torch" in sys.modules and isinstance(target, sys.modules["torch"].nn.Module):
        raise InputError(
            f"a {type(target).__name__} needs inputs to be measured: pass tb.Model(module, inputs),"
            " or tb.Model(module, inputs, loss) to time training too"
        )
    if callable(target):
        return pickled_function(target)
    if isinstance(target, list | tuple) and target:
        return Command.of([str(word) for word in target])
    raise InputError(
        f"{shown(target)} cannot be measured:"
        " give a workload's name, a function, a tb.Model or a command list"
    )
