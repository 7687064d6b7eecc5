"""Capturing a module's call with Dynamo, once the module has run long enough to repay that.

Only a whole call is captured, and only if we understand every node. Dynamo traces without running
anything, so if it fails, the module is called as usual, and its layers may be captured separately.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import logging
import os
import sys
import threading
import types
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import torch
from torch import fx, nn

from ..._errors import unknown
from ..._settings.knobs.model import CAPTURE_VARIABLE, PAYBACK
from ...kernels import _torch_private as private
from .. import threads
from ..knobs import ModelKnobs
from ..operators.tensors import is_ordinary
from ..outline import Outline, PerModule, outline
from ..stretches import runner
from . import sequential
from .prepared import PreparedGraph

_POLICIES = ("auto", "early", "always", "never")
_IMPORT_SECONDS = 2.5  # the time that importing Dynamo takes
_SECONDS_FOR_A_LAYER = 0.025
_MOST_CAPTURES = 8  # per module. A module that needs more is taken to change on every call
_MOST_GRAPHS = 256  # for all the modules of one structure
# Under Dynamo the first two leave their fast path, which treats padding in its own way. The others
# talk to other processes or threads.
_NOT_TRACED = (
    nn.MultiheadAttention,
    nn.TransformerEncoderLayer,
    nn.parallel.DistributedDataParallel,
    nn.DataParallel,
)
_MISSED = "no graph fits the call"

seconds_spent = 0.0  # the time that this process has spent capturing


def policy() -> str:
    """Return the value of ``THREADBENCH_CAPTURE``, which says when a module is captured."""
    value = os.environ.get(CAPTURE_VARIABLE, "").strip().lower() or "auto"
    if value not in _POLICIES:
        raise unknown(f"{CAPTURE_VARIABLE} value", value, _POLICIES)
    return value


def _fuses_dense_layers(knobs: ModelKnobs, found: Outline) -> bool:
    """Return whether a graph would fuse a module's dense layers.

    Dense layers gain from a graph only in stretches, which compute no gradients.
    """
    return knobs.fuses_dense_layers and found.matrices > 1 and not torch.is_grad_enabled()


def may_gain(knobs: ModelKnobs, found: Outline) -> bool:
    """Whether a graph of a module or of its layers could be quicker than single operators."""
    return (knobs.wants_graphs and found.has_convolutions) or _fuses_dense_layers(knobs, found)


def is_allowed(module: nn.Module) -> bool:
    """Return whether graphs may run inside a module, given the hooks, modes and policy in force.

    For example, an old-style backward hook would see a graph's fused nodes.
    """
    is_hooked = private.has_backward_hooks(module) or private.has_global_hooks()
    is_watched = private.has_saved_tensor_hooks() or private.has_function_mode()
    return not (is_hooked or is_watched) and policy() != "never"


@dataclass
class _History:
    """The timings and capture attempts of one module."""

    is_wanted: bool
    seconds: float = 0.0  # the time of its calls without a graph, since the last capture
    captures: int = 0
    capture_seconds: float = 0.0  # the time that the last capture took
    has_been_due: bool = False
    has_just_missed: bool = False  # no graph fitted its last call


def _new_history(module: nn.Module) -> _History:
    is_lazy = any(map(nn.parameter.is_lazy, module.parameters()))
    may_be_read = outline(module).is_mostly_convolutions and not is_lazy
    return _History(not (may_be_read and sequential.needs_no_tracing(module)))


_history = PerModule(_new_history)


def needs_tracing(knobs: ModelKnobs, module: nn.Module) -> bool:
    found = outline(module)
    is_worthy = found.is_mostly_convolutions or _fuses_dense_layers(knobs, found)
    return is_worthy and _history(module).is_wanted


class _Thread(threading.local):
    """The capture state of one thread.

    ``quiet`` silences warnings and logs from the start of a capture until its graph begins to run.
    """

    quiet: contextlib.ExitStack | None = None


_thread = _Thread()
_capturing = threading.RLock()  # Dynamo's settings and the logging level are the process's


def _structure(module: nn.Module) -> tuple[type, ...] | None:
    """Return the classes of a module and all its layers, or None if it cannot be traced.

    A module cannot be traced if any layer must really be called, for example to run its hooks.
    """
    layers = private.plain_layers(module, 100 * outline(module).layers)
    structure = layers and tuple(map(type, layers))
    return structure if structure and _can_be_traced(frozenset(structure)) else None


@functools.lru_cache(maxsize=_MOST_GRAPHS)
def _can_be_traced(kinds: frozenset[type]) -> bool:
    return not any(issubclass(kind, (*_NOT_TRACED, *private.compiled_kinds())) for kind in kinds)


def _traced_call(call: Callable[..., Any], module: nn.Module, args: Any, kwargs: Any) -> Any:
    if not torch.compiler.is_dynamo_compiling():
        return _MISSED
    return call(module, *args, **kwargs)


def _backend(graph: fx.GraphModule, inputs: Any) -> Callable[..., Any]:
    if any(private.is_higher_order(node.target) for node in graph.graph.nodes):
        raise NotImplementedError("the graph runs another graph")
    prepared = PreparedGraph(graph)
    if not prepared.has_kernels:
        raise NotImplementedError("the graph has no convolution and no product")

    def run(*args: Any) -> Any:
        global seconds_spent
        _end_quiet()
        before = runner.seconds_lowering
        output = prepared(*args)
        seconds_spent += runner.seconds_lowering - before
        return output

    return run


@functools.lru_cache(maxsize=_MOST_GRAPHS)
def _entries(structure: tuple[type, ...]) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Return two functions for a module structure: one runs its graphs, and one also captures.

    Dynamo stores graphs by code object, so each structure gets its own copy of the code. A model
    without convolutions usually reads text of varying length, so its graph has dynamic sizes.
    """
    code = _traced_call.__code__.replace(co_name=f"call_of_{structure[0].__name__}_{id(structure)}")
    function = types.FunctionType(code, globals())
    is_dynamic = None if any(issubclass(kind, nn.Conv2d) for kind in structure) else True
    capturing = torch.compile(function, backend=_backend, fullgraph=True, dynamic=is_dynamic)
    return private.without_compiling(function), capturing


def _end_quiet() -> None:
    if quiet := _thread.quiet:
        _thread.quiet = None
        quiet.close()


def _capture(history: _History, structure: tuple[type, ...], *arguments: Any) -> Any:
    """Capture a module's call and run it. If capture fails, run nothing and return ``_MISSED``."""
    started = perf_counter()

    def note_time() -> None:
        global seconds_spent
        history.capture_seconds = perf_counter() - started
        seconds_spent += history.capture_seconds

    history.seconds = 0.0
    history.captures += 1
    history.is_wanted = history.captures < _MOST_CAPTURES
    _thread.quiet = quiet = contextlib.ExitStack()
    quiet.callback(note_time)
    try:
        if lacking := private.missing_for_capture():
            _warn_once(f"torch {torch.__version__} has no {lacking[0]}, so no graph is captured")
            raise NotImplementedError
        # Keep Dynamo's warnings and logs about a failed capture out of the program's output.
        quiet.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        if gc.isenabled():  # its full collections would be a tenth of the capture
            quiet.callback(gc.enable)
            gc.disable()
        limits = {
            "recompile_limit": _MOST_GRAPHS,
            "suppress_errors": False,
            "specialize_float": True,
        }
        quiet.enter_context(private.dynamo_options(trace_numpy=False, **limits))
        output = _entries(structure)[1](*arguments)
    except Exception:
        if _thread.quiet is not quiet:  # the graph was running, so the error is the program's own
            raise
        output = _MISSED
    finally:
        _end_quiet()
    history.is_wanted &= output is not _MISSED
    history.captures -= output is _MISSED
    return output


@functools.cache
def _warn_once(text: str) -> None:
    warnings.warn(f"threadbench: {text}", RuntimeWarning, stacklevel=2)


def expected_seconds(module: nn.Module) -> float:
    """Estimate the seconds that the first capture of a module will take."""
    importing = 0 if "torch._dynamo" in sys.modules else _IMPORT_SECONDS
    return importing + _SECONDS_FOR_A_LAYER * (20 + outline(module).layers)


def _is_due(knobs: ModelKnobs, module: nn.Module, history: _History) -> bool:
    if knobs.captures_at_once or policy() == "always":
        return True
    # A prompt, between runs of tokens, is not worth an early capture of its own.
    is_usual_call = history.has_just_missed or outline(module).is_mostly_convolutions
    if knobs.captures_steps:
        return is_usual_call
    has_waited = history.seconds >= PAYBACK * (history.capture_seconds or expected_seconds(module))
    # Dynamo puts the random streams back as they were, which another thread might draw from.
    return (has_waited or (is_usual_call and policy() == "early")) and threads.others_are_waiting()


def _hand_down(module: nn.Module, seconds: float) -> None:
    """Credit each of a module's layers with its share of ``seconds``, as time run without a graph.

    That time decides when a layer is captured. The share replaces the layer's earlier total.
    """
    for layer in module.modules():
        if layer is not module:
            _history(layer).seconds = seconds * outline(layer).layers / outline(module).layers


def _has_cpu_tensor(args: Any, kwargs: dict[str, Any]) -> bool:
    """Return whether a call's arguments include a plain CPU tensor.

    A call on a GPU has none, and neither has a call that ``torch.fx`` is tracing.
    """
    return any(map(is_ordinary, args)) or any(map(is_ordinary, private.tree_leaves((args, kwargs))))


def run(
    knobs: ModelKnobs,
    call: Callable[..., Any],
    module: nn.Module,
    args: Any,
    kwargs: dict[str, Any],
    in_parts: Callable[[bool], Any],
) -> Any:
    """Run a module's call as a captured graph if possible, and otherwise through ``in_parts``.

    ``call`` is stock's way to call the module. ``in_parts`` is told whether the module's layers may
    have graphs of their own.
    """
    history = _history(module)
    is_wanted = needs_tracing(knobs, module)
    if not (is_wanted or history.captures) or not _has_cpu_tensor(args, kwargs):
        return in_parts(True)
    is_due = is_wanted and _is_due(knobs, module, history)
    structure = _structure(module) if history.captures or is_due else None
    output = _MISSED
    if structure and history.captures:
        output = _entries(structure)[0](call, module, args, kwargs)
    if is_due and output is _MISSED and (structure or not history.has_been_due):
        waited, history.has_been_due = history.seconds, True
        if structure:
            with _capturing:
                output = _capture(history, structure, call, module, args, kwargs)
        _hand_down(module, waited if output is _MISSED else 0.0)
    history.has_just_missed = output is _MISSED
    if output is not _MISSED:
        return output
    is_waiting = is_wanted and not is_due
    knobs.awaits_capture |= is_waiting
    started, spent = perf_counter(), seconds_spent
    # Looking at each layer's call costs time, which only a Sequential of convolutions repays.
    output = in_parts(not is_waiting or outline(module).is_mostly_convolutions)
    history.seconds += perf_counter() - started - (seconds_spent - spent)
    return output
