"""The values of the model knobs: which kernel each operator gets, and what has really run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from torch import Generator, Tensor

from .._runtimes.reading import Reading
from .._settings.catalogue import MODEL_KNOBS
from .._settings.knobs.model import NOT_REACHED
from ..kernels._algorithms import Algorithm
from ..kernels._native import library
from ..kernels._torch_private import is_in_backward
from .coverage import MOST_LAYERS, LayerCoverage, is_parameter
from .operators import conv, dense, masks, precision
from .operators.conv import ConvCall
from .operators.dispatcher import CONVOLUTIONS, MASKS, PRODUCTS
from .optimizers import FusedOptimizers

_OFF = (False, "contiguous")  # values that ask for what stock does


class ModelKnobs:
    """The model knobs of one ``Settings``, with a record of the layers that each has reached.

    The dispatcher calls the methods that are named after torch's operators, with those operators'
    arguments. With ``captures_at_once``, a graph is captured at the first call that could use one.
    With ``captures_steps``, it is captured as soon as the call is seen to be a program's usual one.
    """

    def __init__(self, values: Mapping[str, Any], captures_at_once: bool = False) -> None:
        self.values = {name: values[name] for name in MODEL_KNOBS if name in values}
        self.captures_at_once = captures_at_once
        self.captures_steps = False
        self.coverage = {name: LayerCoverage() for name in MODEL_KNOBS}
        self.optimizers = FusedOptimizers()
        self.has_met_a_model = False
        self.awaits_capture = False  # a model has run that is not captured yet
        self._has_drawn_a_mask = False
        self._engines: set[str] = set()
        self._counted: set[tuple[int, int, int]] = set()

        self.compiles = bool(values.get("compile"))  # compiled code has its own kernels
        on = {} if self.compiles else self.values
        self.fuses = bool(on.get("fuse")) and library.is_available()
        self.wants_graphs = self.fuses or on.get("memory_format") == "channels_last"
        self._conv: str | None = on.get("conv") or ("winograd" if self.fuses else None)
        self._precision: str | None = on.get("precision")
        takes_convolutions = self._conv or self._precision == "bf16"
        self._linear: str | None = on.get("linear") or ("native" if self.fuses else None)
        self._is_native = self._linear == "native" and library.is_available()
        takes_products = self._is_native or self._linear == "onednn" or self._precision
        # What a graph's stretches may take. They have no oneDNN kernels and no lower precision.
        self.stretch_convolution = self._conv if self._conv != "direct" else None
        self.fuses_dense_layers = self.fuses and self._is_native and not self._precision
        self.operators = frozenset(
            [
                *(CONVOLUTIONS if takes_convolutions else ()),
                *(PRODUCTS if takes_products else ()),
                *(MASKS if self.fuses else ()),
            ]
        )

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Keep the layers that run in this block out of ``coverage``."""
        counted, self.coverage = self.coverage, {name: LayerCoverage() for name in MODEL_KNOBS}
        try:
            yield
        finally:
            self.coverage = counted

    def is_new(self, stretch: object, weight: Tensor) -> bool:
        """Return True only the first time that a stretch is seen for the model with this weight."""
        key = id(self.coverage), id(stretch), id(weight) if is_parameter(weight) else 0
        if key in self._counted or len(self._counted) > MOST_LAYERS:
            return False
        self._counted.add(key)
        return True

    def note_compiled(self, layers: Iterable[tuple[str, Tensor]]) -> None:
        """Record layers that the compiled kernels have run, given as (knob, weight) pairs."""
        self._engines.add("compiled")
        for knob, weight in layers:
            self.coverage[knob].note(weight, True)

    def algorithm(self, call: ConvCall) -> Algorithm | None:
        """Choose the algorithm for a convolution's forward pass, and record it as having run."""
        algorithm = call.algorithm(self._conv) if self._conv else None
        is_asked = algorithm and (algorithm.name == self._conv or algorithm.engine == "compiled")
        self.coverage["conv"].note(call.weight, bool(is_asked))
        self._engines.update([algorithm.engine] if algorithm else [])
        return algorithm

    def convolution(self, x: Tensor, weight: Tensor, bias: Tensor | None, *options: Any) -> Any:
        if (call := parsed_convolution(x, weight, bias, *options)) is None:
            return None
        if self._conv:
            algorithm = self.algorithm(call)
            return algorithm and conv.forward(call, algorithm)
        is_served = precision.serves_convolution(call)
        self.coverage["precision"].note(weight, is_served)
        return precision.convolution_in_bf16(call) if is_served else None

    def convolution_backward(
        self, gradient: Tensor, x: Tensor, weight: Tensor, bias_sizes: Any, *others: Any
    ) -> Any:
        *options, wanted = others
        if (call := parsed_convolution(x, weight, None, *options)) is None:
            return None
        if self._conv:
            algorithm = call.algorithm(self._conv)
            return algorithm and conv.gradients(gradient, call, algorithm, wanted)
        is_served = precision.serves_convolution(call)
        return precision.gradients_in_bf16(gradient, call, wanted) if is_served else None

    def addmm(
        self, bias: Tensor, left: Tensor, right: Tensor, beta: Any = 1, alpha: Any = 1
    ) -> Any:
        return self.mm(left, right, bias) if beta == alpha == 1 else None

    def mm(self, left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor | None:
        is_backward = is_in_backward()
        is_layer = not is_backward and (bias is not None or is_parameter(right))
        output = None
        call = dense.parsed(left, right, bias) if self._precision or not self._is_native else None
        if self._precision:
            if call and dense.fits_onednn(call) and (is_layer or is_backward):
                is_inference = is_layer and precision.is_inference(call)
                output = precision.DENSE[self._precision](call, is_inference)
            if is_layer:
                self.coverage["precision"].note(right, output is not None)
        if output is None and self._is_native:
            output = dense.on_native(left, right, bias)
        elif output is None and call and self._linear == "onednn":
            output = dense.on_onednn(call)
        if is_layer:
            self.coverage["linear"].note(right, output is not None)
        return output

    def bernoulli_(
        self, mask: Tensor, p: float = 0.5, generator: Generator | None = None
    ) -> Tensor | None:
        output = masks.filled(mask, p, generator)
        self._has_drawn_a_mask |= output is not None
        return output

    def _value_read(self, name: str) -> Any:
        """Return a knob's reading: its value if it has taken effect, or else ``NOT_REACHED``.

        A graph knob reads as None while a capture is pending, since it may yet reach a layer.
        """
        value = self.values[name]
        has_fused = self.optimizers.steps or self._has_drawn_a_mask
        has_acted = self.coverage[name] or (name == "fuse" and has_fused)
        if has_acted or value in (*_OFF, "blas"):
            return value
        return None if self.awaits_capture and name in ("fuse", "memory_format") else NOT_REACHED

    def read_back(self) -> list[Reading]:
        readings = []
        for name in self.values if self.has_met_a_model else ():
            readings.append(Reading("model", name, self._value_read(name)))
            readings.append(Reading("model", f"{name} layers", str(self.coverage[name])))
        if self._engines:
            readings.append(Reading("threadbench", "kernels", library.what_ran(self._engines)))
        if self.optimizers.steps:
            readings.append(Reading("model", "fused optimizer", True))
        return readings


def parsed_convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    is_transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> ConvCall | None:
    """Return a ``ConvCall`` for the arguments of ``aten.convolution``, or None if unsupported."""
    if is_transposed or any(output_padding):
        return None
    return conv.parsed(x, weight, bias, stride, padding, dilation, groups)
