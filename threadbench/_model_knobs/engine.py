"""Turning the model knobs on and off: for a whole process, or for one thread's passes."""

from __future__ import annotations

import contextlib
import functools
import threading
import warnings
from collections.abc import Iterator

import torch

from ..kernels import _torch_private as private
from . import hook, state
from .graphs import capture
from .knobs import ModelKnobs
from .operators import dispatcher
from .survey import Survey

_lock = threading.RLock()
_users = 0  # how many callers need the hook installed


@functools.cache
def is_supported() -> bool:
    """Return whether this torch has every name that the engine uses, and warn once if not."""
    if lacking := private.missing():
        warnings.warn(
            f"threadbench: torch {torch.__version__} has no {lacking[0]}, so models run as stock",
            RuntimeWarning,
            stacklevel=2,
        )
    return not lacking


def _acquire(operators: frozenset[str]) -> None:
    global _users
    with _lock:
        dispatcher.acquire(operators)
        _users += 1
        hook.set_installed(True)


def _release(operators: frozenset[str]) -> None:
    global _users
    with _lock:
        _users -= 1
        hook.set_installed(_users > 0)
        dispatcher.release(operators)


def set_for_process(knobs: ModelKnobs | None) -> None:
    """Apply these knobs to the models of every thread, or with None remove the process's knobs."""
    if not is_supported():
        return
    capture.policy()  # a wrong value of its variable is refused here, not in a model's call
    with _lock:
        earlier = hook.for_process
        if earlier:
            earlier.optimizers.remove()
        if knobs:
            _acquire(knobs.operators)
            if knobs.values.get("fuse") or isinstance(knobs, Survey):
                knobs.optimizers.install()
        hook.for_process = dispatcher.for_backward = knobs
        if earlier:
            _release(earlier.operators)


def set_operators(survey: Survey, is_watching: bool) -> None:
    """Start or stop passing torch's operator calls to a ``Survey``, which finds usable knobs.

    Nothing is done unless that survey is the one installed for the whole process.
    """
    wanted = Survey.OPERATORS if is_watching else frozenset()
    if wanted != survey.operators and survey is hook.for_process:
        with _lock:
            dispatcher.acquire(wanted)
            dispatcher.release(survey.operators)
            survey.operators = wanted


def observe(observer: hook.Observer) -> None:
    """Tell ``observer`` of every model's calls, for the rest of this process's life."""
    if is_supported():
        hook.observer = observer
        _acquire(frozenset())


@contextlib.contextmanager
def installed(knobs: ModelKnobs) -> Iterator[None]:
    """Install the hook and the kernels that these knobs need, for the length of a block.

    Installing takes some time, so it is separate from ``in_thread``, which applies the knobs.
    """
    is_needed = bool(knobs.values or knobs.operators) and is_supported()
    if is_needed:
        capture.policy()
        _acquire(knobs.operators)
    try:
        yield
    finally:
        if is_needed:
            _release(knobs.operators)


def in_thread(knobs: ModelKnobs) -> contextlib.AbstractContextManager[None]:
    """Apply installed knobs to this thread's models and backward passes, if any knob is set."""
    return state.using(knobs) if knobs.values or knobs.operators else contextlib.nullcontext()
