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
    """A torch module with one batch of inputs and an optional loss, as a target to measure.

    Args:
        module: The ``torch.nn.Module``. Build it on the CPU: it is moved for a GPU's rows.
        inputs: One batch, as a tensor, a tuple of arguments or a dict of keyword arguments.
        loss: A function from the module's output to a scalar loss. Without one there is only the
            ``forward`` phase, and no ``backward`` or ``step``.
        independent_samples: Whether each sample's output depends on that sample alone, and the
            loss is a sum or mean of a term for each sample. Only then is the batch ever split.
        flops: The floating-point operations of one forward pass over the whole batch.

    Returns:
        A model to pass to ``sweep`` or ``tune``, or to return from a ``workload`` function.

    Example:
        >>> import threadbench as tb
        >>> import torch
        >>> model = tb.Model(torch.nn.Linear(4, 2), torch.ones(3, 4), loss=torch.sum)
        >>> tuple(model.forward().shape)
        (3, 2)
        >>> loss = model.step()
        >>> model.module.bias.grad.tolist()
        [3.0, 3.0]
    """

    def forward(self, settings: Settings | None = None) -> Any:
        """Run the module on the inputs, in evaluation mode and without gradients.

        Args:
            settings: The settings whose live and workload knobs apply during the call. By default
                no knob is set.

        Returns:
            The module's output for the whole batch.
        """
        from threadbench._model_knobs.engine import installed
        from threadbench._workloads.passes import Passes, evaluating

        settings = settings or Settings()
        passes = Passes(self, settings, training=False)
        with live(settings), evaluating(self.module), installed(passes.knobs):
            return passes.forward()

    def step(self, settings: Settings | None = None) -> torch.Tensor:
        """Run the forward and backward passes, adding to the parameters' gradients.

        The model needs a ``loss``. No optimizer is run.

        Args:
            settings: The settings whose live and workload knobs apply during the call. By default
                no knob is set.

        Returns:
            The loss of the whole batch, as a detached tensor.
        """
        from threadbench._model_knobs.engine import installed
        from threadbench._workloads.passes import Passes

        settings = settings or Settings()
        passes = Passes(self, settings, training=True)
        with live(settings), installed(passes.knobs):
            return passes.step()
