"""The options that every measuring command has."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from threadbench._records.files import StrPath
from threadbench._settings.knobs import count
from threadbench._settings.ranges import duration
from threadbench._studies.recorder import Recorder

_FINISHING_SECONDS = 2.5  # the command's own starting up, drawing and printing


@dataclass(frozen=True)
class Request:
    budget: float | None  # the time for measuring
    timeout: float | None
    seed: int
    out: StrPath | None
    resume: bool
    is_command: bool  # the command saves its result even without ``out``

    @classmethod
    def parse(
        cls,
        budget: float | str | None,
        timeout: float | str | None,
        seed: int,
        out: StrPath | None,
        resume: bool,
        is_command: bool = False,
    ) -> Request:
        seconds = duration("budget", budget)
        if seconds and is_command:
            seconds -= min(_FINISHING_SECONDS, seconds / 4)
        seed = count("seed", seed, 2**32 - 1, least=0)
        return cls(seconds, duration("timeout", timeout), seed, out, resume, is_command)

    def recorder(self, kind: str, default: Path) -> Recorder:
        return Recorder(kind, self.out, self.resume, default if self.is_command else None)
