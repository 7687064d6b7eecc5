"""What a Model is made of, apart from the methods that need torch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class ModelParts:
    """The fields of a ``Model``. The docstring of ``Model`` describes each one."""

    module: torch.nn.Module
    inputs: Any
    loss: Callable[[Any], torch.Tensor] | None = None
    _: KW_ONLY
    independent_samples: bool = False
    flops: float | None = None
