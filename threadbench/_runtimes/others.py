"""Libraries of which only a variable or the threads are known. One that gains a pool moves out."""

from __future__ import annotations

import sys

from .runtime import COUNT, Runtime, Sizing


class Accelerate(Runtime):
    """Apple's BLAS."""

    name = "accelerate"
    sizing = Sizing.START_UP
    variables = r"VECLIB_\w+"
    count_variables = {"VECLIB_MAXIMUM_THREADS": "blas"} if sys.platform == "darwin" else {}


class NumExpr(Runtime):
    """Its variables are recorded and checked."""

    name = "numexpr"
    variables = r"NUMEXPR_\w*THREAD\w*"
    syntax = {"NUMEXPR_NUM_THREADS": COUNT, "NUMEXPR_MAX_THREADS": None}
