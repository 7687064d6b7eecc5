"""Libraries in which each session or model has its own pool, whose size is fixed at creation."""

from __future__ import annotations

import weakref
from abc import abstractmethod
from typing import Any

from .pool import SharedPool, warn_once
from .reading import Reading


class ObjectPools(SharedPool):
    """The pools of all of a library's sessions or models, controlled as one.

    A limit sizes the objects that are made inside it, and warns of older ones with more threads.
    """

    kind_of_object: str
    own_option: str  # the code that gives an object its own count, with {} for the count

    def __init__(self) -> None:
        super().__init__()
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._largest_inside = 0  # the largest pool made under this limit, even if it is gone
        self._has_left_one_to_us = False

    @abstractmethod
    def size_by_default(self) -> int: ...

    def note(self, made: Any, size: int, is_own_count: bool) -> None:
        self._sizes[made] = size
        self._largest_inside = max(self._largest_inside, size)
        self._has_left_one_to_us |= not is_own_count
        self.note_own_count(size, f"`{self.own_option.format(size)}`")

    def get(self) -> int:
        """Return the thread count that the next new object would get."""
        return self.limit or self.size_by_default()

    def set(self, count: int) -> None:
        """Do nothing: an existing object's pool cannot be resized."""

    def observe(self) -> list[Reading]:
        sizes = [*self._sizes.values(), self._largest_inside if self.claims else 0]
        return [Reading(self.library, self.knob, max(sizes) or self.get())]

    def is_unused(self) -> bool:
        return not self._has_left_one_to_us

    def remember(self) -> None:
        self._largest_inside = 0

    def settle(self) -> None:
        if (limit := self.limit) and (largest := max(self._sizes.values(), default=0)) > limit:
            warn_once(
                f"{self.library} keeps {largest} threads in a {self.kind_of_object} that was made"
                f" before the limit of {limit}: make it inside, or with"
                f" `{self.own_option.format(limit)}`",
                self.library,
            )

    def violation(self, wanted: int) -> str | None:
        return None
