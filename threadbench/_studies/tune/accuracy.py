"""How far a model's answers may be from stock's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from threadbench._records.schema import ERROR, GRADIENT_ERROR, Metric

_ROUNDING = 1e-3
# A ReLU whose input is within rounding of zero may open or close, and so change a whole term.
_ROUNDING_OF_GRADIENTS = 0.05
_USUAL_TOLERANCE = 0.05


class _NotGiven(float):
    """The default of ``rtol``, which is for what a command prints, and too tight for fewer bits."""


RTOL = _NotGiven(1e-4)


class Tolerance(NamedTuple):
    """The largest relative error that ``precision`` may bring. Other knobs may only round."""

    for_precision: float

    @classmethod
    def of(cls, rtol: float) -> Tolerance:
        return cls(_USUAL_TOLERANCE if rtol is RTOL else rtol)

    def objection(self, metrics: Mapping[str, Metric], has_precision: bool) -> str | None:
        if has_precision and ERROR not in metrics:
            return "its outputs could not be checked against stock's"
        outputs = self.for_precision if has_precision else _ROUNDING
        limits = {
            ERROR: ("outputs", outputs),
            GRADIENT_ERROR: ("gradients", max(outputs, _ROUNDING_OF_GRADIENTS)),
        }
        for name, (what, most) in limits.items():
            if name in metrics and metrics[name].value > most:
                return f"its {what} differ from stock's by {metrics[name].value:.2g}, over {most:g}"
        return None
