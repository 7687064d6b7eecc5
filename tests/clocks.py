"""Clocks that a test sets, so that no result depends on how fast or quiet the machine is.

A workload or a program calls ``spend`` where it would do its work. From then on, time passes in its
process only by that call. ``python clocks.py ARGUMENTS`` is the threadbench command, for which a
run of a program takes the time that the program says it has spent.
"""

import atexit
import re
import sys
import time

_clock = {}


def _install():
    real = time.perf_counter
    _clock.update(start=real(), passed=0.0, computed=time.thread_time())

    def now():
        return _clock["start"] + _clock["passed"]

    for name, module in list(sys.modules.items()):
        if "threadbench" in name and vars(module).get("perf_counter") is real:
            module.perf_counter = now
    time.perf_counter = now
    time.thread_time = lambda: _clock["computed"]
    atexit.register(lambda: print("spent", _clock["passed"], file=sys.stderr))


def wait(seconds):
    """Let time pass as it does for a program that sleeps."""
    _clock or _install()
    _clock["passed"] += seconds


def spend(seconds):
    """Let time pass as it does for a program that computes."""
    wait(seconds)
    _clock["computed"] += seconds


def taking(seconds):
    """A command that takes so long. The time may be a placeholder, or a shell's expression."""
    return ["sh", "-c", f"echo spent {seconds} >&2"]


def believe_commands(set_attribute=setattr):
    """In the process that measures. The time that a run has spent also comes off the budget."""
    from threadbench._measure.command.run import CommandRun

    real_seconds, real_now, passed = CommandRun.seconds, time.monotonic, [0.0]

    def seconds(run, said):
        spent = re.findall(r"^spent (\S+)$", run.stderr(), re.MULTILINE)
        passed[0] += float(spent[-1]) if spent else 0
        return float(spent[-1]) if spent else real_seconds(run, said)

    set_attribute(CommandRun, "seconds", seconds)
    set_attribute(time, "monotonic", lambda: real_now() + passed[0])


if __name__ == "__main__":
    from threadbench._cli.main import main

    believe_commands()
    main()
