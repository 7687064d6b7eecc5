"""One frozen value for all the knobs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from .._errors import InputError, unknown
from .catalogue import KNOBS
from .knob import Kind

T = TypeVar("T")


def _with_every_knob(cls: type[T]) -> type[T]:
    """Give a class one field for each knob, in the catalogue's order.

    A field that the class writes out keeps its type, for type checkers.
    """
    cls.__annotations__ = {name: cls.__annotations__.get(name, "Any") for name in KNOBS}
    for name in KNOBS:
        setattr(cls, name, None)
    return cls


@dataclass(frozen=True, kw_only=True, repr=False)
@_with_every_knob
class Settings:
    """An immutable set of values for some of the knobs. A knob that is None is left as it is.

    Every argument is a keyword, and a bad value raises a ``ValueError``. Making a ``Settings``
    applies nothing: pass it to ``use``, for example.

    Args:
        intra_op: The threads inside one torch operation, its MKL included.
        blas: The threads of each BLAS that torch does not use.
        openmp: The threads of each OpenMP runtime that torch does not use.
        numba: The threads of numba's parallel loops.
        onnxruntime: The threads of each ONNX Runtime session.
        openvino: The threads of each model that OpenVINO compiles.
        opencv: The threads of OpenCV.
        numexpr: The threads of numexpr.
        arrow: The threads of pyarrow's compute pool.
        polars: The threads of polars.
        duckdb: The threads of each DuckDB database.
        rayon: The threads of Hugging Face's tokenizers.
        joblib: The workers of joblib, where ``n_jobs`` is -1.
        dask: The workers of Dask's local schedulers.
        scipy: The workers of SciPy, where ``workers`` is -1.
        registered: The threads of each library that is registered with threadpoolctl.
        affinity: The CPUs to pin the process to: ``"compact"``, ``"spread"`` or CPU ids.
        inter_op: The threads that run a graph's branches side by side.
        dataloader: The worker processes of each DataLoader that has any.
        wait: What idle pool threads do: ``"spin"`` or ``"sleep"``.
        heap: What malloc does with large freed blocks: ``"keep"`` or ``"return"``.
        huge_pages: Whether torch asks for transparent huge pages under large tensors.
        allocator: A malloc to preload: ``"jemalloc"`` or ``"tcmalloc"``.
        memory_format: The layout of images: ``"contiguous"`` or ``"channels_last"``.
        conv: The convolution algorithm: ``"im2col"``, ``"direct"`` or ``"winograd"``.
        linear: The kernel for dense layers: ``"blas"``, ``"onednn"`` or ``"native"``.
        fuse: Whether to fuse norms, skips, activations and attention, and use fused optimizers.
        compile: Whether to run models through ``torch.compile``.
        precision: Fewer bits in dense layers and convolutions, which changes the numbers:
            ``"bf16"`` or ``"int8"``.
        workers: The threads that split a batch among them.
        micro_batch: The samples that are processed at a time.
        execution: How ONNX Runtime runs a graph's branches: ``"sequential"`` or ``"parallel"``.
        instances: The pinned copies that share the CPUs and run at once. It excludes ``ranks``.
        ranks: The processes of a data-parallel training, on each node.
        nodes: The Slurm nodes that those processes run on.

    Returns:
        A hashable value with one attribute for each knob.

    Example:
        >>> import threadbench as tb
        >>> settings = tb.Settings(intra_op=2, wait="sleep")
        >>> settings
        Settings(intra_op=2, wait='sleep')
        >>> settings.blas is None
        True
    """

    intra_op: int | None = None
    blas: int | None = None
    openmp: int | None = None
    numba: int | None = None
    onnxruntime: int | None = None
    openvino: int | None = None
    opencv: int | None = None
    numexpr: int | None = None
    arrow: int | None = None
    polars: int | None = None
    duckdb: int | None = None
    rayon: int | None = None
    joblib: int | None = None
    dask: int | None = None
    scipy: int | None = None
    registered: int | None = None
    affinity: str | Iterable[int] | None = None
    inter_op: int | None = None
    dataloader: int | None = None
    wait: str | None = None
    heap: str | None = None
    huge_pages: bool | None = None
    allocator: str | None = None
    memory_format: str | None = None
    conv: str | None = None
    linear: str | None = None
    fuse: bool | None = None
    compile: bool | None = None
    precision: str | None = None
    workers: int | None = None
    micro_batch: int | None = None
    execution: str | None = None
    instances: int | None = None
    ranks: int | None = None
    nodes: int | None = None

    def __post_init__(self) -> None:
        for name, value in values(self).items():
            object.__setattr__(self, name, KNOBS[name].parse(value))
        if self.instances and self.ranks:
            raise InputError("instances are independent and ranks are not: give one of the two")

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in values(self).items())})"


def values(settings: Settings, *kinds: Kind) -> dict[str, Any]:
    """Return the knobs that are set, by name. If ``kinds`` are given, return only those kinds."""
    return {
        name: value
        for name, value in vars(settings).items()
        if value is not None and (not kinds or KNOBS[name].kind in kinds)
    }


def copies(settings: Settings) -> int:
    """Return how many processes work at once under these settings."""
    return math.prod(values(settings, "scaling").values())


def stored(settings: Settings) -> dict[str, Any]:
    """Return the knobs that are set as a file stores them, with lists in place of tuples."""
    return {k: list(v) if isinstance(v, tuple) else v for k, v in values(settings).items()}


def from_mapping(mapping: Mapping[str, Any]) -> Settings:
    for name in mapping:
        if name not in KNOBS:
            raise unknown("knob", name, KNOBS)
    return Settings(**mapping)
