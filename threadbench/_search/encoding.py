"""Points as rows of indices, so that the Gaussian process can score thousands of them at once."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from threadbench._search.point import STOCK, Point
from threadbench._search.space import Space
from threadbench._settings.catalogue import MATH_KNOBS

Array = NDArray[np.float64]
Rows = NDArray[np.intp]  # a row for each point, with the index of its value in each dimension


class Encoding:
    """Converts the points of a space to rows of indices, and computes features of those rows."""

    def __init__(self, space: Space) -> None:
        self.space = space
        self.choices = [tuple(dict.fromkeys((*d.values, d.stock))) for d in space.dimensions]
        self._places = {each.name: at for at, each in enumerate(space.dimensions)}
        self._knobs = {self._places[name]: knob for name, knob in space.knobs.items()}
        self._counts = [
            np.array([value if type(value) is int else 1 for value in own]) for own in self.choices
        ]
        self._stock = self.rows([STOCK])[0]

    def rows(self, points: Iterable[Point]) -> Rows:
        axes = list(zip(self.space.dimensions, self.choices, strict=True))
        rows = [[own.index(point.get(d.name, d.stock)) for d, own in axes] for point in points]
        return np.array(rows, dtype=np.intp).reshape(len(rows), len(axes))

    def point(self, row: Rows) -> Point:
        axes = zip(self.space.dimensions, self.choices, row, strict=True)
        return self.space.point({each.name: own[at] for each, own, at in axes})

    def neighbours(self, rows: Rows) -> Rows:
        """Return the distinct rows that differ from one of ``rows`` in at most one dimension."""
        near = []
        for at, dimension in enumerate(self.space.dimensions):
            changed = np.repeat(rows, len(dimension.values), axis=0)
            changed[:, at] = np.tile(np.arange(len(dimension.values)), len(rows))
            near.append(changed)
        return np.unique(np.concatenate(near), axis=0)

    def knob_counts(self, rows: Rows) -> Array:
        return np.asarray((rows != self._stock).sum(1), dtype=float)

    def _count(self, rows: Rows, name: str) -> Rows:
        at = self._places[name]
        return np.asarray(self._counts[at][rows[:, at]])

    def spelled_out(self, rows: Rows) -> Rows:
        """Return ``rows`` with the values filled in that unset knobs take from other knobs.

        A knob may imply another's value, or divide another's threads.
        """
        is_set = rows != self._stock
        spelled = rows.copy()
        for at, knob in self._knobs.items():
            for name, value in self.space.implied({knob.name: True}).items():
                other = self._places[name]
                if value in self.choices[other]:
                    follows = is_set[:, at] & ~is_set[:, other]
                    spelled[follows, other] = self.choices[other].index(value)
            if knob.divides in self.space.knobs:
                other = self._places[knob.divides]
                follows = is_set[:, at] & ~is_set[:, other]
                shares = self.space.cpu_budget // self._count(rows[follows], knob.name)
                spelled[follows, other] = np.abs(self._counts[other] - shares[:, None]).argmin(1)
        return spelled

    def likely_counts(self, spelled: Rows) -> Array:
        """Count, for each row, the knobs that are set to a value that often wins."""
        counts = np.zeros(len(spelled))
        for at, knob in self._knobs.items():
            if knob.likely is not None and knob.likely in self.choices[at]:
                counts += spelled[:, at] == self.choices[at].index(knob.likely)
        return counts

    def crowding(self, spelled: Rows) -> Array:
        """Return each row's oversubscription, as the share by which threads exceed the budget.

        Only pools that spin are counted, and they share one calling thread.
        """
        threads = {n: self._count(spelled, n) for n in MATH_KNOBS if n in self.space.knobs}
        can_crowd = np.ones(len(spelled), dtype=bool)
        for at, knob in self._knobs.items():
            if knob.divides in threads:
                threads[knob.divides] = threads[knob.divides] * self._count(spelled, knob.name)
            prevents = np.array([knob.prevents_crowding(value) for value in self.choices[at]])
            can_crowd &= ~prevents[spelled[:, at]]
        total = 1 + sum(each - 1 for each in threads.values())
        return np.asarray(can_crowd * np.maximum(0, total / self.space.cpu_budget - 1))
