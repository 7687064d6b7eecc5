"""A captured graph, and the choice on each call between the two ways of running it.

A call that needs no gradient runs as stretches, each of which is one call of the compiled kernels.
Any other runs as chains, each of which is one node of autograd's graph.
"""

from __future__ import annotations

import copy
from functools import cached_property
from typing import Any

import torch
from torch import fx
from torch.nn import functional

from ..stretches import partition, runner
from ..stretches.lowering import HEAVY, function_of
from ..stretches.recording import Choices
from . import calls
from .chains import usable_knobs
from .rewrite import rewrite

# Chains run these on channels-last images. Stretches would change the layout twice for each.
_ONLY_IN_CHAINS = (torch.conv_transpose2d, functional.interpolate, functional.elu)


class PreparedGraph:
    """A callable that runs a captured graph as stretches or as chains.

    Set ``takes_dense_layers`` for a graph that runs without the operator tier.
    """

    def __init__(self, module: fx.GraphModule, takes_dense_layers: bool = False) -> None:
        self._module = module
        self._takes_dense_layers = takes_dense_layers
        self.runners: dict[Choices, runner.GraphRunner | None] = {}

    @property
    def has_kernels(self) -> bool:
        return any(function_of(node) in HEAVY for node in self._module.graph.nodes)

    @cached_property
    def _chains(self) -> Any:
        module = fx.GraphModule(self._module, copy.deepcopy(self._module.graph))
        rewrite(module, self._takes_dense_layers)
        return module.forward

    def _runner_for(self, choices: Choices) -> runner.GraphRunner | None:
        graph = self._module.graph
        for node in graph.nodes:
            call = calls.read(node)
            is_lowered = partition.can_be_lowered(node, choices)
            if node.target in _ONLY_IN_CHAINS and not is_lowered:
                return None
            if node.target is torch.conv2d and not choices.convolution:
                return None
            if call and call.details.get("training"):
                return None
        return runner.GraphRunner(graph, choices)

    def __call__(self, *args: Any) -> Any:
        knobs = usable_knobs()
        if knobs and knobs.fuses and not runner.any_needs_gradient(args):
            choices = Choices(knobs.stretch_convolution, knobs.fuses_dense_layers)
            if choices not in self.runners:
                self.runners[choices] = self._runner_for(choices)
            if run := self.runners[choices]:
                return run(knobs, args)
        return self._chains(*args)
