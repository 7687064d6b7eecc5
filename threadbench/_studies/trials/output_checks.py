"""Noticing a run that did less than stock, though it exited with status 0."""

from __future__ import annotations

import re
from collections.abc import Sequence

from threadbench._errors import shown
from threadbench._measure.messages import CommandFacts, MeasureError, Measurement
from threadbench._records.schema import PRINTED, STEP_NAMES

_TRACEBACK = "Traceback (most recent call last)"
_TROUBLE = re.compile(
    r"\b(?:\w{0,40}(?:Error|Exception)|(?i:error|failed|fatal|abort(?:ed|ing)))\b"
)
_FRACTION = re.compile(r"[-+]?\d*\.\d+(?:[eE][-+]?\d+)?")
_FULL_LENGTH = 0.75  # of stock's time, which includes a start of uneven length
_NEARLY_ALL = 0.9  # of the samples: another batch size may leave out a last, partial batch


def trouble(output: str, stock: Sequence[str]) -> str | None:
    """Describe an error in ``output`` that none of stock's outputs has, or return None."""
    if output.count(_TRACEBACK) > max(each.count(_TRACEBACK) for each in stock):
        return "it printed a traceback that stock does not"
    usual = {word for each in stock for word in _TROUBLE.findall(each)}
    for line in output.splitlines():
        if not usual.issuperset(_TROUBLE.findall(line)):
            return f"it printed {shown(line.strip())}, and stock nothing like it"
    return None


def is_too_few(count: int, stock: Sequence[int]) -> bool:
    """Return whether ``count`` falls short of the counts in stock's runs.

    Where stock's own runs differ, as sampled text does in length, it must be under half the least.
    """
    return count < min(stock) / (1 if len(set(stock)) == 1 else 2)


def _fewer_steps(run: CommandFacts, stock: Sequence[CommandFacts], is_like: bool) -> str | None:
    if not is_like:
        fewest = min(each.steps.samples() for each in stock)
        is_short = run.steps.samples() < _NEARLY_ALL * fewest
        return (
            f"its models saw {run.steps.samples()} samples, and stock's {fewest}"
            if is_short
            else None
        )
    for kind, name in STEP_NAMES.items():
        count = run.steps.total(kind)
        counts = [each.steps.total(kind) for each in stock]
        if is_too_few(count, counts):
            return f"it made {count} {name}s, and stock {min(counts)}"
    return None


def _wording(line: str) -> str:
    return _FRACTION.sub("#", line)


def _opening(line: str) -> str:
    return re.sub(r"\d+", "#", _wording(line).split()[0])


def _missing_end(run: CommandFacts, stock: Sequence[CommandFacts], is_like: bool) -> str | None:
    """Return a reason if a run printed fewer lines than stock, and none like stock's last line.

    Fewer lines are no sign by themselves, since a program may print every few seconds.
    """
    mine, *theirs = (
        [line for line in each.printed.splitlines() if line.strip()] for each in (run, *stock)
    )
    if len(mine) >= min(map(len, theirs)):
        return None
    last_lines = [lines[-1] for lines in theirs]
    is_steady = is_like and len(theirs) > 1 and len(set(map(_wording, last_lines))) == 1
    shape = _wording if is_steady else _opening
    if set(map(shape, last_lines)) & set(map(shape, mine)):
        return None
    return f"it ended before stock's last line, {shown(last_lines[-1])}"


def check(measurement: Measurement, stock: Sequence[Measurement], is_like: bool) -> None:
    """Raise MeasureError if a run printed a new error, or did less work than stock's runs.

    ``is_like`` says that the run had the same arguments as stock.
    """
    run = measurement.command
    whole = [each.command for each in stock if each.command and each.command.has_ended]
    reason = trouble(measurement.output, [each.output for each in stock])
    if run and run.has_ended and whole:
        # A run of fixed duration does any number of steps, and its metric tells how many.
        is_full_length = measurement.call_seconds > _FULL_LENGTH * min(
            e.call_seconds for e in stock
        )
        if not (PRINTED in measurement.metrics and is_full_length):
            reason = reason or _fewer_steps(run, whole, is_like)
        reason = reason or _missing_end(run, whole, is_like)
    if reason:
        raise MeasureError("failed", reason)
