"""Stock against tuned for every model, and the backends side by side, as Markdown tables.

python experiments/models.py tuned [MODEL...]
python experiments/models.py backends [MODEL...]
"""

import os
import statistics
import sys
from typing import Any

import threadbench as tb

IMAGES = {
    "alexnet": 8,
    "vgg11": 2,
    "vgg13": 2,
    "vgg16": 2,
    "vgg19": 2,
    "resnet50": 4,
    "resnext50": 4,
    "mobilenet_v2": 8,
    "inception_v3": 2,
    "small_cnn": 64,
}
BATCHES = IMAGES | {"bert": 1, "gpt2": 1, "wide_deep": 1024, "mlp": 5, "branches": 32}
BUDGET = os.environ.get("BUDGET", "100s")  # for each sweep
BACKENDS = ["torch", "torch-compile", "onnxruntime", "jax", "tensorflow"]


def time(row: dict[str, Any]) -> str:
    rounded = float(f"{(row['seconds'] or 0) * 1e3:.3g}")
    return f"{rounded:g} ms" if rounded else row["status"]


def gain(row: dict[str, Any]) -> str:
    found = row["speedup"]
    if not found or not found["low"]:
        return f"{found['ratio']:.1f}×" if found else ""
    return f"{found['ratio']:.2f}× [{found['low']:.2f}, {found['high']:.2f}]"


def advised(row: dict[str, Any]) -> str:
    """A report offers a search's winner only if it gained 5% when measured again."""
    if row["speedup"] and row["speedup"]["ratio"] > 1.05:
        return gain(row)
    return f"stock ({row['speedup']['ratio']:.2f}×)" if row["speedup"] else "stock"


def tuned(models: list[str]) -> None:
    """In the means, a winner counts as measured even if it lost, and no winner counts as 1."""
    ratios: dict[str, list[float]] = {"forward": [], "step": []}
    print("| Model | Batch | Forward | Tuned | Step | Tuned |\n" + "| --- " * 6 + "|")
    for name in models or BATCHES:
        result = tb.sweep(
            name, batch=BATCHES[name], device="cpu", phase=list(ratios), budget=BUDGET
        )
        print(result, file=sys.stderr)
        rows, cells = {(row["phase"], row["label"]): row for row in result.rows}, []
        for phase, found in ratios.items():
            best = rows.get((phase, "tuned")) or {"speedup": None}
            stock = rows.get((phase, "stock"))
            cells += [time(stock) if stock else "no time", advised(best)]
            if name in IMAGES:
                found.append(best["speedup"]["ratio"] if best["speedup"] else 1.0)
        print(f"| `{name}` | {BATCHES[name]} | {' | '.join(cells)} |", flush=True)
    for phase, found in ratios.items():
        if found:
            print(f"{phase}: {statistics.geometric_mean(found):.2f}× over the image models")


def backends(models: list[str]) -> None:
    print(f"| Model | Phase | {' | '.join(BACKENDS)} |\n" + "| --- " * 7 + "|")
    for name in models or ("small_cnn", "vgg11"):
        for phase in ("forward", "step"):
            options = {"phase": phase, "device": "cpu", "backend": BACKENDS, "budget": BUDGET}
            result = tb.sweep(name, batch=BATCHES[name], **options)
            print(result, file=sys.stderr)
            cells = [gain(row) or time(row) for row in result.rows]
            print(f"| `{name}` | {phase} | {' | '.join(cells)} |", flush=True)


{"tuned": tuned, "backends": backends}[sys.argv[1]](sys.argv[2:])
