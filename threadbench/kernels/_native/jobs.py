"""The structures of c/kernels.h, field for field. That file says what each field means."""

from __future__ import annotations

from ctypes import Structure, c_double, c_float, c_int32, c_int64, c_void_p
from enum import IntEnum
from typing import Any

import torch

TYPES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2, torch.bool: 3}
FLOATS = (torch.float32, torch.bfloat16, torch.float16)
MOST_INSTRUCTIONS = 40
MOST_OPERANDS = 10
MOST_ROW_AXES = 4
REGISTERS = 10
OWN_SUMS = -1  # in place of an operand's number
STATISTICS_ROWS = 5  # of a batch norm


class Operation(IntEnum):
    """What one instruction of a formula does."""

    LOAD, STORE, SUMS, CONSTANT, ADD, SUBTRACT, MULTIPLY, DIVIDE, SELECT, CLAMP = range(10)
    LEAKY_RELU, TO_BFLOAT16, TO_FLOAT16, ABS, SQRT, EXP, TANH, ERF, SIGMOID, SILU = range(10, 20)
    GELU, GELU_TANH, SUM, MEAN, NORMALIZE, SOFTMAX = range(20, 26)


class PoolingKind(IntEnum):
    """The reduction that a pooling job applies to each window."""

    LARGEST, AVERAGE, AVERAGE_WITH_PADDING = range(3)


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Team(Structure):
    """The threads that jobs run on, and their scratch memory."""

    _fields_ = (
        ("parallel_for", c_void_p),
        *_fields(c_int64, "threads cache"),
        *_fields(c_void_p, "shared own"),
        *_fields(c_int64, "shared_size own_size shared_needed own_needed"),
        ("log", c_void_p),
        *_fields(c_int64, "log_room step"),
        ("region", c_void_p),
    )


class Step(Structure):
    """The header that precedes each job in a list of steps."""

    _fields_ = _fields(c_int64, "kernel threads")


class Images(Structure):
    """A batch of images with their channels innermost."""

    _fields_ = (
        *_fields(c_void_p, "data gate"),
        *_fields(c_int64, "count height width channels image_stride row_stride pixel_stride"),
    )


class Filters(Structure):
    """A convolution's weights, in any layout whose taps are evenly spaced."""

    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "count filter_stride channel_stride tap_stride mirrored"),
    )


class Window(Structure):
    """The size, stride, dilation and padding of a sliding window, and the size of its output."""

    _fields_ = (
        *_fields(c_int64, "height width stride_y stride_x dilation_y dilation_x"),
        *_fields(c_int64, "padding_y padding_x output_height output_width"),
    )


class Finish(Structure):
    """A kernel's fixed epilogue: scale, shift, residual, clamp and pool, applied before storing."""

    _fields_ = (
        *_fields(c_void_p, "scale shift residual"),
        *_fields(c_float, "low high"),
        ("pool", c_int64),
        ("winners", c_void_p),
    )


class Operand(Structure):
    """A tensor that a formula reads or writes."""

    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "type column_stride"),
        ("sizes", c_int64 * (MOST_ROW_AXES - 1)),
        ("steps", c_int64 * MOST_ROW_AXES),
    )


class Instruction(Structure):
    """One operation of a formula, with its registers and constants."""

    _fields_ = (*_fields(c_int32, "operation to first second third"), *_fields(c_float, "x y"))


class Formula(Structure):
    """A short program of elementwise operations and reductions along rows."""

    _fields_ = (
        ("length", c_int64),
        ("instructions", Instruction * MOST_INSTRUCTIONS),
        ("operands", Operand * MOST_OPERANDS),
    )


class Rowwise(Structure):
    """A job that only applies a ``Formula`` of elementwise operations and reductions to rows."""

    _fields_ = (*_fields(c_int64, "rows columns"), ("formula", Formula))


class Winograd(Structure):
    """A 3x3 convolution by Winograd's algorithm."""

    _fields_ = (
        ("input", Images),
        ("filters", Filters),
        ("window", Window),
        ("finish", Finish),
        ("output", c_void_p),
        *_fields(c_int64, "tile blocks panel depth packing"),
        ("packed", c_void_p),
    )


class FilterGradient(Structure):
    """The gradients of a dense convolution's weight and bias."""

    _fields_ = (
        *_fields(Images, "input gradient"),
        ("window", Window),
        *_fields(c_void_p, "weight bias is_uneven"),
        *_fields(c_int64, "planar tile parts block filter_range channel_range"),
    )


class Matrices(Structure):
    """Matrices along two batch axes, in any layout."""

    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "type outer_stride inner_stride row_stride column_stride"),
    )


_EPILOGUE = (("finish", Finish), ("formula", Formula))
_CONVOLVED = (("input", Images), ("filters", Filters), ("window", Window))


class Gemm(Structure):
    """A batch of matrix products."""

    _fields_ = (
        *_fields(Matrices, "left right"),
        ("output", c_void_p),
        *_fields(c_int64, "outer inner rows columns depth"),
        *_EPILOGUE,
    )


class Im2col(Structure):
    """A dense convolution as a matrix product."""

    _fields_ = (*_CONVOLVED, ("output", c_void_p), *_EPILOGUE)


class Pointwise(Structure):
    """A 1x1 convolution inside a grouped job."""

    _fields_ = (("weight", c_void_p), ("filters", c_int64), *_EPILOGUE)


class Grouped(Structure):
    """A grouped or depthwise convolution."""

    _fields_ = (
        *_CONVOLVED,
        *_fields(c_int64, "groups spacing_y spacing_x"),
        ("output", c_void_p),
        *_EPILOGUE,
        *_fields(Pointwise, "expansion projection"),
    )


class DepthwiseGradient(Structure):
    """The gradient of a depthwise convolution's weight."""

    _fields_ = (("input", Images), ("window", Window), *_fields(c_void_p, "gradient weight"))


class Attention(Structure):
    """Scaled dot-product attention."""

    _fields_ = (
        *_fields(Matrices, "query key value output mask"),
        *_fields(c_int64, "samples heads queries keys width value_width group is_causal"),
        *_fields(c_float, "scale when_all_masked"),
    )


class Pooling(Structure):
    """The largest or the average value of each window."""

    _fields_ = (("input", Images), ("window", Window), ("output", c_void_p), ("kind", c_int64))


class Finishing(Structure):
    """A job that applies a fixed epilogue, a ``Finish``, to images that are already computed."""

    _fields_ = (
        *_fields(c_void_p, "input output"),
        *_fields(c_int64, "count height width channels"),
        ("finish", Finish),
    )


class Unpooling(Structure):
    """The gradient of a 2x2 max pool."""

    _fields_ = (
        *_fields(c_void_p, "gradient winners output"),
        *_fields(c_int64, "count height width channels"),
    )


class Interleaving(Structure):
    """A change between channels-first and channels-last."""

    _fields_ = (*_fields(c_void_p, "input output"), *_fields(c_int64, "count channels pixels"))


class BatchNorm(Structure):
    """Batch norm in training."""

    _fields_ = (
        *_fields(c_void_p, "input residual weight bias running_mean running_variance"),
        *_fields(c_void_p, "output statistics"),
        *_fields(c_int64, "pixels channels"),
        *_fields(c_double, "momentum epsilon"),
        *_fields(c_float, "low high"),
    )


class BatchNormGradient(Structure):
    """The gradients of batch norm in training."""

    _fields_ = (
        *_fields(c_void_p, "input gradient statistics output d_input d_residual d_weight d_bias"),
        *_fields(c_int64, "pixels channels"),
        *_fields(c_float, "low high"),
    )


class Checksum(Structure):
    """A hash of a weight's content."""

    _fields_ = (*_fields(c_void_p, "data hashes"), *_fields(c_int64, "count pieces"))


class Bernoulli(Structure):
    """Random ones and zeros, from the state of a Mersenne Twister."""

    _fields_ = (*_fields(c_void_p, "state output"), *_fields(c_int64, "used count limit"))


_IN_ORDER = (
    Winograd, Im2col, FilterGradient, Grouped, DepthwiseGradient, Gemm, Attention, Rowwise, Pooling,
    Finishing, Unpooling, Interleaving, BatchNorm, BatchNormGradient, Checksum, Bernoulli,
)  # fmt: skip
KERNELS: dict[type[Structure], int] = {job: number for number, job in enumerate(_IN_ORDER)}
