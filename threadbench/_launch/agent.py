"""The thread that answers threadbench from inside each Python process of a measured service.

A service is stopped by a signal, so it cannot report as it exits. Each of its processes instead
has a pipe, named by its id, and replies to every request on that pipe with a file.
"""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import sys
import time

from .agent_messages import AgentReply, AgentRequest

FOLDER_VARIABLE = "THREADBENCH_AGENTS"
PIPE = ".pipe"


def reply_name(pid: int, serial: int) -> str:
    return f"{pid}-{serial}.reply"


def _answer(request: AgentRequest, started: float) -> AgentReply | None:
    from . import inside

    reply: AgentReply | None = None
    if "torch" in sys.modules and (request.surveys or request.knobs is not None):
        from . import with_torch

        with contextlib.suppress(RuntimeError):
            with_torch.check_version(sys.modules["torch"])
            from .served_models import served

            served.switch(request.knobs or {}, request.surveys, request.checks)
    if models := sys.modules.get(f"{__package__}.served_models"):
        reply = models.served.reply()
    if request.reports:
        inside.write_report(started, time.time())
    return reply


def _serve(folder: str, pipe: int) -> None:
    started = time.time()
    while line := os.read(pipe, 1 << 16):
        for request in (AgentRequest(*json.loads(each)) for each in line.splitlines()):
            try:
                reply = _answer(request, started)
            except Exception:  # noqa: BLE001  (the settings are then shown as unverified)
                reply = None
            path = os.path.join(folder, reply_name(os.getpid(), request.serial))
            with open(f"{path}.part", "w") as file:
                json.dump(reply, file)
            os.replace(f"{path}.part", path)


def _start_thread() -> None:
    folder = os.environ.get(FOLDER_VARIABLE, "")
    path = os.path.join(folder, f"{os.getpid()}{PIPE}")
    with contextlib.suppress(OSError):
        if folder and not os.path.exists(path):
            os.mkfifo(path)
        _thread.start_new_thread(_serve, (folder, os.open(path, os.O_RDWR)))


def start() -> None:
    """Start the agent's thread in this process and in each later fork.

    The thread is not one of ``threading``'s, so the program neither lists nor joins it.
    """
    _start_thread()
    os.register_at_fork(after_in_child=_start_thread)
