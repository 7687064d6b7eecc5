"""Measuring several sides against each other: fresh processes that take turns."""

from __future__ import annotations

import math
import random
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Measurement, Task, Turn

TURN_SECONDS = 0.1
# For a call longer than these seconds, warming up at full size would double the run for little.
LONG_CALL = 1.5
_MOST_TURNS = 4
_SHARED_SLOTS = 3  # a grid's many settings share this many workers for each pair


@dataclass
class Side:
    """One of the tasks being compared, with its forecast cost and one Measurement per process."""

    label: str
    task: Task
    seconds: float = 0.0
    peak_bytes: float = 0.0
    measurements: list[Measurement] = field(default_factory=list)
    error: MeasureError | None = None


def turns_for(longest_call: float) -> int:
    """Return how many turns each side gets in one pair of processes."""
    return _MOST_TURNS if longest_call < 0.15 else 2 if longest_call < 0.6 else 1


def pair_seconds(calls: Sequence[float], warm_small: bool) -> float:
    """Estimate the seconds that one pair takes once its workers run, from each side's call time."""
    turns = turns_for(max(calls, default=0)) if len(calls) > 1 else 1
    warm_ups = turns if len(calls) > _SHARED_SLOTS + 1 else 1
    warm = 0.0 if warm_small else warm_ups * sum(max(call, 0.1) for call in calls)
    return warm + turns * sum(max(call, TURN_SECONDS) + 0.02 for call in calls) + 0.1 * len(calls)


def order(sides: int, turns: int, pair: int, seed: int) -> list[int]:
    """Return the order in which the sides take their turns.

    A random order alternates with its reverse, so that steady drift favours no side. With one turn
    each, it is the next pair that runs in reverse.
    """
    shuffled = random.Random(f"{seed} {pair // 2}").sample(range(sides), sides)
    ways = (shuffled, shuffled[::-1])
    return [side for turn in range(turns) for side in ways[(pair + turn) % 2]]


def slot(pair: int, index: int, task: Task) -> Hashable:
    """Return the key that decides which worker process runs a side in a pair.

    The baseline never shares a process, nor do the CPU and a GPU.
    """
    if task.device != "cpu":
        return pair, task.device, bool(index)
    return pair, index and 1 + (index - 1) % _SHARED_SLOTS


@dataclass(frozen=True)
class TurnSchedule:
    """How a pair's time is cut into turns."""

    turn: Turn = field(default_factory=lambda: Turn(TURN_SECONDS))
    turns: int = _MOST_TURNS  # for each side, where calls are short

    def turns_for(self, longest_call: float) -> int:
        return self.turns if longest_call < 0.015 else min(self.turns, turns_for(longest_call))


def measure_pair(
    engine: Engine,
    sides: Sequence[Side],
    pair: int,
    seed: int,
    schedule: TurnSchedule | None = None,
) -> None:
    """Measure one pair, adding a Measurement to every side that has had no error.

    The first side is the baseline. If the run is interrupted, the unfinished pair is dropped whole.
    """
    running = [index for index, side in enumerate(sides) if side.error is None]
    schedule = schedule or TurnSchedule()
    # Every call of a command is a process of its own, and a side alone has none to wait for.
    once = len(running) == 1 or not all(engine.is_resident(side.task) for side in sides)
    on_cpu = replace(schedule.turn, seconds=schedule.turn.seconds * (2 if once else 1))
    engine.start_together((slot(pair, at, sides[at].task), sides[at].task) for at in running)
    measured: dict[int, Measurement] = {}
    calls = {index: sides[index].seconds or math.inf for index in running}
    for made, position in enumerate(order(len(running), 1 if once else schedule.turns, pair, seed)):
        turns, ahead = divmod(made, len(running))
        if turns and not ahead and turns >= schedule.turns_for(max(calls.values())):
            break
        index = running[position]
        side = sides[index]
        if side.error is None:
            turn = on_cpu if side.task.device == "cpu" else replace(on_cpu, warm_params=None)
            where = slot(pair, index, side.task)
            try:
                measurement = engine.measure(where, side.task, turn, side.seconds, side.peak_bytes)
            except MeasureError as error:
                side.error = error
                calls[index] = 0.0
            else:
                measured[index] = (
                    measured[index] + measurement if index in measured else measurement
                )
                calls[index] = min(calls[index], measurement.call_seconds)
                # In a virtual machine, pages that were just freed come cheaper than untouched
                # ones. So the side that goes second must find what the first found.
                if math.inf > max(calls.values()) and turns_for(max(calls.values())) == 1:
                    engine.release(where, side.task)
    for index in running:
        if sides[index].error is None:
            sides[index].measurements.append(measured[index])
    for index in running:
        engine.release(slot(pair, index, sides[index].task), sides[index].task)
