"""A ``Settings`` as a scope."""

from __future__ import annotations

from typing import Any

from .._settings.catalogue import POOL_KNOBS
from .._settings.settings import Settings, values
from .scope import Limit


def live_knobs(settings: Settings) -> tuple[dict[str, int], None, dict[str, Any]]:
    """The arguments of a Limit for ``settings``."""
    others = values(settings, "live")
    counts = {knob: others.pop(knob) for knob in POOL_KNOBS if knob in others}
    return counts, None, others


def live(settings: Settings) -> Limit:
    """A scope for the live knobs of ``settings``."""
    return Limit(*live_knobs(settings))
