import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from conftest import python
from hypothesis import assume, given
from hypothesis import strategies as st
from thread_counts import STOCK, blas, counts

import threadbench as tb
from threadbench.kernels import (
    _choice,
    _im2col,
    _threads,
    _tiled,
    batched_gemm,
    conv,
    conv_backward_data,
    conv_backward_filter,
)

TORCH = {3: torch.conv1d, 4: torch.conv2d, 5: torch.conv3d}


def random(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


def close(found, expected):
    expected = np.asarray(expected)
    assert found.shape == expected.shape
    tolerance = 1e-11 if np.asarray(found).dtype == np.float64 else 3e-5
    assert np.abs(np.asarray(found) - expected).max(initial=0) <= tolerance * (
        1 + np.abs(expected).max(initial=0)
    )


def check_all_passes(x, weight, bias, options, **how):
    leaves = [
        torch.tensor(np.array(each), dtype=torch.float64, requires_grad=True)
        for each in (x, weight)
    ]
    expected = TORCH[x.ndim](*leaves, torch.tensor(bias).double(), **options)
    (gradient,) = random(expected.shape, dtype=x.dtype)
    d_x, d_weight = torch.autograd.grad(expected, leaves, torch.tensor(gradient).double())
    found = conv(x, weight, bias, **options, **how)
    assert found.dtype == x.dtype and isinstance(found, np.ndarray)
    close(found, expected.detach())
    close(conv_backward_data(x.shape, weight, gradient, **options, **how), d_x)
    close(conv_backward_filter(x, weight.shape, gradient, **options, **how), d_weight)


@st.composite
def convolutions(draw):
    axes = draw(st.integers(1, 3))

    def each(low, high):
        return draw(st.tuples(*[st.integers(low, high)] * axes))

    batch, groups, channels, filters = (draw(st.integers(1, 3)) for _ in range(4))
    kernel, options = (
        each(1, 3),
        {"stride": each(1, 3), "padding": each(0, 3), "dilation": each(1, 2), "groups": groups},
    )
    size = each(1, 9)
    assume(
        all(
            n + 2 * p > d * (k - 1)
            for n, p, d, k in zip(
                size, options["padding"], options["dilation"], kernel, strict=True
            )
        )
    )
    shapes = (
        (batch, groups * channels, *size),
        (groups * filters, channels, *kernel),
        groups * filters,
    )
    return *random(*shapes, dtype=draw(st.sampled_from(["float32", "float64"]))), options


@given(convolutions(), st.integers(1, 4), st.sampled_from([64, 1000, 1 << 20]))
def test_im2col_matches_torch_and_autograd(case, workers, tile_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tiled, "_MOST_BYTES", tile_bytes)
        check_all_passes(*case, algorithm="im2col", workers=workers)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["direct", "auto"])
@given(convolutions())
def test_the_other_algorithms_match_too(algorithm, case):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_choice, "let_pools_rest", lambda: None)
        check_all_passes(*case, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["im2col", "direct", "winograd", "auto"])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a[::-1, :, ::2],
        lambda a: np.asfortranarray(a),
        lambda a: np.broadcast_to(a[:1], a.shape),
    ],
)
def test_non_contiguous_and_read_only_inputs(algorithm, view):
    x, weight, bias = random((3, 16, 20, 11), (16, 16, 3, 3), 16)
    x, weight = view(x), weight.transpose(1, 0, 3, 2)
    x.flags.writeable = weight.flags.writeable = False
    with warnings.catch_warnings(action="error"):
        check_all_passes(x, weight, bias, {"padding": 1}, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ["im2col", "direct", "auto"])
def test_tensors_empty_batches_unbatched_inputs_and_named_padding(algorithm):
    x, layer = torch.randn(2, 3, 6, 7), torch.nn.Conv2d(3, 4, (2, 3), padding="same")
    with warnings.catch_warnings(action="ignore"):
        expected = layer(x).detach()
    found = conv(x, layer.weight, layer.bias, padding="same", algorithm=algorithm)
    assert isinstance(found, torch.Tensor) and not found.requires_grad
    close(found, expected)
    close(conv(x[0], layer.weight, layer.bias, padding="same", algorithm=algorithm), expected[0])
    empty = conv(x[:0], layer.weight, padding="valid", algorithm=algorithm)
    assert empty.shape == (0, 4, 5, 5)
    close(
        conv_backward_filter(x[:0], layer.weight.shape, empty, algorithm=algorithm),
        np.zeros((4, 3, 2, 3)),
    )


@pytest.mark.parametrize("algorithm", ["direct", "winograd"])
def test_a_batch_that_is_done_in_uneven_chunks(algorithm):
    with tb.limit(2):
        check_all_passes(
            *random((7, 16, 130, 130), (17, 16, 3, 3), 17), {"padding": 1}, algorithm=algorithm
        )


def test_direct_builds_no_patch_matrix(monkeypatch):
    monkeypatch.setattr(_im2col, "_buffer", None)
    for dtype in ("float32", "float64"):
        x, weight, gradient = random((1, 4, 6, 6), (4, 4, 1, 1), (1, 4, 6, 6), dtype=dtype)
        with tb.limit(1), torch.profiler.profile() as profile:
            conv(x, weight, algorithm="direct")
            conv_backward_data(x.shape, weight, gradient, algorithm="direct")
            conv_backward_filter(x, weight.shape, gradient, algorithm="direct")
        names = " ".join(event.name for event in profile.events())
        assert "slow_conv" not in names and ("mkldnn_convolution" in names) == (dtype == "float32")


def test_the_filter_gradient_is_the_same_on_every_call():
    x, gradient = random((7, 8, 40, 40), (7, 8, 38, 38))
    found = {
        conv_backward_filter(x, (8, 8, 3, 3), gradient, workers=3).tobytes() for _ in range(10)
    }
    assert len(found) == 1


@pytest.mark.parametrize(
    ("scope", "how", "expected"),
    [
        (tb.limit(4), {}, (4, 1)),
        (tb.limit(1), {}, (1, 1)),
        (tb.limit(4), {"workers": 2}, (2, 2)),
        (tb.limit(4, blas=1), {"workers": 2}, (2, 1)),
        (tb.limit(1), {"workers": 2, "blas": 3}, (2, 3)),
        (tb.share(4096), {"workers": 2, "blas": 3}, (1, 1)),
    ],
)
def test_threads_keep_to_the_enclosing_scope(scope, how, expected, monkeypatch):
    seen, forward = set(), _im2col.NumpyIm2col.forward
    monkeypatch.setattr(
        _im2col.NumpyIm2col, "forward", lambda *given: (seen.add(blas()), forward(*given))
    )
    with scope:
        conv(*random((1, 32, 64, 64), (32, 32, 3, 3)), algorithm="im2col", **how)
    assert (_threads.last_run.workers, *seen) == expected
    assert counts() == STOCK


def test_calls_from_several_threads_at_once():
    x, weight, a = random((4, 16, 30, 30), (16, 16, 3, 3), (6, 90, 90))

    def work(at):
        algorithm = ("im2col", "direct", "auto", "winograd")[at % 4]
        return conv(x, weight, algorithm=algorithm), batched_gemm(a, a, workers=at % 3 or None)

    with ThreadPoolExecutor(6) as executor:
        for convolved, product in executor.map(work, range(24)):
            close(convolved, torch.conv2d(torch.tensor(x), torch.tensor(weight)))
            close(product, a @ a)
    assert counts() == STOCK


def test_auto_times_once_for_a_shape_and_a_budget(monkeypatch):
    timed, original = [], _choice._typical_call
    monkeypatch.setattr(
        _choice, "_typical_call", lambda *given: timed.append(1) or original(*given)
    )
    x, weight = random((2, 5, 13, 13), (5, 5, 3, 3))
    totals = []
    for threads in (3, 3, 1):
        with tb.limit(threads):
            conv(x, weight)
        totals.append(len(timed))
    assert 1 < totals[0] == totals[1] < totals[2]


def test_scratch_does_not_grow_with_the_input():
    x, weight = random((1, 1, 40, 256, 256), (1, 1, 3, 3, 3))
    tracemalloc.start()
    result = conv(x, weight, padding=1, workers=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - result.nbytes < x.nbytes  # the whole patch matrix would be 27 times that


def test_im2col_on_arrays_needs_no_torch():
    assert python("""
        import sys, numpy as np
        from threadbench.kernels import conv
        found = conv(np.ones((1, 1, 4)), np.ones((1, 1, 2)), algorithm="im2col")
        print(found, "torch" in sys.modules)
    """) == "[[[2. 2. 2.]]] False\n"  # fmt: skip


X, W = random((2, 4, 8, 8), (6, 4, 3, 3))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: conv(X, W[:, :3]), ValueError, r"input \(2, 4, 8, 8\) and weight \(6, 3, 3, 3\)"),
        (lambda: conv(X[..., :2], W), ValueError, r"kernel spans \(3, 3\)"),
        (lambda: conv(X, W, X[0, 0, 0]), ValueError, r"bias \(8,\)"),
        (lambda: conv(X, W.astype("float64")), TypeError, "input is float32, weight is float64"),
        (lambda: conv(X.astype("int32"), W), TypeError, "input has dtype int32"),
        (lambda: conv(torch.ones(X.shape).half(), W), TypeError, "torch.float16"),
        (lambda: conv(X.tolist(), W), TypeError, "not list"),
        (lambda: conv(torch.empty(X.shape, device="meta"), W), ValueError, "CPU tensor"),
        (lambda: conv(X, W, stride=0), ValueError, "stride 0 is not allowed"),
        (lambda: conv(X, W, padding=(1, 1, 1)), ValueError, "1 or 2 values"),
        (lambda: conv(X, W, algorithm="im2cl"), ValueError, "did you mean im2col"),
        (lambda: conv(X, W, stride=2, algorithm="winograd"), ValueError, "no stride"),
        (lambda: conv(X, W, algorithm="direct", workers=2), ValueError, "are for im2col"),
        (lambda: conv_backward_data(X.shape, W, X), ValueError, r"output of \(2, 6, 6, 6\)"),
        (lambda: conv_backward_filter(X, W, X), TypeError, "pass its .shape"),
        (lambda: batched_gemm(X, W), ValueError, "8 columns against 3 rows"),
        (lambda: batched_gemm(X, X[:, :3]), ValueError, "do not broadcast"),
        (lambda: batched_gemm(X, X, beta=1), ValueError, "out must be given"),
        (lambda: batched_gemm(X, X, out=W), ValueError, r"shape, \(2, 4, 8, 8\)"),
        (lambda: batched_gemm(X, X, out=np.broadcast_to(X, X.shape)), ValueError, "writable"),
    ],
)
def test_errors_name_the_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize(
    "how", [{}, {"algorithm": "torch"}, {"algorithm": "numpy"}, {"workers": 3, "blas": 2}], ids=str
)
@given(
    st.sampled_from([((), ()), ((5,), (5,)), ((2, 1), (3,)), ((), (4,)), ((0,), (1,))]),
    st.tuples(*[st.integers(0, 7)] * 3),
    st.tuples(st.booleans(), st.booleans()),
    st.tuples(st.sampled_from([1, 0.5, 0]), st.sampled_from([0, 1, -2])),
    st.sampled_from(["float32", "float64"]),
    st.sampled_from([np.array, torch.tensor, np.asfortranarray]),
)
def test_gemm_matches_a_float64_reference(how, batches, sizes, transposes, scales, dtype, kind):
    (m, n, k), (alpha, beta) = sizes, scales
    a, b, c = random(
        (*batches[0], m, k),
        (*batches[1], k, n),
        (*np.broadcast_shapes(*batches), m, n),
        dtype=dtype,
    )
    expected = alpha * a.astype(float) @ b.astype(float) + beta * c
    a, b = (
        kind(each.swapaxes(-1, -2) if flip else each)
        for each, flip in zip((a, b), transposes, strict=True)
    )
    options = {"alpha": alpha, "transpose_a": transposes[0], "transpose_b": transposes[1], **how}
    out = kind(c.copy() if beta else c * np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_choice, "let_pools_rest", lambda: None)
        assert batched_gemm(a, b, beta=beta, out=out, **options) is out
        fresh = batched_gemm(a, b, **options)
    close(out, expected)
    assert type(fresh) is type(a)
    close(fresh, expected - beta * c)


@pytest.mark.parametrize("algorithm", ["numpy", "torch", "auto"])
def test_gemm_into_one_of_its_operands(algorithm):
    (a,) = random((4, 30, 30))
    expected = a @ a + a
    close(batched_gemm(a, a, beta=1, out=a, algorithm=algorithm), expected)


@pytest.mark.parametrize("algorithm", ["direct", "winograd", "im2col", "auto"])
@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("view", ["gaps", "backwards", "repeated"])
def test_any_operand_may_be_a_strided_view(algorithm, operand, view):
    rng = np.random.default_rng(0)
    operands = [rng.standard_normal(s, "float32") for s in ((2, 16, 9, 9), (4, 16, 3, 3), 4)]
    own = operands[operand]
    operands[operand] = {
        "gaps": np.repeat(own, 2, -1)[..., ::2],
        "backwards": own[..., ::-1],
        "repeated": np.broadcast_to(own[..., :1], own.shape),
    }[view]
    expected = conv(*(each.astype(float) for each in operands), algorithm="im2col")
    np.testing.assert_allclose(conv(*operands, algorithm=algorithm), expected, atol=1e-3)


@pytest.mark.slow
def test_winograd_without_the_compiled_kernels_keeps_zeros_and_does_not_spread_a_nan():
    printed = python(
        """
        import numpy as np
        from threadbench.kernels import conv
        x, weight = np.ones((1, 32, 24, 24), "f"), np.full((32, 32, 3, 3), 0.3, "f")
        for value in (0, np.nan):
            x[..., :9] = value
            found = conv(x, weight, algorithm="winograd")
            print(not found[..., :7].any(), np.isfinite(found[..., 9:]).all())
        """,
        env={"THREADBENCH_KERNELS": "off"},
    )
    assert printed.split() == ["True", "True", "False", "True"]
