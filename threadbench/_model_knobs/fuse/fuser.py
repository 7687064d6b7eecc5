"""Deciding, call by call, what is put off and when it has to be filled in."""

from __future__ import annotations

import threading
from collections import Counter
from typing import Any

import torch
from torch import Tensor

from ...kernels._algorithms import Algorithm
from ...kernels._native import team
from ...kernels._native.autograd import Call, needs_gradient, unfilled_output
from ...kernels._native.operands import LAST
from .. import conv, tripwires
from ..eligibility import READS_NO_VALUES, is_float32, is_unobserved, saves_plainly
from ..reach import Reach, layer_of
from ..router import Route
from . import steps
from .chain import Chain
from .steps import Application

_BATCH_NORM = torch.nn.functional.batch_norm
# Each kernel empties the caches, and Python is several times slower after that. So tasks wait to
# run together, until their outputs take this much memory.
MOST_QUEUED_BYTES = 64 << 20


class Fuser:
    """What one forward pass in one thread has put off. ``fused`` counts the steps that it fused."""

    def __init__(self, fused: Counter[type[steps.Step]], reach: Reach) -> None:
        self._fused = fused
        self._reach = reach
        self._open: list[Chain] = []
        self._tasks: list[team.KernelTask] = []  # of the chains that are closed, in order
        self._queued: list[Tensor] = []  # what those fill
        self._queued_bytes = 0
        self._lock = threading.RLock()  # another thread may be handed a tensor, and fill it
        self._tripwire = tripwires.FromCompiledCode(self.fill_all)

    def start(self) -> None:
        self._tripwire.raise_()

    def stop(self) -> None:
        self._tripwire.lower()
        self.fill_all()

    def intercept(self, convolve: Route, run: Route, function: Any, args: Any, kwargs: Any) -> Any:
        """``run`` gets what is not put off, and a convolution for which ``convolve`` gives None."""
        if function in READS_NO_VALUES and type(args[0]) is tripwires.Unfilled:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **kwargs)
        was_raised = self._tripwire.lower()
        try:
            output = None
            if function in conv.AXES:
                with self._lock, torch._C.DisableTorchFunctionSubclass():
                    output = convolve(function, args, kwargs)
            elif function in steps.READINGS and (self._open or function is _BATCH_NORM):
                with self._lock, torch._C.DisableTorchFunctionSubclass():
                    output = self._deferred_step(steps.READINGS[function](*args, **kwargs))
            if output is not None:
                return output
            if function not in READS_NO_VALUES:
                self.fill_all()
            return run(function, args, kwargs)
        finally:
            if was_raised:
                self._tripwire.raise_()

    def convolve(self, call: conv.ConvCall, algorithm: Algorithm) -> Any:
        """A compiled kernel is put off. After any other, the steps that follow make one pass."""
        x, weight, bias, shape = call
        self._close_chain_of(x)
        self._close_chain_of(weight)
        can_fuse = len(shape.input) == 4 and x.dtype is torch.float32 and saves_plainly()
        if can_fuse and algorithm.engine == "compiled":
            node = Call(algorithm.convolve.kernel, shape)
            output = unfilled_output(node, x, weight, bias)
            self._open.append(Chain(output, layer_of(weight), (call, node)))
            tripwires.mark(output, self.fill_all)
            return output
        self._run_tasks()
        if not can_fuse:
            return call.by(algorithm)
        output = algorithm.convolve(x.contiguous(memory_format=LAST), weight, bias, shape)
        if output.is_contiguous(memory_format=LAST) and not output._is_view():
            self._open.append(Chain(output, layer_of(weight)))
        return output

    def _deferred_step(self, readings: list[Application]) -> Tensor | None:
        if not (readings and is_unobserved() and saves_plainly()):
            return None
        for application in readings:
            if chain := self._chain_for(application):
                output = chain.extend(application)
                tripwires.mark(output, self.fill_all)
                return output
        return None

    def _chain_for(self, application: Application) -> Chain | None:
        """The chain that can take this step. A batch norm that none can take starts its own."""
        step, images, _ = application
        for chain in self._open:
            if chain.ends_with(images) and steps.can_follow(step, chain.steps):
                if not is_fusable(application):
                    return None
                if isinstance(step, steps.Add):
                    self._close_chain_of(step.other)
                return chain if chain in self._open else None
        if not (isinstance(step, steps.Norm) and is_float32(images)):
            return None
        if not (images.is_contiguous(memory_format=LAST) and is_fusable(application)):
            return None
        self._close_chain_of(images)
        self._open.append(Chain(images, id(step.mean)))
        return self._open[-1]

    def _close_chain_of(self, tensor: Tensor) -> None:
        for chain in self._open:
            if chain.holds(tensor):
                self._close(chain)
                return

    def _close(self, chain: Chain) -> None:
        self._open.remove(chain)
        self._reach.note(chain.layer, bool(chain.steps))
        with torch._C._AutoDispatchBelowAutograd():
            tasks, tensors = chain.close(self._fused)
        self._tasks += tasks
        self._queued += tensors
        for tensor in tensors:
            self._queued_bytes += tensor.nbytes
        if self._queued_bytes > MOST_QUEUED_BYTES:
            self._run_tasks()

    def _run_tasks(self) -> None:
        tasks = self._tasks
        self._tasks = []
        for task in tasks:
            team.run(task)
        for tensor in self._queued:
            tripwires.unmark(tensor)
        self._queued = []
        self._queued_bytes = 0

    def fill_all(self) -> None:
        with self._lock:
            if not (self._open or self._tasks):
                return
            with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
                while self._open:
                    self._close(self._open[0])
                self._run_tasks()


def is_fusable(application: Application) -> bool:
    step, images, _ = application
    if not step.fits(images):
        return False
    if images.requires_grad and not torch.is_grad_enabled():
        return False  # the graph would not know of it
    return step.has_fused_gradient or not needs_gradient(images, *step.operands)
