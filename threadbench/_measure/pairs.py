"""The one loop that takes pairs until a rule is satisfied. It starts no process itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def take_pairs(due: Callable[[], Sequence[T]], take: Callable[[T], None]) -> None:
    """``due`` is the rule: it names what gets a further pair in the next round, or nothing."""
    while one_round := due():
        for each in one_round:
            take(each)


def pairs_until(is_enough: Callable[[list[T]], bool], take: Callable[[int], T]) -> list[T]:
    """The pairs of one comparison. ``take`` is given each one's number."""
    taken: list[T] = []
    take_pairs(lambda: [] if is_enough(taken) else [len(taken)], lambda n: taken.append(take(n)))
    return taken
