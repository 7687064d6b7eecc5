"""Scores a stream of records: NumPy projects each block, and a torch network rates it."""

import numpy as np
import torch

torch.manual_seed(1)
rng = np.random.default_rng(1)
projection = rng.normal(0, 0.05, (400, 192)).astype(np.float32)
blocks = rng.random((8, 200, 400), dtype=np.float32)
rater = torch.nn.Sequential(torch.nn.Linear(192, 320), torch.nn.Tanh(), torch.nn.Linear(320, 1))

with torch.inference_mode():
    scores = [float(rater(torch.from_numpy(blocks[n % 8] @ projection)).std()) for n in range(500)]
print(f"mean spread {np.mean(scores):.4f}")
