"""A tensor and the steps applied to it one after another, none of which has been computed yet."""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable, Hashable

from torch import Tensor

from ...kernels._native import operands, pixels
from ...kernels._native.autograd import Call, needs_gradient
from ...kernels._native.operands import Epilogue
from ...kernels._native.team import KernelTask
from ..conv import ConvCall
from .nodes import Delegation, FusedPool, FusedRelu
from .steps import Application, MaxPool, Relu, Step


def _nobody() -> None:
    return None


class Link:
    """One step's result. It refers to the model's tensor weakly, to learn whether that is held."""

    __slots__ = ("delegation", "memory", "step", "tensor", "winners")

    def __init__(self, step: Step | None, tensor: Tensor) -> None:
        self.step = step  # the chain's start has none
        self.tensor: Callable[[], Tensor | None] = weakref.ref(tensor)
        self.memory: Tensor | None = None  # its values, where they are needed without the tensor
        self.delegation: Delegation | None = None
        self.winners: Tensor | None = None


class Chain:
    """Starts from a compiled convolution that has not run, or from images that will be there."""

    def __init__(
        self, start: Tensor, layer: Hashable, deferred: tuple[ConvCall, Call] | None = None
    ) -> None:
        self.layer = layer
        self._deferred = deferred
        self._source = None if deferred else start.data
        self.links = [Link(None, start)]
        self.steps: list[Step] = []

    def holds(self, tensor: Tensor) -> bool:
        return any(link.tensor() is tensor for link in self.links)

    def ends_with(self, tensor: Tensor) -> bool:
        return self.links[-1].tensor() is tensor

    def extend(self, application: Application) -> Tensor:
        """The result of a step on its last tensor."""
        step, images, in_place = application
        output: Tensor
        if not needs_gradient(images):
            sizes = operands.pooled(images.shape) if isinstance(step, MaxPool) else images.shape
            output = images if in_place else operands.empty_images(sizes)
            link = Link(step, output)
        elif isinstance(step, Relu):
            delegation = Delegation()
            output = FusedRelu.apply(images, in_place, delegation)  # type: ignore[no-untyped-call]
            link = Link(step, output)
            link.delegation = delegation
            link.memory = output.data
        else:
            winners = operands.empty_winners(images.shape)
            output = FusedPool.apply(images, winners)  # type: ignore[no-untyped-call]
            link = Link(step, output)
            link.winners = winners
        if in_place:
            self.links[-1].tensor = _nobody
        self.links.append(link)
        self.steps.append(step)
        return output

    def close(self, fused: Counter[type[Step]]) -> tuple[list[KernelTask], list[Tensor]]:
        """The tensors that are held, and tasks that each do all the steps from one to the next."""
        source = self._source
        tasks: list[KernelTask] = []
        filled: list[Tensor] = []
        waiting: list[Link] = []
        for link in self.links if self._deferred else self.links[1:]:
            waiting.append(link)
            if (tensor := link.tensor()) is None:
                continue
            tasks += self._tasks(source, waiting, tensor)
            for each in waiting if len(waiting) > 1 else ():
                if each.step:
                    fused[type(each.step)] += 1
            filled.append(tensor)
            source = tensor
            waiting = []
        return tasks, filled

    def _tasks(self, source: Tensor | None, links: list[Link], output: Tensor) -> list[KernelTask]:
        deferred = self._deferred if source is None else None
        bias = deferred[0].bias if deferred else None
        finish = Epilogue(shift=None if bias is None else bias.contiguous())
        for link in links:
            if link.step:
                link.step.add_to(finish)
            if link.winners is not None:
                finish.winners = link.winners
        for link in links:
            if link.delegation and finish.pool:
                link.delegation.to_pool = True
                self._free_if_unused(link, source, output)
            elif link.delegation and deferred:
                link.delegation.convolution = deferred[1]
        if deferred:
            convolution, call = deferred
            x = convolution.x
            weight = convolution.weight
            return call.kernel.forward_tasks(
                call.shape, x, weight, finish, output, not output.requires_grad
            )
        assert source is not None
        return [pixels.finishing(source, finish, output)]

    @staticmethod
    def _free_if_unused(link: Link, source: Tensor | None, output: Tensor) -> None:
        """A ReLU saved its output for the backward pass, which the pool now does without it."""
        assert link.memory is not None
        in_use = {each.data_ptr() for each in (source, output) if each is not None}
        if link.memory.data_ptr() not in in_use:
            link.memory.untyped_storage().resize_(0)
