"""The objective that ``tune`` optimises, and the check that a program still prints the same."""

from __future__ import annotations

import math
from dataclasses import dataclass
from statistics import fmean, median, quantiles

from threadbench._errors import InputError, shown, unknown
from threadbench._measure.messages import Measurement, OutputMismatch
from threadbench._records.schema import PRINTED
from threadbench._workloads import readout
from threadbench._workloads.command import Command
from threadbench._workloads.service import Service
from threadbench._workloads.target import Target

OBJECTIVES = ("time", "tail", "cpu", "throughput")


@dataclass(frozen=True)
class Objective:
    """The quantity that a tune optimises, such as time, throughput or a printed metric."""

    name: str  # one of OBJECTIVES, or PRINTED
    higher_is_better: bool = False

    @classmethod
    def of(cls, target: Target, name: str = "time") -> Objective:
        if name not in OBJECTIVES:
            raise unknown("objective", name, OBJECTIVES)
        if isinstance(target, Command) and target.readout.metric is not None:
            if name != "time":
                raise InputError("give either --objective or --metric, not both")
            return cls(PRINTED, target.readout.higher_is_better)
        if isinstance(target, Service) and name in ("tail", "throughput"):
            raise InputError(f"a service's {name} is printed by its load: read it with --metric")
        if isinstance(target, Command) and name == "tail":
            raise InputError(
                "a command is one call, and has no tail: print its latency and use --metric"
            )
        return cls(name, higher_is_better=name == "throughput")

    def figure(self, measurement: Measurement, phase: str) -> float:
        """Return the objective of one process's measurement, in the units that users see."""
        samples = measurement.samples[phase]
        if self.name == "throughput":
            return measurement.throughput(phase)
        if self.name == PRINTED:
            return measurement.metrics[PRINTED].value
        if self.name == "tail" and len(samples) > 1:
            return quantiles(samples, n=100, method="inclusive")[98]
        return fmean(measurement.cpu_seconds) if self.name == "cpu" else median(samples)

    def cost(self, figure: float) -> float:
        """Convert a figure to a cost, for which lower is always better."""
        return 1 / figure if self.higher_is_better else figure


class Check:
    """The ``--check`` test, which raises OutputMismatch if a command's output is unlike stock's.

    The first output that it is called with is what all the others must match.
    """

    def __init__(self, regex: str, rtol: float) -> None:
        self._regex = readout.compiled("--check", regex)
        self._rtol = rtol
        self._expected: list[str] | None = None

    def _same(self, captured: str, expected: str) -> bool:
        pairs = zip(readout.numbers_in(captured), readout.numbers_in(expected), strict=False)
        words_match = readout.NUMBER.split(captured) == readout.NUMBER.split(expected)
        return words_match and all(math.isclose(*pair, rel_tol=self._rtol) for pair in pairs)

    def __call__(self, output: str) -> None:
        captured = [*map(readout.captured, self._regex.finditer(output))]
        if not any(captured):
            raise OutputMismatch(
                f"--check {shown(self._regex.pattern)} matches nothing that it printed"
            )
        self._expected = expected = self._expected or captured
        if len(captured) != len(expected):
            raise OutputMismatch(
                f"--check matched {len(captured)} times, and {len(expected)} for stock"
            )
        for mine, stock in zip(captured, expected, strict=True):
            if not self._same(mine, stock):
                raise OutputMismatch(
                    f"--check captured {shown(mine)}, and {shown(stock)} for stock"
                )
