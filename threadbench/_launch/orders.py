"""The protocol between ``tune`` and a running program, which uses the files of one folder.

Each process that calls a model writes a log, with one JSON object on each line. The first such
process is the leader: it reads commands from the pipe ``ORDERS``, and writes to ``BELL`` when it
has carried one out.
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
    """A command for a program to run until step number ``until`` has ended, and then to wait."""

    until: int = ENDLESS
    # With no kind the program is surveyed: its own kind of step is found, and the model knobs
    # that could act. It then waits only as it starts one more step, so that it may end instead.
    kind: StepKind | None = None
    seconds: float = 0.0  # this long must also have passed since the first step
    knobs: dict[str, Any] | None = None  # the live and model knobs from now on
    checks: bool = False  # each model's next call is checked against stock's
    reports: bool = True  # report the settings as they read back, before waiting
    is_warm: bool = True  # graphs are captured early, and not when ``exec`` would capture them
