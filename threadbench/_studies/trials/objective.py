"""What ``tune`` makes small, and the check that a program still prints the same."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from statistics import fmean, median, quantiles

from threadbench._errors import InputError, shown, unknown
from threadbench._measure.messages import MeasureError, Measurement

OBJECTIVES = ("time", "tail", "cpu", "throughput")
MAX_PATTERN = 1000
_NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]*)?|[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
)


class Misread(MeasureError):
    """What a command printed does not fit ``--metric`` or ``--check``."""

    def __init__(self, reason: str) -> None:
        super().__init__("failed", reason)


def _pattern(flag: str, given: str) -> re.Pattern[str]:
    if not 0 < len(given) <= MAX_PATTERN:
        raise InputError(f"{flag} needs a regular expression of 1 to {MAX_PATTERN} characters")
    try:
        return re.compile(given, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{flag} {shown(given)} is not a regular expression: {error}") from None


def _captures(regex: re.Pattern[str], output: str) -> list[str]:
    return [" ".join(filter(None, match.groups())) or match[0] for match in regex.finditer(output)]


def _numbers(text: str) -> list[float]:
    return [float(each.replace(",", "")) for each in _NUMBER.findall(text)]


@dataclass(frozen=True)
class Objective:
    """The figure that a tune makes as good as it can."""

    name: str  # one of OBJECTIVES, or "metric"
    regex: re.Pattern[str] | None = None
    higher_is_better: bool = False

    @classmethod
    def parse(
        cls, name: str, metric: str | None, higher_is_better: bool, is_command: bool
    ) -> Objective:
        if name not in OBJECTIVES:
            raise unknown("objective", name, OBJECTIVES)
        if metric is None and higher_is_better:
            raise InputError("--higher-is-better needs --metric")
        if metric is not None and name != "time":
            raise InputError("give either --objective or --metric, not both")
        if metric is not None and not is_command:
            raise InputError("--metric reads what a command prints: give one after --")
        if name == "tail" and is_command:
            raise InputError(
                "a command is one call, and has no tail: print its latency and use --metric"
            )
        return (
            cls(name, higher_is_better=name == "throughput")
            if metric is None
            else cls("metric", _pattern("--metric", metric), higher_is_better)
        )

    def figure(self, measurement: Measurement, phase: str) -> float:
        """The objective as users know it, for one process."""
        samples = measurement.samples[phase]
        if self.name == "throughput":
            return measurement.throughput(phase)
        if self.regex is None:
            if self.name == "tail" and len(samples) > 1:
                return quantiles(samples, n=100, method="inclusive")[98]
            return fmean(measurement.cpu_seconds) if self.name == "cpu" else median(samples)
        captured = _captures(self.regex, measurement.output)
        if not captured:
            raise Misread(f"--metric {shown(self.regex.pattern)} matches nothing that it printed")
        numbers = _numbers(captured[-1])
        if len(numbers) != 1 or not 0 < numbers[0] < math.inf:
            raise Misread(
                f"--metric captured {shown(captured[-1])}, which is not one number above 0"
            )
        return numbers[0]

    def cost(self, figure: float) -> float:
        """The figure turned so that lower is better."""
        return 1 / figure if self.higher_is_better else figure


class Check:
    """Holds what a command prints to what stock printed.

    The first output that it sees is what all the others must match.
    """

    def __init__(self, regex: str, rtol: float) -> None:
        self._regex = _pattern("--check", regex)
        self._rtol = rtol
        self._expected: list[str] | None = None

    def _same(self, captured: str, expected: str) -> bool:
        pairs = zip(_numbers(captured), _numbers(expected), strict=False)
        words_match = _NUMBER.split(captured) == _NUMBER.split(expected)
        return words_match and all(math.isclose(*pair, rel_tol=self._rtol) for pair in pairs)

    def __call__(self, output: str) -> None:
        captured = _captures(self._regex, output)
        if not any(captured):
            raise Misread(f"--check {shown(self._regex.pattern)} matches nothing that it printed")
        self._expected = expected = self._expected or captured
        if len(captured) != len(expected):
            raise Misread(f"--check matched {len(captured)} times, and {len(expected)} for stock")
        for mine, stock in zip(captured, expected, strict=True):
            if not self._same(mine, stock):
                raise Misread(f"--check captured {shown(mine)}, and {shown(stock)} for stock")
