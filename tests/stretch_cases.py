"""Small functions with random operands, which one stretch must compute as stock does."""

import math
import random

import torch
from torch import fx
from torch.nn import functional

from threadbench._model_knobs.knobs import ModelKnobs
from threadbench._model_knobs.stretches.recording import Choices
from threadbench._model_knobs.stretches.runner import GraphStretch

CASES = {}
FLOATS = (torch.float32, torch.float32, torch.bfloat16, torch.float16)
WIDTHS = (1, 3, 8, 16, 24, 37, 64, 100)


def case(function):
    CASES[function.__name__] = function
    return function


class Draw(random.Random):
    def of(self, *choices):
        return self.choice(choices)

    def tensor(self, *sizes, dtype=torch.float32, in_order=False):
        """Its axes lie in any order, and it may have gaps."""
        order = list(range(len(sizes)))
        if not in_order and self.random() < 0.4:
            self.shuffle(order)
        padded = [sizes[axis] + (not in_order and self.random() < 0.1) for axis in order]
        whole = torch.randn(padded).to(dtype).permute([order.index(a) for a in range(len(sizes))])
        return whole[tuple(slice(size) for size in sizes)]

    def images(self, channels, *sides, dtype=torch.float32):
        x = torch.randn(self.of(1, 2), channels, self.of(*sides), self.of(*sides)).to(dtype)
        return x.contiguous(memory_format=self.of(torch.contiguous_format, torch.channels_last))


UNARY = (
    *(torch.tanh, torch.sigmoid, torch.erf, torch.abs, torch.neg, torch.relu, torch.square),
    *(functional.gelu, functional.silu, functional.hardswish, functional.hardsigmoid),
    *(functional.relu6, functional.leaky_relu),
    lambda x: functional.gelu(x, approximate="tanh"),
    lambda x: torch.exp(x.clamp(max=2)),
    lambda x: torch.rsqrt(x * x + 1),
    lambda x: 0.5 * x * (1 + torch.tanh(0.797 * (x + 0.044715 * torch.pow(x, 3.0)))),
    lambda x: 2 - x / 3,
    lambda x: x.float(),
)


@case
def elementwise(d):
    sizes = [d.of(1, 2, 5) for _ in range(d.of(0, 1, 2, 3))] + [d.of(*WIDTHS, 1500)]
    other = [d.of(1, size) for size in sizes[d.randrange(len(sizes)) :]]
    dtype, one, two = d.choice(FLOATS), d.choice(UNARY), d.choice(UNARY)
    binary = d.of(torch.add, torch.sub, torch.mul)

    def function(x, y, mask):
        z = binary(one(x), y)
        return z, two(z).masked_fill(mask, -2.0), torch.where(mask, x, z)

    return (
        function,
        d.tensor(*sizes, dtype=dtype),
        d.tensor(*other, dtype=dtype),
        d.tensor(*other) > 0,
    )


@case
def a_long_formula(d):
    def function(x, y):
        parts = [torch.tanh(x * (1 + n / 10) + y) for n in range(14)]
        for part in parts:
            x = x / 2 + part
        return x, parts[3]

    return function, d.tensor(3, width := d.choice(WIDTHS)), d.tensor(width)


@case
def norms(d):
    sizes, dtype = (d.of(1, 3), d.of(1, 9, 70), d.of(*WIDTHS[1:], 1100)), d.choice(FLOATS)
    axis, keeps = d.of(0, 1, 2, -1), d.of(True, False)

    def function(x, y, weight, bias):
        wide = x.float()
        spelled = weight * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(dtype)
        return (
            functional.layer_norm(x, sizes[2:], weight, bias),
            functional.layer_norm(y, sizes[1:]),
            functional.rms_norm(x, sizes[2:], weight, 1e-5),
            spelled,
            x.softmax(axis),
            x.sum(axis, keepdim=keeps),
            y.mean((0, 2)),
        )

    vectors = (d.tensor(sizes[2], dtype=dtype) for _ in range(2))
    return function, d.tensor(*sizes, dtype=dtype), d.tensor(*sizes, dtype=dtype), *vectors


@case
def views(d):
    sizes = d.of(1, 2), d.of(2, 6), d.of(1, 4), 2 * d.choice(WIDTHS)
    axis = d.randrange(4)

    def function(x, y):
        z = x + y
        halves = z.chunk(2, -1)
        return (
            z.transpose(1, 2).reshape(sizes[0], -1),
            z.permute(3, 0, 1, 2).contiguous(),
            z[..., ::2, None, -1],
            z.flatten(1).unflatten(1, (2, -1)).squeeze(0),
            torch.cat([-halves[1], halves[0]], -1) * y,
            torch.cat([z, x], axis),
            torch.stack([z, y], axis),
            z[:, :1].expand(-1, 3, -1, -1),
            torch.roll(z, (1, -3), (1, 3)),
            functional.pad(z, (1, 2, 0, 1), value=3.0),
            x.transpose(0, 3),
            z.clone(),
            z,
        )

    return function, d.tensor(*sizes), d.tensor(*sizes)


@case
def dense_layers(d):
    rows, width, wide = (d.of(1, 2), d.of(1, 3, 9, 40)), d.choice(WIDTHS), d.of(*WIDTHS, 300, 800)
    dtype, activation = d.choice(FLOATS), d.choice(UNARY[:-1])

    def function(x, gate, up, down, bias, scale):
        hidden = activation(functional.linear(x, gate)) * (x @ up)
        return (functional.linear(hidden, down, bias) * scale + x).relu()

    sizes = (*rows, width), (wide, width), (width, wide), (width, wide), (width,), (width,)
    return function, *(d.tensor(*each, dtype=dtype).div_(each[-1] ** 0.5) for each in sizes)


@case
def batched_products(d):
    batch = [d.of(1, 2, 3) for _ in range(d.of(1, 2, 3))]
    rows, depth, columns, dtype = (
        d.of(1, 5, 20),
        d.choice(WIDTHS),
        d.choice(WIDTHS),
        d.choice(FLOATS),
    )
    other = [d.of(1, size) for size in batch]
    operands = (*batch, rows, depth), (*other, depth, columns), (rows, 1)
    return lambda x, y, z: x @ y + z, *(d.tensor(*each, dtype=dtype) for each in operands)


def attention_operands(d, group, dtype):
    samples, heads, width = d.of(1, 2), d.of(1, 3), d.of(4, 16, 24, 64)
    queries, keys = d.choice([(1, 1), (1, 40), (2, 600), (7, 7), (33, 70), (70, 20), (530, 530)])
    heads = 1 if queries > 500 else heads
    query = d.tensor(samples, queries, heads * group, width, dtype=dtype).transpose(1, 2)
    key, value = (d.tensor(samples, heads, keys, width, dtype=dtype) for _ in range(2))
    return query, key, value, d.tensor(d.of(1, samples), 1, d.of(1, queries), keys, dtype=dtype)


@case
def attention(d):
    group, kind = d.of(1, 1, 2), d.of("none", "causal", "boolean", "added")
    *operands, mask = attention_operands(d, group, d.choice(FLOATS))
    mask = mask > 0 if kind == "boolean" else mask.masked_fill(mask < 0, -math.inf)

    def function(query, key, value, mask):
        given = mask if kind in ("boolean", "added") else None
        return functional.scaled_dot_product_attention(
            query, key, value, given, is_causal=kind == "causal", enable_gqa=group > 1
        )

    return function, *operands, mask


@case
def attention_spelled_out(d):
    *operands, mask = attention_operands(d, 1, torch.float32)
    keeps_weights = d.random() < 0.3

    def function(query, key, value, mask):
        weights = functional.softmax(query @ key.transpose(-1, -2) / 4 + mask, dim=-1)
        return weights @ value, weights if keeps_weights else None

    return function, *operands, mask.masked_fill(mask < -1, -math.inf)


def norm_of(d, channels, dtype=torch.float32):
    return torch.rand(4, channels).add(0.5).to(dtype)


def normed(x, norm):
    return functional.batch_norm(x, norm[0], norm[1], norm[2], norm[3])


@case
def convolutions(d):
    channels, filters, dtype = d.of(3, 16, 40), d.of(5, 16, 40), d.choice(FLOATS)
    side, stride, pool = d.of(1, 3, 3, 4), d.of(1, 1, 2), d.of(2, 2, 3)
    activation, pads = d.of(torch.relu, torch.relu, *UNARY[:-1]), d.of(None, (0, 1, 0, 1))
    x = d.images(channels, 8, 13, dtype=dtype)
    weight = d.tensor(filters, channels, side, side, dtype=dtype).div_(side * channels**0.5)

    def function(x, weight, bias, norm):
        x = functional.pad(x, pads) if pads else x
        y = activation(normed(torch.conv2d(x, weight, bias, stride, side // 2), norm))
        return functional.max_pool2d(y, pool, 2, pool // 3)

    return function, x, weight, d.tensor(filters, dtype=dtype), norm_of(d, filters, dtype)


@case
def an_inverted_residual_block(d):
    narrow, wide, side, stride = d.of(8, 20), d.of(24, 70), d.of(3, 5), d.of(1, 2)
    activation = d.of(functional.relu6, functional.silu, functional.hardswish)
    groups = d.of(wide, wide, wide // 2)
    sizes = (wide, narrow, 1, 1), (wide, wide // groups, side, side), (narrow, wide, 1, 1)

    def function(x, expand, middle, project, first, second):
        y = activation(normed(torch.conv2d(x, expand), first))
        y = activation(normed(torch.conv2d(y, middle, None, stride, side // 2, 1, groups), second))
        y = torch.conv2d(y, project)
        return y + x if stride == 1 else y

    weights = [torch.randn(each) / math.prod(each[1:]) ** 0.5 for each in sizes]
    return function, d.images(narrow, 9, 25, 50), *weights, norm_of(d, wide), norm_of(d, wide)


@case
def pools(d):
    kernel, rounds_up, counts = d.of(2, 3, (1, 3)), d.of(True, False), d.of(True, False)
    padding, stride = d.of(0, 1) if kernel == 3 else 0, d.of(1, 2, 3)

    def function(x):
        return (
            functional.max_pool2d(x, kernel, stride, padding, ceil_mode=rounds_up),
            functional.avg_pool2d(x, kernel, stride, padding, rounds_up, counts and not rounds_up),
            functional.adaptive_avg_pool2d(x, 1) * x,
            functional.interpolate(x, scale_factor=2),
        )

    x = d.images(d.choice(WIDTHS), 3, 8, 11)
    x[0, 0, 1, 1] = d.of(0.0, math.nan)
    return function, x


def as_one_stretch(function):
    """A function of the inputs, and its stretch. It raises Refused if any node is not lowered."""
    graph = fx.symbolic_trace(function).graph
    graph.eliminate_dead_code()
    inputs = [node for node in graph.nodes if node.op == "placeholder"]
    *nodes, output = (node for node in graph.nodes if node.op != "placeholder")
    stretch = GraphStretch(nodes)

    def run(*args):
        known = dict(zip(inputs, args, strict=True))
        stretch.run(known, ModelKnobs({"fuse": True}), Choices("winograd", True))
        return fx.map_arg(output.args[0], known.__getitem__)

    return run, stretch


def listed(outputs):
    return [
        each for each in (outputs if isinstance(outputs, tuple) else [outputs]) if each is not None
    ]


def assert_like_stock(found, function, inputs):
    """No further from float64 than a few times stock is, with stock's types, strides and views."""
    exact = function(*(each.double() if each.is_floating_point() else each for each in inputs))
    for own, stock, right in zip(
        listed(found), listed(function(*inputs)), listed(exact), strict=True
    ):
        assert (type(own), own.dtype, own.shape) == (torch.Tensor, stock.dtype, stock.shape)
        steps = zip(own.shape, own.stride(), stock.stride(), strict=True)
        assert all(size == 1 or a == b for size, a, b in steps)
        assert torch.equal(own.isnan(), stock.isnan())
        own, stock, right = (each.double().nan_to_num(0, 0, 0) for each in (own, stock, right))
        rounding = max(3e-5, 2 * torch.finfo(inputs[0].dtype).eps) * (1 + right.abs().max())
        assert (own - right).abs().max() <= 4 * (stock - right).abs().max() + rounding


def check(name, seed):
    torch.manual_seed(seed)
    function, *inputs = CASES[name](Draw(seed))
    before = [each.clone() for each in inputs]
    found = as_one_stretch(function)[0](*inputs)
    for each, kept in zip(inputs, before, strict=True):
        torch.testing.assert_close(each, kept, rtol=0, atol=0, equal_nan=True)
    assert_like_stock(found, function, inputs)
