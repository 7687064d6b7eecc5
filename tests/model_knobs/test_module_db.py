"""torch's own samples of each of its modules, under every exact knob, against stock."""

import copy

import pytest
import torch
from conftest import reached
from torch import nn
from torch.utils._pytree import tree_leaves, tree_map_only

import threadbench as tb

pytest.importorskip("expecttest")  # which torch's testing package imports
from torch.testing._internal.common_modules import module_db

EXACT = tb.Settings(memory_format="channels_last", conv="winograd", linear="native", fuse=True)
WITH_KERNELS = {nn.Conv2d: "conv", nn.Linear: "linear", nn.LazyConv2d: "conv"}
torch.backends.__allow_nonbracketed_mutation_flag = True  # which that package turns off


class AfterAConvolution(nn.Module):
    """A sample's images come from a convolution, as they must to be private to a graph."""

    def __init__(self, module, channels):
        super().__init__()
        self.first, self.module = nn.Conv2d(channels, channels, 3, padding=1), module

    def forward(self, images, *args, **kwargs):
        return self.module(self.first(images), *args, **kwargs)


def answers(module, inputs, settings):
    def leaf(tensor):
        return tensor.detach().clone().requires_grad_(tensor.requires_grad)

    module, (args, kwargs) = copy.deepcopy(module), tree_map_only(torch.Tensor, leaf, inputs)
    torch.manual_seed(0)
    with tb.use(settings):
        outputs = [t for t in tree_leaves(module(*args, **kwargs)) if isinstance(t, torch.Tensor)]
        roots = [each for each in outputs if each.requires_grad]
        torch.autograd.backward(roots, [torch.randn(each.shape) for each in roots])
        layers = {knob: reached(knob) for knob in ("conv", "linear", "memory_format")}
    leaves = [t for t in (*tree_leaves((args, kwargs)), *module.parameters()) if torch.is_tensor(t)]
    return (outputs, [each.grad for each in leaves], list(module.buffers()), torch.rand(2)), layers


def samples(info, training):
    torch.manual_seed(0)
    for sample in info.module_inputs_func(info, "cpu", torch.float32, True, training):
        made, given = sample.constructor_input, sample.forward_input
        if given is not None and not made.kwargs.get("inplace"):
            module = info.module_cls(*made.args, **made.kwargs).float().train(training)
            if info.is_lazy:
                module(*given.args, **given.kwargs)
            yield module, (given.args, given.kwargs)


def is_images(value):
    is_float = torch.is_tensor(value) and value.dtype is torch.float32
    return is_float and value.dim() == 4 and value.numel() > 0


def compare(module, inputs):
    (found, layers), (expected, _) = (answers(module, inputs, s) for s in (EXACT, tb.Settings()))
    torch.testing.assert_close(
        found, expected, rtol=1e-3, atol=1e-3, equal_nan=True, check_stride=True
    )
    return layers


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_module_gives_stocks_answers(capture):
    in_graphs = 0
    for info in module_db:
        for training in (True, False) if info.train_and_eval_differ else (True,):
            own = list(samples(info, training))
            with_images = [each for each in own if is_images(next(iter(each[1][0]), None))]
            if capture:  # a capture takes a second, so each module gets one
                own = with_images[:1]
                own = [(AfterAConvolution(m, inputs[0][0].shape[1]), inputs) for m, inputs in own]
            layers = [compare(module, inputs) for module, inputs in own]
            in_graphs += any(each["memory_format"] for each in layers)
            if info.module_cls in WITH_KERNELS and layers:
                assert any(each[WITH_KERNELS[info.module_cls]] for each in layers), info.name
    assert in_graphs > 25 if capture else not in_graphs
