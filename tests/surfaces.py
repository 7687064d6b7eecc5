"""Simulated programs: how their time depends on the knobs, and what running them costs.

It uses nothing that the last release lacks, so that both searches can meet the same programs.
"""

import itertools
import json
import math
import random
from pathlib import Path

from threadbench._machine.identity import Machine
from threadbench._runtimes.reading import PoolInfo
from threadbench._search.space import Dimension, Space, narrowed, space_for
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS
from threadbench._settings.knob import SearchContext, ladder

NOISE = 0.02  # of one run, in log units
DRIFT = 0.005  # the step of a random walk between runs
# Written by experiments/search/record.py.
RECORDED = json.loads(Path(__file__).with_name("recorded_runs.json").read_text())["programs"]


class Surface:
    """A program that spends its time in torch, in BLAS and in malloc, in shares set by the seed.

    Each pool follows the universal scalability law, with its own serial part and best count. Pools
    that together outnumber the cores slow each other, unless they sleep, which has its own price.
    """

    def __init__(self, cores, seed, flat=False, noise=NOISE):
        rng = self.rng = random.Random(f"{cores} {seed}")
        self.cores, self.flat, self.noise = cores, flat, noise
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


class EveryKnob(Surface):
    """A program with a torch model, BLAS and other pools at work, and the real space for it.

    The model knobs act on torch's part alone. The layout and fusing need each other, any of the
    kernels may lose, and workers get past torch's serial part. The memory knobs do one job.
    Of OpenMP and numba, one that is not ``busy`` is not searched, as in a real program.
    """

    def __init__(self, cores, seed, busy=("openmp", "numba")):
        super().__init__(cores, seed)
        rng = self.rng
        self.others = {
            knob: (rng.uniform(0, 0.3), rng.uniform(0.005, 0.2), cores ** rng.uniform(0.1, 1.1))
            for knob in busy
        }
        self.kernels = {
            ("conv", "winograd"): rng.uniform(0.5, 1.1),
            ("conv", "direct"): rng.uniform(0.8, 1.3),
            ("conv", "im2col"): rng.uniform(0.95, 1.6),
            ("memory_format", "channels_last"): rng.uniform(0.8, 1.05),
            ("linear", KNOBS["linear"].likely): rng.uniform(0.85, 1.1),
        }
        self.fusing, self.splitting = rng.uniform(0.75, 1), rng.uniform(0, 0.3)
        self.cached = rng.choice([4, 8, 16, 32]), rng.uniform(0, 0.05)
        self.allocators = {"jemalloc": rng.uniform(0.7, 1.1), "tcmalloc": rng.uniform(0.7, 1.1)}
        counts = {"intra_op": cores, "blas": 64} | dict.fromkeys(busy, cores)
        libraries = {"intra_op": "torch", "blas": "openblas", "openmp": "libgomp", "numba": "numba"}
        pools = [PoolInfo(libraries[knob], knob, n, maximum=n) for knob, n in counts.items()]
        offered = {name: KNOBS[name].choices for name in MODEL_KNOBS}
        offered |= {"workers": (), "micro_batch": ()}
        space = space_for(SearchContext(self.machine, pools, offered, 64, cores, thorough=True))
        chosen = {"allocator": [None, *self.allocators], "linear": [None, KNOBS["linear"].likely]}
        dimensions = narrowed(space, chosen, {}).dimensions
        # Here no knob implies another, so the search has to find each one by itself.
        self.space = Space(tuple(Dimension(d.name, d.values, d.stock) for d in dimensions), cores)
        self.stock = counts

    def true(self, point):
        def law(n, share, serial, best):
            return share * (1 + serial * (n - 1) + (1 - serial) / best**2 * n * (n - 1)) / n

        counts = {knob: point.get(knob, stock) for knob, stock in self.stock.items()}
        workers = point.get("workers", 1)
        each = point.get("intra_op", self.cores // workers)
        counts["intra_op"] = each * workers
        model = law(each, *self.pools[0]) * (1 + self.splitting * (workers - 1)) / workers
        model *= math.prod(self.kernels.get(item, 1) for item in point.items())
        if point.get("fuse"):
            model *= self.fusing if "memory_format" in point else self.fusing**0.3
        model *= 1 + self.cached[1] * abs(math.log2(point.get("micro_batch", 64) / self.cached[0]))
        seconds = model + law(counts["blas"], *self.pools[1])
        seconds += sum(law(counts[knob], *shape) for knob, shape in self.others.items())
        if point.get("wait") == "sleep":
            seconds *= 1 + self.waking * math.log2(2 * max(counts.values())) / 8
        else:
            spinning = 1 + sum(count - 1 for count in counts.values())
            seconds *= 1 + self.contention * max(0, spinning - self.cores) / self.cores
        if "affinity" in point and max(counts.values()) < self.cores:
            seconds *= 1 + self.numa * (1 if point["affinity"] == "compact" else -0.5)
        seconds *= self.allocators.get(point.get("allocator"), 1)
        return seconds * math.prod(self.factors.get(item, 1) for item in point.items())

    def regret(self, point):
        """Against the best that changing one or two knobs at a time reaches, from many starts."""
        if not hasattr(self, "best"):
            rng = random.Random(0)
            dimensions = self.space.dimensions
            starts = ({d.name: rng.choice(d.values) for d in dimensions} for _ in range(400))
            sensible = filter(self.space.is_sensible, map(self.space.point, starts))
            ends = [self._descend(each, 1) for each in [{}, *itertools.islice(sensible, 8)]]
            self.best = self.true(self._descend(min(ends, key=self.true), 2))
        return self.true(point) / self.best - 1

    def _descend(self, point, at_once):
        while True:
            near = (
                self.space.point(
                    dict(point) | dict(zip((d.name for d in some), values, strict=True))
                )
                for some in itertools.combinations(self.space.dimensions, at_once)
                for values in itertools.product(*(d.values for d in some))
            )
            best = min(filter(self.space.is_sensible, near), key=self.true)
            if self.true(best) >= self.true(point):
                return point
            point = best


class Spent(Exception):
    """The budget has ended during a run."""


class WholeRuns:
    """Runs of a surface on a simulated clock, for a command whose stock run takes ``call``."""

    start = capture = 0.0

    def __init__(self, surface, budget=math.inf, call=1.0, noise=None):
        self.surface, self.left, self.call = surface, budget, call
        self.noise = self.pair_noise = noise or surface.noise
        self.drift = 0.0
        self.confirmed_logs = []

    def spend(self, seconds):
        self.left -= seconds
        if self.left < 0:
            raise Spent

    def share(self, point, noise):
        """Of stock's true time, as one run would show it."""
        self.drift += self.surface.rng.gauss(0, DRIFT)
        luck = math.exp(self.drift + self.surface.rng.gauss(0, noise))
        return luck * self.surface.true(point) / self.surface.true({})

    def first_run(self):
        return self.trial({})

    def waits(self, points):
        return 0.0

    def trial(self, point, cut_off=None):
        """The status, the value, the seconds of a call, and the cost."""
        seconds = self.call * self.share(point, self.noise)
        is_cut = cut_off is not None and seconds > cut_off
        seconds = cut_off if is_cut else seconds
        self.spend(seconds)
        return "pruned" if is_cut else "ok", seconds, seconds, seconds

    def pair(self, point):
        times = [self.call * self.share(each, self.pair_noise) for each in ({}, point)]
        self.spend(2 * self.start + self.capture * captures(point) + sum(times))
        self.confirmed_logs.append(math.log(times[0] / times[1]))
        return [("ok", seconds, seconds, seconds + self.start) for seconds in times]


def captures(point):
    return "fuse" in point or "memory_format" in point


def of_kind(point, kind):
    return frozenset(item for item in point.items() if KNOBS[item[0]].kind == kind)


class Steps(WholeRuns):
    """The same for a torch program, whose trials share a run until its steps are used up.

    Two runs may wait at once. A run captures its graphs anew for each choice of model knobs.
    """

    def __init__(self, surface, budget, stretch, start, capture, step, noise):
        self.count = max(3, math.ceil(stretch / step))
        super().__init__(surface, budget, self.count * step, noise)
        self.start, self.capture, self.step = start, capture, step
        self.trial_steps = math.ceil(0.8 / step) + (0 if step > 0.5 else 2)
        self.pair_noise = max(NOISE, noise * math.sqrt(self.trial_steps / self.count))
        self.waiting = {}  # for each run's start-up knobs, its steps left and its captures

    def first_run(self):
        seconds = self.call * self.share({}, self.noise)
        self.spend(self.start + seconds)
        return "ok", seconds, seconds, self.trial_steps * self.step

    def waits(self, points):
        starts = {of_kind(point, "start-up") for point in points} - self.waiting.keys()
        graphs = {(of_kind(p, "start-up"), of_kind(p, "workload")) for p in points if captures(p)}
        made = {(key, each) for key, (_, own) in self.waiting.items() for each in own}
        return self.start * len(starts) + self.capture * len(graphs - made)

    def trial(self, point, cut_off=None):
        share = self.share(point, self.noise)
        cost = self.trial_steps * self.step * share
        self.spend(self.waits([point]) + cost)
        key = of_kind(point, "start-up")
        steps, made = self.waiting.pop(key, (self.count, set()))
        self.waiting = dict(list(self.waiting.items())[-1:])
        if steps >= 2 * self.trial_steps:
            self.waiting[key] = steps - self.trial_steps, made | {of_kind(point, "workload")}
        return "ok", self.call * share, self.call * share, cost


def recorded(name, seed, budget, window_share):
    """Runs that cost what a recorded program's did, on a surface for 64 cores."""
    costs = RECORDED[name]
    if "step" not in costs:
        return WholeRuns(Surface(64, seed), budget, **costs)
    stretch = min(20, max(3, budget * window_share))
    return Steps(EveryKnob(64, seed, busy=()), budget, stretch, **costs)
