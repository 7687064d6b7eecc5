"""How ``tune`` and a running program talk, through the files of one folder.

Each process that calls a model keeps a log, a JSON object a line. The first of them leads: it reads
orders from a pipe, and rings the bell when it has carried one out.
"""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

STEPS_VARIABLE = "THREADBENCH_STEPS"  # the folder
ORDERS = "orders"
BELL = "bell"
LEADER = "leader"
LOG = ".log"  # the suffix of a process's log

StepKind = Literal["optimizer", "call"]
ENDLESS = 2**62


class StepCommand(NamedTuple):
    """Go on until the step of this number has ended, and wait."""

    until: int = ENDLESS
    # With no kind the program is surveyed: its own kind of step is found, and the model knobs
    # that could act. It then waits only as it starts one more step, so that it may end instead.
    kind: StepKind | None = None
    seconds: float = 0.0  # since its first step, that have to have passed as well
    knobs: dict[str, Any] | None = None  # the live and model knobs from now on
    checks: bool = False  # each model's next call is checked against stock's
    reports: bool = True  # what is read back, before it waits
