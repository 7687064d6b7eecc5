"""Bootstraps a regression's first coefficient on a pool of processes."""

from concurrent.futures import ProcessPoolExecutor

import numpy as np

table = np.random.default_rng(1).normal(size=(900, 121))


def refit(draw: int) -> float:
    sample = table[np.random.default_rng(draw).integers(len(table), size=len(table))]
    return float(np.linalg.lstsq(sample[:, 1:], sample[:, 0], rcond=None)[0][0])


if __name__ == "__main__":
    with ProcessPoolExecutor() as processes:
        print(f"standard error {np.std(list(processes.map(refit, range(400), chunksize=10))):.4f}")
