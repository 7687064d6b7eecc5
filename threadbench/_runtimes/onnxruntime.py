"""ONNX Runtime, in which each session has a pool that is sized as the session is made."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any

from .._machine import topology
from .object_pools import ObjectPools
from .patching import instances, intercept
from .pool import Pool
from .reading import Reading
from .runtime import COUNT, Runtime, Sizing, number_in

SPINNING = ("session.intra_op.allow_spinning", "session.inter_op.allow_spinning")
_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"


def _wait_in(options: Any) -> str | None:
    try:
        return "spin" if options.get_session_config_entry(SPINNING[0]) == "1" else "sleep"
    except RuntimeError:  # it is not set
        return None


class _Sessions(ObjectPools):
    """The pools of ONNX Runtime's sessions.

    A limit and the knob ``wait`` go into the options of each new session.
    """

    library = knob = "onnxruntime"
    kind_of_object = "session"
    own_option = "options.intra_op_num_threads = {}"

    def __init__(self, onnxruntime: Any, runtime: OnnxRuntime) -> None:
        super().__init__()
        self._onnxruntime = onnxruntime
        self._runtime = runtime
        self.version = getattr(onnxruntime, "__version__", None)
        self._waits: set[str] = set()
        for session in instances(onnxruntime.InferenceSession):
            if options := getattr(session, "_sess_options", None):
                self._note(session, options, options.intra_op_num_threads)
        intercept(onnxruntime.InferenceSession, "_create_inference_session", self._create)

    def _note(self, session: Any, options: Any, own_count: int) -> None:
        self._waits.add(_wait_in(options) or "default")
        self.note(session, options.intra_op_num_threads or self.size_by_default(), bool(own_count))

    def _create(self, create: Callable[..., None], session: Any, *args: Any, **kwargs: Any) -> None:
        options = session._sess_options or self._onnxruntime.SessionOptions()
        intra = options.intra_op_num_threads
        inter = options.inter_op_num_threads
        if self._runtime.wait and _wait_in(options) is None:
            for key in SPINNING:
                options.add_session_config_entry(key, str(int(self._runtime.wait == "spin")))
        # With a count it also stops pinning its threads to the host's cores.
        options.intra_op_num_threads = intra or self.limit or 0
        options.inter_op_num_threads = inter or self.limit or 0
        session._sess_options = options
        try:
            create(session, *args, **kwargs)
            self._note(session, options, intra)
        finally:  # the session has a copy, and the program may use its own again
            options.intra_op_num_threads = intra
            options.inter_op_num_threads = inter

    def size_by_default(self) -> int:
        return number_in(os.environ, _VARIABLE) or len(topology.local_cores())

    def idle(self) -> list[Reading]:
        return [Reading(self.library, "wait", each) for each in sorted(self._waits)]


class OnnxRuntime(Runtime):
    """ONNX Runtime as a runtime. Only its later releases read ORT_INTRA_OP_NUM_THREADS."""

    name = knob = package = distribution = "onnxruntime"
    knob_help = "Threads of each ONNX Runtime session"
    sizing = Sizing.PER_OBJECT
    threads_file = r"/(onnxruntime_pybind11_state|libonnxruntime\.so)[^/]*$"
    needs_code = needs_code_to_wait = True

    count_variables = {_VARIABLE: knob}
    syntax = {_VARIABLE: COUNT}

    wait: str | None = None

    def in_package(self, module: Any) -> Pool | None:
        is_loaded = hasattr(module, "InferenceSession") and hasattr(module, "SessionOptions")
        return _Sessions(module, self) if is_loaded else None

    def set_wait(self, policy: str) -> None:
        self.wait = policy

    def spins(self, environ: Mapping[str, str]) -> bool:
        return True
