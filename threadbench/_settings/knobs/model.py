"""The declarations of the knobs that act on any torch module.

The code that applies them is in ``_model_knobs``, since it needs torch, which the command's own
process never imports.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from ..._runtimes.reading import Reading
from ..knob import Candidates, Knob, SearchContext, Switch

if TYPE_CHECKING:
    from ..._machine.identity import Machine

MODELS_VARIABLE = "THREADBENCH_MODELS"  # such as "conv=winograd fuse=on"
CAPTURE_VARIABLE = "THREADBENCH_CAPTURE"
NOT_REACHED = "none"  # what is read back of a knob that has acted on no layer
READ_BACK = "threadbench_read_back"  # an attribute of what stands in for ``Module.__call__``
# A module is captured once it has run this many times as long as the capture will take. By then the
# operator tier has usually saved as much, so a program that ends just after it has lost nothing.
PAYBACK = 3
# Capturing a graph is no part of a call, so a call is not cut off for taking this much longer.
CAPTURE_ALLOWANCE = 120.0
_INSTRUCTIONS = {
    "bf16": {"avx512_bf16", "amx_bf16", "bf16"},
    "int8": {"avx512_vnni", "avx_vnni", "amx_int8", "i8mm", "asimddp"},
}


class ModelKnob(Knob):
    """A knob that the torch engine applies to a model's calls, and reads back."""

    kind = "workload"
    variable_names = MODELS_VARIABLE

    def advice(self, value: Any) -> str:
        return f"run the model inside `with tb.use(tb.Settings({self.name}={value!r}))`"


def capture_allowance(knobs: Mapping[str, Any]) -> float:
    may_capture = knobs.get("fuse") or knobs.get("memory_format") == "channels_last"
    return CAPTURE_ALLOWANCE if may_capture else 0.0


def in_program() -> list[Reading]:
    """Return readings of the model knobs as they took effect on the program's own models.

    The readings are reached through torch, since ``exec`` may have loaded another copy of this
    file.
    """
    modules = sys.modules.get("torch.nn.modules.module")
    call = modules and vars(modules).get("Module") and modules.Module.__call__
    return [Reading(**vars(each)) for each in getattr(call, READ_BACK, list)()]


class MemoryFormat(ModelKnob):
    """The knob for the layout of images. oneDNN and the compiled kernels both use channels-last."""

    name = "memory_format"
    help = "Layout of images"
    choices = ("contiguous", "channels_last")
    as_stock = "contiguous"
    likely = "channels_last"
    needs = "it has no convolution"


class Conv(ModelKnob):
    """The knob that chooses a convolution algorithm from those in ``kernels``."""

    name = "conv"
    help = "Convolution algorithm"
    choices = ("im2col", "direct", "winograd")
    likely = "winograd"
    needs = "it has no convolution"


class Linear(ModelKnob):
    """The knob that chooses the kernel for dense layers.

    It gains where torch's BLAS is slow: with few rows, in 16 bits, or as MKL on AMD.
    """

    name = "linear"
    help = "What runs dense layers"
    choices = ("blas", "onednn", "native")
    as_stock = "blas"
    likely = "native"
    grows_with_size = True  # for one sample, every kernel only waits for the weights
    needs = "it has no dense layer"

    def candidates(self, situation: SearchContext) -> Candidates:
        """Return the kernels to try.

        If the search may turn on ``fuse``, which implies the native kernel, torch's own is tried
        too.
        """
        own = super().candidates(situation).values
        return Candidates((*own, self.as_stock) if Fuse.name in situation.offered else own)

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        return [{self.name: self.as_stock}]  # where MKL is at its best, it may win


class Fuse(ModelKnob, Switch):
    """The knob that fuses adjacent layers, which saves the passes through memory between them."""

    name = "fuse"
    help = "Norms, skips, activations and attention in one call, and fused optimizers"
    likely = True
    needs = (
        "that needs the compiled kernels, and a convolution, dropout, or dense layers in inference"
    )
    implies = MappingProxyType({each.name: each.likely for each in (MemoryFormat, Conv, Linear)})

    def guesses(self, machine: Machine) -> list[dict[str, Any]]:
        return [{self.name: None, MemoryFormat.name: None}]  # this needs no capture


class Compile(ModelKnob, Switch):
    """The knob that runs a model through ``torch.compile``, which costs minutes before step one."""

    name = "compile"
    help = "torch.compile"
    only_when_named = True
    needs = "it has no model to compile"
    excludes = (*Fuse.implies, Fuse.name, "precision")  # compiled code has its own kernels


class Precision(ModelKnob):
    """The knob that runs dense layers and convolutions in fewer bits.

    It is the one knob that changes the numbers, so using it is the user's choice.
    """

    name = "precision"
    help = "Fewer bits in dense layers and convolutions, which changes the numbers"
    choices = ("bf16", "int8")
    only_when_named = True
    needs = "it has no float32 dense layer or convolution"

    @staticmethod
    def hint(simd: Collection[str]) -> str | None:
        """Return a line that suggests tuning precision, if the CPU has instructions for it."""
        native = [name for name, flags in _INSTRUCTIONS.items() if flags.intersection(simd)]
        if not native:
            return None
        return (
            f"This CPU has {' and '.join(native)} instructions, which change the numbers:"
            f" `tune --set precision={','.join(native)}` measures the gain and the error."
        )
