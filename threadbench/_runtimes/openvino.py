"""OpenVINO, in which each model gets its threads as it is compiled.

oneTBB's global limit cannot be used: under a limit of 1, a model still has two threads at work.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .._machine.budget import allowed_cpus
from .object_pools import ObjectPools
from .patching import instances, intercept
from .pool import Pool
from .runtime import Runtime, Sizing

_THREADS = "INFERENCE_NUM_THREADS"


def _threads_of(model: Any) -> int | None:
    """Return a compiled model's CPU thread count, or None for a model on another device."""
    with contextlib.suppress(RuntimeError):
        return int(model.get_property(_THREADS))
    with contextlib.suppress(RuntimeError, KeyError):  # AUTO has chosen the device
        return int(model.get_property("DEVICE_PROPERTIES")["CPU"][_THREADS])
    return None


class _Models(ObjectPools):
    """The pools of OpenVINO's compiled models.

    The count is set on the CPU device, and so holds under the AUTO device too.
    """

    library = knob = "openvino"
    kind_of_object = "compiled model"
    own_option = f"'{_THREADS}': {{}}"

    def __init__(self, openvino: Any) -> None:
        super().__init__()
        self.version = openvino.get_version().partition("-")[0]
        for model in instances(openvino.CompiledModel):
            if threads := _threads_of(model):
                self.note(model, threads, is_own_count=False)
        intercept(openvino.Core, "compile_model", self._make)
        intercept(openvino.Core, "import_model", self._make)

    def _make(self, make: Callable[..., Any], core: Any, *args: Any, **kwargs: Any) -> Any:
        configs = (each for each in (*args, *kwargs.values()) if isinstance(each, dict))
        is_own_count = any(_THREADS in each for each in configs)
        is_own_count = is_own_count or bool(core.get_property("CPU", _THREADS))
        limit = None if is_own_count else self.limit
        if limit:
            core.set_property("CPU", {_THREADS: limit})
        try:
            model = make(core, *args, **kwargs)
        finally:
            if limit:
                core.set_property("CPU", {_THREADS: 0})
        if threads := _threads_of(model):
            self.note(model, threads, is_own_count)
        return model

    def size_by_default(self) -> int:
        return len(allowed_cpus())


class OpenVino(Runtime):
    """The OpenVINO runtime, which has no variable for its thread count."""

    name = knob = package = "openvino"
    knob_help = "Threads of each model that OpenVINO compiles"
    sizing = Sizing.PER_OBJECT
    threads_file = r"/(openvino/libs/libtbb[-.]|libopenvino\.so)[^/]*$"
    needs_code = True

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = all(name in vars(module) for name in ("Core", "CompiledModel", "get_version"))
        return _Models(module) if is_loaded else None

    def pool_name(self, path: str) -> str:
        return self.name
