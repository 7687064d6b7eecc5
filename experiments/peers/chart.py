"""VGG19's forward pass, as a bar for each contender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median

from matplotlib.figure import Figure

NAMES = {
    "threadbench": "threadbench",
    "ncnn": "ncnn",
    "openvino": "OpenVINO",
    "onnxruntime": "ONNX Runtime",
    "stock": "stock torch",
}


def draw(races: Mapping[int, Mapping[str, Sequence[float]]], path: Path) -> None:
    """``races`` has each contender's seconds, by batch size."""
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    for axes, (batch, times) in zip(figure.subplots(1, len(races)), races.items(), strict=True):
        milliseconds = [1e3 * median(times[name]) for name in NAMES]
        colours = ["tab:blue" if name == "threadbench" else "0.7" for name in NAMES]
        bars = axes.barh(list(NAMES.values()), milliseconds, color=colours)
        axes.bar_label(bars, fmt="%.0f ms", padding=3)
        axes.set_title(f"VGG19 forward in float32, batch {batch}", loc="left")
        axes.set(xticks=[], xlim=(0, 1.2 * max(milliseconds)))
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=120)
