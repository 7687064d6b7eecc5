"""The type of a point of the search space."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any


class Point(Mapping[str, Any]):
    """An immutable mapping of the knobs and parameters that differ from stock to their values."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Point) else other)

    def __hash__(self) -> int:
        return hash(frozenset(self._values.items()))

    def __or__(self, other: Mapping[str, Any]) -> Point:
        return Point({**self._values, **other})

    def __repr__(self) -> str:
        return f"Point({self._values!r})"

    def without(self, names: Collection[str]) -> Point:
        return Point({name: value for name, value in self._values.items() if name not in names})


STOCK = Point()
