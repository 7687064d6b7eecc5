"""A simulated noisy machine for compare."""

import math
import random
from statistics import fmean, median

from threadbench._measure.turns import order
from threadbench._stats import ratios, sequential
from threadbench._studies.compare.run import MOST_PAIRS


def student(rng, freedom):
    return rng.gauss(0, 1) / math.sqrt(rng.gammavariate(freedom / 2, 2) / freedom)


def pair(truth, number, rng):
    """A pair's log ratio. The machine drifts, processes differ, and some turns are interrupted."""
    own = [0.015 * student(rng, 3), 0.015 * student(rng, 3) - math.log(truth)]
    drift, turns = 0.0, ([], [])
    for side in order(2, 4, number, 0):
        drift += 0.01 + rng.gauss(0, 0.02)
        stall = rng.expovariate(1) if rng.random() < 0.08 else 0
        turns[side].append(own[side] + drift + stall + 0.01 * student(rng, 2))
    return median(a - b for a, b in zip(*turns, strict=True))


def sampled(truths, rng, plain=False):
    """Speedups after sampling each row for as long as it is unsure."""
    rows, due = [[] for _ in truths], range(len(truths))
    for number in range(MOST_PAIRS):
        for at in due:
            rows[at].append(pair(truths[at], number, rng))
        found = sequential.judged([("r", row) for row in rows], ratios.THRESHOLD)
        if plain:
            found = [ratios.paired("r", list(map(math.exp, row)), [1] * len(row)) for row in rows]
        if not (due := [at for at, each in enumerate(found) if each.verdict == "unsure"]):
            break
    return found


def coverage(truth, seeds, plain=False):
    """The share of final intervals that hold the truth, and the mean number of pairs."""
    found = [sampled([truth], random.Random(seed), plain)[0] for seed in range(seeds)]
    return fmean(s.low <= truth <= s.high for s in found), fmean(s.pairs for s in found)
