"""Towers side by side, forked onto torch's inter-op threads."""

from __future__ import annotations

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from threadbench._builtin.networks.chains import dense

_OPTIMISING_CALLS = 2  # TorchScript profiles one call and rewrites its graph in the next


class _Forked(nn.Module):
    """Branches that are forked, and then joined."""

    def __init__(self, towers: nn.ModuleList) -> None:
        super().__init__()
        self.towers = towers

    def forward(self, x: Tensor) -> Tensor:
        running = [torch.jit.fork(tower, x) for tower in self.towers]
        return torch.stack([torch.jit.wait(each) for each in running]).mean(0)


class Branches(nn.Module):
    """A network of parallel branches.

    Only TorchScript runs forks side by side, so the work is done by a trace with the same weights.
    """

    def __init__(self, count: int, depth: int, width: int) -> None:
        super().__init__()
        self.towers = nn.ModuleList(dense(*[width] * (depth + 1)) for _ in range(count))
        self._traces: dict[tuple[torch.device, bool], Any] = {}

    def forward(self, x: Tensor) -> Tensor:
        if (
            torch.compiler.is_compiling() or torch.onnx.is_in_onnx_export()
        ):  # another backend is reading it
            return torch.stack([tower(x) for tower in self.towers]).mean(0)
        key = x.device, torch.is_grad_enabled()
        if key not in self._traces:
            with warnings.catch_warnings(action="ignore"):
                self._traces[key] = torch.jit.trace(_Forked(self.towers), x, check_trace=False)
            for _ in range(_OPTIMISING_CALLS):
                self._traces[key](x)
        output: Tensor = self._traces[key](x)
        return output
