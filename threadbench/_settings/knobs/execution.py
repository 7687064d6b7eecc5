"""The knob ``execution``."""

from __future__ import annotations

from ..._runtimes.onnx_sessions import session_line
from ..knob import Knob


class Execution(Knob):
    """The knob for whether an ONNX Runtime session runs a graph's branches in turn or at once."""

    name = "execution"
    kind = "workload"
    help = "How ONNX Runtime runs branches"
    choices = ("sequential", "parallel")
    needs = "that is for --backend onnxruntime"

    def advice(self, value: str) -> str:
        return f"make the session with `{session_line({self.name: value})}`"
