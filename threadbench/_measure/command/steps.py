"""What a command's processes have logged of their steps."""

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

# One model's errors, in its outputs and in its gradients. None if it could not be checked.
Checked = tuple[float, float | None] | None


@dataclass
class ProcessLog:
    """One process's log, as far as it has been read."""

    # For each kind of step, when each one ended. The first starts at 0.
    ends: dict[str, list[float]] = field(default_factory=lambda: {"call": [], "optimizer": []})
    errors: list[Checked] = field(default_factory=list)
    aside: float = 0.0  # seconds that went on checking and reporting
    facts: dict[str, Any] = field(default_factory=dict)  # the latest of each other thing it said
    read_bytes: int = 0

    def read_on(self, path: Path) -> None:
        with path.open("rb") as file:
            file.seek(self.read_bytes)
            lines = file.read().split(b"\n")[:-1]
        for line in lines:
            self.read_bytes += len(line) + 1
            for name, value in json.loads(line).items():
                if name in self.ends:
                    self.ends[name].append(value)
                elif name == "errors":
                    self.errors.append(value)
                elif name == "aside":
                    self.aside += value
                else:
                    self.facts[name] = value


class StepLogs:
    """Those of one run."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._logs: dict[str, ProcessLog] = {}
        self._leader = ""
        self._made = time.time()

    def read_on(self) -> None:
        for path in self._folder.glob(f"*{LOG}"):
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
        """From the making of the run to its first step."""
        return max(0.0, float(self.leader.facts["began"]) - self._made)

    def total(self, kind: str) -> int:
        """The steps of all processes."""
        return sum(len(log.ends[kind]) for log in self._logs.values())

    def samples(self) -> int:
        """The sum of the batch sizes of all model calls."""
        return sum(self.said("samples"))

    def offered(self) -> dict[str, tuple[Any, ...]]:
        """The values of the model knobs that could act on the program."""
        return {knob: tuple(own) for knob, own in self.leader.facts.get("offered", {}).items()}

    def readings(self) -> list[Reading]:
        return [Reading(*each) for own in self.said("readings") for each in own]
