"""The requests that threadbench sends to the agent inside a service, and the replies."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # these would delay the start of every process
    from .._model_knobs.replay import Errors
    from .._settings.values import Value


class AgentRequest(NamedTuple):
    """A request for a process to report its settings, and maybe to change them first."""

    knobs: dict[str, Value] | None = None  # the model knobs and intra_op from now on
    surveys: bool = False  # find the model knobs that could act, and set none
    checks: bool = False  # compare each model's next call with stock's
    reports: bool = True
    serial: int = 0  # the sender numbers its requests, and the reply's file has this number


class AgentReply(NamedTuple):
    """A service process's report on its torch models, in reply to an ``AgentRequest``.

    A process that has called no model replies with null instead.
    """

    threads: int  # of the last model call
    offered: dict[str, list[Value]]  # the model knobs that could act, if a survey was asked for
    errors: list[Errors | None]  # for each model that was checked
