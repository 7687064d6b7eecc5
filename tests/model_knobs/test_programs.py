"""The model knobs on models that know nothing of them: nothing but the speed may differ."""

import copy
import gc
import io
import pickle
import threading
import warnings
import weakref

import pytest
import torch
from conftest import needs_kernels, python, reached
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import threadbench as tb
from threadbench._model_knobs import hook
from threadbench._model_knobs.knobs import ModelKnobs
from threadbench._model_knobs.replay import Replay

EXACT = tb.Settings(memory_format="channels_last", conv="winograd", linear="native", fuse=True)
EACH = [
    EXACT,
    tb.Settings(memory_format="channels_last"),
    *(tb.Settings(conv=name) for name in ("winograd", "direct", "im2col")),
    tb.Settings(fuse=True),
]
STOCK = tb.Settings()


@torch.jit.script
def scripted_rows(x):
    return x.view(x.size(0), -1)


class Net(nn.Module):
    """``middle`` is whatever a user might do to the images between two convolutions."""

    def __init__(self, middle=lambda x: x, channels=8):
        super().__init__()
        self.first = nn.Conv2d(channels, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.second = nn.Conv2d(16, 16, 3, padding=1)
        self.head = nn.Linear(16 * 4 * 4, 5)
        self.middle = middle

    def forward(self, x):
        x = F.relu(self.norm(self.first(x)))
        self.features = x
        x = self.middle(x)
        x = F.max_pool2d(F.relu(self.second(x) + x), 2)
        return self.head(x.view(len(x), -1))


def made(*arguments, **keywords):
    torch.manual_seed(0)
    return Net(*arguments, **keywords), torch.randn(3, keywords.get("channels", 8), 8, 8)


def close(found, expected):
    torch.testing.assert_close(found, expected, rtol=2e-3, atol=2e-4, check_stride=True)


def read_back():
    return {each["knob"]: each["value"] for each in tb.current() if each["library"] == "model"}


def written_through_a_view(x):
    x = x * 1
    x.view(len(x), -1)[:, ::3] = 0
    return x


MIDDLES = {
    "dropout": lambda x: F.dropout(x, 0.5),
    "dropout of tokens": lambda x: F.dropout(x.flatten(2).mT, 0.5).mT.reshape(x.shape),
    "noise": lambda x: x + torch.randn_like(x),
    "noise in place": lambda x: x * torch.empty_like(x).bernoulli_(0.5),
    "view": written_through_a_view,
    "script": lambda x: scripted_rows(x).reshape(x.shape),
    "numpy": lambda x: x * x.detach().numpy().flags.c_contiguous,
    "gate": lambda x: F.dropout(x * x.mean((2, 3), keepdim=True).sigmoid(), 0.5),
    "halves": lambda x: torch.cat(x.chunk(2, 1)[::-1], 1),
    "own layout": lambda x: F.dropout(
        x.contiguous(memory_format=torch.channels_last), 0.5
    ).contiguous(),
    "checkpoint": lambda x: checkpoint(lambda y: F.dropout(y.sin(), 0.5), x, use_reentrant=False),
}


@pytest.mark.parametrize("middle", MIDDLES)
@pytest.mark.parametrize("training", [True, False])
def test_values_layouts_and_random_numbers_are_stocks(middle, training, capture):
    def run(settings):
        model, x = made(MIDDLES[middle])
        x.requires_grad_(training)
        with tb.use(settings), torch.set_grad_enabled(training):
            output = model.train(training)(x)
            wanted = [x, model.features, *model.parameters()]
            gradients = torch.autograd.grad(output.square().sum(), wanted) if training else ()
        return output, model.features, gradients, model.state_dict(), torch.rand(3)

    expected = run(STOCK)
    for settings in EACH:
        close(run(settings), expected)


@pytest.mark.parametrize("channels", [1, 8])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_images_come_out_in_the_layout_that_stock_gives(channels, layout, capture):
    def run(settings):
        torch.manual_seed(0)
        model = nn.Sequential(
            nn.BatchNorm2d(channels).eval(),
            nn.Conv2d(channels, 1, 3),
            nn.Conv2d(1, 8, 3),
            nn.Dropout(),
            nn.ConvTranspose2d(8, 8, 2, 2),
            nn.InstanceNorm2d(8),
            nn.Conv2d(8, 8, 3, groups=8),
        ).to(memory_format=layout)
        with tb.use(settings), torch.no_grad():
            return model(torch.randn(2, channels, 9, 9))

    expected = run(STOCK)
    for settings in EACH:
        close(run(settings), expected)


def test_hooks_get_stocks_tensors(capture):
    def run(settings):
        model, x = made()
        seen = []
        model.first.register_forward_hook(lambda _, args, out: seen.append(out))
        model.norm.register_forward_hook(lambda _, args, out: seen.append(out.detach()))
        model.second.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
        model.second.register_full_backward_hook(lambda _, into, out: seen.append(into[0]))
        with tb.use(settings):
            model(x).sum().backward()
        return seen

    close(run(EXACT), run(STOCK))


@pytest.mark.parametrize(
    "optimizer",
    [
        lambda weights: torch.optim.AdamW(weights, 1e-3, eps=1e-2),
        lambda weights: torch.optim.Adam(weights, 1e-3, eps=1e-2, weight_decay=0.1, amsgrad=True),
        lambda weights: torch.optim.SGD(weights, 1e-2, 0.9, weight_decay=0.1, nesterov=True),
    ],
)
def test_training_saves_what_stock_saves(optimizer, capture):
    def run(settings):
        model, x = made()
        stepper = optimizer(model.parameters())
        with tb.use(settings):
            for _ in range(3):
                stepper.zero_grad()
                model(x).square().mean().backward()
                stepper.step()
                with torch.no_grad():  # so that a packed weight could go stale
                    scores = [model.eval()(x) for _ in range(2)]
                model.train()
            saved = io.BytesIO()
            torch.save([model.state_dict(), stepper.state_dict()], saved)
            is_fused = read_back().get("fused optimizer", False)
        weights, state = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
        return (scores, weights, state["state"]), state["param_groups"], is_fused

    (found, groups, is_fused), (expected, stock_groups, _) = run(EXACT), run(STOCK)
    close(found, expected)
    assert groups == stock_groups and is_fused


def test_sparse_gradients_and_other_layouts_are_left_to_the_optimizers_own_loop():
    def run(settings):
        torch.manual_seed(0)
        table = nn.Embedding(9, 4, sparse=True)
        layer = nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last)
        optimizers = torch.optim.SGD(table.parameters(), 0.1), torch.optim.Adam(layer.parameters())
        with tb.use(tb.Settings(fuse=settings.fuse)):
            layer(table(torch.arange(9)).mT.reshape(1, 4, 3, 3)).sum().backward()
            layer.weight.grad = layer.weight.grad.contiguous()
            for each in optimizers:
                each.step()
        return table.weight, layer.weight

    close(run(EXACT), run(STOCK))


def test_a_model_is_not_touched_and_use_undoes_everything():
    model = nn.Sequential(
        nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8, 8), nn.Linear(8, 8)
    )
    model[4].weight = model[3].weight
    x = torch.randn(2, 8, 3, 3)
    before = nn.Module.__call__, pickle.dumps(vars(model[1])), torch.optim.SGD.step
    with tb.use(EXACT), torch.no_grad():
        outputs = [model(x) for _ in range(3)]
        assert nn.Module.__call__ is not before[0]
        assert b"threadbench" not in pickle.dumps(model)
        twin = copy.deepcopy(model)
        twin[3].weight.data.mul_(2)
        assert twin[4].weight is twin[3].weight and model[0].weight.is_contiguous()
        changed = twin(x)
        close(model(x), outputs[0])
    assert (nn.Module.__call__, pickle.dumps(vars(model[1]))) == before[:2]
    assert read_back() == {}
    close(changed, twin(x))
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@needs_kernels()
def test_the_read_back_counts_layers_and_scopes_nest():
    model, x = made()
    model.second = nn.ConvTranspose2d(16, 16, 3, padding=1)
    with tb.use(tb.Settings(linear="onednn")), torch.no_grad():
        assert read_back() == {}
        with tb.use(tb.Settings(conv="winograd")):
            thread = threading.Thread(target=model, args=[x])
            thread.start()
            thread.join()
            assert read_back() == {
                "conv": "winograd",
                "conv layers": "1 of 1",
                "linear": "onednn",
                "linear layers": "1 of 1",
            }
        model.double()(x.double())
        assert read_back() == {"linear": "none", "linear layers": "0 of 1"}


@pytest.mark.filterwarnings("ignore")
def test_what_a_program_compiles_traces_or_exports_is_left_alone(capture):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 2)).eval()
    x = torch.randn(2, 8, 4, 4)
    expected = model(x)
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph.code)
        return graph

    with tb.use(EXACT):
        made_by = [
            torch.jit.trace(model, x, check_trace=False),
            torch.jit.script(model),
            torch.fx.symbolic_trace(model),
            torch.export.export(model, (x,)).module(),
            torch.compile(model, backend=backend, fullgraph=True),
            torch.compile(lambda images: model(images), backend=backend, fullgraph=True),
        ]
        assert all(torch.equal(each(x), expected) for each in made_by)
        with torch.autocast("cpu"):
            assert model(x).dtype is torch.bfloat16
        assert copy.deepcopy(model).to("meta")(x.to("meta")).is_meta
        assert {read_back().get(name, "none") for name in ("conv", "linear", "fuse")} == {"none"}
    assert len(graphs) == 2 and not any("mkldnn" in each for each in graphs)


def test_torchs_own_transformer_keeps_its_treatment_of_padding(capture):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches = nn.Conv2d(8, 16, 2, 2)
            layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
            self.encoder = nn.TransformerEncoder(layer, 1)

        def forward(self, x):
            padding = torch.arange(4) >= torch.tensor([[4], [2]])
            return self.encoder(self.patches(x).flatten(2).mT, src_key_padding_mask=padding)

    model, x = Tagger().eval(), torch.randn(2, 8, 4, 4)
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The PyTorch API of nested")
        expected = model(x)
        with tb.use(EXACT):
            close(model(x), expected)
    assert not expected[1, 2:].any()


def test_a_lazy_model_and_an_error_in_a_model_behave_as_in_stock():
    model = nn.Sequential(nn.LazyConv2d(8, 3), nn.ReLU())
    with tb.use(EXACT):
        for _ in range(2):
            assert model(torch.ones(1, 8, 5, 5)).is_contiguous()
        with pytest.raises(RuntimeError, match="to have 8 channels"):
            model(torch.ones(1, 3, 5, 5))
        assert read_back()["memory_format"] == "channels_last"


def test_weights_in_a_mapped_checkpoint_are_never_moved_or_stale():
    torch.save(nn.Linear(64, 64).state_dict(), "weights.pt")
    layer, x = nn.Linear(64, 64), torch.randn(4, 64)
    layer.load_state_dict(torch.load("weights.pt", mmap=True), assign=True)
    with tb.use(EXACT), torch.no_grad():
        layer(x)
        close(layer(x[:1]), x[:1] @ layer.weight.T + layer.bias)
        assert not layer.weight.untyped_storage().resizable()
        layer.weight.data.mul_(3)
        close(layer(x), F.linear(x, layer.weight, layer.bias))


@pytest.mark.parametrize("precision, training", [("bf16", False), ("bf16", True), ("int8", False)])
def test_precision_changes_the_numbers_a_little_and_no_dtype(precision, training):
    if precision == "bf16" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        pytest.skip("oneDNN has no bfloat16 on this CPU")
    model, x = made()
    with tb.use(tb.Settings(precision=precision)), torch.set_grad_enabled(training):
        errors = Replay(model.eval(), (x,), {}).errors(hook.for_process)
        assert model(x).dtype is torch.float32
        layers = "3 of 3" if precision == "bf16" else "1 of 1"
        assert read_back() == {"precision": precision, "precision layers": layers}
    assert 1e-4 < errors.outputs < 0.05 and errors.mismatch is None
    assert 1e-4 < errors.gradients < 0.2 if training else errors.gradients is None


class Faulty(ModelKnobs):
    """Knobs under which the convolutions of one width are wrong, in one pass or the other."""

    def __init__(self, forward=1.0, backward=1.0):
        super().__init__({"conv": "direct"})
        self.forward, self.backward = forward, backward

    def convolution(self, x, *others):
        return super().convolution(x, *others) * (self.forward if x.shape[1] == 8 else 1)

    def convolution_backward(self, gradient, x, *others):
        d_x, d_weight, d_bias = super().convolution_backward(gradient, x, *others)
        return d_x, d_weight * (self.backward if x.shape[1] == 8 else 1), d_bias


def test_a_check_judges_each_output_and_gradient_by_stocks_rounding_and_leaves_no_trace():
    model, x = made(MIDDLES["dropout"])
    model.head.weight.register_hook(lambda gradient: pytest.fail("the program's hook ran"))
    before = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    replay = Replay(model, (x,), {})
    with tb.use(EXACT):
        exact = replay.errors(hook.for_process)
        assert exact.outputs < 1e-4 and exact.mismatch is None
        wrong = replay.errors(Faulty(backward=1.1))
        assert wrong.gradients == pytest.approx(0.1, rel=0.01) and wrong.outputs < 1e-5
        assert wrong.mismatch.startswith("the gradient of first.weight differs")
        assert replay.errors(Faulty(forward=torch.nan)).mismatch
        close((model.state_dict(), torch.get_rng_state()), before)
        assert not hasattr(model, "features") and model.head.weight.grad is None
        with torch.no_grad():
            inference = Replay(model.eval(), (x,), {})
        assert "its output 1 differs" in inference.errors(Faulty(forward=1.01)).mismatch

        own = torch.Generator()
        model.middle = lambda images: images + torch.randn(images.shape, generator=own)
        assert Replay(model, (x,), {}).errors(hook.for_process) is None


def test_a_check_follows_the_programs_own_backward_pass_through_a_reentrant_checkpoint():
    class Twins(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.unused = nn.Conv2d(16, 8, 3), nn.Conv2d(8, 8, 3)

        def forward(self, x):
            return checkpoint(self.used, x, use_reentrant=True), self.unused(x[:, :8])

    model, x = Twins(), torch.randn(2, 16, 6, 6, requires_grad=True)
    with tb.use(EXACT):
        for output, is_wrong in ((0, False), (1, True)):
            replay = Replay(model, (x,), {})
            outputs = model(x)
            assert replay.watch(outputs)
            outputs[output].square().sum().backward()
            errors = replay.errors(Faulty(backward=2))
            assert errors.gradients is not None and bool(errors.mismatch) == is_wrong


def test_a_worker_that_is_forked_after_a_small_model_has_run_does_not_hang():
    printed = python("""
        import os, torch, threadbench as tb
        torch.set_num_threads(2)
        layer, rows = torch.nn.Linear(256, 256), torch.ones(4, 256)
        with tb.use(tb.Settings(linear="onednn")), torch.no_grad():
            layer(rows), layer(rows[:1])
            child = os.fork() or os._exit(len(layer(rows)) + len(layer(rows[:1])))
        print(os.waitpid(child, 0)[1] >> 8)
    """)
    assert printed == "5\n"


def test_threads_may_run_models_while_the_knobs_come_and_go():
    model, x = made()
    expected, outputs, is_done = model.eval()(x).detach(), [], threading.Event()

    def work():
        while not is_done.is_set() or len(outputs) < 20:
            with torch.no_grad():
                outputs.append(model(x))

    threads = [threading.Thread(target=work) for _ in range(2)]
    with tb.use(EXACT):
        for thread in threads:
            thread.start()
    for _ in range(100):
        with tb.use(EXACT):
            model(x)
            assert reached("conv")
    is_done.set()
    for thread in threads:
        thread.join()
    close(outputs, [expected] * len(outputs))


def test_autotune_tries_the_model_knobs_and_ends_them_with_the_loop():
    model, x = made()
    tried = set()
    with torch.no_grad():
        expected = model.eval()(x)
        for _ in tb.autotune(range(40)):
            close(model(x), expected)
            tried |= read_back().keys()
    assert {"memory_format", "linear"} <= tried and "precision" not in tried
    assert read_back() == {}
