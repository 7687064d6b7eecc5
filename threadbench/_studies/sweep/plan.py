"""Turning a sweep's request into cases, each with a forecast. No row is measured here."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from threadbench._builtin import backends
from threadbench._errors import InputError
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Cost, Forecast, is_size
from threadbench._measure.messages import MeasureError, OutputMismatch, Task, Turn
from threadbench._measure.turns import LONG_CALL
from threadbench._records.schema import Row
from threadbench._report.progress import Progress
from threadbench._runtimes.reading import PoolInfo
from threadbench._settings.catalogue import KNOBS, POOL_KNOBS
from threadbench._settings.values import Params, spell
from threadbench._studies import survey
from threadbench._studies.axes import Axes, chosen_phases
from threadbench._studies.recorder import Recorder
from threadbench._studies.study import Part, point_key
from threadbench._studies.sweep.cases import JobPlan, SweepCase
from threadbench._studies.sweep.idle_knobs import StockUse, why_idle
from threadbench._workloads.jobs import JobInfo


@dataclass(frozen=True)
class SweepRequest:
    """What the user asked a sweep for."""

    axes: Axes
    phases: list[str] | None
    devices: list[str] | None
    backends: list[str | None]
    tune: bool


def _own_share(points: list[Params], part: Part | None) -> tuple[list[Params], slice]:
    """Return a Slurm job's points, and its slice of each point's grid beyond the baseline."""
    if part and part.count > len(points):
        share, at = divmod(part.index, len(points))
        return [points[at]], slice(share, None, part.count // len(points))
    return part.own(points) if part else points, slice(None)


def _check_knobs(engine: Engine, asked: SweepRequest, infos: Mapping[str, JobInfo]) -> None:
    several = asked.backends if len(asked.backends) > 1 else []
    if several and not all(info.is_model for info in infos.values()):
        raise InputError(f"{engine.target.name} has no backends: only a tb.Model has")
    served = {
        f"{job} {name}": own
        for job, info in infos.items()
        for name in several or [None]
        if (own := backends.adapted(name, info))
    }
    asked.axes.check_offered(served, engine.target)


def _choose_devices(
    engine: Engine, recorder: Recorder, devices: list[str] | None, infos: Mapping[str, JobInfo]
) -> tuple[list[str], tuple[Gpu, ...]]:
    asked = [name for name in devices or () if name != "cpu"]
    if (gpus := survey.gpus(engine, asked, infos)) is None:
        return ["cpu"], ()
    if devices is None and not gpus:
        recorder.warn(survey.NO_GPU)
    return devices or (["cpu", "cuda"] if gpus else ["cpu"]), gpus


def _probe(engine: Engine, axes: Axes, job: JobPlan, cases: list[SweepCase]) -> list[PoolInfo]:
    """Time stock at small parameters to seed a job's forecast, and return the pools it loaded.

    Stock is also timed one value further along each axis but the batch. A model's time may be
    mostly a fixed cost, so while its calls are short the batch is raised towards the smallest that
    was asked for. That is skipped on a backend, which would compile for each batch.
    """
    probes = [job.small]
    for name, values in axes.params.items():
        sizes = sorted(filter(is_size, values))
        if len(sizes) > 2 and not (name == "batch" and job.info.sample_bytes):
            probes.append(job.small | {name: sizes[1]})
    pools: list[PoolInfo] = []
    device = "cpu" if "cpu" in job.devices else job.devices[0]
    for params in probes:
        try:
            measurement = engine.measure(
                survey.SEARCH_STOCK, Task(params, job.name, device=device), Turn()
            )
            pools = engine.runner(survey.SEARCH_STOCK).pools()
        except OutputMismatch as error:
            raise InputError(error.reason) from None
        except MeasureError as error:
            survey.refuse_server(error)
            for case in cases:
                if case.job is job and case.params == params:
                    case.stock_error = error
        else:
            cost = Cost(measurement.call_seconds, measurement.peak_bytes)
            job.forecast.note("stock" if device == "cpu" else device, params, cost, None)
            batch = params.get("batch", 0)
            least = min(axes.params.get("batch", [0]))
            is_line = params == job.small | {"batch": batch} and not engine.backend
            if is_line and 0 < 4 * batch <= least and cost.seconds < LONG_CALL:
                larger = params | {"batch": 4 * batch}
                # A probe is not worth the risk that its forecast of memory is low.
                if job.forecast.cost("stock", larger).peak_bytes < engine.room() / 2:
                    probes.append(larger)
    return pools


def _idle_knobs(engine: Engine, axes: Axes, job: JobPlan) -> dict[str, str]:
    """Return the named knobs that can change nothing for a job just probed, with the reasons."""
    largest = axes.points()[-1]
    has_one_path = all(is_size(v) or len(own) == 1 for own in axes.params.values() for v in own)
    has_one_path &= all(KNOBS[name].kind != "workload" for name in axes.knobs)
    if not (axes.knobs and has_one_path and "cpu" in job.devices) or job.backends or engine.backend:
        return {}
    with contextlib.suppress(MeasureError):
        # A library may keep small work on one thread, so only the largest point shows an idle pool.
        is_shown = largest == job.small
        cost = job.forecast.cost("stock", largest)
        is_cheap = cost.seconds < LONG_CALL and cost.peak_bytes < engine.room() / 2
        if not is_shown and is_cheap and engine.is_resident():
            engine.measure(survey.SEARCH_STOCK, Task(largest, job.name), Turn())
            is_shown = True
        runner = engine.runner(survey.SEARCH_STOCK)
        idle = runner.idle_pools() if is_shown else set()
        sees_every_pool = engine.is_resident() and (is_shown or job.info.is_model)
        use = StockUse(runner.pools(), idle, bool(runner.inter_op()), sees_every_pool)
        return {name: why for name in axes.knobs if (why := why_idle(name, job.info, use))}
    return {}


def _without_idle(axes: Axes, idle: Mapping[str, str], engine: Engine) -> tuple[Axes, list[str]]:
    """Return the axes to measure, and a note on each ``idle`` knob, which can change nothing.

    Under a budget an idle knob keeps only one value, if another knob still varies.
    """
    knobs = dict(axes.knobs)
    has_live_axis = any(len(own) > 1 for name, own in knobs.items() if name not in idle)
    notes = []
    for name, reason in idle.items():
        notes.append(f"{name} does nothing here: {reason}.")
        if engine.time_left() < math.inf and has_live_axis and len(knobs[name]) > 1:
            knobs[name] = knobs[name][:1]
            notes[-1] += f" To save the budget, only {name}={spell(knobs[name][0])} is measured."
    return replace(axes, knobs=knobs), notes


def _clipped(recorder: Recorder, axes: Axes, pools: list[PoolInfo]) -> Axes:
    """Return the axes with thread counts cut to each runtime's maximum, and warn of excesses."""
    knobs = dict(axes.knobs)
    budget = recorder.machine.cpu_budget
    for name in knobs.keys() & {*POOL_KNOBS, "workers", "instances", "ranks"}:
        for each in pools:
            if (
                each.knob == name
                and each.maximum
                and max(n or 0 for n in knobs[name]) > each.maximum
            ):
                knobs[name] = list(dict.fromkeys(n and min(n, each.maximum) for n in knobs[name]))
                recorder.warn(f"{name} stops at {each.maximum}, the maximum of {each.library}.")
        if max(n or 0 for n in knobs[name]) > budget:
            recorder.warn(f"{name} above {budget} oversubscribes the CPU budget.")
    return replace(axes, knobs=knobs)


def cases_for(
    asked: SweepRequest, engine: Engine, recorder: Recorder, part: Part | None, progress: Progress
) -> list[SweepCase]:
    """Return a sweep's cases, with any rows that an earlier run of the same request saved."""
    points, of_grid = _own_share(asked.axes.points(), part)
    try:
        small, infos = survey.job_infos(engine, points)
    except MeasureError as error:
        recorder.put_failure(engine.target.name, points[0], error.reason)
        return []
    phases = chosen_phases(asked.phases, infos)
    _check_knobs(engine, asked, {job: infos[job] for job in phases})
    devices, gpus = _choose_devices(engine, recorder, asked.devices, infos)
    jobs = [
        JobPlan(
            name,
            phases[name],
            infos[name],
            Forecast(infos[name]),
            grid=[],
            devices=devices,
            small=small,
            backends=asked.backends if len(asked.backends) > 1 else [],
            largest_batch=max(asked.axes.params.get("batch", [1])),
            is_searched=asked.tune and "cpu" in devices,
        )
        for name in phases
    ]
    done = part.done if part else set()
    ids = recorder.new_ids()
    every = (SweepCase(engine.target.name, params, job, ids) for params in points for job in jobs)
    cases = [case for case in every if case.key not in done]

    saved: dict[str, list[Row]] = {}
    for row in recorder.document.rows:
        saved.setdefault(point_key(row.params, row.phase), []).append(row)

    pools: list[PoolInfo] = []
    idle = []
    for job in jobs:
        progress.doing(f"timing {job.name} for the plan")
        pools = _probe(engine, asked.axes, job, cases) or pools
        idle.append(_idle_knobs(engine, asked.axes, job))
    recorder.describe(pools, gpus)
    in_every_job = {name: why for name, why in idle[0].items() if all(name in own for own in idle)}
    measured, notes = _without_idle(asked.axes, in_every_job, engine)
    for note in notes:
        progress.say(note)
        recorder.warn(note)
    baseline, *others = _clipped(recorder, measured, pools).grid()
    for job in jobs:
        job.grid = [baseline, *others[of_grid]]
    for case in cases:
        keys = (point_key(case.params, phase) for phase in case.job.phases)
        if rows := [row for key in keys for row in saved.get(key, ())]:
            case.take_over(rows)
    if not cases:
        recorder.expect([])
        recorder.finish()
    return cases
