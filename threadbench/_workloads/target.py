"""What to measure, in a form that can be sent to a worker."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from threadbench._workloads.checkout import Checkout


@dataclass(frozen=True)
class Target(ABC):
    """The base class of what is measured: a ``Function``, a ``Command`` or a ``Service``."""

    name: str  # as results show it
    checkout: Checkout | None = field(default=None, kw_only=True)  # the revision that it runs in

    @property
    def family(self) -> Hashable:
        """A key shared by targets that can use one process, as loading one affects no other."""
        return self

    @property
    def placeholders(self) -> list[str]:
        return []

    @property
    @abstractmethod
    def words(self) -> Sequence[str]:
        """The words of the target that may name files, such as a command's arguments."""

    @property
    @abstractmethod
    def _stem(self) -> str: ...

    @property
    def short_name(self) -> str:
        """A short form of the target's name that is safe in a file name."""
        return "".join(c for c in self._stem if c.isalnum() or c in "_-")[:60] or "workload"

    def fingerprint(self) -> str | None:
        """Return a hash of the user's file, if any, so that resuming never mixes two versions."""
        return None

    @abstractmethod
    def in_checkout(self, checkout: Checkout) -> Target:
        """Return a copy of the target whose paths into the user's tree point into ``checkout``."""
