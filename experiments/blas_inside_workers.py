"""When a convolution is spread over workers, should BLAS inside them be held to one thread?

python experiments/blas_inside_workers.py [PICTURE.png]
"""

import sys

import threadbench as tb

CASES = {  # batch, channels, side, filters
    "8x64x56x56": (8, 64, 56, 64),
    "8x256x28x28": (8, 256, 28, 256),
    "16x3x112x112": (16, 3, 112, 32),
    "1x1x512x512": (1, 1, 512, 1),
}


@tb.workload
def im2col(input: str, workers: int = 1) -> dict[str, tb.Phase]:
    import numpy as np

    from threadbench.kernels import conv

    batch, channels, side, filters = CASES[input]
    rng = np.random.default_rng(0)
    x = rng.standard_normal((batch, channels, side, side), dtype=np.float32)
    weight = rng.standard_normal((filters, channels, 3, 3), dtype=np.float32)
    counts = []

    def read_blas() -> None:
        counts[:] = [each["value"] for each in tb.current() if each["knob"] == "blas"]

    return {
        "forward": tb.Phase(
            lambda: conv(x, weight, padding=1, workers=workers, blas=counts[0]), read_blas
        )
    }


threads = f"1..{tb.info()['machine']['cpu_budget']}"
result = tb.sweep(im2col, params={"input": list(CASES)}, workers=threads, blas=threads)
print(result)
result.plot(sys.argv[1] if sys.argv[1:] else "blas-inside-workers.png")
