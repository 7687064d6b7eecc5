from collections import Counter

import pytest
import torch
from conftest import reached
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from toy_workloads import small_net

import threadbench as tb
from threadbench._builtin.models import images
from threadbench._runtimes.reading import Reading
from threadbench._workloads.device import Device
from threadbench._workloads.model_jobs import model_jobs
from threadbench._workloads.placing import on_device
from threadbench.kernels import _shape, _winograd
from threadbench.kernels._native import library, team

KNOBS = [
    {"memory_format": "channels_last"},
    {"conv": "im2col"},
    {"conv": "direct"},
    {"conv": "winograd"},
    {"linear": "blas"},
    {"linear": "onednn"},
    {"linear": "native"},
    {"fuse": True},
    {"fuse": True, "conv": "direct"},
    {"fuse": True, "conv": "im2col"},
    {"fuse": True, "linear": "onednn", "conv": "winograd", "workers": 2},
    {"workers": 2},
    {"workers": 3, "intra_op": 1},
    {"micro_batch": 2},
    {"conv": "winograd", "memory_format": "channels_last", "workers": 2, "micro_batch": 3},
]


def results(model, settings=None):
    model.module.zero_grad()
    output, loss = model.forward(settings), model.step(settings)
    return [output, loss, *(each.grad for each in model.module.parameters())]


def assert_same(found, expected, tolerance=1e-4):
    for mine, stock in zip(found, expected, strict=True):
        assert mine.shape == stock.shape
        assert (mine - stock).norm() <= tolerance * stock.norm()


@pytest.mark.parametrize("knobs", KNOBS, ids=str)
def test_each_knob_gives_stocks_outputs_and_gradients(knobs):
    # An uneven split, with a mean loss that holds the whole batch's labels.
    assert_same(results(small_net(7), tb.Settings(**knobs)), results(small_net(7)))


@pytest.mark.slow
def test_tuned_vgg19_gives_stocks_outputs_and_gradients():
    model = images.vgg19(batch=4, image=64, dropout=0.0)
    stock = results(model)
    assert 0.1 < stock[0].std() < 100  # neither vanished nor overflowed
    tuned = results(model, tb.Settings(**KNOBS[-1]))
    assert_same(tuned[:2], stock[:2])
    # Rounding tips a few ReLUs and pooling ties the other way, which 19 layers magnify.
    assert_same(tuned[2:], stock[2:], tolerance=2e-2)


def operators(model, conv):
    with torch.profiler.profile() as profile:
        model.step(tb.Settings(conv=conv))
    return Counter(event.name.removeprefix("aten::") for event in profile.events())


def test_the_convolution_asked_for_is_the_one_that_runs(monkeypatch):
    ran = operators(small_net(8), "im2col")
    assert ran["_slow_conv2d_forward"] == ran["_slow_conv2d_backward"] == 2
    assert not any("mkldnn" in name or "nnpack" in name for name in ran)
    ran = operators(small_net(8), "direct")
    assert ran["mkldnn_convolution"] == 2
    assert not any("slow_conv" in name for name in ran)
    kernels, run = Counter(), team.run
    monkeypatch.setattr(
        team, "run", lambda task: kernels.update([type(task.job).__name__]) or run(task)
    )
    ran = operators(small_net(8), "winograd")
    if library.is_available():
        assert (kernels["Winograd"], kernels["Im2col"], kernels["FilterGradient"]) == (2, 1, 2)
        assert not any("mkldnn" in name or "slow_conv" in name for name in ran)
    else:
        assert ran["mkldnn_convolution"] == 1  # the layer with three channels


def test_direct_is_direct_where_torch_would_choose_im2col():
    model = tb.Model(nn.Conv2d(4, 4, 1), torch.randn(1, 4, 8, 8, requires_grad=True), torch.sum)
    with tb.limit(1):
        assert any("slow_conv" in name for name in operators(model, None))
        assert not any("slow_conv" in name for name in operators(model, "direct"))


def test_a_convolution_that_could_not_be_routed_is_reported():
    job = model_jobs(tb.Model(nn.Conv2d(2, 2, 3).double(), torch.randn(1, 2, 5, 5).double()))[
        "forward"
    ]
    with job.prepared(tb.Settings(conv="direct"), Device()):
        job.time(1)
        assert Reading("model", "conv", "none") in job.observe()


@pytest.mark.parametrize("algorithm", ["im2col", "direct"])
@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(4, 6, 3, stride=2),
        nn.Conv2d(4, 6, 3, padding="same", dilation=2, bias=False),
        nn.Conv2d(4, 4, (3, 1), groups=4, padding_mode="reflect", padding=1),
        nn.Conv3d(4, 6, 2, groups=2),
    ],
    ids=str,
)
def test_routing_other_convolutions(layer, algorithm):
    inputs = torch.randn(2, 4, *[7] * (layer.weight.dim() - 2))
    model = tb.Model(layer, inputs, lambda output: output.square().sum())
    assert_same(results(model, tb.Settings(conv=algorithm)), results(model))
    with tb.use(tb.Settings(conv=algorithm)):
        layer(inputs)
        assert reached("conv") == 1


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(3, 19), st.integers(3, 19)),
    st.tuples(st.integers(0, 1), st.integers(0, 1)),
    st.sampled_from([1, 3, 384]),
)
def test_winograd_matches_a_float64_convolution(shape, padding, tiles):
    torch.manual_seed(0)
    leaves = [torch.randn(size, requires_grad=True) for size in (shape, (4, shape[1], 3, 3), 4)]
    expected = nn.functional.conv2d(*(leaf.double() for leaf in leaves), padding=padding)
    gradient = torch.randn(expected.shape)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_winograd, "_TILES_A_THREAD", tiles)
        sizes = _shape.checked(shape, (4, shape[1], 3, 3), 1, padding, 1, 1)
        patch.setattr(_winograd, "is_even", lambda *_: True)
        with torch.no_grad():
            found = _winograd.forward(*leaves, sizes)
            gradients = _winograd.gradients(gradient, *leaves[:2], sizes, [True] * 3)
    assert_same(
        [found, *gradients], [expected, *torch.autograd.grad(expected, leaves, gradient)], 2e-5
    )


def test_splitting_handles_keyword_inputs_and_nested_outputs():
    class Two(nn.Linear):
        def forward(self, x, scale):
            return {"y": super().forward(x) * scale, "z": (x,)}

    inputs = {"x": torch.randn(5, 3), "scale": 2.0}
    model = tb.Model(
        Two(3, 2), inputs, lambda out: out["y"].square().mean(), independent_samples=True
    )
    split, stock = results(model, tb.Settings(micro_batch=2)), results(model)
    assert_same(
        [split[0]["y"], *split[0]["z"], *split[1:]], [stock[0]["y"], inputs["x"], *stock[1:]]
    )


def test_a_batch_is_split_only_when_that_changes_nothing():
    inputs, split = torch.randn(4, 3), tb.Settings(workers=2)
    with pytest.raises(ValueError, match="independent_samples"):
        tb.Model(nn.Linear(3, 3), inputs).forward(split)
    model = tb.Model(nn.BatchNorm1d(3), inputs, torch.sum, independent_samples=True)
    with pytest.raises(ValueError, match="batch norm"):
        model.step(split)
    assert_same([model.forward(split)], [model.forward()])
    offers = {name: job.info() for name, job in model_jobs(model).items()}
    assert "workers" in offers["forward"].knobs and "workers" not in offers["step"].knobs


def test_forward_is_inference_and_leaves_the_mode_alone():
    model = tb.Model(nn.Sequential(nn.Linear(9, 9), nn.Dropout(0.9)), torch.ones(2, 9))
    output = model.forward()
    assert output.all() and not output.requires_grad
    assert model.module[1].training


def test_a_job_leaves_the_weights_as_it_found_them():
    model = small_net()
    job = model_jobs(model)["step"]
    with job.prepared(tb.Settings(memory_format="channels_last"), Device()):
        backward, step = job.time(1)
        assert 0 < backward < step
        assert model.module[2].weight.is_contiguous()
    assert model.module[2].weight.is_contiguous() and model.module[2].weight.grad is None


@pytest.mark.parametrize("device", ["meta", "cuda"])
def test_labels_in_a_loss_follow_the_model_to_its_device(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    moved = on_device(small_net(), device)
    assert moved.step().device.type == moved.module[0].weight.grad.device.type == device
