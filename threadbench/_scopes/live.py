"""Turning a ``Settings`` into a scope that applies the knobs that can change at run time."""

from __future__ import annotations

from .._settings.catalogue import POOL_KNOBS
from .._settings.settings import Settings, values
from .._settings.values import Value
from .scope import Limit


def live_knobs(settings: Settings) -> tuple[dict[str, int], None, dict[str, Value]]:
    """Return the arguments of a ``Limit`` that applies the live knobs of ``settings``."""
    counts = {knob: value for knob, value in values(settings).items() if knob in POOL_KNOBS}
    others = {knob: value for knob, value in values(settings, "live").items() if knob not in counts}
    return counts, None, others


def live(settings: Settings) -> Limit:
    """A scope for the thread counts and the other live knobs of ``settings``."""
    return Limit(*live_knobs(settings))
