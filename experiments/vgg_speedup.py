"""The sweep of VGG19 over batch 1..256, and its rate against the machine's best large sgemm.

It takes 13 minutes on 2 cores, and saves vgg19.json and vgg19.png in the working directory.
"""

import subprocess
import sys
from statistics import geometric_mean
from time import perf_counter

import threadbench as tb

SIDE = 4096


@tb.workload
def sgemm() -> dict[str, tb.Phase]:
    import torch

    a, out = torch.randn(SIDE, SIDE), torch.empty(SIDE, SIDE)
    return {
        "torch": tb.Phase(lambda: torch.mm(a, a, out=out), flops=2 * SIDE**3),
        "numpy": tb.Phase(lambda: a.numpy() @ a.numpy(), flops=2 * SIDE**3),
    }


def gflops(row: dict) -> float:
    return row["metrics"]["gflops"]["value"]


started = perf_counter()
argv = ["threadbench", "sweep", "vgg19", "--batch", "1..256", "--out", "vgg19.json"]
subprocess.run([sys.executable, "-m", *argv], check=True)
took = perf_counter() - started

result = tb.load("vgg19.json")
# A backward row is a part of its step's call.
calls = sum(row["seconds"] or 0 for row in result.rows if row["phase"] != "backward")
print(f"the sweep took {took:.0f} s, {took / calls:.2f}× one call of each row")
lacking = sum(row["speedup"]["low"] is None for row in result.rows if row["speedup"])
print(f"{lacking} speedups lack an interval", flush=True)
tuned = [row for row in result.rows if row["label"] == "tuned" and row["params"]["batch"] <= 32]
for phase in ("forward", "backward", "step"):
    mean = geometric_mean(row["speedup"]["ratio"] for row in tuned if row["phase"] == phase)
    print(f"{phase}: {mean:.2f}× over batch 1..32")

products = tb.sweep(sgemm, tune=False, progress=False).rows
print("sgemm:", ", ".join(f"{row['phase']} {gflops(row):.0f} GFLOP/s" for row in products))
winner = next(row for row in tuned if (row["phase"], row["params"]["batch"]) == ("forward", 16))
# Winograd does fewer multiplications than are counted, so the direct algorithm is shown beside it.
settings = winner["settings"] | {
    "conv": list(dict.fromkeys([winner["settings"].get("conv"), "direct"]))
}
for row in tb.sweep(
    "vgg19", batch=16, phase="forward", device="cpu", progress=False, **settings
).rows:
    share = gflops(row) / max(map(gflops, products))
    print(
        f"forward at batch 16, {row['label']}: {gflops(row):.0f} GFLOP/s, {share:.0%} of the best"
    )
