"""Checking that the settings and the code that ran are the ones that were asked for."""

from __future__ import annotations

from threadbench._measure.messages import MeasureError
from threadbench._runtimes.reading import Reading
from threadbench._settings.catalogue import KNOBS
from threadbench._settings.settings import Settings, values
from threadbench._settings.values import spell
from threadbench._workloads.checkout import Checkout

_MOST_FILES = 20


def verified(
    settings: Settings, observed: list[Reading], pinned: tuple[int, ...] | None = None
) -> list[Reading]:
    """Check the readings against the settings, and raise MeasureError on a mismatch.

    Return ``observed``, plus a null reading for each knob that no library reports. ``pinned`` is
    the CPUs that a named affinity, such as ``compact``, resolved to.
    """
    unreported = []
    for knob, asked in values(settings).items():
        readings = [each for each in observed if each.knob == knob]
        if not readings:
            unreported.append(Reading(None, knob, None))
        expected = (pinned or ()) if knob == "affinity" and isinstance(asked, str) else asked
        for each in readings:
            if each.value is not None and not KNOBS[knob].took_effect(expected, each.value):
                problem = f"{each.library} has {spell(each.value)}"
                raise MeasureError(
                    "failed", f"{knob}={spell(asked)} did not take effect: {problem}"
                )
    return observed + unreported


def own_code(checkout: Checkout, origins: list[tuple[str, str]]) -> Reading:
    """Return a reading of the git revision's files among the loaded modules.

    Raise MeasureError if one of the revision's modules was imported from elsewhere.
    """
    if stray := checkout.first_stray(origins):
        raise MeasureError(
            "failed", f"it imported {stray[0]} from {stray[1]}, not from {checkout.name}"
        )
    return Reading(
        "git", "imported", checkout.own_files(origins)[:_MOST_FILES] if origins else None
    )
