"""``info``: the hardware, the CPU budget and the runtimes."""

from __future__ import annotations

import dataclasses
import sys
import warnings
from typing import Any

import msgspec
from msgspec.structs import replace

from threadbench._errors import InputError
from threadbench._machine import identity
from threadbench._machine import lscpu as lscpu_text
from threadbench._records import files, result_file
from threadbench._records.environment import loaded_pools, local_environment
from threadbench._records.schema import Environment
from threadbench._runtimes.reading import PoolInfo
from threadbench._workloads import device

MAX_LSCPU_BYTES = 1 << 20


def _completed(
    environment: Environment, runtimes: list[PoolInfo], gpus: tuple[identity.Gpu, ...]
) -> Environment:
    return replace(
        environment, runtimes=runtimes, machine=dataclasses.replace(environment.machine, gpus=gpus)
    )


def elsewhere(sysroot: files.StrPath | None, lscpu: files.StrPath | None) -> Environment | None:
    """Return the environment of the machine that ``sysroot`` or ``lscpu`` describes, if given."""
    if sysroot is not None and lscpu is not None:
        raise InputError("give either a sysroot or lscpu's output, not both")
    if lscpu is not None:
        text = files.read_text(
            "/dev/stdin" if str(lscpu) == "-" else lscpu, "lscpu's output", MAX_LSCPU_BYTES
        )
        return Environment(machine=lscpu_text.parse(text, str(lscpu)))
    return None if sysroot is None else Environment(machine=identity.copied_machine(sysroot))


def with_installed(environment: Environment) -> tuple[Environment, list[int] | None]:
    """Add the runtimes and GPUs that a fresh process has once it imports the installed libraries.

    Returns the completed environment, and that process's CPU affinity.
    """
    from threadbench._builtin.libraries import PACKAGES
    from threadbench._builtin.registry import resolve
    from threadbench._measure.engine import Engine
    from threadbench._measure.messages import MeasureError, Measurement, Task, Turn, WorkerDied
    from threadbench._workloads.jobs import PLAIN_PHASE

    def load(*packages: str) -> Measurement:
        engine.retire()
        return engine.measure(0, Task({"packages": " ".join(packages)}, PLAIN_PHASE), Turn())

    def survives(package: str) -> bool:
        """Return whether a worker can import ``package``. A wheel for a newer CPU kills it."""
        try:
            load(package)
        except WorkerDied as error:
            warnings.warn(f"{package} is left out: on importing it, {error}", stacklevel=2)
            return False
        return True

    with Engine(resolve("threadbench._builtin.libraries:installed"), None, None) as engine:
        try:
            try:
                measurement = load(*PACKAGES)
            except WorkerDied:
                measurement = load(*filter(survives, PACKAGES))
            runtimes = engine.runner(0).pools()
            gpus = (
                engine.runner(0).gpus() if any(each.library == "torch" for each in runtimes) else ()
            )
        except MeasureError as error:
            raise InputError(f"the installed libraries do not load: {error.reason}") from None
    cpus = next((each.value for each in measurement.observed if each.knob == "affinity"), None)
    return _completed(environment, runtimes, gpus), cpus


def info(
    *, sysroot: files.StrPath | None = None, lscpu: files.StrPath | None = None
) -> dict[str, Any]:
    """Describe the machine, its CPU budget and the runtimes that this process has loaded.

    GPUs are listed once torch has been imported.

    Args:
        sysroot: A folder with a copy of another machine's ``/sys`` and ``/proc``, to describe
            that machine instead.
        lscpu: A file with another machine's ``lscpu`` output, or ``"-"`` for standard input, to
            describe that machine instead. It cannot be given together with ``sysroot``.

    Returns:
        A dict of plain values, with keys such as ``"machine"``, ``"runtimes"`` and ``"software"``.

    Example:
        >>> import threadbench as tb
        >>> tb.info()["machine"]["cpu_budget"] >= 1
        True
    """
    environment = elsewhere(sysroot, lscpu)
    if environment is None:
        gpus = device.gpus() if "torch" in sys.modules else ()
        environment = _completed(local_environment(), loaded_pools(), gpus)
    return dict(msgspec.json.decode(result_file.encode(environment)))
