"""Holding what was read back against what was asked for."""

from __future__ import annotations

from typing import Any

from threadbench._measure.messages import Trouble
from threadbench._runtimes.observe import reading
from threadbench._settings.knobs import spell
from threadbench._settings.settings import Settings, values
from threadbench._workloads.checkout import Checkout

_MOST_FILES = 20


def verified(
    settings: Settings, observed: list[dict[str, Any]], pinned: tuple[int, ...] | None = None
) -> list[dict[str, Any]]:
    """``observed``, with a null for each knob that nothing reports on. A mismatch is Trouble.

    ``pinned`` is the CPUs that a named placement came to.
    """
    found = list(observed)
    for knob, asked in values(settings).items():
        readings = [each for each in observed if each["knob"] == knob]
        if not readings:
            found.append(reading(None, knob, None))
        expected = asked
        if knob == "affinity":
            expected = list((pinned or ()) if isinstance(asked, str) else asked)
        for each in readings:
            value = each["value"]
            if value is None or value == expected or (knob == "micro_batch" and value <= asked):
                continue
            if knob == "workers":
                raise Trouble("skipped", f"workers={asked} needs {asked} samples at a time or more")
            raise Trouble(
                "failed",
                f"{knob}={spell(asked)} did not take effect: {each['library']} has {spell(value)}",
            )
    return found


def own_code(checkout: Checkout, origins: list[tuple[str, str]]) -> dict[str, Any]:
    """The revision's files among the loaded modules. One from elsewhere is Trouble."""
    if stray := checkout.first_stray(origins):
        raise Trouble("failed", f"it imported {stray[0]} from {stray[1]}, not from {checkout.name}")
    return reading(
        "git", "imported", checkout.own_files(origins)[:_MOST_FILES] if origins else None
    )
