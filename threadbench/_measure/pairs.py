"""The loop that measures pairs until a stopping rule is met. It starts no process itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")


def take_pairs(due: Callable[[], Sequence[T]], take: Callable[[T], None]) -> None:
    """Call ``take`` on each item that ``due`` returns, in rounds, until it returns none.

    ``due`` is the stopping rule: it names what needs a further pair in the next round.
    """
    while one_round := due():
        for each in one_round:
            take(each)


def pairs_until(is_enough: Callable[[list[T]], bool], take: Callable[[int], T]) -> list[T]:
    """Take pairs until ``is_enough`` holds, and return them. ``take`` gets each pair's number."""
    taken: list[T] = []
    take_pairs(lambda: [] if is_enough(taken) else [len(taken)], lambda n: taken.append(take(n)))
    return taken
