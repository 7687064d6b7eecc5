"""Operators that change an image's size: ``pooling`` and ``upsample``."""

from __future__ import annotations

from functools import partial

from threadbench._builtin.operators.parts import FLOATS, inputs, passes, sizes
from threadbench._settings.values import count
from threadbench._workloads.api import Phase, workload
from threadbench._workloads.signature import with_choices

_POOLS = {"max": "max", "mean": "avg", "l2": "lp"}


@workload
@with_choices(kind=_POOLS, dtype=FLOATS)
def pooling(
    batch: int = 8,
    channels: int = 64,
    size: str = "56x56",
    kind: str = "max",
    window: int = 2,
    stride: int = 2,
    dtype: str = "float32",
    device: str = "cpu",
) -> dict[str, Phase]:
    """Max, mean or l2 pooling in 1 to 3 dimensions"""
    from torch.nn import functional

    spatial = sizes("size", size)
    pool = getattr(functional, f"{_POOLS[kind]}_pool{len(spatial)}d")
    options = {
        "kernel_size": count("window", window, min(spatial)),
        "stride": count("stride", stride),
    }
    options |= {"norm_type": 2} if kind == "l2" else {}
    return passes(
        partial(pool, **options), inputs((batch, channels, *spatial), dtype=dtype, device=device)
    )


@workload
@with_choices(mode=("nearest", "linear"), dtype=FLOATS)
def upsample(
    batch: int = 8,
    channels: int = 64,
    size: str = "56x56",
    mode: str = "nearest",
    scale: int = 2,
    dtype: str = "float32",
    device: str = "cpu",
) -> dict[str, Phase]:
    """Nearest or linear upsampling in 1 to 3 dimensions"""
    from torch.nn import functional

    spatial = sizes("size", size)
    if mode == "linear":
        mode = ("linear", "bilinear", "trilinear")[len(spatial) - 1]
    call = partial(functional.interpolate, scale_factor=count("scale", scale, 64), mode=mode)
    return passes(call, inputs((batch, channels, *spatial), dtype=dtype, device=device))
