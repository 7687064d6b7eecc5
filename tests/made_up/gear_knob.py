"""The made-up knob gear, as a file of ``_settings/knobs``."""

import sys
from importlib import import_module

from ..._runtimes.pool import Control
from ..._runtimes.reading import Reading
from ..knob import Knob


class Lever(Control):
    """What a scope changes gear with."""

    library = "looms"
    knob = "gear"

    def swap(self, value, owner):
        looms = import_module("looms")
        previous = looms.gear
        looms.gear = value
        return previous

    def restore(self, saved, owner):
        sys.modules["looms"].gear = saved


class Gear(Knob):
    """The knob for looms' gear. It has no variable, so code has to set it."""

    name = "gear"
    kind = "live"
    help = "How fast the shuttle flies"
    choices = ("low", "high")
    as_stock = "low"
    control = Lever()

    def read_back(self):
        looms = sys.modules.get("looms")
        return [Reading("looms", self.name, looms.gear)] if looms else []
