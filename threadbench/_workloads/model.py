"""``Model``: a torch module with its inputs and loss, from which phases and knobs follow."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from threadbench._scopes.live import live
from threadbench._settings.settings import Settings
from threadbench._workloads.model_parts import ModelParts

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Model(ModelParts):
    """A module, one batch for it, and a function from its output to a scalar loss.

    ``inputs`` is a tensor, a tuple of arguments or a dict of keyword arguments. Without a ``loss``
    there is only the ``forward`` phase. ``independent_samples`` says that each sample's output
    depends on that sample alone, and that the loss is a sum or mean of a term for each: only then
    is the batch ever split. ``flops`` counts one forward pass over the whole batch.
    """

    def forward(self, settings: Settings | None = None) -> Any:
        """The output in inference, under the live and workload knobs of ``settings``."""
        from threadbench._model_knobs.engine import installed
        from threadbench._workloads.passes import Passes, evaluating

        settings = settings or Settings()
        passes = Passes(self, settings, training=False)
        with live(settings), evaluating(self.module), installed(passes.knobs):
            return passes.forward()

    def step(self, settings: Settings | None = None) -> torch.Tensor:
        """Run forward and backward, add to the parameters' gradients, and return the loss."""
        from threadbench._model_knobs.engine import installed
        from threadbench._workloads.passes import Passes

        settings = settings or Settings()
        passes = Passes(self, settings, training=True)
        with live(settings), installed(passes.knobs):
            return passes.step()
