"""ONNX Runtime as a backend, whose sessions take torch's knobs through their options."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

from .._machine import procfs
from .onnxruntime import SPINNING, OnnxRuntime
from .reading import PoolInfo, Reading

_POOLS = ("intra_op", "inter_op")


def session_line(knobs: Mapping[str, Any]) -> str | None:
    """Return Python code that builds session options for these knobs, or None if none applies."""
    parts = [f"options.{pool}_num_threads = {knobs[pool]}" for pool in _POOLS if pool in knobs]
    if "execution" in knobs:
        mode = f"onnxruntime.ExecutionMode.ORT_{knobs['execution'].upper()}"
        parts.append(f"options.execution_mode = {mode}")
    for key in SPINNING if "wait" in knobs else ():
        parts.append(f"options.add_session_config_entry('{key}', '{int(knobs['wait'] == 'spin')}')")
    return "; ".join(["options = onnxruntime.SessionOptions()", *parts]) if parts else None


class SizedSession:
    """An ONNX Runtime session made under some knobs, which reads them back from its threads."""

    def __init__(self, path: str, knobs: Mapping[str, Any], providers: Sequence[Any]) -> None:
        onnxruntime = sys.modules["onnxruntime"]
        self._version = onnxruntime.__version__
        self._knobs = knobs
        self._is_parallel = knobs.get("execution") == "parallel"
        self._on_cpu = len(providers) == 1
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = knobs.get("intra_op", 0)
        options.inter_op_num_threads = knobs.get("inter_op", 0)
        if self._is_parallel:
            options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
        for key in SPINNING if "wait" in knobs else ():
            options.add_session_config_entry(key, str(int(knobs["wait"] == "spin")))
        before = procfs.thread_names()
        self.session = onnxruntime.InferenceSession(path, options, providers)
        self._started = len(procfs.thread_names().keys() - before.keys())

    def _counts(self) -> tuple[int | None, int | None]:
        """Return the intra-op and inter-op thread counts.

        Each pool counts the caller as a thread.
        """
        options = self.session.get_session_options()
        intra = options.intra_op_num_threads
        inter = options.inter_op_num_threads
        if not self._on_cpu or not procfs.thread_names():
            return intra or None, inter or None
        if not self._is_parallel:
            return self._started + 1, None
        if not (intra or inter):
            return (self._started // 2 + 1,) * 2
        return (intra, self._started + 2 - intra) if intra else (self._started + 2 - inter, inter)

    def observe(self) -> list[Reading]:
        options = self.session.get_session_options()
        values: dict[str, Any] = dict(zip(_POOLS, self._counts(), strict=False))
        values["execution"] = options.execution_mode.name.partition("_")[2].lower()
        if "wait" in self._knobs:
            spins = options.get_session_config_entry(SPINNING[0]) == "1"
            values["wait"] = "spin" if spins else "sleep"
        if not (self._is_parallel or "inter_op" in self._knobs):
            del values["inter_op"]
        if on_cuda := self.session.get_provider_options().get("CUDAExecutionProvider"):
            values["tf32"] = on_cuda.get("use_tf32", "1") != "0"
        return [Reading(OnnxRuntime.name, knob, value) for knob, value in values.items()]

    def pools(self) -> list[PoolInfo]:
        count = self._counts()[0] or 1
        return [PoolInfo(OnnxRuntime.name, knob, count, version=self._version) for knob in _POOLS]
