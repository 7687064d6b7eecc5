"""The lines of shell or Python that apply a knob."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from typing import Any

from threadbench._errors import InputError
from threadbench._settings.knobs import KNOBS, spell
from threadbench._settings.settings import Settings
from threadbench._settings.variables import startup_variables


def export_line(variables: Mapping[str, str]) -> str:
    return "export " + " ".join(f"{name}={shlex.quote(value)}" for name, value in variables.items())


def inter_op_line(threads: int) -> str:
    return f"torch.set_num_interop_threads({threads})"


def session_line(settings: Settings) -> str | None:
    """ONNX Runtime reads no variable, so its knobs go into a session's options."""
    parts = [
        f"options.{knob}_num_threads = {count}"
        for knob in ("intra_op", "inter_op")
        if (count := getattr(settings, knob))
    ]
    if settings.execution:
        mode = f"onnxruntime.ExecutionMode.ORT_{settings.execution.upper()}"
        parts.append(f"options.execution_mode = {mode}")
    for pool in ("intra_op", "inter_op") if settings.wait else ():
        entry = f"'session.{pool}.allow_spinning', '{int(settings.wait == 'spin')}'"
        parts.append(f"options.add_session_config_entry({entry})")
    return "; ".join(["options = onnxruntime.SessionOptions()", *parts]) if parts else None


def how_to_apply(knob: str, value: Any) -> str:
    """Why a start-up or workload knob was not applied, and what would apply it."""
    asked, settings = f"{knob}={spell(value)} was not applied", Settings(**{knob: value})
    if knob == "inter_op":
        return f"{asked}: call `{inter_op_line(value)}` once, before any torch work"
    if knob == "execution":
        return f"{asked}: make the session with `{session_line(settings)}`"
    if KNOBS[knob].kind == "scaling":
        return f"{asked}: start {value} processes, each inside `with tb.share({value}, index)`"
    if knob == "memory_format":
        name = "channels_last" if value == "channels_last" else "contiguous_format"
        return f"{asked}: call `.to(memory_format=torch.{name})` on the model and its inputs"
    if KNOBS[knob].kind == "workload":
        return f"{asked}: run the model as `tb.Model(module, inputs, loss).step(tb.{settings!r})`"
    try:
        line = export_line(startup_variables(settings, {}))
    except InputError as error:
        return f"{asked}: {error}"
    return f"{asked}: it is read at start-up, so run `{line}` before Python starts"
