"""The built-in models against their reference counts."""

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import FlopCounterMode

from threadbench._builtin.networks import weights
from threadbench._builtin.registry import resolve
from threadbench._workloads.model_jobs import model_jobs
from threadbench._workloads.passes import call, tensors


def built(name, **params):
    return resolve(name).load()(**params)


@pytest.mark.parametrize(
    ("name", "params", "parameters", "multiply_adds"),
    [
        ("alexnet", {}, 61_100_840, 714_188_480),
        ("vgg11", {}, 132_863_336, 7_609_090_048),
        ("vgg13", {}, 133_047_848, 11_308_466_176),
        ("vgg16", {}, 138_357_544, 15_470_264_320),
        ("vgg19", {}, 143_667_240, 19_632_062_464),
        ("resnet50", {}, 25_557_032, 4_089_184_256),
        ("resnext50", {}, 25_028_904, 4_230_479_872),
        ("mobilenet_v2", {}, 3_504_872, 300_774_272),
        ("inception_v3", {}, 23_834_568, 5_713_216_096),
        ("small_cnn", {}, 11_886_560, None),
        ("bert", {"task": "pretrain"}, 110_106_428, None),
        ("bert", {"task": "glue"}, 109_482_240 + 768 * 2 + 2, None),
        ("bert", {"task": "squad"}, 109_482_240 - 768 * 769 + 768 * 2 + 2, None),
        ("gpt2", {"seq": 1000, "past": 24}, 124_439_808, None),
        ("wide_deep", {}, 17 * 3_200_000 + 430 * 1024 + 6 * 1025 * 1024 + 1025, None),
        ("mlp", {}, 1025 * 64 + 65 * 10, None),
    ],
)
def test_counts(name, params, parameters, multiply_adds, monkeypatch):
    def on_meta(make, dtype, *arguments):
        with torch.device("meta"):
            return make(*arguments)

    monkeypatch.setattr(weights, "built", on_meta)
    model = built(name, batch=1, **params)
    assert sum(each.numel() for each in model.module.parameters()) == parameters
    with FlopCounterMode(display=False) as counter, sdpa_kernel(SDPBackend.MATH):
        call(model.module.eval(), tree_map_only(torch.Tensor, lambda x: x.to("meta"), model.inputs))
    assert counter.get_total_flops() == model.flops
    assert multiply_adds in (None, model.flops / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "params", "splits_training"),
    [
        ("alexnet", {}, True),
        ("resnext50", {}, False),
        ("mobilenet_v2", {}, False),
        ("inception_v3", {}, False),
        ("small_cnn", {"dtype": "bfloat16"}, True),
        ("bert", {}, True),
        ("gpt2", {"seq": 4, "past": 3}, True),
        ("wide_deep", {}, True),
        ("mlp", {"dtype": "float16"}, True),
        ("branches", {"depth": 3}, False),
    ],
)
def test_models_train_at_a_sane_scale(name, params, splits_training):
    model = built(name, batch=2, **params)
    for output in tensors(model.forward()):
        assert 1e-2 < output.float().std() < 1e3
        assert str(output.dtype) == f"torch.{params.get('dtype', 'float32')}"
    assert model.step().isfinite()
    assert all(each.grad.isfinite().all() for each in model.module.parameters())
    assert ("workers" in model_jobs(model)["step"].info().knobs) == splits_training
    weights.built.cache_clear()
