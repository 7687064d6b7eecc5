"""Graphs without gradients as programs of compiled kernels. test_variants.py has the kernels."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import stretch_cases
import torch
from conftest import needs_kernels, reached
from stretch_cases import as_one_stretch, assert_like_stock
from torch import nn
from torch.nn import functional

import threadbench as tb
from threadbench._model_knobs.stretches import images, program, runner
from threadbench.kernels._native import jobs, library

pytestmark = needs_kernels()


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    """The jobs of each program that is made."""
    made, write = [], program.write
    monkeypatch.setattr(
        program, "write", lambda source, found: made.append(found) or write(source, found)
    )
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield made


def kinds(found):
    return [job.kind for job in found]


def compiled(function, **options):
    return torch.compile(function, backend="threadbench", **options)


SPECIAL = [
    0.0,
    -0.0,
    1e-30,
    -1e-30,
    87.0,
    -88.0,
    -100.0,
    89.0,
    3e38,
    -3e38,
    math.inf,
    -math.inf,
    math.nan,
]


@pytest.mark.parametrize(
    ("function", "absolute"),
    [
        *((each, 1e-44) for each in (torch.exp, torch.tanh, torch.erf, torch.sqrt, torch.rsqrt)),
        *((each, 1e-36) for each in (torch.sigmoid, functional.silu)),
        (lambda x: functional.gelu(x), 3e-7),
        (lambda x: functional.gelu(x, approximate="tanh"), 3e-7),
    ],
)
def test_functions_are_good_to_a_few_units_in_the_last_place(function, absolute):
    x = torch.cat(
        [torch.linspace(-12, 12, 100_001), torch.logspace(-20, 1, 999), torch.tensor(SPECIAL)]
    )
    found, exact = as_one_stretch(lambda x: function(x))[0](x), function(x.double()).float()
    finite = x.isfinite() if absolute > 1e-10 else slice(None)  # torch's own GELUs differ there
    torch.testing.assert_close(
        found[finite], exact[finite], rtol=5e-7, atol=absolute, equal_nan=True
    )
    assert found[-1].isnan()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_rounding_to_16_bits_is_torchs(dtype):
    x = torch.cat([torch.randn(5000), 1 + torch.arange(4096) / 4096, torch.tensor(SPECIAL)])
    found = as_one_stretch(lambda x: (x.to(dtype), x.to(dtype).float() + 0))[0](x)
    for each in found:
        torch.testing.assert_close(each.to(dtype), x.to(dtype), rtol=0, atol=0, equal_nan=True)


def test_a_layer_norm_loses_nothing_to_an_offset():
    x = 1e4 + torch.randn(7, 300)
    found = as_one_stretch(lambda x: functional.layer_norm(x, (300,)))[0](x)
    assert (found - functional.layer_norm(x.double(), (300,))).abs().max() < 2e-3


@pytest.mark.parametrize("odd", [math.nan, math.inf, 1e30])
def test_an_odd_value_in_one_sample_leaves_the_others_their_bits(odd):
    def function(x, weight):
        heads = functional.gelu(functional.linear(x, weight)).view(3, 9, 2, 8).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        return functional.layer_norm(mixed, (8,))

    run, x, weight = as_one_stretch(function)[0], torch.randn(3, 9, 16), torch.randn(16, 16)
    clean = run(x, weight)
    x[1, 4, 2] = odd
    found = run(x, weight)
    assert torch.equal(found[::2], clean[::2])
    assert not (function(x, weight).isfinite() & ~found.isfinite()).any()


def test_what_lies_between_the_products_is_fused_however_it_is_spelled(programs):
    def spelled(x, up, gate, down, scale):
        wide = x.float()
        normal = scale * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6))
        hidden = normal @ up
        hidden = hidden * 0.5 * (1 + torch.erf(hidden / math.sqrt(2)))
        return (hidden * (normal @ gate)) @ down + x

    operands = [torch.randn(each) / 4 for each in ((5, 32), (32, 48), (32, 48), (48, 32), (32,))]
    assert_like_stock(as_one_stretch(spelled)[0](*operands), spelled, operands)
    assert kinds(programs[0]) == [jobs.Rowwise, jobs.Gemm, jobs.Gemm, jobs.Gemm]


def test_attention_that_is_spelled_out_runs_in_tiles(programs):
    def spelled(query, key, value, mask):
        return torch.softmax(torch.matmul(query, key.mT) * 0.25 + mask, -1) @ value

    operands = [*torch.randn(3, 2, 4, 9, 16), torch.randn(2, 1, 1, 9)]
    operands[3][0] = -math.inf  # which gives NaN here, and zeros in torch's own function
    assert_like_stock(as_one_stretch(spelled)[0](*operands), spelled, operands)
    assert kinds(programs[0]) == [jobs.Attention, jobs.Rowwise]  # which gives it stock's layout


def test_an_inverted_residual_block_is_one_job_and_a_pool_a_part_of_winograd(programs):
    def unit(*sizes, **options):
        return [nn.Conv2d(*sizes, **options), nn.BatchNorm2d(sizes[1]), nn.SiLU()]

    block = [*unit(16, 64, 1), *unit(64, 64, 3, padding=1, groups=64), *unit(64, 16, 1)[:2]]
    net = nn.Sequential(*block, nn.Conv2d(16, 16, 3), nn.ReLU(), nn.MaxPool2d(2)).eval()
    x = torch.randn(2, 16, 30, 30)
    with tb.use(tb.Settings(fuse=True)):
        found = net(x)
        assert reached("fuse") == 4
    torch.testing.assert_close(found, net(x), rtol=1e-4, atol=1e-5)
    assert [each for each in kinds(programs[0]) if each is not jobs.Rowwise] == [
        jobs.Grouped,
        jobs.Winograd,
    ]


def test_one_program_serves_other_batches_and_image_sizes(programs):
    net = nn.Sequential(nn.Conv2d(3, 16, 3, 2), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.MaxPool2d(3))
    for sizes in [(2, 3, 40, 31), (5, 3, 22, 64), (7, 3, 33, 18)]:
        x = torch.randn(sizes)
        with tb.use(tb.Settings(fuse=True)):
            found = net(x)
        torch.testing.assert_close(found, net(x), rtol=1e-4, atol=1e-5)
    assert len(programs) == 1


@pytest.mark.parametrize("name", sorted(stretch_cases.CASES))
def test_a_program_is_not_used_for_inputs_that_it_does_not_fit(name):
    """The same stretch meets the same values with other strides, fewer samples, and other types."""
    for seed in range(6):
        function, *inputs = stretch_cases.CASES[name](stretch_cases.Draw(seed))
        run = as_one_stretch(function)[0]
        for change in (
            lambda x: x,
            lambda x: x.contiguous(),
            lambda x: torch.stack([x, x], -1)[..., 0],
            lambda x: x.float() if x.is_floating_point() else x,
            lambda x: x,
        ):
            changed = [change(each) for each in inputs]
            try:
                found = run(*changed)
            except runner.Refused:
                continue
            assert_like_stock(found, function, changed)


def chat_model(dtype):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 80, "intermediate_size": 112, "vocab_size": 300, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=2, initializer_range=0.2
    )
    return transformers.LlamaForCausalLM(config).eval().to(dtype)


def generated(model, length):
    ids = torch.arange(3, 3 + length)[None]
    options = {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    return model.generate(ids, max_new_tokens=9, min_new_tokens=9, pad_token_id=0, **options)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_growing_cache_and_other_prompts_cause_no_new_capture_or_program(
    dtype, programs, monkeypatch
):
    monkeypatch.setenv("THREADBENCH_CAPTURE", "always")
    model = chat_model(dtype)
    with tb.use(tb.Settings(fuse=True)):
        generated(model, 23)
        made = len(programs)
        with torch.compiler.set_stance("fail_on_recompile"):
            found = generated(model, 47)
        assert reached("fuse") == 15 or jobs.TYPES[dtype] in library.loaded().multiplied_types
    expected = generated(model, 47)
    assert len(programs) == made > 0
    assert torch.equal(found.sequences, expected.sequences) or dtype is torch.bfloat16
    tolerance = 1e-4 if dtype is torch.float32 else 0.2
    torch.testing.assert_close(found.logits[0], expected.logits[0], rtol=0, atol=tolerance)


ATTENTION_LAYERS = {
    "encoder": lambda: (nn.TransformerEncoderLayer(32, 4, 48, batch_first=True), 1, {}),
    "norm first": lambda: (
        nn.TransformerEncoderLayer(32, 4, 48, activation="gelu", batch_first=True, norm_first=True),
        1,
        {},
    ),
    "tokens first": lambda: (
        nn.TransformerEncoderLayer(32, 4, 48),
        1,
        {"src_mask": torch.randn(5, 5)},
    ),
    "with weights": lambda: (nn.MultiheadAttention(32, 4, batch_first=True), 3, {}),
    "padded": lambda: (
        nn.MultiheadAttention(32, 4),
        3,
        {"need_weights": False, "key_padding_mask": torch.rand(7, 5) > 0.7},
    ),
}


@pytest.mark.parametrize("name", ATTENTION_LAYERS)
def test_torchs_own_attention_layers(name, programs):
    layer, count, options = ATTENTION_LAYERS[name]()
    for each in layer.eval().parameters():
        each.normal_(0, 0.3)
    inputs = [torch.randn(5, 7, 32)] * count
    found, expected = compiled(layer)(*inputs, **options), layer(*inputs, **options)
    for own, stock in zip(*map(stretch_cases.listed, (found, expected)), strict=True):
        torch.testing.assert_close(own, stock, rtol=1e-4, atol=1e-4, check_stride=True)
    assert any(jobs.Attention in kinds(each) for each in programs)


def changed_through_a_view(x, weight):
    y = x @ weight
    row = y[0]
    y.relu_()
    row += 1
    return y @ weight, row, y


def changed_input(x, weight):
    before = x @ weight
    view = x.t()
    x.mul_(2)
    return before, x @ weight + view.t(), view, x


def copy_of_an_input_that_then_changes(x, weight):
    copy, y = x.clone(), x @ weight
    x.add_(y)
    return copy, x.t().contiguous(), y


def read_before_a_change(x, weight):
    y = (x @ weight).relu_()
    weight.mul_(3)
    return y, weight.cos(), y * weight


def with_unknown_steps(x, weight):
    y = torch.sort(x @ weight).values
    z = functional.dropout(y @ weight, 0.5) + torch.rand(8)
    return (z @ weight).double() @ weight.double(), y[y.argmax(0)[:2]], (z @ weight)[:0]


def the_same_tensor_twice(x, weight):
    y = x @ weight
    return y, y.contiguous(), y.view(-1), y.clone(), y.t().reshape(-1), x.float()


@pytest.mark.parametrize(
    "function",
    [
        changed_through_a_view, changed_input, copy_of_an_input_that_then_changes,
        read_before_a_change, with_unknown_steps, the_same_tensor_twice,
    ],
)  # fmt: skip
def test_tensors_share_memory_and_change_as_in_stock(function, programs):
    def outcome(function):
        torch.manual_seed(0)
        inputs = torch.randn(8, 8), torch.randn(8, 8)
        tensors = [*function(*inputs), *inputs]
        memory = [each.untyped_storage().data_ptr() for each in tensors]
        return tensors, [memory.index(each) for each in memory]

    (found, sharing), (expected, stocks) = outcome(compiled(function)), outcome(function)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, check_stride=True)
    assert sharing == stocks and programs


def test_weights_and_statistics_are_read_as_they_are_now():
    layers = [nn.Conv2d(64, 64, 3), nn.BatchNorm2d(64), nn.Flatten(), nn.Linear(64 * 14 * 14, 8)]
    net, x = nn.Sequential(*layers).eval(), torch.randn(2, 64, 16, 16)
    fast = compiled(net)
    for tensor in (None, None, None, *net.parameters(), net[1].running_var):
        if tensor is not None:
            tensor.detach().numpy()[...] += 0.1
        expected = net(x)
        torch.testing.assert_close(fast(x), expected, rtol=0, atol=1e-4 * expected.abs().max())


def test_threads_run_one_program_at_once_and_results_outlive_later_calls():
    net = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64))
    fast, inputs = compiled(net, dynamic=True), [torch.randn(5 + n, 64) for n in range(40)]
    fast(inputs[0])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(torch.no_grad()(fast), inputs))
    torch.testing.assert_close(found, [net(x) for x in inputs], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", jobs.FLOATS)
def test_single_operators_and_their_gradients_in_every_type(dtype):
    layers = [
        nn.Conv2d(8, 16, 3, 2),
        nn.Conv2d(16, 16, 3, groups=16),
        nn.Conv2d(16, 16, 3, dilation=2, stride=2),
    ]
    net = nn.Sequential(*layers, nn.Conv2d(16, 8, 1), nn.Flatten(), nn.Linear(8 * 9, 20))
    x = torch.randn(5, 8, 24, 24)

    def outcome(knobs, dtype):
        net.to(dtype).zero_grad()
        with tb.use(knobs), torch.enable_grad():
            (y := net(x.to(dtype))).square().sum().backward()
            layers = reached("conv"), reached("linear")
        return [each.detach().double() for each in (y, *(p.grad for p in net.parameters()))], layers

    found, layers = outcome(tb.Settings(conv="winograd", linear="native"), dtype)
    x = x.to(dtype)
    for own, exact in zip(found, outcome(tb.Settings(), torch.float64)[0], strict=True):
        assert (own - exact).norm() <= max(1e-5, 4 * torch.finfo(dtype).eps) * exact.norm()
    assert layers == (4, 1) or jobs.TYPES[dtype] in library.loaded().multiplied_types


def test_a_weight_that_gets_another_type_or_layout_after_the_capture():
    net, x = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)), torch.randn(4, 16)
    fast = compiled(net)
    fast(x), fast(x)
    net[0].weight.data = net[0].weight.data.t()
    torch.testing.assert_close(fast(x), net(x))
    net[1].weight.data = net[1].weight.data.bfloat16()
    with pytest.raises(RuntimeError, match="dtype"):
        fast(x)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("padding, has_bias", [(0, True), (1, False)])
def test_wide_groups_each_get_winograd(layout, padding, has_bias, programs, monkeypatch):
    def function(x, weight, bias):
        return torch.conv2d(x, weight, bias if has_bias else None, 1, padding, 1, 3).relu()

    monkeypatch.setattr(images, "_GROUP_WORK_FOR_A_THREAD", 0)
    weight = torch.randn(3 * 35, 40, 3, 3).div(20).contiguous(memory_format=layout)
    run = as_one_stretch(function)[0]
    for batch, side in (2, 9), (3, 14):
        x = torch.randn(batch, 3 * 40, side, 11).contiguous(memory_format=layout)
        inputs = x, weight, torch.randn(3 * 35)
        assert_like_stock(run(*inputs), function, inputs)
    assert kinds(programs[0]).count(jobs.Winograd) == 3
