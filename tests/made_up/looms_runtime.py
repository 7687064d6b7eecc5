"""The made-up library looms, as a file of ``_runtimes``."""

from .pool import Pool
from .runtime import Runtime


class LoomsPool(Pool):
    """The pool of looms, whose size is a variable of the package."""

    library = knob = "looms"

    def __init__(self, looms):
        self._looms = looms

    def get(self):
        return self._looms.threads

    def set(self, count):
        self._looms.threads = count


class Looms(Runtime):
    """The looms library, whose pool can be resized at any time."""

    name = knob = package = "looms"
    knob_help = "Threads that weave"
    count_variables = {"LOOMS_THREADS": knob}

    def in_package(self, module):
        return LoomsPool(module) if hasattr(module, "weave") else None
