"""Simulated machines for the tuner."""

import itertools
import math
import random

import numpy as np

from threadbench._machine.identity import Machine
from threadbench._runtimes.reading import PoolInfo
from threadbench._search.space import Dimension, Space, guesses
from threadbench._search.study import Search
from threadbench._search.tuner import Outcome, Tuner
from threadbench._settings.knob import ladder

NOISE = 0.02  # of one run, in log units
DRIFT = 0.005  # the step of a random walk between runs


class Surface:
    """A program that spends its time in torch, in BLAS and in malloc, in shares set by the seed.

    Each pool follows the universal scalability law, with its own serial part and best count. Pools
    that together outnumber the cores slow each other, unless they sleep, which has its own price.
    """

    def __init__(self, cores, seed, flat=False, noise=NOISE):
        rng = self.rng = random.Random(f"{cores} {seed}")
        self.cores, self.flat, self.noise, self.drift = cores, flat, noise, 0.0
        self.pools = [
            (rng.uniform(0.2, 1), rng.uniform(0.005, 0.2), cores ** rng.uniform(0.1, 1.1))
            for _ in range(2)
        ]
        self.contention, self.waking = rng.uniform(0, 3), rng.uniform(0, 0.4)
        self.factors = {
            ("heap", "keep"): rng.choice([1, rng.uniform(0.6, 1.05)]),
            ("huge_pages", True): rng.choice([1, rng.uniform(0.85, 1.05)]),
            ("wait", "spin"): rng.uniform(0.97, 1.1),
        }
        self.numa = rng.uniform(-0.15, 0.15)
        self.machine = Machine(
            "simulated", cores, cores, 2, 2, cores, threads_per_core=1, huge_pages="madvise"
        )
        self.runtimes = [PoolInfo(library="torch", knob="intra_op", threads=cores)]
        self.space = Space(
            (
                Dimension("intra_op", ladder(cores), cores),
                Dimension("blas", ladder(64), 64),
                Dimension("inter_op", (1, cores // 2, cores), cores),
                Dimension("wait", (None, "sleep", "spin")),
                Dimension("heap", (None, "keep")),
                Dimension("huge_pages", (None, True)),
                Dimension("affinity", (None, "compact", "spread")),
            ),
            cores,
        )

    def true(self, point):
        if self.flat:
            return 1.0
        counts = point.get("intra_op", self.cores), point.get("blas", 64)
        seconds = sum(
            share * (1 + serial * (n - 1) + (1 - serial) / best**2 * n * (n - 1)) / n
            for n, (share, serial, best) in zip(counts, self.pools, strict=True)
        )
        if point.get("wait") == "sleep":
            seconds *= 1 + self.waking * math.log2(2 * max(counts)) / 8
        else:
            seconds *= 1 + self.contention * max(0, sum(counts) - 1 - self.cores) / self.cores
        if "affinity" in point and max(counts) < self.cores:
            seconds *= 1 + self.numa * (1 if point["affinity"] == "compact" else -0.5)
        return seconds * math.prod(self.factors.get(item, 1) for item in point.items())

    def regret(self, point):
        """How far a point is above the best of all, with every thread count allowed."""
        if not hasattr(self, "best"):
            others = self.space.dimensions[3:]
            rest = [
                {d.name: value for d, value in zip(others, values, strict=True) if value}
                for values in itertools.product(*(d.values for d in others))
            ]
            near = min(
                (
                    {"intra_op": a, "blas": b} | r
                    for a in ladder(self.cores)
                    for b in ladder(64)
                    for r in rest
                ),
                key=self.true,
            )
            counts = itertools.product(range(1, self.cores + 1), range(1, 65))
            self.best = min(self.true(near | {"intra_op": a, "blas": b}) for a, b in counts)
        return self.true(point) / self.best - 1

    def run(self, point, stage="", cut_off=None, fresh=None):
        self.drift += self.rng.gauss(0, DRIFT)
        seconds = self.true(point) * math.exp(self.drift + self.rng.gauss(0, self.noise))
        if cut_off is not None and seconds > cut_off:
            return Outcome("pruned", cut_off, cut_off, cut_off)
        return Outcome("ok", seconds, seconds, seconds)

    def confirm(self, point, pair):
        return self.run({}), self.run(point)

    def time_left(self):
        return math.inf


def tune(surface, seed, trials=30):
    """The tuner's conclusion, and the regret of its best trial so far after each trial."""
    search = Search(surface.space, guesses(surface.space, surface.machine), seed)
    tuner, regrets = Tuner(surface, search, [surface.run({})]), []

    def record(point, outcome, value):
        search.tell(point, value, outcome.status)
        regrets.append(surface.regret(point))

    tuner.explore(trials, record)
    return tuner.conclude(surface.confirm), list(np.minimum.accumulate(regrets))


def kept(conclusion):
    return conclusion.candidate if conclusion.confirmed else {}
