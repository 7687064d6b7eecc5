"""Runtimes that have no ``Pool``, since only a variable or their threads are known.

A runtime that gains a pool moves to its own file.
"""

from __future__ import annotations

import sys

from .runtime import Runtime, Sizing


class Accelerate(Runtime):
    """Apple's BLAS."""

    name = "accelerate"
    sizing = Sizing.START_UP
    variables = r"VECLIB_\w+"
    count_variables = {"VECLIB_MAXIMUM_THREADS": "blas"} if sys.platform == "darwin" else {}
