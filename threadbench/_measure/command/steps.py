"""Reading the logs in which a command's processes record their steps."""

from __future__ import annotations

import contextlib
import json
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from threadbench._launch.orders import LEADER, LOG, StepKind
from threadbench._runtimes.reading import Reading
from threadbench._settings.values import Value

_COMPUTING_SHARE = 0.95  # of the steps' time
# One model's errors in its outputs and in its gradients, and what is wrong with them, if
# anything is. None if it could not be checked.
Checked = tuple[float, float | None, str | None] | None


def _for_each_kind() -> dict[str, list[Any]]:
    return {"call": [], "optimizer": []}


@dataclass
class ProcessLog:
    """One process's log, as far as it has been read."""

    # For each kind of step, when each one ended. The first starts at 0.
    ends: dict[str, list[float]] = field(default_factory=_for_each_kind)
    # At the end of each step, the thread's computing time so far and the process's size in bytes.
    busy: dict[str, list[float]] = field(default_factory=_for_each_kind)
    resident: dict[str, list[int]] = field(default_factory=_for_each_kind)
    errors: list[Checked] = field(default_factory=list)
    aside: float = 0.0  # seconds that went on checking and reporting
    facts: dict[str, Any] = field(default_factory=dict)  # the latest value of every other entry
    read_bytes: int = 0

    def read_on(self, path: Path) -> None:
        with path.open("rb") as file:
            file.seek(self.read_bytes)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self.read_bytes += len(line) + 1
            for name, value in json.loads(line).items():
                if name == "step":
                    kind, end, busy, resident = value
                    self.ends[kind].append(end)
                    self.busy[kind].append(busy)
                    self.resident[kind].append(resident)
                elif name == "errors":
                    self.errors.append(value)
                elif name == "aside":
                    self.aside += value
                else:
                    self.facts[name] = value


class StepLogs:
    """The step logs of all the processes in one run of a command."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs: dict[str, ProcessLog] = {}
        self._leader = ""
        self._made = time.time()

    def read_on(self) -> None:
        for path in sorted(self._folder.glob(f"*{LOG}")):
            self._logs.setdefault(path.stem, ProcessLog()).read_on(path)
        with contextlib.suppress(OSError):
            self._leader = os.readlink(self._folder / LEADER)

    @property
    def leader(self) -> ProcessLog:
        return self._logs.get(self._leader) or next(iter(self._logs.values()), ProcessLog())

    @property
    def kind(self) -> StepKind:
        return "optimizer" if self.leader.ends["optimizer"] else "call"

    def said(self, name: str) -> list[Any]:
        return [log.facts[name] for log in self._logs.values() if name in log.facts]

    @property
    def processes(self) -> int:
        return len(self._logs)

    @property
    def start_seconds(self) -> float:
        """The seconds from the creation of the run to its first step."""
        return max(0.0, float(self.leader.facts["began"]) - self._made)

    def is_only_computing(self, kind: str) -> bool:
        """Whether suspending the run between steps of this kind would stop all that it does.

        A wait for data, a sleep and a GPU's queue go on while a process is suspended, and so would
        not be timed. A lock would keep a second copy waiting.
        """
        ends, busy = self.leader.ends[kind], self.leader.busy[kind]
        if not ends or self.said("uses_gpu") or self.said("holds_lock"):
            return False
        # The first step may read files that the later ones find in memory.
        first_end, first_busy = (ends[0], busy[0]) if len(ends) > 1 else (0.0, 0.0)
        return busy[-1] - first_busy >= _COMPUTING_SHARE * (ends[-1] - first_end)

    @property
    def capture_seconds(self) -> float:
        """The time that capturing graphs has taken, which is in none of the steps."""
        return float(self.leader.facts.get("capture_seconds", 0.0))

    def total(self, kind: str) -> int:
        """Return the number of steps of one kind, summed over all processes."""
        return sum(len(log.ends[kind]) for log in self._logs.values())

    def samples(self) -> int:
        """Return the sum of the batch sizes of all model calls."""
        return sum(self.said("samples"))

    def offered(self) -> dict[str, tuple[Value, ...]]:
        """Return the candidate values of each model knob that could act on the program."""
        return {knob: tuple(own) for knob, own in self.leader.facts.get("offered", {}).items()}

    def readings(self) -> list[Reading]:
        return [Reading(*each) for own in self.said("readings") for each in own]
