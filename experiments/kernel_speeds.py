"""The kernels against torch and NumPy, in turns in one process, with a fresh output on each call.

python experiments/kernel_speeds.py [conv] [gemm] [dense] [scratch] [error]
For the figures with freed memory kept, run it under a profile with heap=keep.
"""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import geometric_mean, median
from time import sleep

import numpy as np
import torch
from turns import in_turns, ratio, timed

import threadbench as tb
from threadbench.kernels import _shape, batched_gemm, conv, conv_backward_data, conv_backward_filter
from threadbench.kernels._native import convolution, gemm, library, operands, plans

ROUNDS = int(os.environ.get("ROUNDS", "16"))
THREADS = tb.info()["machine"]["cpu_budget"]
NETWORK_SET = [
    (8, 64, 56, 64),
    (8, 256, 28, 256),
    (16, 3, 112, 32),
]  # batch, channels, side, filters
PRODUCTS = [
    (128, 80, 40, 100), (32, 512, 512, 128), (4, 1024, 1024, 1024), (4096, 16, 16, 16),
    (96, 128, 128, 64), (256, 1, 256, 256),
]  # batch, m, n, k  # fmt: skip
DENSE_LAYERS = [(1152, 768, 3072), (1152, 3072, 768), (1536, 384, 1536), (384, 768, 3072)]
# Twelve chains of multiply-adds in registers, on the widest vectors that the kernels use.
PEAK = """
typedef float Vector __attribute__((vector_size(4 * LANES)));
#define EACH(f) f(0) f(1) f(2) f(3) f(4) f(5) f(6) f(7) f(8) f(9) f(10) f(11)
#define DECLARE(n) Vector sum##n = x + (float)n;
#define STEP(n) sum##n += x * y; __asm__ volatile("" : REGISTER(sum##n), REGISTER(x));
void multiply_and_add(long steps) {
    Vector x = {0}, y = {1};
    __asm__ volatile("" : REGISTER(x), REGISTER(y));
    EACH(DECLARE)
    while (steps--) { EACH(STEP) }
}
"""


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
    for found in results:
        found["the better"] = min(found["numpy"], found["torch"], key=median)
    for name in ("numpy", "torch", "the better"):
        report(results, name, "ours (BLAS)")


def peak_rate(folder: str) -> Callable[[], float]:
    """A function that measures the operations in a second of all threads together."""
    lanes, steps = library.loaded().variant.lanes, 4_000_000
    register = '"+w"' if platform.machine() == "aarch64" else '"+v"'
    flags = [
        "-O2",
        "-march=native",
        "-ffp-contract=fast",
        f"-DLANES={lanes}",
        f"-DREGISTER={register}",
    ]
    command = ["cc", *flags, "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/peak.so"]
    subprocess.run(command, input=PEAK, text=True, check=True)
    function, pool = ctypes.CDLL(f"{folder}/peak.so").multiply_and_add, ThreadPoolExecutor(THREADS)

    def own_rate(_: int) -> float:
        return 2 * 12 * lanes * steps / timed(partial(function, ctypes.c_long(steps)), 3)

    return lambda: sum(pool.map(own_rate, range(THREADS)))


def dense_layers() -> None:
    print("dense layers (rows, inputs, outputs), as shares of the multiply-add peak")
    with tempfile.TemporaryDirectory() as folder:
        peak = peak_rate(folder)
    for rows, inputs, outputs in DENSE_LAYERS:
        x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs).t()
        out, operations = torch.empty(rows, outputs), 2 * rows * inputs * outputs
        sides = {
            "peak": lambda operations=operations: sleep(0.02) or operations / peak(),
            "torch": partial(timed, partial(torch.mm, x, weight, out=out), 3),
            "ours": partial(timed, partial(gemm.multiply, x, weight, None, out), 3),
        }
        found = in_turns(sides, 2 * ROUNDS)
        shares = ", ".join(
            f"{name} {ratio(found['peak'], found[name]):.0%}" for name in ("torch", "ours")
        )
        print(
            f"  {rows, inputs, outputs}: {shares}"
            f" of {operations / median(found['peak']) / 1e9:.0f} GFLOP/s"
        )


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


PARTS = {
    "scratch": scratch,
    "error": errors,
    "conv": convolutions,
    "gemm": products,
    "dense": dense_layers,
}
for part, function in PARTS.items():
    if part in sys.argv[1:] or not sys.argv[1:]:
        function()
