"""The built-in workloads. Their modules import torch only when one is built."""

from pathlib import Path

_MODULES = {
    "models.vgg": ("vgg11", "vgg13", "vgg16", "vgg19"),
    "operators.convolution": ("conv",),
    "operators.products": ("gemm", "batched_gemm", "attention"),
    "operators.elementwise": ("activation", "softmax", "dropout"),
    "operators.resampling": ("pooling", "upsample"),
}
BUILT_IN = {
    name: f"threadbench._workloads.{module}:{name}"
    for module, names in _MODULES.items()
    for name in names
}
SUITES = {
    name: Path(__file__).with_name("suites") / f"{name}.yaml" for name in ("quick", "operators")
}
