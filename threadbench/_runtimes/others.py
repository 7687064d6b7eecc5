"""Libraries of which only a variable or the threads are known. One that gains a pool moves out."""

from __future__ import annotations

import sys

from .runtime import Runtime, Sizing


class Accelerate(Runtime):
    """Apple's BLAS."""

    name = "accelerate"
    sizing = Sizing.START_UP
    variables = r"VECLIB_\w+"
    count_variables = {"VECLIB_MAXIMUM_THREADS": "blas"} if sys.platform == "darwin" else {}
