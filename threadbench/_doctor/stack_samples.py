"""Reading the samples of a watched program's Python stacks."""

from __future__ import annotations

import json
from collections import Counter
from dataclasses import dataclass, fields
from pathlib import Path

from threadbench._launch import sampler

_FEWEST_SECONDS = 0.5
FORWARD = (sampler.CONVOLUTIONS, sampler.DENSE, sampler.OTHER_LAYERS)


@dataclass(frozen=True)
class TorchTime:
    """A torch program's seconds by activity, from first step to last, summed over its processes."""

    seconds: dict[str, float]
    on_gpu: bool

    @classmethod
    def read(cls, folder: str) -> TorchTime | None:
        """Read the times from a folder of samples, or return None if the models ran too briefly.

        A data loader's own workers do not count.
        """
        seconds: Counter[str] = Counter()
        on_gpu = False
        for path in Path(folder).glob("*.json"):
            said = json.loads(path.read_bytes())
            if said["seconds"].keys() & FORWARD:
                seconds.update(said["seconds"])
                on_gpu |= said["on_gpu"]
        is_enough = seconds.total() - seconds[sampler.OUTSIDE] >= _FEWEST_SECONDS
        return cls(dict(seconds.most_common()), on_gpu) if is_enough else None

    def share(self, *activities: str) -> float:
        return sum(self.seconds.get(each, 0.0) for each in activities) / sum(self.seconds.values())


@dataclass(frozen=True)
class StackSamples:
    """A summary of the stack samples of the process that did most work, without its imports."""

    sampled_seconds: float
    native_seconds: float  # at work without the GIL
    symptoms: dict[str, float]  # the seconds in which each symptom showed
    shapes: int  # the most input shapes that one convolution was seen to get
    grown_bytes: int  # since the shapes began to vary
    parallel_calls: int
    parallel_cpu_seconds: float  # the process's CPU time during the parallel calls
    cpu_seconds: float  # the process's total CPU time

    @classmethod
    def read(cls, folder: str) -> StackSamples | None:
        said = (json.loads(path.read_bytes()) for path in Path(folder).glob("*.json"))
        own = (cls(**{each.name: one[each.name] for each in fields(cls)}) for one in said)
        return max(
            own, key=lambda each: each.native_seconds + sum(each.symptoms.values()), default=None
        )
