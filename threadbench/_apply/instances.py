"""Running several pinned copies of a command in the foreground."""

from __future__ import annotations

import os
import signal
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from threadbench._errors import InputError
from threadbench._isolation import guardian
from threadbench._launch import foreground
from threadbench._launch.launch import Start
from threadbench._machine import numa

_NO_INPUT = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)


def run(argv: list[str], starts: Sequence[Start]) -> int:
    """Run a pinned copy of the command for each of ``starts``, and return an exit status.

    The status is that of the first copy to fail, or 0. Only the first copy gets standard input.
    """
    mark = guardian.new_mark()
    withdraw = guardian.guard_processes(mark)
    mask = foreground.hold_signals()

    def spawn(index: int) -> int:
        environ, cpus = starts[index]
        assert cpus is not None
        os.sched_setaffinity(0, cpus)
        numa.prefer_node_of(cpus)
        return foreground.spawn(argv, environ | {mark: "1"}, mask, [_NO_INPUT] if index else [])

    running: dict[int, guardian.Withdraw] = {}
    try:
        for index in range(len(starts)):
            with ThreadPoolExecutor(1) as thread:  # a new thread, so ours is never pinned
                pid = thread.submit(spawn, index).result()
            running[pid] = guardian.guard_processes(mark, known=[pid])
    except InputError:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
        raise
    status = 0
    while running:
        foreground.pass_on_signal(running, 1.0)
        for pid in list(running):
            ended, waited = os.waitpid(pid, os.WNOHANG)
            if ended:
                running.pop(pid)()
                status = status or os.waitstatus_to_exitcode(waited)
    withdraw()  # processes that the copies left running stay alive, as under a plain exec
    return 128 - status if status < 0 else status
