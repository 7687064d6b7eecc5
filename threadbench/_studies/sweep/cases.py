"""A sweep's cases: what is compared at each, and what that is forecast to cost."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from threadbench._builtin.backends import TORCH, adapted
from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Forecast
from threadbench._measure.messages import MeasureError, Task
from threadbench._measure.rows import call_seconds, measurements_of
from threadbench._measure.turns import LONG_CALL, Side, pair_seconds
from threadbench._records.schema import Missing, Row
from threadbench._settings.settings import Settings, from_mapping, values
from threadbench._settings.values import Params, spell_all
from threadbench._studies.case import Case, side_for
from threadbench._studies.study import point_key
from threadbench._workloads.jobs import JobInfo

_GPU_SHARE = 0.05  # of the CPU's time: a guess for the plan, until the GPU has been measured


@dataclass
class JobPlan:
    """A sweep's plan for one job of the workload, across all values of the parameters."""

    name: str
    phases: tuple[str, ...]  # the phases that get rows
    info: JobInfo
    forecast: Forecast
    grid: list[Settings]
    devices: list[str]
    small: Params  # parameters at which the workload is known to run, and quickly
    backends: list[str | None]  # empty unless several are compared
    largest_batch: int
    is_searched: bool

    def warm_params(self, params: Params, seconds: float) -> Params | None:
        """Return smaller parameters to warm up at if a call of ``seconds`` is long, or None."""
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
        info = adapted(backend, self.info)
        if info and (device == "cpu" or info.on_gpu):
            side = side_for(label, task, info)
        else:
            reason = "runs only on the CPU" if info else "has no gradient pass"
            side = Side(label, task, error=MeasureError("skipped", f"{backend} {reason}"))
        self.update(side)
        return side

    def _named(self, params: Params, grid: list[Settings], device: str) -> list[Side]:
        """Return a labelled side on ``device`` for each backend and each setting in ``grid``."""
        sides = []
        for backend, settings in product(self.backends or [None], grid):
            words = [(backend or TORCH) if self.backends else "", "" if device == "cpu" else device]
            label = " ".join(filter(None, [*words, spell_all(values(settings))])) or "stock"
            sides.append(self.side(label, params, settings, device, backend))
        return sides

    def update(self, side: Side) -> None:
        """Learn from what a side has measured, and bring its forecast up to date."""
        params = side.task.params
        micro_batch = side.task.settings.micro_batch
        if side.measurements:
            measured = Cost(
                call_seconds(side), max(measurement.peak_bytes for measurement in side.measurements)
            )
            self.forecast.note(side.label, params, measured, micro_batch)
        cost = self.forecast.cost(side.label, params, micro_batch)
        side.seconds = cost.seconds
        side.peak_bytes = cost.peak_bytes
        if not self.forecast.knows(side.label):
            side.peak_bytes *= side.task.settings.instances or side.task.settings.ranks or 1
        if side.task.device != "cpu":
            side.peak_bytes = 0  # the GPU's allocator says safely when it has no more
            side.seconds *= 1 if self.forecast.knows(side.label) else _GPU_SHARE

    def sides(self, params: Params, searched: Sequence[Side]) -> list[Side]:
        """Return every side at one point: the baseline, then all that is compared with it."""
        on_cpu = self._named(params, self.grid, "cpu") if "cpu" in self.devices else []
        # Of the knobs, only the number of ranks means anything on a GPU.
        ranks = dict.fromkeys(Settings(ranks=each.ranks, nodes=each.nodes) for each in self.grid)
        gpus = [name for name in self.devices if name != "cpu"]
        on_gpus = [side for name in gpus for side in self._named(params, list(ranks), name)]
        return [*on_cpu, *searched, *on_gpus]


class SweepCase(Case):
    """One job at one point of a sweep.

    The case's sides are updated from the searches' winners until its first pair, and are then
    fixed.
    """

    def __init__(self, name: str, params: Params, job: JobPlan, new_ids: Iterator[str]) -> None:
        super().__init__(
            point_key(params, job.phases[0]), name, replace(job.info, phases=job.phases), []
        )
        self.params = params
        self.job = job
        self.stock_error: MeasureError | None = None  # from a probe or search, before any pair
        self.ids: dict[tuple[str, int], str] = defaultdict(new_ids.__next__)

    @property
    def title(self) -> str:
        return f"{'/'.join(self.job.phases)} {spell_all(self.params)}".strip()

    def row_id(self, phase: str, index: int) -> str:
        return self.ids[phase, index]

    def choose_sides(self, searched: Sequence[Side]) -> None:
        self.sides = self.job.sides(self.params, searched)
        for side in self.sides:
            if self.stock_error and side.label == "stock":
                side.error = self.stock_error

    def take_over(self, rows: Sequence[Row]) -> None:
        """Restore this case's sides and measurements from the rows of a saved run."""
        by_label: dict[str, list[Row]] = {}
        for row in rows:
            by_label.setdefault(row.label, []).append(row)
        for index, (label, own) in enumerate(by_label.items()):
            first = own[0]
            backend = first.backend if first.backend in self.job.backends else None
            settings = from_mapping(first.settings)
            side = self.job.side(label, self.params, settings, first.device, backend)
            if first.status == "ok":
                side.measurements = measurements_of(own)
            else:
                side.error = MeasureError(first.status, first.reason or "")
            self.sides.append(side)
            self.ids.update({(row.phase, index): row.id for row in own})
        self.pairs = max(1, *(len(row.samples) for row in rows))

    def learn(self) -> None:
        for side in self.sides:
            self.job.update(side)

    def missing(self) -> list[Missing]:
        forecast = self.sides[0].seconds or None, int(self.sides[0].peak_bytes) or None
        return [Missing(self.params, phase, *forecast) for phase in self.job.phases]

    def running(self, room: float) -> list[Side]:
        return [side for side in self.sides if side.error is None and side.peak_bytes <= room]

    def warm_params(self) -> Params | None:
        return self.job.warm_params(self.params, max(side.seconds for side in self.sides))

    def expected_seconds(self, engine: Engine, room: float) -> float:
        """Return the forecast seconds of one pair, for the sides that fit in ``room`` bytes."""
        calls = [side.seconds for side in self.running(room)]
        if not engine.is_resident():
            return sum(calls)
        return pair_seconds(calls, self.warm_params() is not None)
