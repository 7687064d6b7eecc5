"""Recording where a measurement is made."""

from __future__ import annotations

import contextlib
import os
import platform
import subprocess
from importlib import metadata

import threadbench
from threadbench._machine.identity import local_machine
from threadbench._records.schema import Environment, Kernels
from threadbench._runtimes import registry
from threadbench._runtimes.catalogue import RUNTIMES
from threadbench._runtimes.reading import PoolInfo
from threadbench._settings.variables import relevant
from threadbench.kernels._native import library


def _software() -> dict[str, str]:
    versions = {"python": platform.python_version(), "threadbench": threadbench.__version__}
    packages = (runtime.distribution for runtime in RUNTIMES if runtime.distribution)
    for package in dict.fromkeys(["torch", "numpy", "scipy", *packages]):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions | {"os": platform.platform(terse=True)}


def _commit() -> str | None:
    try:
        done = subprocess.run(
            ["git", "rev-parse", "HEAD"], capture_output=True, text=True, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def _kernels() -> Kernels:
    chosen = library.chosen()
    if isinstance(chosen, library.KernelsUnavailable):
        return Kernels(reason=chosen.reason, remedy=chosen.remedy)
    return Kernels(chosen.variant.name)


def loaded_pools() -> list[PoolInfo]:
    return [pool.info() for pool in registry.pools()]


def local_environment() -> Environment:
    """Describe this machine and its software, without the runtimes and the GPUs.

    Only a process that has loaded those can describe them.
    """
    return Environment(
        host=os.environ.get("SLURMD_NODENAME") or platform.node(),
        commit=_commit(),
        software=_software(),
        env=relevant(os.environ),
        machine=local_machine(),
        kernels=_kernels(),
    )
