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

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten

from threadbench._builtin.backends import agreement
from threadbench._errors import Unsupported
from threadbench._records import cache
from threadbench._runtimes.onnx_sessions import SizedSession
from threadbench._runtimes.onnxruntime import OnnxRuntime
from threadbench._settings.settings import Settings, values
from threadbench._workloads.passes import call, evaluating, tensors

MAX_CACHE_BYTES = 8 << 30
_CUDA = "CUDAExecutionProvider"


class _Flat(nn.Module):
    """Wraps a module to take and return a flat list of tensors, whatever its own arguments are."""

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
    """Delete the least recently used exports, until the cache fits in ``MAX_CACHE_BYTES``."""
    total = 0
    with contextlib.suppress(OSError):  # another process may be deleting them too
        for folder in sorted(cache.iterdir(), key=lambda each: -each.stat().st_mtime):
            total += sum(each.stat().st_size for each in folder.iterdir())
            if total > MAX_CACHE_BYTES:
                shutil.rmtree(folder)


class Session(SizedSession):
    """An exported module, ready to be run on tensors."""

    def __init__(self, path: Path, settings: Settings, device: str) -> None:
        import onnxruntime

        providers: list[Any] = ["CPUExecutionProvider"]
        if device != "cpu":
            if _CUDA not in onnxruntime.get_available_providers():
                raise Unsupported("this onnxruntime has no CUDA provider: install onnxruntime-gpu")
            providers.insert(0, (_CUDA, {"device_id": torch.device(device).index or 0}))
        super().__init__(str(path), values(settings), providers)
        if device != "cpu" and _CUDA not in self.session.get_providers():
            raise RuntimeError("ONNX Runtime could not start its CUDA provider")
        # An input that the graph does not use may have been dropped.
        self._inputs = {each.name: int(each.name[1:]) for each in self.session.get_inputs()}

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        feed = {name: inputs[at].detach().numpy() for name, at in self._inputs.items()}
        return [torch.from_numpy(each) for each in self.session.run(None, feed)]


class Exported:
    """A module as an ONNX file in the cache.

    ``free`` has, for each input tensor, the axes whose sizes may change from call to call.
    """

    def __init__(self, module: nn.Module, inputs: Any, free: Sequence[Sequence[int]] = ()) -> None:
        agreement.refuse_16_bits(OnnxRuntime.name, module, torch.bfloat16)
        self._flat = _Flat(module, inputs)
        self._free = free
        self.inputs = tensors(inputs)
        self._expected = agreement.reference(module, inputs)
        self._folder = cache.folder("onnx") / self._key()
        self._is_new = False

    def _key(self) -> str:
        """Return the export's cache key, from the module, the shapes and a sample of the weights.

        The key is cheap and so incomplete. A stale export is detected by its wrong output.
        """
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
        """Return a session whose output has been checked against torch's."""
        if not self._folder.exists():
            self._export()
        try:
            os.utime(self._folder)
            session = Session(self._folder / "model.onnx", settings, device)
            agreement.check(OnnxRuntime.name, session.run(self.inputs), self._expected, device)
        except Exception as error:  # for a damaged file ONNX Runtime has errors with no other base
            if self._is_new or isinstance(error, Unsupported):
                raise
            shutil.rmtree(self._folder, ignore_errors=True)
            self._export()
            return self.session(settings, device)
        return session
