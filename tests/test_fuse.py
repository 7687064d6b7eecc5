"""``fuse`` and ``linear`` on networks as users write them, against stock."""

import copy
import queue
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import needs_kernels
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import threadbench as tb
from threadbench._builtin.models import images
from threadbench._model_knobs.applied import ModelKnobs
from threadbench._model_knobs.fuse import fuser, steps
from threadbench._settings.settings import values
from threadbench._workloads.model_jobs import model_jobs

pytestmark = needs_kernels()
TUNED = tb.Settings(conv="winograd", linear="onednn", fuse=True)


def same(found, expected, tolerance=2e-4):
    for mine, stock in zip(found, expected, strict=True):
        assert (mine is None) == (stock is None)
        if stock is not None:
            assert type(mine) is type(stock) and mine.shape == stock.shape
            assert (mine - stock).norm() <= tolerance * (stock.norm() + 1)  # some are all noise


class Written(nn.Module):
    """Some layers, and a forward pass that is any function of them."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.point, self.depthwise = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.norm, self.dense = nn.BatchNorm2d(8), nn.Linear(8, 8)
        for tensor in (self.norm.running_mean, self.norm.running_var, *self.norm.parameters()):
            tensor.data.uniform_(0.5, 1.5)
        self.function = function

    def forward(self, x):
        return self.function(self, x)


def outcome(function, knobs, mode, sizes=(2, 8, 9, 12)):
    """Every tensor that the function returns, then every gradient; and what was fused."""
    module = Written(function).train(mode == "training")
    applied = ModelKnobs(values(knobs or tb.Settings()))
    x = torch.randn(sizes, requires_grad=mode not in ("no_grad", "inference"))
    grad_mode = {"no_grad": torch.no_grad, "inference": torch.inference_mode}.get(mode)
    with (grad_mode or torch.enable_grad)(), applied.routing():
        outputs = module(x)
    outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
    if not grad_mode:
        sum(each.sin().sum() for each in outputs).backward()
    gradients = [each.grad for each in (x, *module.parameters())]
    fused = applied.actions["fuse"].fused if "fuse" in applied.actions else Counter()
    return [*outputs, *gradients, module.norm.running_mean], fused


MODES = ["no_grad", "inference", "training", "frozen norm"]


def check(function, knobs=TUNED, modes=MODES):
    for mode in modes:
        same(outcome(function, knobs, mode)[0], outcome(function, None, mode)[0])


def skip_sum(m, x):
    y = m.norm(m.a(x))
    y += m.point(x)
    return functional.max_pool2d(y.relu_(), 2)


@pytest.mark.parametrize(
    ("function", "inference", "training"),
    [
        (lambda m, x: m.b(functional.relu(m.a(x))), {steps.Relu}, {steps.Relu}),
        (
            lambda m, x: torch.relu(functional.max_pool2d(m.a(x), 2)),
            {steps.Relu, steps.MaxPool},
            {steps.Relu, steps.MaxPool},
        ),
        (skip_sum, {steps.Norm, steps.Add, steps.Relu, steps.MaxPool}, set()),
        (lambda m, x: functional.relu6(m.norm(m.depthwise(x))), {steps.Norm, steps.Clamp}, set()),
        (lambda m, x: (x + m.a(x)).tanh(), {steps.Add}, set()),
        (lambda m, x: ((y := m.a(x)).relu(), y), set(), set()),
    ],
)
def test_what_is_fused_follows_from_the_calls(function, inference, training):
    check(function)
    assert set(outcome(function, TUNED, "no_grad")[1]) == inference
    assert set(outcome(function, TUNED, "training")[1]) == training


# Each takes the module, the newest tensor, and an earlier one of the same size.
OPERATIONS = {
    "conv": lambda m, y, z: m.a(y),
    "conv of earlier": lambda m, y, z: m.b(z),
    "pointwise": lambda m, y, z: m.point(y),
    "depthwise": lambda m, y, z: m.depthwise(y),
    "norm": lambda m, y, z: m.norm(y),
    "relu": lambda m, y, z: functional.relu(y),
    "relu of earlier": lambda m, y, z: z.relu(),
    "relu_": lambda m, y, z: y.relu_(),
    "hardtanh_": lambda m, y, z: functional.hardtanh(y, -0.5, 0.7, inplace=True),
    "add": lambda m, y, z: z + y,
    "add_": lambda m, y, z: y.add_(z),
    "add_ to earlier": lambda m, y, z: z.add_(y),
    "scale earlier": lambda m, y, z: (z.mul_(0.5), y)[1],
    "pool": lambda m, y, z: functional.max_pool2d(y, 2) if y.size(2) > 2 else y,
    "drop": lambda m, y, z: z,
}
USUAL = st.sampled_from(["conv", "norm", "relu", "relu_", "pool"])


@settings(max_examples=250)
@given(
    st.lists(
        st.tuples(USUAL | st.sampled_from(list(OPERATIONS)), st.integers(0, 3)),
        min_size=1,
        max_size=9,
    ),
    st.sampled_from(MODES),
    st.sampled_from(["winograd", "winograd", "direct", "im2col"]),
    st.sampled_from([0, 1 << 30]),
)
def test_any_program_of_such_calls(program, mode, conv, queued_bytes):
    def function(m, x):
        held = [x * 1]
        y = m.a(held[0])
        for name, choice in program:
            alike = [each for each in held if each.shape == y.shape] or [y]
            if choice == 0:
                held.append(y)
            y = OPERATIONS[name](m, y, alike[choice % len(alike)])
            del alike
        return y, *held

    try:
        expected = outcome(function, None, mode)[0]
    except RuntimeError as error:
        assert "inplace operation" in str(error)
        return
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fuser, "MOST_QUEUED_BYTES", queued_bytes)
        same(outcome(function, tb.Settings(conv=conv, fuse=True), mode)[0], expected, 1e-3)


def test_hooks_see_and_change_the_right_tensors():
    def run(knobs):
        torch.manual_seed(0)
        layers = [nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU()]
        net, seen = nn.Sequential(*layers, nn.Conv2d(8, 8, 1), nn.ReLU(), nn.MaxPool2d(2)), []

        def watch_gradient(layer, inputs, output):
            if output.requires_grad:
                output.register_hook(seen.append)

        net[0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
        net[2].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0].clone()))
        net[3].register_forward_hook(lambda layer, inputs, output: output - 0.1)
        net[4].register_full_backward_hook(lambda layer, inner, outer: seen.extend(inner + outer))
        net[5].register_forward_hook(watch_gradient)
        model = tb.Model(net, torch.randn(2, 8, 17, 14), torch.sum)
        return [model.forward(knobs), model.step(knobs), *seen, net[0].weight.grad]

    same(run(TUNED), run(None))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient


def scripted(m, x):
    with warnings.catch_warnings(action="ignore"):
        unit = torch.jit.CompilationUnit("def f(y):\n    return y * y\n")
    return unit.f(m.a(x).relu())


def in_another_thread(m, x):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(lambda y: y.detach() + 1, m.a(x).relu()).result() + x


def written_through_a_view(m, x):
    y = m.a(x)
    y.view(len(y), -1)[:, :50] *= 2
    return y, m.b(y)[:, :4].view(2, -1)


def without_gradient_for_a_while(m, x):
    y = m.a(x)
    with torch.no_grad():
        z = y.relu()
        w = m.b(z)
    return y, z + w.relu()


def penalty(m, x):
    y = functional.max_pool2d(m.b(m.a(x).relu()).relu(), 2)
    y = m.dense(y.mean((2, 3))).square().sum()
    return torch.autograd.grad(y, x, create_graph=True)[0] if x.requires_grad else y


def counted(m, x):
    y = m.a(x)
    with FlopCounterMode(display=False) as counter:
        y = m.b(y.relu())
    return y + counter.get_total_flops() / 1e5


def cast(m, x):
    y = m.a(x)
    with torch.autocast("cpu"):
        assert m.b(y.relu()).dtype == m.dense(y.mean((2, 3))).dtype == torch.bfloat16
    return y


UNUSUAL = {
    "custom function": lambda m, x: Doubled.apply(m.a(x)).relu(),
    "numpy": lambda m, x: x + torch.tensor(m.a(x).relu().detach().numpy()),
    "deepcopy": lambda m, x: x + copy.deepcopy(m.a(x).relu().detach()),
    "checkpoint": lambda m, x: checkpoint(
        lambda y: m.dense(m.b(m.a(y).relu()).mean((2, 3))), x, use_reentrant=False
    ),
    "vmap": lambda m, x: torch.vmap(lambda one: m.a(one[None]).relu())(x),
    "unbatched": lambda m, x: m.a(x[0]).relu(),
    "empty": lambda m, x: m.a(x[:0]).relu(),
    "odd pool": lambda m, x: functional.max_pool2d(m.a(x).relu(), 2, ceil_mode=True),
    "other pool": lambda m, x: functional.max_pool2d(m.a(x).relu(), 2, 1),
    "indices": lambda m, x: functional.max_pool2d(m.a(x), 2, return_indices=True)[0],
    "broadcast": lambda m, x: (m.a(x) + x[:1] + 1).relu(),
    "scaled add": lambda m, x: torch.add(m.a(x), x, alpha=2),
    "computed weight": lambda m, x: torch.conv2d(x, m.a(x).relu()),
    "transposed dense": lambda m, x: torch.addmm(m.dense.bias, x.mean((2, 3)), m.dense.weight),
    "dense on images": lambda m, x: m.dense(m.a(x).permute(0, 2, 3, 1)).relu_(),
    "dense on a vector": lambda m, x: m.dense(x[0, :, 0, 0]),
    **{
        each.__name__: each
        for each in (
            scripted, in_another_thread, written_through_a_view, without_gradient_for_a_while,
            penalty, counted, cast,
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_code_gets_stocks_answers(name):
    check(UNUSUAL[name])


def test_a_mistake_raises_torchs_own_error_and_leaves_nothing_behind():
    held = queue.SimpleQueue()

    def mistaken(m, x):
        held.put(m.a(x).relu())
        return m.a(x[:, :5])

    with pytest.raises(RuntimeError, match="to have 8 channels, but got 5"):
        outcome(mistaken, TUNED, "no_grad")
    assert not torch._C._len_torch_dispatch_stack() and not torch._C._len_torch_function_stack()
    same([held.get()], outcome(lambda m, x: m.a(x).relu(), None, "no_grad")[0][:1])


def test_a_graph_can_be_run_backward_twice():
    def twice(knobs):
        module = Written(lambda m, x: functional.max_pool2d(m.b(m.a(x).relu()).relu(), 2))
        with ModelKnobs(values(knobs)).routing():
            loss = module(torch.randn(2, 8, 6, 6)).square().sum()
        return [torch.autograd.grad(loss, module.a.weight, retain_graph=True)[0] for _ in "12"]

    same(twice(TUNED), twice(tb.Settings()))


@pytest.mark.parametrize("name", ["resnet50", "mobilenet_v2"])
def test_built_in_networks_in_inference(name):
    model = getattr(images, name)(batch=1)
    same([model.forward(TUNED)], [model.forward()], 1e-5)


def offered(function):
    model = tb.Model(Written(function), torch.randn(2, 8, 6, 6), torch.sum)
    for_any_model = {"memory_format", "compile", "precision"}
    return [set(job.info().knobs) - for_any_model for job in model_jobs(model).values()]


def test_a_knob_is_offered_only_where_it_can_act():
    assert offered(lambda m, x: m.a(x).relu()) == [{"conv", "fuse"}] * 2
    assert offered(lambda m, x: m.norm(m.a(x))) == [{"conv", "fuse"}, {"conv"}]
    assert offered(lambda m, x: m.a(x).tanh()) == [{"conv"}] * 2
    assert offered(lambda m, x: m.dense(x.mean((2, 3)))) == [{"linear"}] * 2


def test_a_model_that_cannot_bear_a_knob_is_still_measured():
    def needs_stocks_layout(m, x):
        y = m.a(x).relu()
        assert y.is_contiguous()
        return y

    assert offered(needs_stocks_layout) == [{"conv"}] * 2


def test_dense_layers_and_their_gradients_run_on_onednn():
    layer = nn.Linear(4096, 2048)  # large enough for the rows to be packed in its place
    model = tb.Model(layer, torch.randn(3, 4096, requires_grad=True), lambda y: y.square().sum())
    expected = [model.step(), layer.weight.grad, layer.bias.grad, model.inputs.grad]
    layer.weight.grad = layer.bias.grad = model.inputs.grad = None
    with torch.profiler.profile() as profile:
        loss = model.step(tb.Settings(linear="onednn"))
    names = [event.name for event in profile.events()]
    assert names.count("mkldnn::_linear_pointwise") == 3 and not any("mm" in n for n in names)
    same([loss, layer.weight.grad, layer.bias.grad, model.inputs.grad], expected)
