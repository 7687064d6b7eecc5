"""Dropout under ``fuse`` has stock's masks, and leaves the random stream where stock does."""

import pytest
import torch
from conftest import needs_kernels
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

import threadbench as tb
from threadbench._model_knobs.operators import masks

pytestmark = needs_kernels()


class Noisy(nn.Module):
    def __init__(self, noise):
        super().__init__()
        self.scale, self.noise = nn.Parameter(torch.ones(())), noise

    def forward(self, x):
        return self.noise(x * self.scale)


def with_own_generator(x):
    own = torch.Generator().manual_seed(5)
    return x * torch.empty_like(x).bernoulli_(0.3, generator=own) + torch.randn((), generator=own)


DRAWN_BY_US = {
    "dropout": lambda x: functional.dropout(functional.dropout(x, 0.1), 0.5, inplace=True),
    "between other draws": lambda x: functional.dropout(x + torch.randn(1)) * torch.rand(1),
    "attention": lambda x: functional.scaled_dot_product_attention(x, x, x, dropout_p=0.2),
    "checkpointed": lambda x: checkpoint(functional.dropout, x, use_reentrant=False),
    "own generator": with_own_generator,
}
LEFT_TO_TORCH = {
    "transposed": lambda x: functional.dropout(x.mT),
    "float64": lambda x: functional.dropout(x.double()),
    "small": lambda x: functional.dropout(x[0, 0, :3]),
    "small, with its own generator": lambda x: with_own_generator(x[0, 0, :3]),
}


@pytest.fixture
def drawn(monkeypatch):
    """Whether each mask so far has come from our kernel."""
    found, filled = [], masks.filled
    monkeypatch.setattr(masks, "filled", lambda *a: found.append(filled(*a)) or found[-1])
    monkeypatch.setattr(masks.threads, "others_are_waiting", lambda: True)  # pytest's own
    return lambda: [each is not None for each in found]


def step(model):
    torch.manual_seed(0)
    x = torch.randn(2, 3, 47, 33, requires_grad=True)
    output = model(x)
    return output, *torch.autograd.grad(output.square().sum(), x), torch.get_rng_state()


@pytest.mark.parametrize("name", DRAWN_BY_US | LEFT_TO_TORCH)
def test_masks_are_stocks_bit_for_bit(name, drawn):
    model = Noisy((DRAWN_BY_US | LEFT_TO_TORCH)[name])
    with tb.use(tb.Settings(fuse=True, linear="blas")):
        found = step(model)
    assert set(drawn()) == {name in DRAWN_BY_US}
    assert all(map(torch.equal, found, step(model)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dropout", "attention"])
def test_the_compile_backend_draws_them_too(name, drawn):
    model = Noisy(DRAWN_BY_US[name])
    found = step(torch.compile(model, backend="threadbench"))
    assert set(drawn()) == {True}
    assert all(map(torch.equal, found, step(model)))


def test_torch_draws_while_another_thread_may_draw_and_reports_a_wrong_chance(drawn, monkeypatch):
    with tb.use(tb.Settings(fuse=True)):
        with pytest.raises(RuntimeError, match=r"p to be in \[0, 1\]"):
            step(Noisy(lambda x: torch.empty_like(x).bernoulli_(1.5)))
        monkeypatch.setattr(masks.threads, "others_are_waiting", lambda: False)
        step(Noisy(functional.dropout))
    assert drawn() == [False, False]
