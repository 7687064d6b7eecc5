"""The kernels against torch and NumPy, in turns in one process, with a fresh output on each call.

python experiments/kernels.py [conv] [gemm] [scratch] [error]
For the figures with freed memory kept, run it under a profile with heap=keep.
"""

import os
import sys
import tracemalloc
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean, median
from time import sleep

import numpy as np
import torch
from turns import in_turns, ratio, timed

import threadbench as tb
from threadbench.kernels import _shape, batched_gemm, conv, conv_backward_data, conv_backward_filter
from threadbench.kernels._native import convolution, operands, plans

ROUNDS = int(os.environ.get("ROUNDS", "16"))
THREADS = tb.info()["machine"]["cpu_budget"]
NETWORK_SET = [
    (8, 64, 56, 64),
    (8, 256, 28, 256),
    (16, 3, 112, 32),
]  # batch, channels, side, filters
PRODUCTS = [(128, 80, 40, 100), (32, 512, 512, 128), (4, 1024, 1024, 1024)]  # batch, m, n, k


def measure(calls: dict[str, Callable[[], object]]) -> dict[str, list[float]]:
    def side(name: str) -> float:
        first = timed(calls[name])
        seconds = timed(calls[name], max(3, min(50, int(0.05 / first))))
        sleep(0.15 if "BLAS" in name or "numpy" in name else 0.01)  # their threads spin on
        return seconds

    for call in calls.values():
        call()
    sleep(0.2)
    found = in_turns({name: partial(side, name) for name in calls}, ROUNDS)
    print(
        "    "
        + ", ".join(f"{name} {median(seconds) * 1e3:.1f} ms" for name, seconds in found.items())
    )
    return found


def report(results: list[dict[str, list[float]]], slower: str, faster: str) -> None:
    each = [ratio(found[slower], found[faster]) for found in results]
    print(
        f"  {faster} against {slower}: {geometric_mean(each):.2f}×"
        f" ({', '.join(f'{r:.2f}' for r in each)})"
    )


def convolution_sides(
    step: str, batch: int, channels: int, side: int, filters: int
) -> dict[str, Callable[[], object]]:
    x, weight = torch.randn(batch, channels, side, side), torch.randn(filters, channels, 3, 3)
    gradient, aten = torch.randn(batch, filters, side, side), torch.ops.aten
    stock, ours, operands = {
        "forward": (torch.nn.functional.conv2d, conv, (x, weight)),
        "data": (torch.nn.grad.conv2d_input, conv_backward_data, (x.shape, weight, gradient)),
        "filter": (torch.nn.grad.conv2d_weight, conv_backward_filter, (x, weight.shape, gradient)),
    }[step]
    kernel = partial(ours, *operands, padding=1)
    mask = (step == "data", step == "filter", False)
    slow = partial(aten._slow_conv2d_backward, gradient, x, weight, (3, 3), (1, 1), (1, 1), mask)
    return {
        "stock": partial(stock, *operands, padding=1),
        "torch's im2col": partial(aten.thnn_conv2d, x, weight, (3, 3), None, (1, 1), (1, 1))
        if step == "forward"
        else slow,
        "default BLAS": partial(kernel, algorithm="im2col", workers=THREADS, blas=THREADS),
        "scoped im2col": partial(kernel, algorithm="im2col"),
        "auto": kernel,
        "auto, contiguous": lambda: kernel().contiguous(),
    }


def convolutions() -> None:
    for step in ("forward", "data", "filter"):
        print(step)
        results = [measure(convolution_sides(step, *shape)) for shape in NETWORK_SET]
        for pair in (
            ("default BLAS", "scoped im2col"),
            ("torch's im2col", "scoped im2col"),
            ("stock", "auto"),
            ("stock", "auto, contiguous"),
        ):
            report(results, *pair)


def products() -> None:
    print("batched_gemm")
    results = []
    for batch, m, n, k in PRODUCTS:
        a, b = torch.randn(batch, m, k), torch.randn(batch, k, n)
        arrays = a.numpy(), b.numpy()
        results.append(
            measure(
                {
                    "numpy": partial(np.matmul, *arrays),
                    "torch": partial(torch.bmm, a, b),
                    "ours (BLAS)": partial(batched_gemm, *arrays),
                }
            )
        )
    for name in ("numpy", "torch"):
        report(results, name, "ours (BLAS)")


def scratch() -> None:
    x, weight = np.ones((1, 1, 256, 256, 256), np.float32), np.ones((1, 1, 3, 3, 3), np.float32)
    passes = {
        "forward": partial(conv, x, weight),
        "data": partial(conv_backward_data, x.shape, weight, x),
        "filter": partial(conv_backward_filter, x, weight.shape, x),
    }
    tracemalloc.start()  # NumPy reports its allocations to it
    for name, call in passes.items():
        tracemalloc.reset_peak()
        size = call(padding=1, algorithm="im2col", workers=THREADS).nbytes
        print(
            f"256³ {name}: {(tracemalloc.get_traced_memory()[1] - size) / THREADS / 1e6:.1f} MB"
            " of scratch a worker"
        )
    tracemalloc.stop()


def errors() -> None:
    """The largest error over the largest value, against float64, on normal random numbers."""
    for channels in (64, 512):
        x, weight = torch.randn(2, channels, 28, 28), torch.randn(channels, channels, 3, 3)
        gradient = torch.randn(x.shape)
        shape = _shape.checked(tuple(x.shape), tuple(weight.shape), 1, 1, 1, 1)

        def stock(dtype: torch.dtype, leaves=(x, weight), gradient=gradient) -> list[torch.Tensor]:
            leaves = [each.to(dtype).detach().requires_grad_() for each in leaves]
            output = torch.conv2d(*leaves, padding=1)
            return [output.detach(), *torch.autograd.grad(output, leaves, gradient.to(dtype))]

        found = {"torch": stock(torch.float32)}
        for tile in (plans.PATCHES, *plans.TILES):
            kernel = convolution.Kernel("winograd" if tile else "im2col", (tile,))
            output, d_x = operands.empty_images(x.shape), operands.empty_images(x.shape)
            kernel.forward(shape, x, weight, None, output)
            kernel.data_gradient(shape, gradient, weight, None, d_x)
            d_weight = kernel.filter_gradient(shape, gradient, x, None, False)[0]
            found[f"F({tile}×{tile}, 3×3)" if tile else "im2col"] = [output, d_x, d_weight]
        exact = stock(torch.float64)
        for name, passes in found.items():
            each = [(a - b).abs().max() / b.abs().max() for a, b in zip(passes, exact, strict=True)]
            print(f"{channels} channels, {name}: {', '.join(f'{error:.0e}' for error in each)}")


PARTS = {"scratch": scratch, "error": errors, "conv": convolutions, "gemm": products}
for part, function in PARTS.items():
    if part in sys.argv[1:] or not sys.argv[1:]:
        function()
