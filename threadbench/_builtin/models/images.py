"""Image classifiers. The loss is the sum of the output's squares."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from importlib import import_module

from threadbench._builtin.models import DTYPES
from threadbench._errors import InputError
from threadbench._settings.values import count
from threadbench._workloads.api import workload
from threadbench._workloads.model import Model
from threadbench._workloads.signature import with_choices


def _model(
    network: str, batch: int, side: int, dtype: str, multiply_adds: int, *arguments: Hashable
) -> Model:
    from threadbench._builtin.networks.weights import built, normal, sum_of_squares

    module, _, name = network.partition(".")
    make = getattr(import_module(f"threadbench._builtin.networks.{module}"), name)
    return Model(
        built(make, dtype, *arguments),
        normal(batch, 3, side, side, dtype=dtype),
        sum_of_squares,
        independent_samples=True,  # batch norm in training is found, and rules splitting out
        flops=2 * batch * multiply_adds,
    )


def _declared(function: Callable[..., Model], about: str) -> Callable[..., Model]:
    function.__doc__ = about
    return workload(with_choices(dtype=DTYPES)(function))


def _fixed(
    about: str, network: str, side: int, multiply_adds: int, *arguments: Hashable
) -> Callable[..., Model]:
    def classifier(batch: int = 32, dtype: str = "float32") -> Model:
        return _model(network, batch, side, dtype, multiply_adds, *arguments)

    return _declared(classifier, about)


def _vgg(depth: int) -> Callable[..., Model]:
    def vgg(
        batch: int = 32, image: int = 224, dropout: float = 0.5, dtype: str = "float32"
    ) -> Model:
        from threadbench._builtin.networks.vgg import multiply_adds

        side = count("image", image, most=8192, least=32)
        if not 0 <= dropout < 1:
            raise InputError(f"dropout {dropout} is not allowed: it must be from 0 to below 1")
        return _model("vgg.network", batch, side, dtype, multiply_adds(depth, side), depth, dropout)

    return _declared(vgg, f"VGG-{depth} image classifier")


vgg11, vgg13, vgg16, vgg19 = map(_vgg, (11, 13, 16, 19))
alexnet = _fixed("AlexNet", "chains.alexnet", 224, 714_188_480)
resnet50 = _fixed("ResNet-50 v1.5", "residual.resnet", 224, 4_089_184_256)
resnext50 = _fixed("ResNeXt-50 32x4d", "residual.resnet", 224, 4_230_479_872, 32, 4)
mobilenet_v2 = _fixed("MobileNetV2", "residual.mobilenet_v2", 224, 300_774_272)
inception_v3 = _fixed("Inception v3, no auxiliary head", "inception.network", 299, 5_713_216_096)
small_cnn = _fixed("Six convolutions over 28x28 images", "chains.small_cnn", 28, 16_997_584)
