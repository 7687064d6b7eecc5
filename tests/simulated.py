"""Simulated machines for the tuner. Run this file to print the figures in docs/results.md."""

import itertools
import math
import random
import statistics

import numpy as np
import optuna

from threadbench._machine.identity import Machine
from threadbench._records.schema import Runtime
from threadbench._search.space import Dimension, Space, guesses, ladder
from threadbench._search.study import Search
from threadbench._search.tuner import Outcome, Tuner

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
        self.runtimes = [Runtime(library="torch", knob="intra_op", threads=cores)]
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
    return tuner.conclude(), list(np.minimum.accumulate(regrets))


def plain_tpe(surface, seed, trials=200):
    """The same for optuna's TPE from the same guesses, with counts as ordered steps."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study, dimensions = (
        optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed)),
        surface.space.dimensions,
    )
    for guess in guesses(surface.space, surface.machine):
        study.enqueue_trial(
            {d.name: d.values.index(guess.get(d.name, d.stock)) for d in dimensions}
        )
    regrets = []
    while len(regrets) < trials and min(regrets, default=1) > 0.03:
        trial = study.ask()
        places = [
            trial.suggest_int(d.name, 0, len(d.values) - 1) if d.is_ordered
            else trial.suggest_categorical(d.name, range(len(d.values))) for d in dimensions
        ]  # fmt: skip
        point = surface.space.point(
            {d.name: d.values[at] for d, at in zip(dimensions, places, strict=True)}
        )
        study.tell(trial, math.log(surface.run(point).value))
        regrets.append(surface.regret(point))
    return list(np.minimum.accumulate(regrets))


def trials_needed(regrets, otherwise):
    return next((at for at, regret in enumerate(regrets, 1) if regret <= 0.03), otherwise)


def kept(conclusion):
    return conclusion.candidate if conclusion.confirmed else {}


if __name__ == "__main__":
    for cores in (64, 128):
        runs = [(Surface(cores, seed), seed) for seed in range(2000, 2050)]
        results = [(surface, *tune(surface, seed)) for surface, seed in runs]
        close = sum(surface.regret(kept(found)) <= 0.03 for surface, found, _ in results)
        ours = [trials_needed(regrets, 200) for _, _, regrets in results]
        tpe = [trials_needed(plain_tpe(Surface(cores, seed), seed), 200) for _, seed in runs]
        print(f"{cores} cores: the profile is within 3% for {close} seeds of {len(runs)}")
        for name, needed in (("threadbench", ours), ("TPE", tpe)):
            print(
                f"  {name} first tries such a point at trial {statistics.median(needed)}"
                f" (median), {statistics.fmean(needed):.0f} (mean)"
            )
    claims = sum(
        tune(Surface(64, seed, flat=True, noise=0.08), seed)[0].confirmed for seed in range(200)
    )
    print(f"flat, with 8% noise: a gain is claimed for {claims} seeds of 200")
