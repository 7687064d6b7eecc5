"""The CPU or GPU on which a job runs: waiting for its queued work, and reading its peak memory."""

from __future__ import annotations

from typing import Any

from threadbench._machine import memory
from threadbench._machine.identity import Gpu
from threadbench._runtimes.reading import Reading

_AMPERE = 8  # the compute capability of the first GPUs with TF32


class Device:
    """The device on which a job runs. This base class is the CPU."""

    name = "cpu"

    def wait(self) -> None:
        """Return once all queued work is done."""

    def reset_peak(self) -> None:
        memory.reset_peak()

    def peak(self) -> int:
        return memory.peak()

    def release(self) -> None:
        memory.trim()

    def observe(self) -> list[Reading]:
        return []


class Cuda(Device):
    """A CUDA GPU, whose queued work must be waited for before a time is read."""

    def __init__(self, name: str) -> None:
        import torch

        self.name = name
        self._torch = torch

    def wait(self) -> None:
        self._torch.cuda.synchronize(self.name)

    def reset_peak(self) -> None:
        self.wait()  # the statistics exist only once CUDA has started
        self._torch.cuda.reset_peak_memory_stats(self.name)

    def peak(self) -> int:
        return int(self._torch.cuda.max_memory_allocated(self.name))

    def release(self) -> None:
        self._torch.cuda.empty_cache()

    def observe(self) -> list[Reading]:
        # The older allow_tf32 flags raise once a program has used these newer ones.
        backends: Any = self._torch.backends
        matmul = backends.cuda.matmul.fp32_precision
        conv = backends.cudnn.conv.fp32_precision
        has_tf32 = self._torch.cuda.get_device_capability(self.name)[0] >= _AMPERE
        return [
            Reading("cublas", "tf32", has_tf32 and matmul == "tf32"),
            Reading("cudnn", "tf32", has_tf32 and conv == "tf32"),
            Reading("cudnn", "benchmark", bool(backends.cudnn.benchmark)),
        ]


def named(name: str) -> Device:
    return Device() if name == "cpu" else Cuda(name)


def gpus() -> tuple[Gpu, ...]:
    """Import torch, and return the GPUs that it sees."""
    import torch

    if not torch.cuda.is_available():
        return ()
    devices = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return tuple(Gpu(each.name, each.total_memory) for each in devices)
