"""Convolution and batched matrix products for NumPy arrays and CPU tensors, with threads scoped."""

from threadbench.kernels._conv import conv, conv_backward_data, conv_backward_filter
from threadbench.kernels._gemm import batched_gemm

__all__ = ["batched_gemm", "conv", "conv_backward_data", "conv_backward_filter"]
