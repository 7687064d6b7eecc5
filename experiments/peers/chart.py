"""Each network's forward pass, as a bar for each contender."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

from matplotlib.figure import Figure

STYLES = {
    "threadbench": ("threadbench", "tab:blue"),
    "onnxruntime": ("ONNX Runtime", "0.45"),
    "openvino": ("OpenVINO", "0.72"),
    "ncnn": ("ncnn (VGG19 only)", "tan"),
}
Times = Mapping[str, Sequence[float]]


def _speedup(times: Times, name: str) -> float:
    return geometric_mean(a / b for a, b in zip(times["stock"], times[name], strict=True))


def draw(races: Mapping[str, Times], path: Path) -> None:
    """``races`` has each contender's seconds in each round, by network."""
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    axes = figure.subplots()
    for place, times in enumerate(races.values()):
        names = [name for name in STYLES if name in times]
        for number, name in enumerate(names):
            label, colour = STYLES[name]
            at = place + 0.23 * (number - (len(names) - 1) / 2)
            bar = axes.bar(
                at, _speedup(times, name), 0.22, color=colour, label=None if place else label
            )
            axes.bar_label(bar, fmt="%.1f" if _speedup(times, name) > 2 else "%.2f", fontsize=7)
    axes.axhline(1, color="black", linewidth=0.6)
    axes.set_xticks(range(len(races)), [name.replace(", ", "\n") for name in races], fontsize=9)
    axes.set(ylabel="Speedup over stock torch", xlim=(-0.6, len(races) - 0.5))
    axes.set_title("Inference in float32", loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=120)
