"""A sweep's points: what is compared at each, and what that is forecast to cost."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import product

from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Forecast, Params
from threadbench._measure.messages import Task, Trouble
from threadbench._measure.rows import call_seconds
from threadbench._measure.turns import LONG_CALL, Side, pair_seconds
from threadbench._settings.knobs import spell_all
from threadbench._settings.settings import Settings, values
from threadbench._studies import cases
from threadbench._studies.sweep_search import JobSearches
from threadbench._workloads.backends import TORCH, adapted
from threadbench._workloads.jobs import Offer

_GPU_SHARE = 0.05  # of the CPU's time: a guess for the plan, until the GPU has been measured
_THREADS_ROW_SECONDS = 8.0  # a longer call goes without the row for thread counts alone


@dataclass
class JobPlan:
    """One job of the workload, across all parameters."""

    name: str
    phases: tuple[str, ...]  # those that get rows
    offer: Offer
    forecast: Forecast
    grid: list[Settings]
    devices: list[str]
    small: Params  # parameters at which the workload is known to run, and quickly
    backends: list[str | None]  # if there are several
    searches: JobSearches | None = None

    def warm_params(self, params: Params, seconds: float) -> Params | None:
        """Where to warm up, for a call so long that it should not be made for nothing."""
        if seconds <= LONG_CALL:
            return None
        if params.get("batch", 0) > self.small.get("batch", 0):
            return params | {"batch": self.small["batch"]}
        smaller = self.forecast.cost("stock", self.small).seconds < seconds / 2
        return self.small if smaller and params != self.small else None

    def side(
        self,
        label: str,
        params: Params,
        settings: Settings,
        device: str = "cpu",
        backend: str | None = None,
    ) -> Side:
        task = Task(params, self.name, settings, device, backend=backend)
        offer = adapted(backend, self.offer)
        if offer and (device == "cpu" or offer.on_gpu):
            side = cases.side(label, task, offer)
        else:
            reason = "runs only on the CPU" if offer else "has no gradient pass"
            side = Side(label, task, trouble=Trouble("skipped", f"{backend} {reason}"))
        self.update(side)
        return side

    def _named(self, params: Params, grid: list[Settings], device: str) -> list[Side]:
        """A side for each backend and setting."""
        found = []
        for backend, settings in product(self.backends or [None], grid):
            words = [(backend or TORCH) if self.backends else "", "" if device == "cpu" else device]
            label = " ".join(filter(None, [*words, spell_all(values(settings))])) or "stock"
            found.append(self.side(label, params, settings, device, backend))
        return found

    def update(self, side: Side) -> None:
        """Learn from what a side has measured, and bring its forecast up to date."""
        params, micro_batch = side.task.params, side.task.settings.micro_batch
        if side.blocks:
            measured = Cost(call_seconds(side), max(block.peak_bytes for block in side.blocks))
            self.forecast.note(side.label, params, measured, micro_batch)
        cost = self.forecast.cost(side.label, params, micro_batch)
        side.seconds, side.peak_bytes = cost.seconds, cost.peak_bytes
        if not self.forecast.knows(side.label):
            side.peak_bytes *= side.task.settings.instances or side.task.settings.ranks or 1
        if side.task.device != "cpu":
            side.peak_bytes = 0  # the GPU's allocator says safely when it has no more
            side.seconds *= 1 if self.forecast.knows(side.label) else _GPU_SHARE

    def sides(self, params: Params, room: float) -> list[Side]:
        """The baseline, then all that is compared with it."""
        found = self._named(params, self.grid, "cpu") if "cpu" in self.devices else []
        if self.searches:
            winner = self.searches.winner(params, room)
            found.append(self.side("tuned", params, winner or Settings()))
            if winner is None and self.searches.has_run:
                found[-1].trouble = Trouble("skipped", self.searches.why_no_winner(params))
            threads = self.searches.threads_alone(params)
            if threads and threads != winner and found[0].seconds < _THREADS_ROW_SECONDS:
                found.append(self.side("threads", params, threads))
        # Of the knobs, only the number of ranks means anything on a GPU.
        ranks = dict.fromkeys(Settings(ranks=each.ranks, nodes=each.nodes) for each in self.grid)
        gpus = [name for name in self.devices if name != "cpu"]
        return found + [side for name in gpus for side in self._named(params, list(ranks), name)]


@dataclass(eq=False)
class SweepPoint:
    params: Params
    job: JobPlan
    sides: list[Side] = field(default_factory=list)  # fixed once the first pair has begun
    searched: bool = False
    begun: bool = False
    pairs: int = 0
    shown: bool = False
    stock_trouble: Trouble | None = None  # found before the point's turn came
    ids: dict[tuple[str, str], str] = field(default_factory=dict)  # (phase, label) -> row id

    def refresh(self, room: float) -> None:
        if self.begun:
            for side in self.sides:
                self.job.update(side)
            return
        self.sides = self.job.sides(self.params, room)
        for side in self.sides:
            if self.stock_trouble and side.label == "stock":
                side.trouble = self.stock_trouble

    def running(self, room: float) -> list[Side]:
        return [side for side in self.sides if side.trouble is None and side.peak_bytes <= room]

    def warm_params(self) -> Params | None:
        return self.job.warm_params(self.params, max(side.seconds for side in self.sides))

    def pair_seconds(self, engine: Engine, room: float) -> float:
        calls = [side.seconds for side in self.running(room)]
        if engine.target.argv:
            return sum(calls)
        return pair_seconds(calls, self.warm_params() is not None)
