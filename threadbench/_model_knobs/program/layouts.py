"""Keeping it from a program that its images are channels-last.

An image whose layout a knob has changed stays so only through calls to which that makes no
difference. Before any other call it gets stock's layout back, and so it does if the program still
holds it when the model returns. Views, random masks, NumPy and extensions so see what they would.
"""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.utils.hooks import unserializable_hook

from .. import conv
from ..action import Action
from ..eligibility import READS_NO_VALUES, is_ordinary, saves_plainly
from ..reach import layer_of
from ..router import Router
from ..tripwires import FromCompiledCode
from .indifferent import is_indifferent

_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_CONVOLUTIONS = {*conv.AXES, torch.conv_transpose2d, torch.conv_transpose3d}


def leans_last(tensor: Tensor) -> bool:
    """Whether torch would make a result of it channels-last. Sizes of 1 have strides too."""
    strides = tensor.stride()
    if len(strides) not in _LAST or strides[1] >= strides[2]:
        return False
    return strides[1] == 1 or suggest_memory_format(tensor) is not torch.contiguous_format


def _in_order(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


@unserializable_hook  # type: ignore[untyped-decorator]
def _gradient_in_order(gradient: Tensor | None) -> Tensor | None:
    return _in_order(gradient) if gradient is not None and leans_last(gradient) else None


def _with_gradient_in_order(tensor: Tensor) -> Tensor:
    """The same values. The hook is on an alias, so it goes when the graph does."""
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return tensor
    alias = tensor.view_as(tensor)
    alias.register_hook(_gradient_in_order)
    return alias


def _references(reference: weakref.ref[Tensor]) -> int:
    """From Python. torch adds one of its own while it holds the tensor too, as a graph does."""
    tensor: Any = reference()
    return 0 if tensor is None else sys.getrefcount(tensor) - (tensor._use_count() > 1)


def _references_to_a_held_tensor() -> int:
    held = torch.empty(0, device="cpu")
    return _references(weakref.ref(held))


_HELD = _references_to_a_held_tensor()


def _operands(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _operands(value)


@contextlib.contextmanager
def _unnoticed() -> Iterator[None]:
    """Calls in here trip no wire, so they must not read values that may have been put off."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class LayoutKeeper(Router):
    """Stands in front of the knobs' router. It also applies ``memory_format``, call by call."""

    def __init__(self, router: Router, memory_format: Action | None) -> None:
        super().__init__({})
        self._router = router
        self._memory_format = memory_format
        self._changed: dict[int, weakref.ref[Tensor]] = {}  # never a view, and none has a view
        self._tripwire = FromCompiledCode(self._restore_held)

    def start(self) -> None:
        self._router.start()
        self._tripwire.raise_()

    def stop(self) -> None:
        self._tripwire.lower()
        self._router.stop()
        self._restore_held()
        del self._tripwire  # it refers to this

    def _is_changed(self, tensor: Tensor) -> bool:
        reference = self._changed.get(id(tensor))
        return reference is not None and reference() is tensor

    def _restore(self, tensor: Tensor) -> None:
        self._router.settle()
        del self._changed[id(tensor)]
        with _unnoticed():
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = _in_order(tensor.detach())
            if tensor.requires_grad:
                tensor.register_hook(_gradient_in_order)

    def _restore_held(self) -> None:
        self._router.settle()
        with _unnoticed():
            held = [each for each in self._changed.values() if _references(each) >= _HELD]
        for reference in held:
            if (tensor := reference()) is not None:
                self._restore(tensor)

    def _noted(self, output: Any) -> Any:
        """A result that in stock is contiguous."""
        if not isinstance(output, Tensor):
            return output
        with _unnoticed():
            is_last = leans_last(output)
            if is_last and not output._is_view():
                self._changed[id(output)] = weakref.ref(output)
                return output
            if output.is_contiguous() and not is_last:
                return output
        return _in_order(output)

    def _is_last_in_stock(self, tensor: Tensor) -> bool:
        return not self._is_changed(tensor) and leans_last(tensor)

    def _is_contiguous_in_stock(self, tensor: Tensor) -> bool:
        """And such that it does not pull a result out of channels-last."""
        if self._is_changed(tensor):
            return True
        if not (is_ordinary(tensor) and tensor.is_contiguous()):
            return False
        return tensor.dim() not in _LAST or tensor.is_contiguous(memory_format=_LAST[tensor.dim()])

    def _laid_out(self, x: Tensor, weight: Tensor) -> Tensor:
        """A convolution's input, in the layout that the knob asks for."""
        knob = self._memory_format
        if knob is None or x.dim() not in _LAST:
            return x
        if knob.value == "channels_last" and not x.is_contiguous(memory_format=_LAST[x.dim()]):
            x = knob.feed(x)
        knob.reach.note(layer_of(weight), knob.value == "channels_last" or x.is_contiguous())
        return x

    def _convolve(self, function: Any, input: Any, weight: Any, *rest: Any, **kwargs: Any) -> Any:
        x = input
        with _unnoticed():
            is_free = is_ordinary(x) and is_ordinary(weight) and saves_plainly()
            is_last = is_free and (self._is_last_in_stock(x) or leans_last(weight))
        if not is_free:
            return self._in_stock_layouts(function, (x, weight, *rest), kwargs)
        if is_last:
            output = self._router.dispatch(function, (x, weight, *rest), kwargs)
            with _unnoticed():
                is_so = leans_last(output) or output.dim() not in _LAST
            return output if is_so else output.contiguous(memory_format=_LAST[output.dim()])
        if not self._is_changed(x):
            self._router.settle()
        with _unnoticed():
            x = x if self._is_changed(x) else _with_gradient_in_order(x)
            x = self._laid_out(x, weight)
            weight = _with_gradient_in_order(weight)
        return self._noted(self._router.dispatch(function, (x, weight, *rest), kwargs))

    def _in_stock_layouts(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for tensor in _operands((*args, *kwargs.values())):
            if self._is_changed(tensor):
                self._restore(tensor)
        self._router.settle()
        return function(*args, **kwargs)

    def _other(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        operands = list(_operands((*args, *kwargs.values())))
        changed = [each for each in operands if self._is_changed(each)]
        with _unnoticed():
            may_stay = changed and is_indifferent(function, kwargs) and saves_plainly()
            may_stay = may_stay and all(map(self._is_contiguous_in_stock, operands))
            # ``fuse`` takes a batch norm whose images count as either layout, and may change that.
            is_norm = function is torch.nn.functional.batch_norm and is_ordinary(operands[0])
            may_change = is_norm and not changed and not leans_last(operands[0])
        for tensor in () if may_stay else changed:
            if self._is_changed(tensor):  # it may be there twice
                self._restore(tensor)
        output = self._router.dispatch(function, args, kwargs)
        return self._noted(output) if may_stay or may_change else output

    def dispatch(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        was_raised = self._tripwire.lower()
        try:
            if not was_raised:  # the model has a mode of its own, which is to see stock's calls
                return self._in_stock_layouts(function, args, kwargs)
            if function in READS_NO_VALUES:
                return self._router.dispatch(function, args, kwargs)
            if function in _CONVOLUTIONS:
                return self._convolve(function, *args, **kwargs)
            return self._other(function, args, kwargs)
        finally:
            if was_raised:
                self._tripwire.raise_()
