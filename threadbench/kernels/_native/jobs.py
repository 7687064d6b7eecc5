"""The structures of c/kernels.h, field for field. That file says what each field means."""

from __future__ import annotations

from ctypes import Structure, c_float, c_int64, c_void_p
from typing import Any


def _fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Team(Structure):
    """The threads that a job runs on, and their scratch memory."""

    _fields_ = (
        ("parallel_for", c_void_p),
        ("threads", c_int64),
        ("scratch", c_void_p),
        ("scratch_size", c_int64),
    )


class Images(Structure):
    """A batch of images with their channels innermost."""

    _fields_ = (
        *_fields(c_void_p, "data gate"),
        *_fields(c_int64, "count height width channels image_step row_step pixel_step"),
    )


class Filters(Structure):
    """A convolution's weights, in any layout whose taps are evenly spaced."""

    _fields_ = (
        ("data", c_void_p),
        *_fields(c_int64, "count filter_step channel_step tap_step mirrored"),
    )


class Window(Structure):
    """How a kernel moves over its input."""

    _fields_ = (
        *_fields(c_int64, "height width stride_y stride_x dilation_y dilation_x"),
        *_fields(c_int64, "padding_y padding_x output_height output_width"),
    )


class Finish(Structure):
    """What is done to each sum before it is stored."""

    _fields_ = (
        *_fields(c_void_p, "scale shift residual"),
        *_fields(c_float, "low high"),
        ("pool", c_int64),
        ("winners", c_void_p),
    )


class Convolution(Structure):
    """A job for ``winograd`` or ``im2col``."""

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
    """A job for ``filter_gradient``."""

    _fields_ = (
        *_fields(Images, "input gradient"),
        ("window", Window),
        *_fields(c_void_p, "weight bias is_uneven"),
        *_fields(c_int64, "planar tile parts block filter_range channel_range"),
    )


class Matrices(Structure):
    """A batch of matrices in any layout."""

    _fields_ = (("data", c_void_p), *_fields(c_int64, "matrix_step row_step column_step"))


class Products(Structure):
    """A job for ``products``."""

    _fields_ = (
        *_fields(Matrices, "left right"),
        ("output", c_void_p),
        *_fields(c_int64, "count rows columns depth"),
        *_fields(c_float, "alpha beta"),
        ("blocks", c_int64),
    )


class Finishing(Structure):
    """A job for ``finishing``."""

    _fields_ = (
        *_fields(c_void_p, "input output"),
        *_fields(c_int64, "count height width channels"),
        ("finish", Finish),
    )


class Unpooling(Structure):
    """A job for ``unpooling``."""

    _fields_ = (
        *_fields(c_void_p, "gradient winners output"),
        *_fields(c_int64, "count height width channels"),
    )


class Interleaving(Structure):
    """A job for ``interleaving``."""

    _fields_ = (*_fields(c_void_p, "input output"), *_fields(c_int64, "count channels pixels"))


class OneRow(Structure):
    """A job for ``one_row``."""

    _fields_ = (
        *_fields(c_void_p, "input weight bias output"),
        *_fields(c_int64, "inputs outputs is_transposed block"),
    )


class ChannelSums(Structure):
    """A job for ``channel_sums``."""

    _fields_ = (
        *_fields(c_void_p, "input centre gradient gate sums"),
        *_fields(c_int64, "pixels channels"),
    )


class ChannelScaling(Structure):
    """A job for ``channel_scaling``."""

    _fields_ = (
        *_fields(c_void_p, "input centre gradient gate scale shift gradient_scale output"),
        *_fields(c_int64, "pixels channels"),
        ("low", c_float),
    )


class Checksum(Structure):
    """A job for ``checksum``."""

    _fields_ = (*_fields(c_void_p, "data hashes"), *_fields(c_int64, "count pieces"))
