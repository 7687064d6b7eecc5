"""Operators made of matrix products: ``gemm``, ``batched_gemm`` and ``attention``."""

from __future__ import annotations

from typing import Any

from threadbench._builtin.operators.parts import FLOATS, WIDE_FLOATS, KernelPhase, inputs, passes
from threadbench._errors import InputError
from threadbench._workloads.api import Phase, workload
from threadbench._workloads.signature import with_choices

_LIBRARIES = ("torch", "numpy", "threadbench")


def _gemm(
    lead: tuple[int, ...],
    m: int,
    n: int,
    k: int,
    alpha: float,
    beta: float,
    dtype: str,
    library: str,
    workers: int | None,
    device: str,
) -> dict[str, Phase]:
    import torch

    from threadbench.kernels import _threads, batched_gemm

    a, b, c = inputs((*lead, m, k), (*lead, k, n), (*lead, m, n), dtype=dtype, device=device)
    if not -1 <= beta <= 1:
        raise InputError(f"beta {beta} is not allowed: outside -1 to 1 repeated calls overflow")
    # The GPU's baseline is torch in any case, and only NumPy's BLAS is split among workers.
    library = "torch" if device != "cpu" else "numpy" if workers else library
    out = c.clone()
    d_a = torch.empty_like(a)
    d_b = torch.empty_like(b)

    def product(left: Any, right: Any, target: Any, kept: float) -> None:
        if library == "torch":
            (target.baddbmm_ if lead else target.addmm_)(left, right, alpha=alpha, beta=kept)
            return
        threads: dict[str, Any] = {}
        if library == "numpy":
            threads = {
                "algorithm": "numpy",
                "workers": workers or 1,
                "blas": _threads.enclosing("blas"),
            }
        batched_gemm(left, right, alpha=alpha, beta=kept, out=target, **threads)

    def backward() -> None:
        product(c, b.mT, d_a, 0)
        product(a.mT, c, d_b, 0)

    flops = 2 * c.numel() * k
    observed: dict[str, Any] = {
        "knobs": ("workers",) if workers else (),
        "is_ours": library == "threadbench",
    }
    return {
        "forward": KernelPhase(lambda: product(a, b, out, beta), flops=flops, **observed),
        "backward": KernelPhase(backward, flops=2 * flops, **observed),
    }


@workload
@with_choices(dtype=WIDE_FLOATS, library=_LIBRARIES)
def gemm(
    m: int = 1024,
    n: int = 1024,
    k: int = 1024,
    alpha: float = 0.5,
    beta: float = 0.0,
    dtype: str = "float32",
    library: str = "torch",
    device: str = "cpu",
) -> dict[str, Phase]:
    """One matrix product, on torch, numpy or threadbench"""
    return _gemm((), m, n, k, alpha, beta, dtype, library, None, device)


@workload
@with_choices(dtype=WIDE_FLOATS, library=_LIBRARIES)
def batched_gemm(
    batch: int = 32,
    m: int = 512,
    n: int = 512,
    k: int = 128,
    alpha: float = 0.5,
    beta: float = 1.0,
    dtype: str = "float32",
    library: str = "torch",
    workers: int | None = None,
    device: str = "cpu",
) -> dict[str, Phase]:
    """A batch of matrix products"""
    return _gemm((batch,), m, n, k, alpha, beta, dtype, library, workers, device)


@workload
@with_choices(part=("whole", "scores"), dtype=FLOATS)
def attention(
    batch: int = 8,
    heads: int = 12,
    queries: int = 128,
    keys: int = 128,
    width: int = 64,
    part: str = "whole",
    bias: bool = False,
    dtype: str = "float32",
    device: str = "cpu",
) -> dict[str, Phase]:
    """Dot-product attention, whole or its scores alone"""
    import torch

    shapes = [(batch, heads, length, width) for length in (queries, keys, keys)]
    query, key, value, offsets = inputs(*shapes, (heads, queries, keys), dtype=dtype, device=device)
    mask = offsets if bias else None
    flops = 2 * batch * heads * queries * keys * width

    def scores(query: Any, key: Any) -> Any:
        logits = query @ key.mT * width**-0.5
        return (logits if mask is None else logits + mask).softmax(-1)

    def whole(query: Any, key: Any, value: Any) -> Any:
        return torch.nn.functional.scaled_dot_product_attention(query, key, value, mask)

    if part == "scores":
        return passes(scores, [query, key], flops)
    return passes(whole, [query, key, value], 2 * flops)
