"""Trains a small audio classifier. Its loader's workers apply a filter bank in NumPy."""

import numpy as np
import torch

BANK = np.random.default_rng(1).random((96, 257), dtype=np.float32) / 257


class Clips(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 768

    def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
        spectrum = np.random.default_rng(number).random((257, 300), dtype=np.float32)
        return np.log(BANK @ spectrum), number % 4


if __name__ == "__main__":
    torch.manual_seed(1)
    network = torch.nn.Sequential(
        torch.nn.Conv1d(96, 128, 5),
        torch.nn.GELU(),
        torch.nn.Conv1d(128, 4, 5),
        torch.nn.AdaptiveAvgPool1d(1),
        torch.nn.Flatten(),
    )
    adam = torch.optim.Adam(network.parameters(), lr=1e-4)
    for clips, classes in torch.utils.data.DataLoader(Clips(), 64, num_workers=2):
        loss = torch.nn.functional.cross_entropy(network(clips), classes)
        loss.backward()
        adam.step()
        adam.zero_grad()
    print(f"last loss {loss.item():.3f}")
