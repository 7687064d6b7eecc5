"""What the samples of a program's Python stacks have shown."""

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
    """Seconds by activity, from the first step to the last, summed over the processes."""

    seconds: dict[str, float]
    on_gpu: bool

    @classmethod
    def read(cls, folder: str) -> TorchTime | None:
        """None if the models ran too briefly to say. A loader's own workers do not count."""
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
    """The samples of the process that did most work. Its imports are left out."""

    sampled_seconds: float
    native_seconds: float  # at work without the GIL
    symptoms: dict[str, float]  # the seconds in which each showed
    shapes: int  # the most that one convolution was seen to get
    grown_bytes: int  # since the shapes began to vary
    parallel_calls: int
    parallel_cpu_seconds: float  # that the process used during those calls
    cpu_seconds: float  # that it used in all

    @classmethod
    def read(cls, folder: str) -> StackSamples | None:
        said = (json.loads(path.read_bytes()) for path in Path(folder).glob("*.json"))
        own = (cls(**{each.name: one[each.name] for each in fields(cls)}) for one in said)
        return max(
            own, key=lambda each: each.native_seconds + sum(each.symptoms.values()), default=None
        )
