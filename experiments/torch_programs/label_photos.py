"""Label photos with a pretrained ResNet-50. Smooth random images stand in for the photos."""

import time

import torch
from transformers import ResNetForImageClassification

model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50")
generator = torch.Generator().manual_seed(1)
labels = []

started = time.perf_counter()
for _ in range(12):
    coarse = torch.randn(8, 3, 16, 16, generator=generator)
    photos = torch.nn.functional.interpolate(coarse, size=(224, 224), mode="bicubic")
    with torch.inference_mode():
        labels += model(photos).logits.argmax(1).tolist()
print("work_seconds", time.perf_counter() - started)
print("checksum", sum(labels))
