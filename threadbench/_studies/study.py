"""What every measuring command has: its options, its result, and a way to be run in parts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from threadbench._records.files import StrPath
from threadbench._records.schema import Missing
from threadbench._report.progress import Progress
from threadbench._settings.ranges import duration
from threadbench._settings.values import count
from threadbench._studies.recorder import Recorder

T = TypeVar("T")
_FINISHING_SECONDS = 2.5  # the command's own starting up, drawing and printing


def point_key(params: Mapping[str, object], phase: str) -> str:
    return f"{params!r} {phase}"


@dataclass(frozen=True)
class Part:
    """One Slurm job's share of a study.

    A tune's last job, which confirms the winner, has ``count`` as its index.
    """

    index: int
    count: int
    folder: Path
    done: frozenset[str] = frozenset()  # row ids and point keys that earlier attempts finished

    def own(self, items: Sequence[T]) -> list[T]:
        return list(items[self.index :: self.count])


@dataclass(frozen=True)
class Request:
    """The options that every measuring command has."""

    budget: float | None  # the time for measuring
    timeout: float | None
    seed: int
    out: StrPath | None
    resume: bool
    is_command: bool  # the command saves its result even without ``out``
    in_place: bool = False  # a command that is searched may change the real files
    part: Part | None = None

    @classmethod
    def parse(
        cls,
        budget: float | str | None,
        timeout: float | str | None,
        seed: int,
        out: StrPath | None,
        resume: bool,
        is_command: bool = False,
        in_place: bool = False,
    ) -> Request:
        seconds = duration("budget", budget)
        if seconds and is_command:
            seconds -= min(_FINISHING_SECONDS, seconds / 4)
        seed = count("seed", seed, 2**32 - 1, least=0)
        return cls(seconds, duration("timeout", timeout), seed, out, resume, is_command, in_place)


class Study(ABC):
    """The base class of one run of ``sweep``, ``tune``, ``compare`` or ``run``.

    The constructor checks the request. Nothing is measured before the ``run`` method is called.
    """

    slurm: Mapping[str, str] = {}  # what a suite asks of Slurm

    def __init__(self, kind: str, name: str, request: Request) -> None:
        self.request = request
        self.default_path = Path(f"{name}-{kind}.json")
        default = self.default_path if request.is_command else None
        self.recorder = Recorder(kind, request.out, request.resume, default)

    @abstractmethod
    def run(self, progress: Progress, dry_run: bool) -> None: ...

    @abstractmethod
    def parts(self, most: int) -> int:
        """Check the parameters, begin the result, and return how many jobs can share the work."""

    def _note_late_start(self, asked: list[Missing]) -> None:
        if not self.recorder.resumed:
            self.recorder.expect(asked)
        self.recorder.warn("The budget ended before the first measurement.")

    def nodes(self) -> int:
        """Return how many nodes a Slurm job needs to start ranks on, or 0 if it starts none."""
        return 0

    def become(self, part: Part, out: Path) -> None:
        """Turn this copy of the study into one Slurm job's ``part``, which is saved in ``out``."""
        self.request = replace(self.request, out=out, resume=False, part=part)
        self.recorder = Recorder(self.recorder.document.kind, out, resume=False)
