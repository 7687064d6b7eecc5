"""A torch module exported to ONNX, kept in the user's cache, and run by ONNX Runtime."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import platformdirs
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from threadbench._errors import Unsupported
from threadbench._records.schema import Runtime
from threadbench._runtimes.injected._threadbench_probe import threads
from threadbench._runtimes.observe import reading
from threadbench._settings.settings import Settings
from threadbench._workloads.backends import agreement
from threadbench._workloads.passes import call, evaluating, tensors

MAX_CACHE_BYTES = 8 << 30
_NAME = "onnxruntime"
_SPINNING = ("session.intra_op.allow_spinning", "session.inter_op.allow_spinning")
_CUDA = "CUDAExecutionProvider"


class _Flat(nn.Module):
    """Takes and gives a list of tensors, whatever structure the module's own arguments have."""

    def __init__(self, module: nn.Module, inputs: Any) -> None:
        super().__init__()
        self.module = module
        leaves, self._structure = tree_flatten(inputs)
        self._constants = {at: x for at, x in enumerate(leaves) if not isinstance(x, Tensor)}

    def forward(self, given: list[Tensor]) -> list[Tensor]:
        leaves: list[Any] = list(given)
        for at, constant in self._constants.items():
            leaves.insert(at, constant)
        return tensors(call(self.module, tree_unflatten(leaves, self._structure)))


def _make_room(cache: Path) -> None:
    """Drop the exports that were used longest ago."""
    total = 0
    with contextlib.suppress(OSError):  # another process may be at the same
        for folder in sorted(cache.iterdir(), key=lambda each: -each.stat().st_mtime):
            total += sum(each.stat().st_size for each in folder.iterdir())
            if total > MAX_CACHE_BYTES:
                shutil.rmtree(folder)


class Session:
    def __init__(self, path: Path, settings: Settings, device: str) -> None:
        import onnxruntime

        options, modes = onnxruntime.SessionOptions(), onnxruntime.ExecutionMode
        options.intra_op_num_threads = settings.intra_op or 0
        options.inter_op_num_threads = settings.inter_op or 0
        self._parallel = settings.execution == "parallel"
        options.execution_mode = modes.ORT_PARALLEL if self._parallel else modes.ORT_SEQUENTIAL
        for key in _SPINNING if settings.wait else ():
            options.add_session_config_entry(key, str(int(settings.wait == "spin")))
        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            if _CUDA not in onnxruntime.get_available_providers():
                raise Unsupported("this onnxruntime has no CUDA provider: install onnxruntime-gpu")
            providers.insert(0, (_CUDA, {"device_id": torch.device(device).index or 0}))
        before = threads()
        self._session = onnxruntime.InferenceSession(str(path), options, providers)
        self._started = len(threads().keys() - before.keys())
        if device != "cpu" and _CUDA not in self._session.get_providers():
            raise RuntimeError("ONNX Runtime could not start its CUDA provider")
        self._settings, self._on_cpu = settings, device == "cpu"
        self._version = onnxruntime.__version__
        # An input that the graph does not use may have been dropped.
        self._inputs = {each.name: int(each.name[1:]) for each in self._session.get_inputs()}

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: inputs[at].detach().numpy() for name, at in self._inputs.items()}
        return [torch.from_numpy(each) for each in self._session.run(None, feed)]

    def _counts(self) -> tuple[int | None, int | None]:
        """Intra-op and inter-op threads, from those that the session really started.

        Each pool counts the caller as one of its own.
        """
        asked = self._session.get_session_options()
        intra, inter = asked.intra_op_num_threads, asked.inter_op_num_threads
        if not self._on_cpu or not threads():
            return intra or None, inter or None
        if not self._parallel:
            return self._started + 1, None
        if not (intra or inter):
            return (self._started // 2 + 1,) * 2
        return (intra, self._started + 2 - intra) if intra else (self._started + 2 - inter, inter)

    def observe(self) -> list[dict[str, Any]]:
        options = self._session.get_session_options()
        found: dict[str, Any] = dict(zip(("intra_op", "inter_op"), self._counts(), strict=True))
        found["execution"] = options.execution_mode.name.removeprefix("ORT_").lower()
        if self._settings.wait:
            spins = options.get_session_config_entry(_SPINNING[0]) == "1"
            found["wait"] = "spin" if spins else "sleep"
        if not (self._parallel or self._settings.inter_op):
            del found["inter_op"]
        return [reading(_NAME, knob, value) for knob, value in found.items()]

    def runtimes(self) -> list[Runtime]:
        count = self._counts()[0] or 1
        return [
            Runtime(library=_NAME, knob=knob, threads=count, version=self._version)
            for knob in ("intra_op", "inter_op")
        ]


class Exported:
    """``free`` has, for each input tensor, the axes whose sizes may change from call to call."""

    def __init__(self, module: nn.Module, inputs: Any, free: Sequence[Sequence[int]] = ()) -> None:
        agreement.refuse_16_bits(_NAME, module, torch.bfloat16)
        self._flat, self._free = _Flat(module, inputs), free
        self.inputs, self._expected = tensors(inputs), agreement.reference(module, inputs)
        cache = platformdirs.user_cache_path("threadbench") / "onnx"
        cache.mkdir(parents=True, exist_ok=True)
        self._folder, self._is_new = cache / self._key(), False

    def _key(self) -> str:
        """Cheap, so not all that matters is in it. A stale export is found out by its output."""
        shapes = [(each.shape, each.dtype) for each in self.inputs]
        about = torch.__version__, self._flat, self._flat._constants, shapes, self._free
        digest = hashlib.sha256(repr(about).encode())
        for weight in self._flat.parameters():
            sample = weight.detach().flatten()[:: max(1, weight.numel() // 256)]
            digest.update(sample.double().numpy().tobytes())
        return digest.hexdigest()[:24]

    def _export(self) -> None:
        _make_room(self._folder.parent)
        options: dict[str, Any] = {"input_names": [f"x{at}" for at in range(len(self.inputs))]}
        if self._free:
            axes = [dict.fromkeys(each, torch.export.Dim.DYNAMIC) for each in self._free]
            options["dynamic_shapes"] = (axes,)
        with (
            tempfile.TemporaryDirectory(dir=self._folder.parent) as scratch,
            evaluating(self._flat),
        ):
            arguments = self._flat, (self.inputs,), f"{scratch}/model.onnx"
            try:
                torch.onnx.export(*arguments, dynamo=True, verbose=False, **options)
            except torch.onnx.OnnxExporterError:
                if self._free:
                    raise
                # Tracing copes with code that branches on its data, and the input is always this.
                torch.onnx.export(*arguments, dynamo=False, **options)
            with contextlib.suppress(OSError):  # another process has just made the same
                os.rename(scratch, self._folder)
        self._is_new = True

    def session(self, settings: Settings, device: str) -> Session:
        """A session whose output has been checked against torch's."""
        if not self._folder.exists():
            self._export()
        try:
            os.utime(self._folder)
            found = Session(self._folder / "model.onnx", settings, device)
            agreement.check(_NAME, found.run(self.inputs), self._expected, device)
        except Exception as error:  # for a damaged file ONNX Runtime has errors with no other base
            if self._is_new or isinstance(error, Unsupported):
                raise
            shutil.rmtree(self._folder, ignore_errors=True)
            self._export()
            return self.session(settings, device)
        return found
