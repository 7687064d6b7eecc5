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
    """Give a field to each knob, in their order. Those written out have a type for checkers too."""
    cls.__annotations__ = {name: cls.__annotations__.get(name, "Any") for name in KNOBS}
    for name in KNOBS:
        setattr(cls, name, None)
    return cls


@dataclass(frozen=True, kw_only=True, repr=False)
@_with_every_knob
class Settings:
    """A value for some of the knobs. A knob that is None is left as it is."""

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
    """The knobs that are set, or those among them of the given kinds."""
    return {
        name: value
        for name, value in vars(settings).items()
        if value is not None and (not kinds or KNOBS[name].kind in kinds)
    }


def copies(settings: Settings) -> int:
    """How many processes work at once."""
    return math.prod(values(settings, "scaling").values())


def stored(settings: Settings) -> dict[str, Any]:
    """Settings as they read back from a file."""
    return {k: list(v) if isinstance(v, tuple) else v for k, v in values(settings).items()}


def from_mapping(mapping: Mapping[str, Any]) -> Settings:
    for name in mapping:
        if name not in KNOBS:
            raise unknown("knob", name, KNOBS)
    return Settings(**mapping)
