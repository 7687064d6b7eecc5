"""The compiled kernels against float64: every variant that runs here, natively or not."""

import contextlib
import math
import platform
import shutil

import numpy as np
import pytest
import replaying
import stretch_cases
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch.nn import functional

from threadbench.kernels import _kept, _shape
from threadbench.kernels._native import (
    batch_norm,
    bernoulli,
    convolution,
    gemm,
    grouped,
    layers,
    library,
    operands,
    pixels,
    plans,
    pointwise,
    products,
    team,
)
from threadbench.kernels._native.checksum import checksum
from threadbench.kernels._native.operands import LAST, Epilogue

# Of the largest value, by the tile's side. docs/kernels.md has the measured errors.
TOLERANCE = {0: 3e-6, 2: 3e-6, 4: 1e-5, 6: 4e-5}
SANITIZERS = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@contextlib.contextmanager
def in_this_process(variant, folder):
    loaded = library.load(variant)
    if isinstance(loaded, library.KernelsUnavailable):
        pytest.skip(loaded.reason)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "loaded", lambda: loaded)
        yield


def sanitized(variant, folder):
    """AVX2 on x86: the sanitizer cannot see into AVX-512's masked loads, which are most of them."""
    variant = "neon" if platform.machine() == "aarch64" else "avx2"
    if isinstance(library.load(variant), library.KernelsUnavailable) or not shutil.which("gcc"):
        pytest.skip(f"needs gcc and {variant}")
    return replaying.replayed(variant, [replaying.build("gcc", variant, SANITIZERS, folder)])


def emulated(variant, folder):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    program = replaying.build("aarch64-linux-gnu-gcc", variant, ["-O2", "-static"], folder)
    return replaying.replayed(variant, ["qemu-aarch64", program])


def imitated(variant, folder):
    """AVX-512's sizes of vectors and blocks, on a CPU that lacks it, with each intrinsic in C."""
    if platform.machine() != "x86_64" or isinstance(library.load(variant), library.Library):
        pytest.skip("needs an x86 CPU without AVX-512")
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    flags = ["-O1", "-mno-avx", "-Wno-psabi", f"-I{replaying.HARNESS}"]
    return replaying.replayed(variant, [replaying.build("gcc", variant, flags, folder)])


WAYS = {
    **{name: (in_this_process, name) for name in library.VARIANTS},
    "sanitized": (sanitized, None),
    "avx512 imitated": (imitated, "avx512"),
    "neon under qemu": (emulated, "neon"),
}


@pytest.fixture(
    scope="module",
    autouse=True,
    params=[
        pytest.param(
            name,
            marks=[
                pytest.mark.xdist_group(name),
                *[pytest.mark.slow] * (name not in library.VARIANTS),
            ],
        )
        for name in WAYS
    ],
)
def variant(request, tmp_path_factory):
    way, name = WAYS[request.param]
    with way(name, tmp_path_factory.mktemp("variant")):
        yield


@contextlib.contextmanager
def forced(threads, **planners):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(team, "threads_for", lambda work: threads)
        patch.setattr(gemm, "product_for", gemm.product_for.__wrapped__)
        patch.setattr(convolution, "_planned", convolution._planned.__wrapped__)
        for name, planner in planners.items():
            patch.setattr(plans, name, planner)
        yield


def close(found, expected, tile=0, scale=None):
    assert found.shape == expected.shape
    scale = 1 + expected.abs().max() if scale is None else scale
    assert (found - expected).abs().max() <= TOLERANCE[tile] * scale


def unset(sizes):
    return operands.empty_images(sizes).fill_(math.nan)


LAYOUTS = (
    lambda t: t.contiguous(memory_format=LAST),
    lambda t: t,
    lambda t: torch.cat([t, t], 1).contiguous(memory_format=LAST)[:, : t.shape[1]],
    lambda t: t.repeat_interleave(2, 3).contiguous(memory_format=LAST)[..., ::2],
    lambda t: t.mT.contiguous().mT,
    lambda t: t[:1].contiguous(memory_format=LAST).expand(t.shape),
)
WIDTHS = st.sampled_from([1, 2, 3, 7, 8, 16, 17, 31, 48, 64, 70, 130])
THREADS = st.sampled_from([1, 2, 3, 64])


@st.composite
def cases(draw):
    """A kernel with one side of tile, a shape, and its input, weight and gradient."""
    torch.manual_seed(draw(st.integers(0, 99)))
    tile = draw(st.sampled_from([0, *plans.TILES]))

    def pair(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * 2))

    if tile:
        window, options = (3, 3), (1, pair(0, 1), 1, 1)
    else:
        window = draw(st.sampled_from([(1, 1), (3, 3), (1, 4), (5, 2)]))
        options = (pair(1, 2), pair(0, 3), pair(1, 2), 1) if draw(st.booleans()) else (1, 0, 1, 1)
    channels = draw(WIDTHS)
    sizes = (draw(st.integers(1, 3)), channels, *pair(1, 20))
    try:
        shape = _shape.checked(sizes, (draw(WIDTHS), channels, *window), *options)
    except ValueError:
        assume(False)
    tensors = [
        draw(st.sampled_from(LAYOUTS))(torch.randn(each))
        for each in (shape.input, shape.weight, shape.output)
    ]
    return convolution.Kernel("winograd" if tile else "im2col", (tile,)), shape, *tensors


@st.composite
def planners(draw):
    """Any plans that C accepts, or else the real ones."""
    if draw(st.integers(0, 3)) == 0:
        return {}
    blocks, vectors, depth, block, filters, channels = (
        draw(st.integers(1, most)) for most in (9, 4, 12, 40, 9, 9)
    )
    packing = draw(st.sampled_from([plans.Packing.EACH, plans.Packing.FIRST]))

    def for_convolution(problem, tiles):
        lanes, count = problem.variant.lanes, min(blocks, problem.tiles(tiles[0]))
        panel = min(problem.variant.panel, vectors * lanes)
        chunk = plans.RUN * (1 + depth % 2) if tiles == (6,) else depth * lanes
        return plans.ConvolutionPlan(tiles[0], count, panel, chunk, packing)

    def for_gradient(problem, tiles):
        lanes, parts = problem.variant.lanes, min(blocks, problem.tiles(tiles[0]))
        return plans.GradientPlan(tiles[0], parts, block, filters * lanes, channels * lanes)

    return {"convolution": for_convolution, "filter_gradient": for_gradient}


@st.composite
def finishes(draw, sizes):
    def maybe(*shape):
        return torch.randn(shape) if draw(st.booleans()) else None

    residual = maybe(*sizes)
    low, high = draw(st.sampled_from([(-math.inf, math.inf), (0, math.inf), (-1, 2)]))
    steps = Epilogue(maybe(sizes[1]), maybe(sizes[1]), None, low, high)
    if residual is not None:
        steps.residual = residual.contiguous(memory_format=LAST)
    steps.pool = min(sizes[2:]) > 1 and draw(st.booleans())
    return steps


def finished(values, steps):
    if steps.scale is not None:
        values = values * steps.scale.view(-1, 1, 1)
    if steps.shift is not None:
        values = values + steps.shift.view(-1, 1, 1)
    if steps.residual is not None:
        values = values + steps.residual
    values = values.clamp(steps.low, steps.high)
    return functional.max_pool2d(values, 2) if steps.pool else values


def forward(kernel, shape, x, weight, steps, keep=False):
    output = unset(steps.output_sizes(shape.output))
    if steps.pool and kernel.name == "im2col":
        return output.copy_(layers.IM2COL.finished(x, weight, shape, steps, keep))
    team.run(kernel.forward_task(shape, x, weight, steps, output, keep))
    return output


@given(cases(), planners(), THREADS, st.data())
def test_forward(case, planned, threads, data):
    kernel, shape, x, weight, _ = case
    steps = data.draw(finishes(shape.output))
    sums = torch.conv2d(x.double(), weight.double(), None, *shape.geometry)
    with forced(threads, **planned):
        found = forward(kernel, shape, x, weight, steps)
    close(found, finished(sums, steps), *kernel.tiles, scale=3 * (1 + sums.abs().max()))


@given(cases(), planners(), THREADS, st.booleans(), st.booleans())
def test_gradients(case, planned, threads, is_gated, wants_bias):
    kernel, shape, x, weight, gradient = case
    gate = torch.randn(shape.output).relu().contiguous(memory_format=LAST) if is_gated else None
    passed = gradient.double() * (gate > 0 if is_gated else 1)
    grad = torch.nn.grad
    with forced(threads, **planned):
        d_weight, d_bias = kernel.filter_gradient(shape, gradient, x, gate, wants_bias)
        expected = grad.conv2d_weight(x.double(), shape.weight, passed, *shape.geometry)
        close(d_weight, expected, *kernel.tiles)
        if wants_bias:
            close(d_bias, passed.sum((0, 2, 3)), scale=1 + passed.abs().sum((0, 2, 3)).max())
        if kernel.has_data_gradient(shape):
            d_x = unset(shape.input)
            kernel.data_gradient(shape, gradient, weight, gate, d_x)
            expected = grad.conv2d_input(shape.input, weight.double(), passed, *shape.geometry)
            close(d_x, expected, *kernel.tiles)


@given(cases(), planners(), THREADS)
def test_kept_filters_and_any_plan_give_the_same_bits(case, planned, threads):
    kernel, shape, x, weight, _ = case
    weight = torch.nn.Parameter(weight.clone())
    with forced(1):
        first = forward(kernel, shape, x, weight, Epilogue())

    def always_kept(problem, usual):
        return usual._replace(packing=plans.Packing.NEVER)

    with forced(threads, **planned, with_kept_filters=always_kept):
        for _ in range(3):
            assert torch.equal(forward(kernel, shape, x, weight, Epilogue(), keep=True), first)
    is_packable = weight.is_contiguous() or weight.is_contiguous(memory_format=LAST)
    assert (weight.untyped_storage() in _kept._copies) == (
        is_packable and kernel.name == "winograd"
    )


ODDITIES = [0.0, 1e-12, -9999.0, 1e20, 3e38, math.inf, math.nan]


def with_a_patch(images, data):
    """One rectangle, of all channels or of one, is far smaller or larger than the rest."""
    images = images.clone()
    top, left = (data.draw(st.integers(0, size - 1)) for size in images.shape[2:])
    height, width, channels = (data.draw(st.sampled_from([1, 4, 200])) for _ in range(3))
    images[0, :channels, top : top + height, left : left + width] = data.draw(
        st.sampled_from(ODDITIES)
    )
    return images


def close_to_its_own_inputs(found, exact, magnitudes):
    """``magnitudes`` has the sum of the sizes of the products that each output is made of."""
    is_finite = magnitudes < 1e37
    assert not found[~exact.isfinite()].isfinite().any()
    # A tile may be 256 times larger than an output's inputs, and its rounding scales with it.
    assert ((found - exact).abs() <= 256 * TOLERANCE[6] * magnitudes)[is_finite].all()


@given(cases(), planners(), THREADS, st.data())
def test_an_odd_value_spoils_only_the_outputs_that_it_feeds(case, planned, threads, data):
    kernel, shape, x, weight, gradient = case
    x, gradient = with_a_patch(x, data), with_a_patch(gradient, data)
    ones = torch.ones(shape.weight, dtype=torch.float64)

    def forward_of(x, weight):
        return torch.conv2d(x.double(), weight.double(), None, *shape.geometry)

    def backward_of(gradient, weight):
        options = shape.input, weight.double(), gradient.double(), *shape.geometry
        return torch.nn.grad.conv2d_input(*options)

    with forced(threads, **planned):
        found = forward(kernel, shape, x, weight, Epilogue())
        close_to_its_own_inputs(found, forward_of(x, weight), forward_of(x.abs(), ones))
        if kernel.has_data_gradient(shape):
            kernel.data_gradient(shape, gradient, weight, None, d_x := unset(shape.input))
            magnitudes = backward_of(gradient.abs(), ones)
            close_to_its_own_inputs(d_x, backward_of(gradient, weight), magnitudes)


@pytest.mark.parametrize("tile", plans.TILES)
@pytest.mark.parametrize("fill", [0, -9999, 1e20])
def test_a_fill_value_under_a_masked_loss_stays_out_of_the_filters_gradient(tile, fill):
    torch.manual_seed(0)
    shape = _shape.checked((1, 16, 24, 24), (16, 16, 3, 3), 1, 1, 1, 1)
    x, gradient = torch.randn(shape.input) * bool(fill), torch.randn(shape.output)
    x[..., :10], gradient[..., :11] = fill or 1, 0
    found = convolution.Kernel("winograd", (tile,)).filter_gradient(shape, gradient, x, None, False)
    expected = torch.nn.grad.conv2d_weight(x.double(), shape.weight, gradient.double(), padding=1)
    close(found[0], expected, tile, scale=expected.abs().max())


@given(
    st.tuples(st.integers(1, 3), WIDTHS, st.integers(2, 12), st.integers(2, 40)),
    THREADS,
    st.sampled_from([0, 30000]),
    st.sampled_from([(-math.inf, math.inf), (0, math.inf), (-1, 2)]),
    st.booleans(),
)
def test_batch_norm_in_training(sizes, threads, offset, bounds, has_residual):
    torch.manual_seed(0)
    x, residual = (torch.randn(sizes).contiguous(memory_format=LAST) for _ in range(2))
    x = offset + 30 * x
    x[0, :, 0, 0] += 2000  # a pixel that sums are centred on
    weight, bias, *running = torch.randn(4, sizes[1])
    leaves = [each.double().requires_grad_() for each in (x, residual, weight, bias)]
    exact = [each.double() for each in running]
    expected = (
        functional.batch_norm(leaves[0], *exact, *leaves[2:], True) + leaves[1] * has_residual
    )
    gradient, options = torch.randn(sizes), batch_norm.Options(*running, 0.1, 1e-5, *bounds)
    with forced(threads):
        addend = residual if has_residual else None
        found, statistics = batch_norm.forward(x, addend, weight, bias, options)
        gate = found if has_residual else None
        gradients = batch_norm.gradients(gradient, x, statistics, gate, options)
    close(found, expected.detach().clamp(*bounds), 6)
    close(torch.stack(running), torch.stack(exact), 6)
    passed = gradient * ((found > bounds[0]) & (found < bounds[1]))
    wanted = torch.autograd.grad(expected, leaves, passed.double())
    for at in (0, 1, 2, 3) if has_residual else (0, 2, 3):
        close(gradients[at], wanted[at], 6)


@st.composite
def grouped_shapes(draw):
    def pair(*choices):
        return draw(st.tuples(*[st.sampled_from(choices)] * 2))

    inputs, outputs = draw(
        st.sampled_from([(1, 1), (1, 1), (1, 1), (1, 2), (2, 2), (4, 4), (8, 8), (3, 5), (32, 24)])
    )
    groups = draw(st.sampled_from([2, 3, 16, 37, 80] if inputs < 8 else [2, 5]))
    sizes = (draw(st.integers(1, 2)), groups * inputs, *pair(1, 5, 7, 8, 14, 23))
    options = pair(1, 1, 2, 3), pair(0, 1, 2, 4), pair(1, 1, 1, 2), groups
    try:
        return _shape.checked(sizes, (groups * outputs, inputs, *pair(1, 2, 3, 3, 5, 7)), *options)
    except ValueError:
        assume(False)


@given(grouped_shapes(), THREADS, st.data())
def test_grouped_and_depthwise_convolutions(shape, threads, data):
    torch.manual_seed(0)
    x, weight, gradient = (
        data.draw(st.sampled_from(LAYOUTS))(torch.randn(each))
        for each in (shape.input, shape.weight, shape.output)
    )
    steps = data.draw(finishes(shape.output))
    leaves = [each.double().requires_grad_() for each in (x, weight)]
    sums = torch.conv2d(*leaves, None, *shape.geometry)
    d_x, d_weight = torch.autograd.grad(sums, leaves, gradient.double())
    with forced(threads):
        found = layers.GROUPED.finished(x, weight, shape, steps, False)
        close(found, finished(sums.detach(), steps), scale=3 * (1 + sums.abs().max()))
        close(grouped.data_gradient(shape, gradient, weight), d_x)
        if grouped.is_depthwise(shape):
            close(grouped.depthwise_gradient(shape, gradient, x), d_weight)
        odd = with_a_patch(x, data)
        exact, magnitudes = (
            torch.conv2d(a.double(), b.double(), None, *shape.geometry)
            for a, b in ((odd, weight), (odd.abs(), torch.ones_like(weight)))
        )
        found = layers.GROUPED.finished(odd, weight, shape, Epilogue(), False)
        close_to_its_own_inputs(found, exact, magnitudes)


@given(
    st.tuples(*[st.integers(1, most) for most in (3, 70, 20, 20, 70, 3, 2)]), THREADS, st.booleans()
)
def test_a_pointwise_convolution_of_channels_first_images(numbers, threads, has_bias):
    count, channels, height, width, filters, *stride = numbers
    torch.manual_seed(0)
    x, weight = torch.randn(count, channels, height, width), torch.randn(filters, channels, 1, 1)
    bias = torch.randn(2 * filters)[::2] if has_bias else None
    shape = _shape.checked(x.shape, weight.shape, stride, 0, 1, 1)
    with forced(threads):
        found = pointwise.forward(x, weight, bias, shape)
    exact = (None if each is None else each.double() for each in (x, weight, bias))
    close(found, functional.conv2d(*exact, stride), 0)
    assert found.is_contiguous()
    if stride == [1, 1]:
        with forced(threads):
            d_x, d_weight = pointwise.gradients(found, x, weight, shape, (True, True))
        close(d_x, torch.nn.grad.conv2d_input(x.shape, weight.double(), found.double()))
        close(d_weight, torch.nn.grad.conv2d_weight(x.double(), weight.shape, found.double()))


@given(st.sampled_from([1, 17, 64, 1000, 300_001]), THREADS, st.data())
def test_a_checksum_changes_with_any_value_and_with_their_order(count, threads, data):
    values = torch.arange(count, dtype=torch.float32)
    changed, at = values.clone(), data.draw(st.integers(0, count - 1))
    changed.view(torch.int32)[at] ^= 1 << data.draw(st.integers(0, 30))
    with forced(1):
        first = checksum(values)
    with forced(threads):
        assert checksum(values.clone()) == first != checksum(changed)
        assert count == 1 or checksum(values.roll(16)) != first


@given(
    st.sampled_from([1, 2, 311, 312, 313, 624, 1000, 20001]),
    st.sampled_from([0, 1, 2, 623, 624, 625, 1247]),
    st.sampled_from([0, 1e-4, 0.1, 0.5, 0.9, 1]),
    st.integers(0, 10**6),
)
def test_a_mask_and_the_generators_state_after_it_are_torchs(count, drawn_before, chance, seed):
    generator = torch.Generator().manual_seed(seed)
    torch.rand(drawn_before, generator=generator)  # one word for each value
    mask = torch.full((count,), math.nan)
    state = bernoulli.draw(mask, chance, generator.get_state())
    assert mask.equal(torch.empty(count).bernoulli_(chance, generator=generator))
    assert state.equal(generator.get_state())


@pytest.mark.parametrize(
    ("kernel", "sizes", "filters"),
    [(convolution.IM2COL, (1, 1, 130, 130), 128), (convolution.WINOGRAD, (1, 192, 6, 6), 192)],
    ids=["output", "filters"],
)
def test_what_is_large_enough_to_be_written_past_the_cache(kernel, sizes, filters):
    x, weight = torch.randn(sizes), torch.randn(filters, sizes[1], 3, 3)
    shape = _shape.checked(sizes, tuple(weight.shape), 1, 1, 1, 1)

    def shared(problem, tiles):
        return plans.ConvolutionPlan(tiles[-1], 1, problem.variant.panel, 64, plans.Packing.FIRST)

    with forced(2, convolution=shared):
        found = forward(kernel, shape, x, weight, Epilogue())
    close(found, torch.conv2d(x.double(), weight.double(), padding=1), kernel.tiles[-1])


IMAGES = st.tuples(st.integers(1, 3), WIDTHS, st.integers(1, 12), st.integers(1, 40))


@given(IMAGES, THREADS, st.data())
def test_changing_the_layout_and_finishing(sizes, threads, data):
    images, steps = torch.randn(sizes), data.draw(finishes(sizes))
    output = unset(steps.output_sizes(sizes))
    with forced(threads):
        moved = pixels.channels_last(images)
        team.run(pixels.finishing(moved, steps, output))
    assert torch.equal(moved, images) and moved.is_contiguous(memory_format=LAST)
    close(output, finished(images.double(), steps))
    with forced(threads):
        assert torch.equal(pixels.channels_first(moved), images)


@given(IMAGES, THREADS, st.booleans())
def test_pooling_has_torchs_ties_and_nans(sizes, threads, with_relu):
    assume(min(sizes[2:]) > 1)
    images = torch.randint(-2, 3, sizes).float().contiguous(memory_format=LAST)
    images[images == 2] = math.nan
    images[images == -2] = -math.inf
    leaf = images.clone().requires_grad_()
    expected = functional.max_pool2d(leaf.relu() if with_relu else leaf, 2)
    gradient = torch.randn(expected.shape)
    expected.backward(gradient)
    steps = Epilogue(low=0 if with_relu else -math.inf, pool=True)
    steps.winners = operands.empty_winners(sizes)
    output = unset(expected.shape)
    with forced(threads):
        team.run(pixels.finishing(images, steps, output))
        spread = pixels.unpool(gradient, steps.winners, sizes)
    torch.testing.assert_close(output, expected.detach(), rtol=0, atol=0, equal_nan=True)
    assert torch.equal(spread, leaf.grad)


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 60), WIDTHS, WIDTHS),
    st.lists(
        st.sampled_from(
            [lambda a: a, np.asfortranarray, lambda a: a[:, ::-1], lambda a: a[:1], lambda a: a[0]]
        ),
        min_size=2,
        max_size=2,
    ),
    st.tuples(st.sampled_from([1, -0.5]), st.sampled_from([0, 1, 2])),
    THREADS,
)
def test_products(sizes, views, scales, threads):
    (count, rows, columns, depth), (alpha, beta) = sizes, scales
    rng = np.random.default_rng(0)
    a = views[0](rng.standard_normal((count, rows, depth), "float32"))
    b = views[1](rng.standard_normal((count, depth, columns), "float32"))
    out = rng.standard_normal((count, rows, columns), "float32")
    expected = alpha * a.astype(float) @ b.astype(float) + beta * out
    out *= 1 if beta else np.nan
    with forced(threads):
        products.multiply(a, b, out, alpha, beta)
    close(torch.tensor(out), torch.tensor(expected))


MATRIX_LAYOUTS = st.sampled_from([
    lambda t: t,
    lambda t: t.t().contiguous().t(),
    lambda t: t.t().contiguous().t(),
    lambda t: t.repeat_interleave(2, 1)[:, ::2],
    lambda t: functional.pad(t, (0, -t.shape[1] % 1024))[:, : t.shape[1]],
    lambda t: t[:1].expand(t.shape),
])  # fmt: skip
TYPES = st.sampled_from([torch.float32, torch.float32, torch.bfloat16, torch.float16])


@settings(max_examples=150)
@given(
    st.tuples(
        st.sampled_from([1, 2, 3, 4, 7, 16, 17, 50, 64, 65, 130]),
        st.sampled_from([1, 7, 16, 33, 100, 200, 530]),
        st.sampled_from([1, 3, 16, 70, 385, 1030, 2048]),
    ),
    st.tuples(MATRIX_LAYOUTS, MATRIX_LAYOUTS),
    TYPES,
    st.booleans(),
    THREADS,
)
def test_a_product_of_tensors(sizes, layouts, dtype, has_bias, threads):
    rows, columns, depth = sizes
    assume(math.prod(sizes) < 2e7)
    torch.manual_seed(0)
    left = layouts[0](torch.randn(rows, depth).to(dtype))
    right = layouts[1](torch.randn(depth, columns).to(dtype))
    bias = torch.randn(columns).to(dtype) if has_bias else None
    expected = left.double() @ right.double() + (bias.double() if has_bias else 0)
    with forced(threads):
        found = gemm.multiply(left, right, bias)
    assert found.dtype is dtype and found.is_contiguous()
    allowed = 3e-6 * (1 + depth**0.5) + torch.finfo(dtype).eps / 2 * expected.abs()
    assert ((found - expected).abs() <= 3 * allowed).all()


@pytest.mark.parametrize(
    "rows, depth", [(4, 5), (5, 16), (8, 515), (13, 384), (21, 70), (32, 1030), (15, 40000)]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_few_rows_read_nothing_beside_a_weight_and_keep_a_nan_to_its_row(rows, depth, dtype):
    torch.manual_seed(0)
    left, bias = torch.randn(rows, depth).to(dtype), torch.randn(67).to(dtype)
    weight = torch.full((68, depth + 3), math.nan, dtype=dtype)[:-1, :depth].normal_()
    left[1, -1] = math.nan
    expected = left.double() @ weight.double().T + bias.double()
    with forced(2):
        found = gemm.multiply(left, weight.T, bias)
    rounding = {"atol": 1e-5 * depth**0.5, "rtol": torch.finfo(dtype).eps}
    torch.testing.assert_close(found.double(), expected, equal_nan=True, **rounding)


@given(st.sampled_from(sorted(stretch_cases.CASES)), THREADS, st.integers(0, 10**6))
@settings(max_examples=120)
def test_stretches(name, threads, seed):
    with forced(threads):
        stretch_cases.check(name, seed)
