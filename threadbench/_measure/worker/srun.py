"""Running Slurm's commands, and starting a worker on another node of this allocation."""

from __future__ import annotations

import os
import subprocess

from threadbench._errors import InputError

_ANSWER_SECONDS = 20


def ask_slurm(*argv: str, given: str = "") -> str:
    # The user's defaults for squeue could hide jobs that are still alive.
    environ = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(
            argv, input=given, env=environ, capture_output=True, text=True, timeout=_ANSWER_SECONDS
        )
    except FileNotFoundError:
        raise InputError(f"there is no Slurm here: {argv[0]} was not found") from None
    except subprocess.TimeoutExpired:
        raise InputError(
            f"Slurm's controller did not answer {argv[0]} in {_ANSWER_SECONDS} s"
        ) from None
    if done.returncode:
        lines = (line.removeprefix(f"{argv[0]}: error: ") for line in done.stderr.splitlines())
        raise InputError(f"{argv[0]} says: {'; '.join(dict.fromkeys(filter(None, lines)))[:400]}")
    return done.stdout


def hosts() -> list[str]:
    """Return the nodes of the Slurm allocation that this process is in."""
    listed = os.environ.get("SLURM_JOB_NODELIST")
    return ask_slurm("scontrol", "show", "hostnames", listed).split() if listed else []


def on_host(host: str) -> list[str]:
    """Return the ``srun`` prefix that runs a command on one node of this allocation."""
    return ["srun", "--nodes=1", "--ntasks=1", f"--nodelist={host}", "--overlap", "--cpu-bind=none"]
