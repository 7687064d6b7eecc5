"""The knobs that act on any torch module.

What each does needs torch, which the command's own process never imports. So that part is the file
of the same name in ``_model_knobs``.
"""

from __future__ import annotations

from ..knob import Knob, Switch


class ModelKnob(Knob):
    """A knob whose ``Action`` applies it to a module, and reads it back."""

    kind = "workload"


class MemoryFormat(ModelKnob):
    """oneDNN and the compiled kernels both work on channels-last images."""

    name = "memory_format"
    help = "Layout of images"
    choices = ("contiguous", "channels_last")
    as_stock = "contiguous"
    likely = "channels_last"
    needs = "it has no convolution"

    def advice(self, value: str) -> str:
        name = "channels_last" if value == "channels_last" else "contiguous_format"
        return f"call `.to(memory_format=torch.{name})` on the model and its inputs"


class Conv(ModelKnob):
    """The algorithms are those of ``kernels``."""

    name = "conv"
    help = "Convolution algorithm"
    choices = ("im2col", "direct", "winograd")
    likely = "winograd"
    needs = "it has no convolution"


class Linear(ModelKnob):
    """It gains where torch's BLAS is slow, as MKL is on AMD."""

    name = "linear"
    help = "What runs dense layers"
    choices = ("blas", "onednn")
    as_stock = "blas"
    likely = "onednn"
    needs = "it has no float32 dense layer"


class Fuse(ModelKnob, Switch):
    """It spares the passes through memory between a convolution and the next."""

    name = "fuse"
    help = "Batch norm, skips, ReLU and pooling in one kernel"
    likely = True
    needs = "that needs the compiled kernels, and a float32 convolution with a step to fuse"
