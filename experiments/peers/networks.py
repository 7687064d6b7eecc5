"""The networks, written as a user would write them."""

import torch
from torch import Tensor, nn
from torch.nn import functional

VGG19_FLOPS = 2 * 19_632_062_464  # for one image, by the textbook count
_VGG19 = "64 64 pool 128 128 pool 256 256 256 256 pool 512 512 512 512 pool 512 512 512 512 pool"


def vgg19() -> nn.Sequential:
    network, channels = nn.Sequential(), 3
    for word in _VGG19.split():
        if word == "pool":
            network.append(nn.MaxPool2d(2))
            continue
        network.append(nn.Conv2d(channels, int(word), 3, padding=1))
        nn.init.kaiming_normal_(network[-1].weight)
        network.append(nn.ReLU(inplace=True))
        channels = int(word)
    network.append(nn.Flatten())
    for features in (channels * 7 * 7, 4096):
        network.extend([nn.Linear(features, 4096), nn.ReLU(inplace=True)])
    return network.append(nn.Linear(4096, 1000))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.first_norm = nn.BatchNorm2d(outputs)
        self.second = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.second_norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        x = functional.relu(self.first_norm(self.first(x)))
        return functional.relu(self.second_norm(self.second(x)))


class UNet(nn.Module):
    def __init__(self, width: int = 24) -> None:
        super().__init__()
        self.down = nn.ModuleList([Block(3, width), Block(width, 2 * width)])
        self.bottom = Block(2 * width, 4 * width)
        self.up = nn.ModuleList([Block(6 * width, 2 * width), Block(3 * width, width)])
        self.head = nn.Conv2d(width, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for block in self.down:
            skips.append(block(x))
            x = functional.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for block in self.up:
            skip = skips.pop()
            x = functional.interpolate(x, size=skip.shape[2:], mode="bilinear")
            x = block(torch.cat([x, skip], 1))
        return self.head(x)


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)[0]


_SMALL = {"hidden_size": 384, "intermediate_size": 1536}
_MINILM = _SMALL | {"num_hidden_layers": 6}
_IMAGE = (3, 224, 224)
# Of each: its type in transformers, its configuration, and the size of one sample.
_OF_TRANSFORMERS = {
    "ResNet-50": ("resnet", {}, _IMAGE),
    "MobileNetV2": ("mobilenet_v2", {"tf_padding": False, "initializer_range": 0.2}, _IMAGE),
    "ConvNeXt-T": ("convnext", {}, _IMAGE),
    "ViT-S": ("vit", _SMALL | {"num_attention_heads": 6}, _IMAGE),
    "BERT, 6 layers": ("bert", {"num_hidden_layers": 6}, (128,)),
    "MiniLM": ("bert", _MINILM, (48,)),
    "MiniLM, 16 tokens": ("bert", _MINILM, (16,)),
    "RegNet-Y": ("regnet", {}, _IMAGE),
    "MobileNetV1": ("mobilenet_v1", {"initializer_range": 0.1}, _IMAGE),
    "Swin-T": ("swin", {}, _IMAGE),
    "DistilBERT": ("distilbert", {}, (64,)),
    "MPNet, 6 layers": ("mpnet", {"num_hidden_layers": 6}, (32,)),
}
# With their batch sizes. The kernels were tuned on the first set, and not on the second.
EVERYDAY = dict(zip(_OF_TRANSFORMERS, (8, 8, 4, 4, 8, 32, 1), strict=False))
RELATIVES = dict(zip(list(_OF_TRANSFORMERS)[7:], (4, 8, 4, 8, 4), strict=True))


def _of_transformers(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    from transformers import AutoConfig, AutoModel

    kind, options, sample = _OF_TRANSFORMERS[name]
    model = FirstOutput(AutoModel.from_config(AutoConfig.for_model(kind, **options)))
    sizes = (batch, *sample)
    return model, torch.randn(sizes) if sample == _IMAGE else torch.randint(1000, 20000, sizes)


def built(name: str, batch: int) -> tuple[nn.Module, Tensor]:
    """The same weights and inputs in every process."""
    torch.manual_seed(0)
    if name in _OF_TRANSFORMERS:
        return _of_transformers(name, batch)
    if name == "unet":
        return UNet(), torch.randn(batch, 3, 131, 157)
    return vgg19(), torch.randn(batch, 3, 224, 224)


def loss(output: Tensor) -> Tensor:
    return output.square().mean()
