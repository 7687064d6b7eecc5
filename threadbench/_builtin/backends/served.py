"""The base class for a Model's jobs on backends other than torch."""

from __future__ import annotations

from abc import abstractmethod
from time import perf_counter

from threadbench._workloads.jobs import Job, JobInfo
from threadbench._workloads.model import Model
from threadbench._workloads.model_jobs import ModelJob


class BackendJob(Job):
    """A Model's job on an engine other than torch."""

    def __init__(self, model: Model, training: bool) -> None:
        self.model = model
        self.training = training
        self._eager = ModelJob(model, training)

    def info(self) -> JobInfo:
        return self._eager.info()

    def work(self) -> dict[str, tuple[float | None, ...]]:
        return self._eager.work()

    @abstractmethod
    def forward(self) -> object:
        """Run the forward pass to its end. In training, return a function for the gradient pass."""

    def time(self, loops: int) -> tuple[float, ...]:
        backward = whole = 0.0
        for _ in range(loops):
            started = perf_counter()
            rest = self.forward()
            between = perf_counter()
            if self.training and callable(rest):
                rest()
            ended = perf_counter()
            backward = backward + ended - between
            whole = whole + ended - started
            del rest  # or its activations would be held through the next forward pass
        return (backward / loops, whole / loops) if self.training else (whole / loops,)
