"""The built-in suite ``threads``, whose counts and sizes are fitted to the CPU budget."""

from __future__ import annotations

from typing import Any

NAME = "threads"
BUDGET = "9m"
CUDA_SUFFIX = " on cuda"  # a benchmark with this after another's name is that one's GPU baseline
_MOST_COUNTS = 5
_MOST_BLAS_THREADS = 64  # of the OpenBLAS in NumPy's wheels
_MOST_MODEL_WORKERS = 8  # in training each holds its own gradients
_LARGEST_MODEL_BATCH = 64


def _counts(most: int, least: int = 1) -> list[int]:
    """Return a few counts from ``least`` to ``most``, evenly spaced on a log scale."""
    halvings = (most // least).bit_length() - 1
    stride = max(1, -(-halvings // (_MOST_COUNTS - 1)))
    return sorted({least, *(most >> shift for shift in range(0, halvings, stride))})


def _splits(inner: str, cpus: int, most_workers: int, most_inner: int) -> list[dict[str, int]]:
    """Return the splits of the CPUs to measure, as workers and threads for each worker.

    After a baseline with few threads, each number of workers gets its share of the CPUs. Last come
    the most workers with no limit on their threads.
    """
    shared = [(count, min(cpus // count, most_inner)) for count in _counts(most_workers)]
    fewest = (1, max(1, cpus // 16) if inner == "intra_op" else 1)
    pairs = dict.fromkeys([fewest, *shared, (most_workers, min(cpus, most_inner))])
    return [{"workers": workers, inner: threads} for workers, threads in pairs]


def as_data(cpus: int) -> dict[str, Any]:
    """Return the suite for a CPU budget, as the data of a suite file."""
    batch = max(8, cpus)
    conv: dict[str, Any] = {"target": "conv", "params": {"batch": batch}}
    products = {"target": "batched_gemm", "params": {"batch": 2 * batch, "m": 256, "n": 256}}
    sizes = {"batch": max(4, min(cpus, _LARGEST_MODEL_BATCH)), "image": 64}
    vgg = {"target": "vgg11", "params": sizes, "phase": ["forward", "backward"]}
    on_numpy = _splits("blas", cpus, cpus, _MOST_BLAS_THREADS)
    model_splits = _splits("intra_op", cpus, min(cpus, _MOST_MODEL_WORKERS), cpus)
    ladder = {"intra_op": _counts(cpus)}
    benchmarks: dict[str, dict[str, Any]] = {
        "conv im2col": conv | {"settings": {"conv": "im2col"}, "combinations": on_numpy},
        "conv direct": conv | {"settings": {"conv": "direct", **ladder}},
        "batched gemm, numpy": products | {"phase": "forward", "combinations": on_numpy},
        "batched gemm, torch": products | {"phase": "forward", "settings": ladder},
        "vgg11": vgg | {"combinations": model_splits},
        "vgg11, inter-op": vgg | {"settings": {"inter_op": sorted({1, cpus})}},
    }
    baselines = {"conv direct": conv, "batched gemm, torch": products, "vgg11": vgg}
    on_gpu = {"device": "cuda", "optional": True}
    benchmarks |= {name + CUDA_SUFFIX: own | on_gpu for name, own in baselines.items()}
    listed = [{"name": name, **own} for name, own in benchmarks.items()]
    return {"format": 1, "repeats": 5, "benchmarks": listed}
