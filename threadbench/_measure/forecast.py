"""Forecasting a call's time and memory from the nearest calls measured so far."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import TypeGuard

from threadbench._settings.values import Params
from threadbench._workloads.jobs import JobInfo

_PEAK_NOISE = 4e6  # bytes by which the peaks of two equal processes may differ


@dataclass(frozen=True)
class Cost:
    """The time and peak memory of one call."""

    seconds: float
    peak_bytes: float


@dataclass(frozen=True)
class _KnownCost:
    """A measured cost, with the parameters at which it was measured."""

    params: Params
    at_once: int  # samples processed at a time
    cost: Cost


def is_size(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and value > 0


def distance(first: Params, second: Params) -> float:
    """Return the distance between two sets of parameters, in doublings of their sizes.

    A difference in anything but a size counts as a large distance.
    """
    total = 0.0
    for name, value in first.items():
        other = second.get(name)
        if value != other:
            total += abs(math.log2(value / other)) if is_size(value) and is_size(other) else 4
    return total


def curve(points: Sequence[tuple[float, float]], size: float) -> float:
    """Estimate the cost at ``size`` from measured (size, cost) points.

    Two points give a line. With three or more, growth beyond the last may follow a power law.
    """
    points = sorted(dict(points).items())
    above = next((at for at, point in enumerate(points) if point[0] >= size), len(points) - 1)
    (x1, y1), (x2, y2) = points[max(1, above) - 1 : max(1, above) + 1]
    floor = points[0][1]
    power = 1.0
    if size > x2 and y2 > y1 > 1.2 * floor:
        power = min(3.0, max(1.0, math.log((y2 - floor) / (y1 - floor)) / math.log(x2 / x1)))
    slope = (y2 - y1) / (x2**power - x1**power)
    return float(max(min(y1, y2), y2 + slope * (size**power - x2**power)))


def _at_once(params: Params, micro_batch: int | None) -> int:
    return int(min(params.get("batch", 1), micro_batch or math.inf))


class Forecast:
    """Forecasts one job's costs, separately for each series of settings, such as stock or tuned."""

    def __init__(self, info: JobInfo) -> None:
        self._info = info
        self._seen: dict[Hashable, dict[str, _KnownCost]] = {}

    def note(self, series: Hashable, params: Params, cost: Cost, micro_batch: int | None) -> None:
        seen = _KnownCost(params, _at_once(params, micro_batch), cost)
        self._seen.setdefault(series, {})[repr(params)] = seen

    def knows(self, series: Hashable) -> bool:
        return series in self._seen

    def cost(self, series: Hashable, params: Params, micro_batch: int | None = None) -> Cost:
        """Forecast the cost of one call in a series, from the nearest call that was measured.

        A series that has not been measured is assumed to be like the first that was.
        """
        known = self._seen.get(series) or next(iter(self._seen.values()), None)
        if not known:
            return Cost(0.0, 0.0)
        seen = list(known.values())
        near = min(reversed(seen), key=lambda each: distance(params, each.params))
        seconds = near.cost.seconds
        peak = near.cost.peak_bytes
        sample_bytes = self._info.sample_bytes
        area = 1.0
        for name, size in params.items():
            old = near.params.get(name)
            if size == old or not is_size(size) or not is_size(old):
                continue
            growth = self._growth(seen, name, old, size, lambda cost: cost.seconds) or size / old
            if name == "batch" and sample_bytes:
                # A model's time is about proportional, which a line through noisy points may miss.
                seconds *= sorted((growth, 0.7 * size / old, 1.1 * size / old))[1]
                continue
            seconds *= growth
            peaks = [each.cost.peak_bytes for each in seen]
            if max(peaks) - min(peaks) > _PEAK_NOISE:
                peak *= self._growth(seen, name, old, size, lambda cost: cost.peak_bytes) or 1.0
        if sample_bytes:
            # The bytes for a sample were counted at the first point. They grow as its time does.
            first = next(iter(next(iter(self._seen.values())).values()))
            if distance({k: v for k, v in params.items() if k != "batch"}, first.params):
                each = first.cost.seconds / first.params.get("batch", 1)
                area = max(1.0, seconds / params.get("batch", 1) / each)
            peak += area * sample_bytes * (_at_once(params, micro_batch) - near.at_once)
            peak += (
                area
                * self._info.input_bytes
                * (params.get("batch", 1) - near.params.get("batch", 1))
            )
        return Cost(seconds, max(peak, min(each.cost.peak_bytes for each in seen)))

    @staticmethod
    def _growth(
        seen: list[_KnownCost], name: str, old: float, new: float, part: Callable[[Cost], float]
    ) -> float | None:
        """Return the factor by which a cost changes as one parameter goes from ``old`` to ``new``.

        It comes from the longest line of measured points that differ only in that parameter.
        """
        lines: dict[str, list[tuple[float, float]]] = {}
        for each in seen:
            if is_size(each.params.get(name)):
                rest = repr([item for item in each.params.items() if item[0] != name])
                lines.setdefault(rest, []).append((each.params[name], part(each.cost)))
        line = max(lines.values(), key=len, default=[])
        return curve(line, new) / curve(line, old) if len(line) > 1 else None
