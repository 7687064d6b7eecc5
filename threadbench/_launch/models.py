"""The model knobs as a scope. This module never imports torch, but waits until the program does."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator

from .._runtimes import registry
from .._runtimes.imports import when_imported
from .._runtimes.pool import ProcessWide, lock
from .._scopes.live import live_knobs
from .._scopes.scope import Limit
from .._scopes.stack import OpenScope, Stack
from .._settings.catalogue import MODEL_KNOBS
from .._settings.settings import Settings, values
from .._settings.values import Value

_MODELS = "models"  # a scope holds all its model knobs under this one name


class _Models(ProcessWide):
    """The control that applies the model knobs to every thread's models.

    Where threads ask for different values, the thread that asked later wins.
    """

    library = "torch's models"
    knob = _MODELS

    def __init__(self) -> None:
        super().__init__()
        self._is_waiting = False

    def remember(self) -> None:
        """Do nothing: no module is changed, so there is no state to restore."""

    def settle(self) -> None:
        if "torch" not in sys.modules:
            if not self._is_waiting:
                self._is_waiting = True
                when_imported("torch", lambda torch: self.settle())
            return
        from .._model_knobs import engine
        from .._model_knobs.knobs import ModelKnobs

        with lock:
            knobs = {name: value for claim in self.claims.values() for name, value in claim.items()}
            engine.set_for_process(ModelKnobs(knobs) if knobs else None)


_control = _Models()


class WithModels(Limit):
    """A scope for the live knobs and the model knobs of some settings."""

    def __init__(self, settings: Settings, is_watched: bool = False) -> None:
        super().__init__(*live_knobs(settings), is_watched=is_watched)
        self._models = {name: v for name, v in values(settings).items() if name in MODEL_KNOBS}

    def _entry(self, stack: Stack) -> OpenScope:
        entry = super()._entry(stack)
        if self._models:
            with lock:
                if _control not in registry.controls:
                    registry.controls.append(_control)
                outer = _control.claims.get(stack.owner, {})
            entry.wanted = entry.wanted | {_MODELS: outer | self._models}
        return entry


@contextlib.contextmanager
def surveying(offered: dict[str, list[Value]]) -> Iterator[None]:
    """Add to ``offered`` the model knobs that could act on the models called in the block.

    Nothing is added while a scope already applies model knobs.
    """
    if "torch" not in sys.modules or _control.claims:
        yield
        return
    from .._model_knobs import engine
    from .._model_knobs.survey import Survey

    survey = Survey()
    engine.set_for_process(survey)
    try:
        yield
    finally:
        _control.settle()
        offered |= survey.offered()


def capture_seconds() -> float:
    """The time that this process has spent capturing graphs so far."""
    capture = sys.modules.get(f"{__package__.rpartition('.')[0]}._model_knobs.graphs.capture")
    return float(capture.seconds_spent) if capture else 0.0
