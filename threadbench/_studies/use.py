"""``use``: a profile as a scope in this process."""

from __future__ import annotations

import os
import warnings
from typing import Any

from threadbench._records import profile as profiles
from threadbench._records.files import StrPath
from threadbench._runtimes import startup
from threadbench._runtimes.pool import warn_once
from threadbench._runtimes.scope import Limit, live_knobs
from threadbench._settings.advice import how_to_apply
from threadbench._settings.settings import Settings, values
from threadbench._settings.variables import startup_variables
from threadbench._studies.apply import fitted


def _in_effect(knob: str, value: Any) -> bool:
    """Whether this process was started with a knob: as read back, or else by its variables."""
    reading = None if knob == "wait" else getattr(startup, knob)()
    if reading is not None or knob == "inter_op":
        return bool(reading == value) or os.environ.get("THREADBENCH_INTER_OP") == str(value)
    return startup_variables(Settings(**{knob: value}), {}).items() <= os.environ.items()


class Applied(Limit):
    """The scope of a profile. ``settings`` has all its knobs, and ``params`` the user's own."""

    def __init__(self, settings: Settings, params: dict[str, Any]) -> None:
        super().__init__(*live_knobs(settings))
        self.settings, self.params = settings, params


def use(profile: StrPath | Settings = profiles.DEFAULT_PATH) -> Applied:
    """Apply a tuned profile, or a ``Settings``, in a ``with`` block or a decorated function.

    A start-up knob that this process was not started with, and any workload knob, gives a warning
    with the line that would apply it.
    """
    params: dict[str, Any] = {}
    if isinstance(profile, Settings):
        settings = profile
    else:
        read = profiles.read(profile)
        (settings, notes), params = fitted(read), dict(read.params)
        for note in notes:
            warnings.warn(f"threadbench: {note}", RuntimeWarning, stacklevel=2)
    for knob, value in values(settings, "start-up", "workload", "scaling").items():
        if knob not in values(settings, "start-up") or not _in_effect(knob, value):
            warn_once(how_to_apply(knob, value))
    return Applied(settings, params)
