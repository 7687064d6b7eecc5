"""Train a small VGG with batch norm on random 32x32 images: train_small_vgg.py [STEPS]"""

import itertools
import sys
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 20
torch.manual_seed(1)
layers = []
for channels, filters in itertools.pairwise([3, 64, 128, 256]):
    for inputs in (channels, filters):
        layers += [nn.Conv2d(inputs, filters, 3, padding=1), nn.BatchNorm2d(filters), nn.ReLU()]
    layers.append(nn.MaxPool2d(2))
model = nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.3), nn.Linear(256 * 4 * 4, 10))
optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9, weight_decay=5e-4)
images = TensorDataset(torch.randn(4096, 3, 32, 32), torch.randint(10, (4096,)))
epochs = itertools.repeat(DataLoader(images, batch_size=64, shuffle=True))

started = time.perf_counter()
total = 0.0
for batch, labels in itertools.islice(itertools.chain.from_iterable(epochs), steps):
    loss = nn.functional.cross_entropy(model(batch), labels)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    total += loss.item()
print("work_seconds", time.perf_counter() - started)
print("checksum", total)
