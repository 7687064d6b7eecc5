"""Reading numbers from what a command prints, for ``--metric`` and ``--require``."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from threadbench._errors import InputError, shown
from threadbench._records.limits import MAX_LIMITS, UNIT, PrintedLimit, in_unit, label_of
from threadbench._records.schema import PRINTED, TAIL_LATENCY, Metric

MAX_PATTERN = 1000
NUMBER = re.compile(
    r"[-+]?(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])(?:\.[0-9]*)?|[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
)
_UNIT_AFTER = re.compile(rf" ?({UNIT})(?![\w/])")
# The 99th percentile as wrk, hey, ab, k6 and most scripts print it.
_USUAL_TAIL = r"(?:\b[pP]99\b|\bp\(99\)|(?<![\d.])99%+)[ \t:=]*(?:in )?([0-9]+\.?[0-9]*)"


class UnreadableOutput(ValueError):
    """A command's output does not hold the number that a flag asks for."""


def compiled(flag: str, given: str) -> re.Pattern[str]:
    if not 0 < len(given) <= MAX_PATTERN:
        raise InputError(f"{flag} needs a regular expression of 1 to {MAX_PATTERN} characters")
    try:
        return re.compile(given, re.MULTILINE)
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"{flag} {shown(given)} is not a regular expression: {error}") from None


def captured(match: re.Match[str]) -> str:
    """Return the text of a match's groups, or the whole match if the groups are empty."""
    return " ".join(filter(None, match.groups())) or match[0]


def numbers_in(text: str) -> list[float]:
    return [float(each.replace(",", "")) for each in NUMBER.findall(text)]


def _last_number(flag: str, pattern: str, output: str) -> tuple[float, str]:
    """Return the number in the last match, and the unit of time printed after it, if any."""
    matches = list(compiled(flag, pattern).finditer(output))
    if not matches:
        raise UnreadableOutput(f"{flag} {shown(pattern)} matches nothing that it printed")
    last = matches[-1]
    numbers = numbers_in(captured(last))
    if len(numbers) != 1 or not math.isfinite(numbers[0]):
        raise UnreadableOutput(f"{flag} captured {shown(captured(last))}, which is not one number")
    start = next((last.start(n) for n, text in enumerate(last.groups(), 1) if text), last.start())
    number = NUMBER.search(output, start)
    unit = number and _UNIT_AFTER.match(output, number.end())
    return numbers[0], unit[1] if unit else ""


@dataclass(frozen=True)
class Readout:
    """The numbers to read from a command's output: one to optimise, and some to keep in bounds."""

    metric: str | None = None
    higher_is_better: bool = False
    limits: tuple[PrintedLimit, ...] = ()

    @classmethod
    def parse(
        cls, metric: str | None, higher_is_better: bool, require: str | Sequence[str] | None
    ) -> Readout:
        if metric is None and higher_is_better:
            raise InputError("--higher-is-better needs --metric")
        if metric is not None:
            compiled("--metric", metric)
        texts = [require] if isinstance(require, str) else list(require or ())
        if len(texts) > MAX_LIMITS:
            raise InputError(f"--require is given {len(texts)} times: the limit is {MAX_LIMITS}")
        limits = tuple(map(PrintedLimit.parse, texts))
        for each in limits:
            compiled("--require", each.pattern)
        return cls(metric, higher_is_better, limits)

    def read(self, output: str, units: dict[str, str], is_load: bool) -> dict[str, Metric]:
        """Return the numbers in ``output`` as metrics. A limit's metric is named by its pattern.

        wrk prints ``980ms`` in one run and ``1.2s`` in the next. So ``units`` remembers the first
        unit of time for each metric, and later numbers are converted to that unit.
        """
        found = {}

        def add(name: str, flag: str, pattern: str, is_higher: bool, wanted: str = "") -> None:
            number, unit = _last_number(flag, pattern, output)
            wanted = units.setdefault(name, wanted or unit)
            better = "higher" if is_higher else "lower"
            found[name] = Metric(in_unit(number, unit, wanted), wanted, better)  # type: ignore[arg-type]

        if self.metric is not None:
            add(PRINTED, "--metric", self.metric, self.higher_is_better)
            if found[PRINTED].value <= 0:
                value = found[PRINTED].value
                raise UnreadableOutput(f"--metric read {value:g}, which is not one number above 0")
        for each in self.limits:
            add(each.pattern, "--require", each.pattern, ">" in each.comparison, each.unit)
        if is_load and not self.limits and re.search(_USUAL_TAIL, output):
            add(TAIL_LATENCY, "p99", _USUAL_TAIL, False)
        return found

    def violation(self, metrics: Mapping[str, Metric]) -> str | None:
        """Describe the first limit that ``metrics`` break, or return None if they break none."""
        for each in self.limits:
            figure = metrics[each.pattern]
            if not each.allows(figure.value, figure.unit):
                value = f"{figure.value:g} {figure.unit}".strip()
                return f"{label_of(each.pattern)} was {value}, and has to be {each.condition}"
        return None
