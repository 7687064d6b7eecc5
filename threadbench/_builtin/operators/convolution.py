"""The ``conv`` workload."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from threadbench._builtin.operators.parts import WIDE_FLOATS, KernelPhase, inputs, sizes
from threadbench._errors import InputError
from threadbench._workloads.api import Phase, workload
from threadbench._workloads.signature import with_choices


@workload
@with_choices(dtype=WIDE_FLOATS)
def conv(
    batch: int = 8,
    channels: int = 64,
    filters: int = 64,
    size: str = "56x56",
    kernel: int = 3,
    stride: int = 1,
    depthwise: bool = False,
    dtype: str = "float32",
    conv: str | None = None,
    workers: int | None = None,
    device: str = "cpu",
) -> dict[str, Phase]:
    """Convolution in 1 to 3 dimensions

    Stock is torch's. With ``conv`` or ``workers`` set it is this package's kernel, and the ``blas``
    knob is then each worker's count. A depthwise one has a filter for each channel.
    """
    import torch
    import torch.nn.grad as gradients

    from threadbench import kernels
    from threadbench.kernels import _shape, _threads

    if conv not in (None, "im2col") and workers:
        raise InputError(f"workers splits the work of im2col, not of {conv}")
    spatial = sizes("size", size)
    weight_size = (channels, 1) if depthwise else (filters, channels)
    options = (stride, kernel // 2, 1, channels if depthwise else 1)
    shape = _shape.checked(
        (batch, channels, *spatial), (*weight_size, *[kernel] * len(spatial)), *options
    )
    x, weight, gradient = inputs(
        shape.input, shape.weight, shape.output, dtype=dtype, device=device
    )
    operands = {
        "forward": (x, weight, None),
        "backward_data": (shape.input, weight, gradient),
        "backward_filter": (x, shape.weight, gradient),
    }
    work: dict[str, Any] = {"items": batch, "flops": 2 * shape.multiply_adds}
    if conv is None and workers is None:
        name = f"conv{len(spatial)}d"
        stock = (
            getattr(torch, name),
            getattr(gradients, f"{name}_input"),
            getattr(gradients, f"{name}_weight"),
        )
        return {
            phase: Phase(partial(call, *operands[phase], *options), **work)
            for phase, call in zip(operands, stock, strict=True)
        }
    algorithm = conv or "im2col"

    def run(call: Callable[..., Any], phase: str) -> Any:
        blas = _threads.enclosing("blas") if algorithm == "im2col" else None
        return call(*operands[phase], *options, algorithm=algorithm, workers=workers, blas=blas)

    ours: list[Callable[..., Any]] = [
        kernels.conv,
        kernels.conv_backward_data,
        kernels.conv_backward_filter,
    ]
    knobs = ("conv", "workers") if algorithm == "im2col" else ("conv",)
    return {
        phase: KernelPhase(partial(run, call, phase), knobs=knobs, **work)
        for phase, call in zip(operands, ours, strict=True)
    }
