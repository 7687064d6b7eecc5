"""Every private name of torch's that threadbench uses.

None of these has a public equal. ``missing`` checks them once. If one is gone in some version of
torch, the model knobs stand aside, and programs run as stock.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import pkgutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

_C: Any = torch._C
_MODULE_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_NAMES = (
    *(f"torch._C:{name}" for name in ("_dispatch_keys", "_current_graph_task_id")),
    *(f"torch._C:{name}" for name in ("_len_torch_dispatch_stack", "_len_torch_function_stack")),
    *(f"torch._C:{name}" for name in ("_select_conv_backend", "_ConvBackend.Mkldnn")),
    "torch._C:_conv_determine_backend_memory_format",
    "torch._C:_are_functorch_transforms_active",
    "torch._C._autograd:_top_saved_tensors_default_hooks",
    "torch._C._dynamo.eval_frame:get_eval_frame_callback",
    "torch.autograd.forward_ad:_current_level",
    "torch.utils._pytree:tree_map",
    "torch.utils._pytree:tree_leaves",
    "torch:Tensor._base",
    "torch:ops.aten._slow_conv2d_backward",
    *(f"torch.nn.modules.module:_global{name}" for name in _MODULE_HOOKS),
    *(f"torch.optim.{name}:_single_tensor_{name}" for name in ("adam", "sgd")),
    *(f"torch.optim.{name}:_fused_{name}" for name in ("adam", "sgd")),
)
_OF_A_MODULE = ("_modules", "_parameters", "_buffers", "_compiled_call_impl", *_MODULE_HOOKS)
# Importing Dynamo takes seconds, so its names are checked only when a graph is first captured.
_OF_ITS_CONFIG = ("patch", "trace_numpy", "recompile_limit", "specialize_float")
_OF_DYNAMO = tuple(
    f"torch._dynamo:{name}" for name in ("run", *(f"config.{each}" for each in _OF_ITS_CONFIG))
)


def _absent(names: Iterable[str]) -> Iterator[str]:
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            yield name.replace(":", ".")


@functools.cache
def missing() -> list[str]:
    """Return the private names that the engine needs and the installed torch lacks."""
    probe = Module()
    lacking = [f"Module.{name}" for name in _OF_A_MODULE if not hasattr(probe, name)]
    return [*_absent([*_NAMES, "torch.library:get_kernel"]), *lacking]


@functools.cache
def missing_for_capture() -> list[str]:
    return list(_absent(_OF_DYNAMO))


# Tensors


def is_plain(tensor: Tensor) -> bool:
    """Return whether a tensor's values are simply what its CPU memory holds.

    Any other device or layout, a wrapper and a lazy negation each show in its dispatch keys.
    """
    return _is_plain_key_set(_C._dispatch_keys(tensor).raw_repr(), tensor)


_plain_keys: dict[int, bool] = {}


def _is_plain_key_set(number: int, tensor: Tensor) -> bool:
    if number not in _plain_keys:
        names = str(_C._dispatch_keys(tensor)).partition("(")[2].rstrip(")").split(", ")
        _plain_keys[number] = set(names) <= {"CPU", "ADInplaceOrView", "AutogradCPU", "AutocastCPU"}
    return _plain_keys[number]


def base_of(tensor: Tensor) -> Tensor:
    """Return the base tensor of a view, or the tensor itself if it is not a view."""
    base = tensor._base
    return tensor if base is None else base


def tree_leaves(tree: Any) -> list[Any]:
    return list(torch.utils._pytree.tree_leaves(tree))


def tree_map(function: Callable[..., Any], *trees: Any) -> Any:
    return torch.utils._pytree.tree_map(function, *trees)


# What is going on around a call


def is_unobserved() -> bool:
    """Whether nothing is casting, tracing, counting or transforming torch's operators."""
    return not (
        torch.is_autocast_enabled("cpu")
        or _C._len_torch_dispatch_stack()
        or _C._are_functorch_transforms_active()
        or is_tracing()
        or torch.autograd.forward_ad._current_level >= 0
    )


def has_function_mode() -> bool:
    return bool(_C._len_torch_function_stack())


def has_saved_tensor_hooks() -> bool:
    """Return whether saved-tensor hooks are active.

    Activation checkpointing uses them, and needs each pass to save the same tensors.
    """
    return _C._autograd._top_saved_tensors_default_hooks(True) is not None


def is_in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def is_under_dynamo() -> bool:
    """Whether Dynamo would compile the next Python function that is called."""
    return bool(_C._dynamo.eval_frame.get_eval_frame_callback())


# Modules


def children(module: Module) -> Iterable[Module | None]:
    """Return a module's direct layers in order, with the repeats that ``Module.children`` omits."""
    return module._modules.values()


def is_empty(module: Module) -> bool:
    """Return whether a module has neither layers nor parameters, like a ReLU or a loss."""
    return not (module._modules or module._parameters)


def tensor_tables(module: Module) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the dicts in which a module keeps its own parameters and its own buffers."""
    return module._parameters, module._buffers


def has_hooks(module: Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def has_backward_hooks(module: Module) -> bool:
    return bool(module._backward_hooks)


def has_global_hooks() -> bool:
    names = vars(torch.nn.modules.module)
    return any(names[f"_global{name}"] for name in _MODULE_HOOKS)


def compiled_kinds() -> tuple[type, ...]:
    dynamo = sys.modules.get("torch._dynamo.eval_frame")
    wrapper = getattr(dynamo, "OptimizedModule", torch.fx.GraphModule)
    return torch.jit.ScriptModule, torch.fx.GraphModule, wrapper


def _has_compiled_call(own: dict[str, Any]) -> bool:
    return own.get("_compiled_call_impl") is not None or hasattr(
        own.get("forward"), "_torchdynamo_orig_callable"
    )


def is_compiled(module: Module) -> bool:
    """Return whether the program has itself compiled a module, with Dynamo, fx or TorchScript."""
    return isinstance(module, compiled_kinds()) or _has_compiled_call(vars(module))


def plain_layers(module: Module, most: int) -> list[Module] | None:
    """Return a module and all its layers, or None if any has a hook or a compiled call.

    It also returns None beyond ``most`` layers, as in a cycle. It runs before every call of a
    graph, so it is written for speed.
    """
    layers = [module]
    for layer in layers:
        own = layer.__dict__
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or own["_backward_hooks"]:
            return None
        if own["_backward_pre_hooks"] or len(layers) > most:
            return None
        if ("forward" in own or "_compiled_call_impl" in own) and _has_compiled_call(own):
            return None
        if own["_modules"]:
            layers += [each for each in own["_modules"].values() if each is not None]
    return layers


# Convolutions and products


def conv_backend(x: Tensor, weight: Tensor, arguments: tuple[Any, ...]) -> Any:
    """Return the backend that stock picks, given the ``aten.convolution`` arguments after bias."""
    return _C._select_conv_backend(x, weight, None, *arguments, None)


def is_onednn(backend: Any) -> bool:
    return bool(backend == _C._ConvBackend.Mkldnn)


def conv_layout(x: Tensor, weight: Tensor, backend: Any) -> torch.memory_format:
    """Return the memory format that torch gives a convolution's result and its gradients."""
    layout: torch.memory_format = _C._conv_determine_backend_memory_format(x, weight, backend)
    return layout


def im2col_gradients(*arguments: Any) -> Any:
    return torch.ops.aten._slow_conv2d_backward.output_mask(*arguments)


@functools.cache
def has_onednn_products() -> bool:
    names = ("_linear_pointwise", "_reorder_linear_weight", "_is_mkldnn_bf16_supported")
    return torch.backends.mkldnn.is_available() and all(hasattr(torch.ops.mkldnn, n) for n in names)


def onednn_product(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    """Return ``left @ right.T + bias``, computed by oneDNN."""
    product: Tensor = torch.ops.mkldnn._linear_pointwise.default(left, right, bias, "none", [], "")
    return product


def onednn_packed(weight: Tensor, rows: int) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, rows)
    return packed


@functools.cache
def has_bf16() -> bool:
    return has_onednn_products() and bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


@functools.cache
def has_vnni() -> bool:
    return bool(getattr(torch.cpu, "_is_vnni_supported", bool)())


# Optimizers


def optimizer_functions(name: str) -> tuple[Any, str, Callable[..., None]]:
    """An optimizer's module, the name there of its loop over tensors, and its fused function."""
    home = sys.modules[f"torch.optim.{name}"]
    return home, f"_single_tensor_{name}", getattr(home, f"_fused_{name}")


# Dynamo and Inductor


def without_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a function so that it runs Dynamo's existing graphs, but never compiles a new one.

    A call that no graph fits runs as it is written.
    """
    runner: Callable[..., Any] = torch._dynamo.run(function)
    return runner


def dynamo_options(**options: Any) -> contextlib.AbstractContextManager[Any]:
    from torch._dynamo import config

    patch: contextlib.AbstractContextManager[Any] = config.patch(**options)
    return patch


def has_compiled_anything() -> bool:
    from torch._dynamo import utils

    return utils.counters["aot_autograd"]["ok"] > 0


def is_higher_order(target: object) -> bool:
    """Whether a graph's node runs another graph, as checkpointing and custom functions do."""
    return any(kind.__name__ == "HigherOrderOperator" for kind in type(target).__mro__)


def native_pad() -> object:
    """Return the function that Dynamo's graphs call in place of ``functional.pad``."""
    return getattr(getattr(_C, "_nn", None), "pad", None)


def native_attention_layers() -> tuple[object, object]:
    """Return the inference functions of ``MultiheadAttention`` and ``TransformerEncoderLayer``."""
    names = "_native_multi_head_attention", "_transformer_encoder_layer_fwd"
    return getattr(torch, names[0], names[0]), getattr(torch, names[1], names[1])


def is_usage_log(function: object) -> bool:
    """Return whether a function is torch's API usage logger, which each new module calls."""
    return function is getattr(_C, "_log_api_usage_once", is_usage_log)


def is_tracing() -> bool:
    """Whether TorchScript's tracer is recording."""
    return bool(torch.jit.is_tracing())  # type: ignore[attr-defined, no-untyped-call]


def loaded_libraries() -> ctypes.CDLL:
    """Return torch's C extension, whose symbols include those of every library that it loaded."""
    return ctypes.CDLL(_C.__file__)
