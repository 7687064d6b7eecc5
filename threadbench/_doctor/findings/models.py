"""Parts of a torch program that take much of its time, and that a knob can speed up."""

from __future__ import annotations

import os
from collections.abc import Iterator

from threadbench._doctor.finding import Finding
from threadbench._doctor.stack_samples import FORWARD, TorchTime
from threadbench._launch import sampler
from threadbench._settings.knobs.model import MODELS_VARIABLE

KNOBS_FOR = {
    sampler.CONVOLUTIONS: "conv, fuse, memory_format",
    sampler.DENSE: "linear",
    sampler.OPTIMIZER: "fuse",
}
_TUNE = "threadbench tune -- COMMAND"
_LARGE_SHARE = 0.3
_OPTIMIZERS_SHARE = 0.15  # a fused step takes about a third of the time
_LOADERS_SHARE = 0.2


def _layers(time: TorchTime, kind: str) -> str | None:
    """Return the evidence that one kind of layer takes much of the time, or None.

    The backward passes are assumed to divide among the layers as the forward passes do.
    """
    of_forward = time.share(kind) / time.share(*FORWARD)
    of_passes = time.share(*FORWARD, sampler.BACKWARD)
    if of_forward * of_passes < _LARGE_SHARE:
        return None
    return (
        f"they are {of_forward:.0%} of forward passes, and the model is {of_passes:.0%} of the time"
    )


def _using(keywords: str) -> str:
    return f"with tb.use(tb.Settings({keywords})): ..."


def check(time: TorchTime, has_intel_cpu: bool) -> Iterator[Finding]:
    if time.share(sampler.DATA) >= _LOADERS_SHARE:
        yield Finding(
            "data-loading",
            "The model waits for its data",
            f"{time.share(sampler.DATA):.0%} of the time is spent in the DataLoader",
            "threadbench tune --dataloader 1..8 -- COMMAND  # its num_workers must not be 0",
            "DataLoader(..., num_workers=N, persistent_workers=True)",
        )
    if time.on_gpu or MODELS_VARIABLE in os.environ:
        return
    if evidence := _layers(time, sampler.CONVOLUTIONS):
        title = "Convolutions take much of the time, on torch's own kernels"
        yield Finding("convolutions", title, evidence, _TUNE, _using("conv='winograd', fuse=True"))
    if not has_intel_cpu and (evidence := _layers(time, sampler.DENSE)):
        title = (
            "Dense layers take much of the time, and torch's BLAS is seldom the best on this CPU"
        )
        yield Finding("dense-layers", title, evidence, _TUNE, _using("linear='native'"))
    if time.share(sampler.OPTIMIZER) >= _OPTIMIZERS_SHARE:
        evidence = f"its steps are {time.share(sampler.OPTIMIZER):.0%} of the time"
        title = "The optimizer takes much of the time"
        yield Finding(
            "optimizer", title, evidence, _TUNE, "for Adam, AdamW or SGD, pass fused=True"
        )
