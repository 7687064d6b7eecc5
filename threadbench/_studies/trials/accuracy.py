"""How far a model's answers may be from stock's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from threadbench._records.schema import ERROR, Metric

CHECK_RTOL = 1e-4  # for the numbers that --check captures
_PRECISION_RTOL = 0.05
UNCHECKED = "its outputs could not be checked against stock's"


class Tolerance(NamedTuple):
    """The largest relative error that ``precision`` may bring to the outputs."""

    for_precision: float

    @classmethod
    def of(cls, rtol: float | None) -> Tolerance:
        return cls(_PRECISION_RTOL if rtol is None else rtol)

    def objection(self, metrics: Mapping[str, Metric], has_precision: bool) -> str | None:
        """Return why the outputs under ``precision`` are unacceptable, or None if they pass.

        Other knobs may change only rounding, which is checked in the process that runs the models.
        """
        if has_precision and ERROR not in metrics:
            return UNCHECKED
        if has_precision and (error := metrics[ERROR].value) > self.for_precision:
            return f"its outputs differ from stock's by {error:.2g}, over {self.for_precision:g}"
        return None
