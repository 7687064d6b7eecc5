"""Convolution and batched matrix products for NumPy arrays and CPU tensors, with threads scoped."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._conv import conv, conv_backward_data, conv_backward_filter
    from ._gemm import batched_gemm
del TYPE_CHECKING

__all__ = ["batched_gemm", "conv", "conv_backward_data", "conv_backward_filter"]


def __getattr__(name: str) -> object:
    """Import a public function on first use, so that importing the package does not load NumPy."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    home = "_gemm" if name == "batched_gemm" else "_conv"
    value = globals()[name] = getattr(_import_module(f"{__name__}.{home}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
