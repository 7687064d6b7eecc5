import re
from itertools import product

import pytest
import torch
from conftest import cli, refused

import threadbench as tb
from threadbench._builtin.operators.elementwise import ACTIVATIONS
from threadbench._builtin.registry import resolve

FLOATS, SIZES = ["float16", "float32", "float64"], ["9", "6x7", "4x5x6"]
GRIDS = {
    "conv": {
        "size": SIZES,
        "depthwise": [False, True],
        "dtype": FLOATS[1:],
        "conv": [None, "im2col", "direct"],
        "channels": [4],
    },
    "gemm": {
        "m": [8],
        "n": [4],
        "k": [10],
        "beta": [0, 1],
        "dtype": FLOATS[1:],
        "library": ["torch", "numpy", "threadbench"],
    },
    "batched_gemm": {"m": [8], "n": [4], "k": [10], "workers": [None, 2]},
    "activation": {"function": ACTIVATIONS, "size": ["8x8"], "dtype": FLOATS},
    "attention": {
        "queries": [3],
        "keys": [5],
        "part": ["whole", "scores"],
        "bias": [False, True],
        "dtype": FLOATS,
    },
    "pooling": {"kind": ["max", "mean", "l2"], "size": SIZES, "channels": [2]},
    "softmax": {"log": [False, True], "size": ["100x2", "2x100"]},
    "dropout": {"size": ["10x10"], "axis": [None, 0, -1]},
    "upsample": {"mode": ["nearest", "linear"], "size": SIZES, "channels": [2]},
}


def build(name, **params):
    return resolve(name).load()(**params)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("name", GRIDS)
def test_every_variant_runs_forward_and_backward_with_a_rate(name, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    grid = {k: v for k, v in GRIDS[name].items() if device == "cpu" or k not in ("conv", "workers")}
    for values in product(*grid.values()):
        phases = build(name, device=device, **dict(zip(grid, values, strict=True)))
        assert "forward" in phases and any(phase.startswith("backward") for phase in phases)
        for phase in phases.values():
            results = torch.utils._pytree.tree_leaves(phase.run())
            assert all(each is None or each.isfinite().all() for each in results)
            assert bool(phase.flops) != bool(phase.bytes)


def test_work_is_counted():
    assert len(ACTIVATIONS) == 23
    assert build("conv")["backward_data"].flops == 2 * 8 * 64 * 64 * 9 * 56 * 56
    assert build("activation")["forward"].bytes == 2 * 4 * 1024**2


def test_the_kernels_phases_give_what_stocks_do():
    for phase, stock in build("conv", size="9x9", stride=2).items():
        ours = build("conv", size="9x9", stride=2, conv="im2col")[phase]
        torch.testing.assert_close(ours.run(), stock.run(), atol=1e-3, rtol=1e-4)


def test_dropout_along_an_axis_drops_whole_slices():
    dropped = build("dropout", size="200x7", axis=0)["forward"].run() == 0
    assert dropped.any() and (dropped.all(1) == dropped.any(1)).all()


@pytest.mark.slow
def test_two_knobs_make_a_heat_map_of_verified_settings(monkeypatch):
    monkeypatch.setattr("threadbench._search.allocation.without_budget", lambda *_: 1)
    result = tb.sweep(
        "conv",
        batch=2,
        phase="forward",
        conv="im2col",
        workers="1,2",
        blas="1,2",
        device="cpu",
        progress=False,
    )
    assert [row["status"] for row in result.rows] == ["ok"] * 4
    assert {"library": "kernels", "knob": "workers", "value": 2} in result.rows[-1]["observed"]
    assert (
        "GFLOP/s" in str(result)
        and re.search(r"blas=1 +blas=2\n", str(result))
        and "nverified" not in str(result)
    )
    (axes,) = result.plot().axes
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.images[0].get_array().shape) == (
        "blas",
        "workers",
        (2, 2),
    )


def test_bad_parameters():
    refused(cli("sweep", "activation", "--set", "function=gleu"), "did you mean gelu?")
    with pytest.raises(ValueError, match="as in 56x56"):
        build("pooling", size="big")
    with pytest.raises(ValueError, match="elements"):
        build("softmax", size="1000000x1000000")
