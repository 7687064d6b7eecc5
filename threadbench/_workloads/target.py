"""What to measure, in a form that can be sent to a worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from threadbench._workloads.checkout import Checkout


@dataclass(frozen=True)
class Target(ABC):
    """A ``Function`` or a ``Command``."""

    name: str  # as results show it
    checkout: Checkout | None = field(default=None, kw_only=True)  # the revision that it runs in

    @property
    def family(self) -> Hashable:
        """Targets of one family can share a process, as loading one changes nothing for another."""
        return self

    @property
    def placeholders(self) -> list[str]:
        return []

    @property
    @abstractmethod
    def words(self) -> Sequence[str]:
        """What it was given as, where that may name files."""

    @property
    @abstractmethod
    def _stem(self) -> str: ...

    @property
    def short_name(self) -> str:
        """A word for file names."""
        return "".join(c for c in self._stem if c.isalnum() or c in "_-")[:60] or "workload"

    def fingerprint(self) -> str | None:
        """Changes when the user's file does, so that a resumed run does not mix two versions."""
        return None

    @abstractmethod
    def in_checkout(self, checkout: Checkout) -> Target:
        """The same, with the paths that point into the user's tree pointing into this one."""
