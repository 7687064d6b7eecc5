"""A simulated noisy machine for compare and sweep."""

import math
import random
from statistics import fmean, median, stdev

from msgspec.structs import replace
from scipy.special import stdtrit

from threadbench._measure.turns import order
from threadbench._records.schema import Row
from threadbench._records.verdicts import judged_together
from threadbench._search import allocation
from threadbench._search.allocation import progress_of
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


def plain_t(logs):
    mean, n = fmean(logs), len(logs)
    margin = stdtrit(n - 1, 0.975) * stdev(logs) / math.sqrt(n) if n > 1 else ratios.WIDEST
    ratio, low, high = (math.exp(mean + each) for each in (0, -margin, margin))
    verdict = ratios.verdict(ratio, low, high)
    return ratios.Speedup(baseline="r", pairs=n, ratio=ratio, low=low, high=high, verdict=verdict)


def sampled(truths, rng, plain=False):
    """Speedups after sampling each row for as long as it is unsure."""
    rows, due = [[] for _ in truths], range(len(truths))
    for number in range(MOST_PAIRS):
        for at in due:
            rows[at].append(pair(truths[at], number, rng))
        found = sequential.judged([("r", row) for row in rows], ratios.THRESHOLD)
        if plain:
            found = [plain_t(row) for row in rows]
        if not (due := [at for at, each in enumerate(found) if each.verdict == "unsure"]):
            break
    return found


def coverage(truth, seeds, plain=False):
    """The share of final intervals that hold the truth, and the mean number of pairs."""
    found = [sampled([truth], random.Random(seed), plain)[0] for seed in range(seeds)]
    return fmean(s.low <= truth <= s.high for s in found), fmean(s.pairs for s in found)


# How a simulated sweep's machine misbehaves, beside pairs that differ by 4%.
TROUBLES = ("none", "drift", "stalls", "heavy tails", "noisier rows", "a lasting state", "all")


def _sweeps_pair(trouble, rng, scale, seconds):
    def has(name):
        return trouble in (name, "all")

    error = scale * 0.04 * (student(rng, 3) if has("heavy tails") else rng.gauss(0, 1))
    if has("drift"):  # the longer the calls, the further the machine moves between the two
        error += rng.gauss(0, 0.02 * seconds**0.25)
    if has("stalls") and rng.random() < 0.08:
        error += rng.choice((-1, 1)) * rng.expovariate(4)
    return error


def swept(trouble, rng):
    """The speedups of a sweep whose true ratios are all 3, with the pairs that it would take."""
    costs = [0.5 * 1.6**n for n in range(14)]
    is_uneven = trouble in ("noisier rows", "all")
    scales = [3 if is_uneven and rng.random() < 0.15 else 1 for _ in costs]
    state = rng.gauss(0, 0.015) if trouble in ("a lasting state", "all") else 0
    rows = []
    for n, (cost, scale) in enumerate(zip(costs, scales, strict=True)):
        plain = {"environment": "e1", "workload": "w", "params": {"n": n}, "phase": "run"}
        times, own = [], []
        while len(times) < allocation.without_budget(
            progress_of(cost, len(times), own), len(costs)
        ):
            times.append([3 * math.exp(state + _sweeps_pair(trouble, rng, scale, cost))])
            stock = Row(id=f"s{n}", label="stock", status="ok", seconds=3, samples=times, **plain)
            gain = ratios.of_logs(stock.id, [0.0])
            tuned = replace(stock, id=f"t{n}", label="tuned", samples=[[1]] * len(times))
            rows[2 * n :] = [stock, replace(tuned, speedup=gain)]
            rows = judged_together(rows)
            own = rows[2 * n :]
    return [row.speedup for row in rows if row.speedup]


def sweep_coverage(trouble, seeds):
    """The share of intervals that hold the truth: of all rows, and of those with one pair."""
    found = [each for seed in range(seeds) for each in swept(trouble, random.Random(seed))]
    single = [each for each in found if each.pairs == 1]
    return [fmean(each.low <= 3 <= each.high for each in own) for own in (found, single)]
