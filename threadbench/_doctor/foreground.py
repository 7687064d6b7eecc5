"""Running the user's program as if we were not there: same streams, signals and exit status."""

from __future__ import annotations

import os
import resource
import signal
import sys
import time
from collections.abc import Mapping

from threadbench._errors import InputError
from threadbench._launch.program import IGNORED_BY_PYTHON, cannot_run

_PASSED_ON = {
    signal.SIGINT,
    signal.SIGTERM,
    signal.SIGHUP,
    signal.SIGQUIT,
    signal.SIGUSR1,
    signal.SIGUSR2,
}
_FROM_KERNEL = 0x80  # SI_KERNEL


class Foreground:
    """A running program that has our streams, and gets our signals."""

    def __init__(
        self, argv: list[str], environ: Mapping[str, str], output_to_stderr: bool = False
    ) -> None:
        if sys.platform != "linux":
            raise InputError("watching a program needs Linux's /proc")
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_PASSED_ON, signal.SIGCHLD})
        self.started = time.monotonic()
        try:
            self.pid = os.posix_spawnp(
                argv[0] or " ",
                argv,
                environ,
                file_actions=[(os.POSIX_SPAWN_DUP2, 2, 1)] if output_to_stderr else [],
                setsigmask=mask,
                setsigdef=IGNORED_BY_PYTHON,
            )
        except OSError as error:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            raise cannot_run(argv[0], error) from None
        self._status = 0

    def wait(self, seconds: float) -> resource.struct_rusage | None:
        """The resources that the program used, if it ends within this time."""
        received = signal.sigtimedwait({*_PASSED_ON, signal.SIGCHLD}, seconds)
        # What the terminal sends has reached the program already, as it is in our process group.
        if received and received.si_signo in _PASSED_ON and received.si_code != _FROM_KERNEL:
            os.kill(self.pid, received.si_signo)
        pid, self._status, usage = os.wait4(self.pid, os.WNOHANG)
        return usage if pid else None

    def exit_status(self) -> int:
        """The program's status. If a signal ended it, the same signal ends this process."""
        status = os.waitstatus_to_exitcode(self._status)
        if status < 0:
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # its core file must not be replaced
            if -status != signal.SIGKILL:
                signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
            signal.raise_signal(-status)
        return status
