"""Direct convolution by oneDNN, in all three passes, whatever torch would have chosen."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from threadbench.kernels._shape import Geometry

aten = torch.ops.aten


def serves(dtype: torch.dtype) -> bool:
    return dtype == torch.float32 and bool(torch.backends.mkldnn.is_available())


def arguments(geometry: Geometry) -> tuple[Any, ...]:
    stride, padding, dilation, groups = geometry
    return stride, padding, dilation, False, (0,) * len(stride), groups


def _chosen_by_torch(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    backend = torch._C._select_conv_backend(x, weight, None, *arguments(geometry), None)
    return backend == torch._C._ConvBackend.Mkldnn  # type: ignore[attr-defined,no-any-return]


def forward(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    stride, padding, dilation, groups = geometry
    return aten.mkldnn_convolution(x, weight, bias, padding, stride, dilation, groups)


def backward(
    gradient: Tensor, x: Tensor, weight: Tensor, geometry: Geometry, wanted: tuple[bool, bool, bool]
) -> list[Any]:
    """The gradients of the input, the weight and the bias, each if it is ``wanted``."""
    if not _chosen_by_torch(x, weight, geometry):
        # torch picks a backend anew for this pass, but oneDNN's own layout leaves it no choice.
        gradient, x = gradient.contiguous().to_mkldnn(), x.contiguous().to_mkldnn()
    found = aten.convolution_backward(
        gradient, x, weight, [len(weight)], *arguments(geometry), wanted
    )
    return [each.to_dense() if asked else None for each, asked in zip(found, wanted, strict=True)]


class DirectConvolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry
    ) -> Any:
        ctx.save_for_backward(x, weight)
        ctx.geometry = geometry
        return forward(x, weight, bias, geometry)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Any:
        x, weight = ctx.saved_tensors
        return *backward(gradient, x, weight, ctx.geometry, ctx.needs_input_grad[:3]), None


def convolve(x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry) -> Any:
    """With autograd."""
    if torch.is_grad_enabled() and not _chosen_by_torch(x, weight, geometry):
        return DirectConvolution.apply(x, weight, bias, geometry)  # type: ignore[no-untyped-call]
    return forward(x, weight, bias, geometry)
