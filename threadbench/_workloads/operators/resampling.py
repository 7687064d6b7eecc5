"""Operators that change an image's size: ``pooling`` and ``upsample``."""

from __future__ import annotations

from functools import partial

from threadbench._settings.knobs import count
from threadbench._workloads.api import Phase, workload
from threadbench._workloads.operators.parts import choice, inputs, passes, sizes


@workload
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

    spatial, names = sizes("size", size), {"max": "max", "mean": "avg", "l2": "lp"}
    pool = getattr(functional, f"{names[choice('kind', kind, names)]}_pool{len(spatial)}d")
    options = {
        "kernel_size": count("window", window, min(spatial)),
        "stride": count("stride", stride),
    }
    options |= {"norm_type": 2} if kind == "l2" else {}
    return passes(
        partial(pool, **options), inputs((batch, channels, *spatial), dtype=dtype, device=device)
    )


@workload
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
    if choice("mode", mode, ("nearest", "linear")) == "linear":
        mode = ("linear", "bilinear", "trilinear")[len(spatial) - 1]
    call = partial(functional.interpolate, scale_factor=count("scale", scale, 64), mode=mode)
    return passes(call, inputs((batch, channels, *spatial), dtype=dtype, device=device))
