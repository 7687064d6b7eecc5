"""Packed weights are kept between calls, and are never stale."""

import copy
import ctypes
import gc
import math
import pickle

import numpy as np
import pytest
import torch
from conftest import needs_kernels
from torch import nn

import threadbench as tb
from threadbench._workloads.device import Device
from threadbench._workloads.model_jobs import model_jobs
from threadbench.kernels import _kept
from threadbench.kernels._native import convolution, plans

pytestmark = needs_kernels()
TUNED = tb.Settings(memory_format="channels_last", conv="winograd", linear="native", fuse=True)


@pytest.fixture
def model(monkeypatch):
    _kept.forget()
    torch.manual_seed(0)
    monkeypatch.setattr(plans, "_WORTH_KEEPING", math.inf)  # on any CPU
    monkeypatch.setattr(convolution, "_planned", convolution._planned.__wrapped__)
    layers = [nn.Conv2d(128, 128, 3), nn.BatchNorm2d(128), nn.ReLU(), nn.Flatten()]
    net = nn.Sequential(*layers, nn.Linear(128 * 16 * 16, 16)).eval()
    return tb.Model(net, torch.randn(1, 128, 18, 18), torch.sum)


def copies():
    forms = (copy for own in _kept._copies.values() for copy in own.values())
    return [copy.packed for copy in forms if copy.packed is not None]


def kept():
    return len(copies())


def settled(model):
    return [model.forward(TUNED) for _ in range(6)]


def is_fresh(model):
    found = model.forward(TUNED)
    return torch.allclose(found, copy.deepcopy(model.module)(model.inputs), atol=1e-4)


def test_weights_are_packed_once_and_every_call_gives_the_same_bits(model):
    first, *later = settled(model)
    forms = copies()
    assert len(forms) == 1 and all(torch.equal(first, each) for each in later)
    model.forward(TUNED)
    now = copies()
    assert [*map(id, now)] == [*map(id, forms)]


def stepped(**options):
    def edit(layer):
        layer.weight.grad = torch.ones_like(layer.weight)
        torch.optim.SGD([layer.weight], lr=0.01, **options).step()

    return edit


def loaded(**options):
    return lambda layer: layer.load_state_dict(
        {name: 2 * value for name, value in layer.state_dict().items()}, **options
    )


EDITS = {
    "optimizer": stepped(),
    "foreach optimizer": stepped(foreach=True),
    "fused optimizer": stepped(fused=True),
    "load_state_dict": loaded(),
    "load_state_dict, assigning": loaded(assign=True),
    "data in place": lambda layer: layer.weight.data.mul_(2),
    "data, one row": lambda layer: layer.weight.data[3].fill_(0.1),
    "data replaced": lambda layer: setattr(layer.weight, "data", layer.weight.data * 2),
    "init": lambda layer: nn.init.normal_(layer.weight, std=0.02),
    "numpy": lambda layer: layer.weight.detach().numpy().fill(0.01),
    "dlpack": lambda layer: torch.from_dlpack(layer.weight.detach()).fill_(0.01),
    "storage": lambda layer: layer.weight.untyped_storage().fill_(0),
    "pointer": lambda layer: ctypes.memset(layer.weight.data_ptr(), 0, layer.weight.nbytes // 2),
    "two filters swapped": lambda layer: layer.weight.data.copy_(layer.weight.data.flip(0)),
    "bias": lambda layer: layer.bias.data.add_(1),
}


@pytest.mark.parametrize("at", [0, 4], ids=["conv", "dense"])
@pytest.mark.parametrize("name", EDITS)
def test_any_edit_is_noticed(model, name, at):
    before = settled(model)[-1]
    assert kept() == 1
    EDITS[name](model.module[at])
    assert is_fresh(model) and not torch.allclose(model.forward(TUNED), before, atol=1e-3)


def test_batch_norm_is_folded_anew(model):
    settled(model)
    model.module[1].running_var.data.mul_(4)
    assert is_fresh(model)


@pytest.mark.parametrize("at", [0, 4], ids=["conv", "dense"])
@pytest.mark.parametrize(
    "share",
    [
        lambda weight: weight.detach().numpy(),
        lambda weight: np.from_dlpack(weight.detach()),
        lambda weight: np.from_dlpack(weight.requires_grad_(False)),
        lambda weight: weight.share_memory_().data,
    ],
    ids=["numpy", "dlpack", "dlpack of a frozen weight", "shared memory"],
)
def test_a_weight_that_can_be_written_behind_torchs_back_is_never_stale(model, share, at):
    view = share(model.module[at].weight)
    settled(model)
    assert kept() == 1
    view *= 2
    assert is_fresh(model)


def test_a_benchmark_packs_before_it_times_and_frees_afterwards(model):
    job = model_jobs(model)["forward"]
    with job.prepared(TUNED, Device()):
        job.prime()
        assert kept() == 1
    assert kept() == 0


def test_a_weight_that_keeps_changing_is_not_packed(model):
    for _ in range(5):
        model.forward(TUNED)
        model.module[0].weight.data.mul_(1.01)
    assert kept() == 0


def test_an_int8_copy_follows_a_write_by_address():
    layer, x, update = nn.Linear(64, 64), torch.randn(4, 64), torch.randn(64, 64)
    address = layer.weight.data_ptr()
    with tb.use(tb.Settings(precision="int8")), torch.no_grad():
        layer(x), layer(x)
        ctypes.memmove(address, update.data_ptr(), update.nbytes)
        found = layer(x)
    assert 0 < (found - layer(x)).norm() < 0.05 * found.norm()


def test_the_weights_stay_ordinary_and_take_their_copies_with_them(model):
    address = model.module[4].weight.data_ptr()
    settled(model)
    clone = pickle.loads(pickle.dumps(model.module))
    assert torch.equal(clone(model.inputs), model.module(model.inputs))
    assert model.module[4].weight.data_ptr() == address
    del model.module[:]
    gc.collect()
    assert kept() == 0
