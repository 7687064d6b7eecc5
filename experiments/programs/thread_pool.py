"""Finds how much of each image tile a few singular values hold, on a pool of threads."""

from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np


def share_kept(tile: int) -> float:
    values = np.linalg.svd(np.random.default_rng(tile).random((180, 180)))[1]
    return float(values[:10].sum() / values.sum())


with ThreadPoolExecutor(cpu_count()) as threads:
    print(f"mean share {np.mean(list(threads.map(share_kept, range(500)))):.4f}")
