"""The intervals of sweep and compare, on the tests' simulated machines.

python experiments/simulations.py [sweeps] [intervals]
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))

from noisy import TROUBLES, coverage, sweep_coverage


def sweeps() -> None:
    for trouble in TROUBLES:
        every, single = sweep_coverage(trouble, 300)
        print(f"sweep, {trouble}: covered {every:.1%} of rows, {single:.1%} of those with one pair")


def intervals() -> None:
    for truth in (1.0, 1.03, 1.05, 1.1, 1.3):
        ours, plain = coverage(truth, 2000), coverage(truth, 2000, plain=True)
        print(f"truth {truth}: covered {ours[0]:.1%} in {ours[1]:.1f} pairs; t {plain[0]:.1%}")


PARTS = {part.__name__: part for part in (sweeps, intervals)}
for name in sys.argv[1:] or PARTS:
    PARTS[name]()
