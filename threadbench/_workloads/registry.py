"""The built-in workloads. Their modules import torch only when one is built."""

_MODULES = {
    "models.images": (
        *("alexnet", "vgg11", "vgg13", "vgg16", "vgg19", "resnet50", "resnext50"),
        *("mobilenet_v2", "inception_v3", "small_cnn"),
    ),
    "models.text": ("bert", "gpt2", "gpt2_autocomplete"),
    "models.vectors": ("wide_deep", "mlp", "branches"),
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
