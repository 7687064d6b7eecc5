"""Asking a worker what a target is: its parameters, its phases, its knobs and its runtimes."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping, Sequence

from threadbench._errors import InputError
from threadbench._machine.identity import Gpu
from threadbench._measure.engine import STOCK_TASK, Engine
from threadbench._measure.forecast import Params
from threadbench._measure.messages import BadInput, Task, Trouble
from threadbench._workloads import backends
from threadbench._workloads.jobs import Offer
from threadbench._workloads.signature import Signature

SEARCH_STOCK: Hashable = "search: stock"  # the slot of the worker that answers
SEARCH_TRIALS: Hashable = "search: trials"
_SMALL_BATCH = 2  # batch norm cannot train on less
_ATTEMPTS = 4


def signature(engine: Engine, about: Task = STOCK_TASK) -> Signature:
    started = time.monotonic()
    try:
        found: Signature = engine.ask(SEARCH_STOCK, "signature", about=about)
    except BadInput as trouble:
        raise InputError(trouble.reason) from None
    except Trouble as trouble:
        raise InputError(f"cannot load {engine.target_of(about).name}: {trouble.reason}") from None
    engine.start_seconds = time.monotonic() - started
    return found


def _on_backend(engine: Engine, about: Task, offers: dict[str, Offer]) -> dict[str, Offer]:
    backend = engine.backend_of(about)
    found = {job: own for job, each in offers.items() if (own := backends.adapted(backend, each))}
    if not found:
        raise InputError(
            f"{engine.target_of(about).name} cannot run on {backend}: only a tb.Model can"
        )
    return found


def offers(
    engine: Engine, points: Sequence[Params], about: Task = STOCK_TASK
) -> tuple[Params, dict[str, Offer]]:
    """The target's jobs, from the smallest parameters at which its set-up works."""
    first = points[0]
    small = [first | {"batch": _SMALL_BATCH}] if first.get("batch", 0) > _SMALL_BATCH else []
    trouble = None
    for params in (*small, *points[:_ATTEMPTS], *points[_ATTEMPTS:][-1:]):
        started = time.monotonic()
        try:
            found: dict[str, Offer] = engine.ask(SEARCH_STOCK, "offers", params, about=about)
        except Trouble as caught:
            if isinstance(caught, BadInput) and params is first:
                raise InputError(caught.reason) from None
            trouble = trouble if trouble and params is not first else caught
        else:
            engine.start_seconds += time.monotonic() - started
            return params, _on_backend(engine, about, found)
    assert trouble is not None
    raise trouble


def gpus(
    engine: Engine, asked: Sequence[str], jobs: Mapping[str, Offer], about: Task = STOCK_TASK
) -> tuple[Gpu, ...] | None:
    """The GPUs, or None if the target cannot use one. It must be able to use those ``asked``."""
    if not all(offer.on_gpu for offer in jobs.values()):
        if asked:
            raise InputError(
                f"{engine.target_of(about).name} cannot run on {asked[0]}:"
                " give it a parameter named device, or return a tb.Model"
            )
        return None
    found: tuple[Gpu, ...] = engine.ask(SEARCH_STOCK, "gpus", about=about)
    for name in asked:
        if int(name.partition(":")[2] or 0) >= len(found):
            raise InputError(f"device {name} is not there: torch sees {len(found) or 'no'} GPU")
    return found
