"""Running the user's program as if we were not there: same streams, signals and exit status."""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from .._errors import InputError
from .program import IGNORED_BY_PYTHON, cannot_run

_PASSED_ON = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_KERNEL = 0x80  # SI_KERNEL


def hold_signals() -> Iterable[int]:
    """Block the signals that ``pass_on_signal`` waits for.

    Return the earlier signal mask, which a program should start with.
    """
    if sys.platform != "linux":
        raise InputError("staying beside a program needs Linux")
    return signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})


def spawn(
    argv: list[str], environ: Mapping[str, str], mask: Iterable[int], actions: Sequence[Any]
) -> int:
    try:
        return os.posix_spawnp(
            argv[0] or " ",
            argv,
            environ,
            file_actions=actions,
            setsigmask=mask,
            setsigdef=IGNORED_BY_PYTHON,
        )
    except OSError as error:
        raise cannot_run(argv[0], error) from None


def pass_on_signal(pids: Collection[int], seconds: float) -> None:
    """Wait up to ``seconds`` for a signal or a child's exit, and forward a signal to ``pids``."""
    received = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, seconds)
    # What the terminal sends has reached the programs already, as they are in our process group.
    if received and received.si_signo in _PASSED_ON and received.si_code != _FROM_KERNEL:
        for pid in pids:
            os.kill(pid, received.si_signo)


class Foreground:
    """A running program that has our streams, and gets our signals."""

    def __init__(
        self, argv: list[str], environ: Mapping[str, str], output_to_stderr: bool = False
    ) -> None:
        mask = hold_signals()
        self.started = time.monotonic()
        actions = [(os.POSIX_SPAWN_DUP2, 2, 1)] if output_to_stderr else []
        self.pid = spawn(argv, environ, mask, actions)
        self._status = 0

    def wait(self, seconds: float) -> resource.struct_rusage | None:
        """Wait up to ``seconds``, and return the program's resource usage if it has ended."""
        pass_on_signal([self.pid], seconds)
        pid, self._status, usage = os.wait4(self.pid, os.WNOHANG)
        return usage if pid else None

    def exit_status(self) -> int:
        """Return the program's exit status. If a signal ended it, that signal ends this process."""
        status = os.waitstatus_to_exitcode(self._status)
        if status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # its core file must not be replaced
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
            signal.raise_signal(-status)
        return status
