"""Asking a worker what a target is: its parameters, its phases, its knobs and its runtimes."""

from __future__ import annotations

import time
from collections.abc import Hashable, Sequence
from typing import Any

from threadbench._errors import InputError
from threadbench._measure.engine import Engine
from threadbench._measure.forecast import Params
from threadbench._measure.messages import BadInput, Block, Trouble
from threadbench._workloads.jobs import Offer
from threadbench._workloads.signature import Signature

SEARCH_STOCK: Hashable = "search: stock"  # the slot of the worker that answers
SEARCH_TRIALS: Hashable = "search: trials"
_SMALL_BATCH = 2  # batch norm cannot train on less
_ATTEMPTS = 4


def signature(engine: Engine) -> Signature:
    started = time.monotonic()
    try:
        found: Signature = engine.ask(SEARCH_STOCK, "signature")
    except BadInput as trouble:
        raise InputError(trouble.reason) from None
    except Trouble as trouble:
        raise InputError(f"cannot load {engine.target.name}: {trouble.reason}") from None
    engine.start_seconds = time.monotonic() - started
    return found


def offers(engine: Engine, points: Sequence[Params]) -> tuple[Params, dict[str, Offer]]:
    """The target's jobs, from the smallest parameters at which its set-up works."""
    first = points[0]
    small = [first | {"batch": _SMALL_BATCH}] if first.get("batch", 0) > _SMALL_BATCH else []
    trouble = None
    for params in (*small, *points[:_ATTEMPTS], *points[_ATTEMPTS:][-1:]):
        started = time.monotonic()
        try:
            found: dict[str, Offer] = engine.ask(SEARCH_STOCK, "offers", params)
        except Trouble as caught:
            if isinstance(caught, BadInput) and params is first:
                raise InputError(caught.reason) from None
            trouble = trouble if trouble and params is not first else caught
        else:
            engine.start_seconds += time.monotonic() - started
            return params, found
    assert trouble is not None
    raise trouble


def stock_value(block: Block, knob: str) -> Any:
    return next((each["value"] for each in block.observed if each["knob"] == knob), None)
