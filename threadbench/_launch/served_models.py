"""Changes the knobs of a running service's torch models, so that a trial needs no restart."""

from __future__ import annotations

import threading
from typing import Any

import torch
from torch.nn import Module

from .._model_knobs import engine, hook
from .._model_knobs.knobs import ModelKnobs
from .._model_knobs.replay import Errors, Replay
from .._model_knobs.survey import Survey
from .._settings.catalogue import MODEL_KNOBS
from ..kernels import _kept
from .agent_messages import AgentReply


class ServedModels:
    """An observer of model calls that applies the requested knobs inside a running service.

    The thread count is set in each call, as OpenMP keeps one count for each thread.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._survey: Survey | None = None
        self._stock_threads = self._threads = torch.get_num_threads()
        self._threads_used: int | None = None  # by the last call
        self._checked: set[int] | None = None  # None if no check is wanted
        self._errors: list[Errors | None] = []

    def switch(self, knobs: dict[str, Any], surveys: bool, checks: bool) -> None:
        self._survey = Survey() if surveys else None
        self._threads = knobs.get("intra_op") or self._stock_threads
        self._checked = set() if checks else None
        self._errors = []
        engine.observe(self)
        engine.set_for_process(
            self._survey or (ModelKnobs(knobs) if knobs.keys() & MODEL_KNOBS else None)
        )
        _kept.forget()  # weights are packed for a thread count and a precision

    def before(self, model: Module, args: Any, kwargs: dict[str, Any]) -> None:
        if torch.get_num_threads() != self._threads:
            torch.set_num_threads(self._threads)
        with self._lock:  # a check swaps the model's weights, so other requests wait for it
            if self._checked is not None and id(model) not in self._checked and hook.for_process:
                self._checked.add(id(model))
                self._errors.append(Replay(model, args, kwargs).errors(hook.for_process))

    def after(self, model: Module, output: Any) -> None:
        self._threads_used = torch.get_num_threads()

    def reply(self) -> AgentReply | None:
        """Return the agent's reply, which is None before the first model call."""
        if self._threads_used is None:
            return None
        offered = self._survey.offered() if self._survey else {}
        return AgentReply(self._threads_used, offered, self._errors)


served = ServedModels()
