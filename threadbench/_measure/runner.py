"""The ``Runner`` protocol: the interface between the engine and whatever runs a target."""

from __future__ import annotations

from typing import ClassVar, Protocol

from threadbench._machine.identity import Gpu
from threadbench._measure.messages import Measurement, Task, Turn
from threadbench._runtimes.reading import PoolInfo
from threadbench._settings.values import Params
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.signature import Signature
from threadbench._workloads.target import Target


class Runner(Protocol):
    """The protocol of an object that runs and measures targets for the engine.

    One runner serves targets with the same ``family``, under one choice of start-up knobs. Any
    method that runs the user's code may raise MeasureError or OutOfTime.
    """

    # Whether a process waits between calls. Otherwise each call is a process of its own, which
    # needs no warm-up, shows its pools only by running, and has its start-up in its time.
    is_resident: ClassVar[bool]

    @property
    def alive(self) -> bool: ...

    def begin(self) -> None:
        """Start loading the target, without waiting for it to finish."""

    def select(self, target: Target) -> None:
        """Get ready to run ``target``, which must be of this runner's family."""

    def signature(self) -> Signature: ...

    def jobs(self, params: Params) -> dict[str, JobInfo]: ...

    def measure(self, task: Task, turn: Turn, expected: float = 0.0) -> Measurement:
        """Measure one turn of a task whose call is forecast to take ``expected`` seconds."""

    def pools(self) -> list[PoolInfo]:
        """Return the thread pools that the target has loaded so far."""

    def idle_pools(self) -> set[str]:
        """Return the names of the loaded pools that the calls so far have not used."""

    def inter_op(self) -> int | None:
        """Return the stock count of inter-op threads, if the calls so far show it can matter."""

    def gpus(self) -> tuple[Gpu, ...]: ...

    def release(self) -> None:
        """Give back the last task's memory."""

    def private_bytes(self) -> int:
        """Return the bytes of memory that closing this runner would free."""

    def close(self) -> None: ...
