"""Captured graphs, on networks as users write them, against stock."""

import copy
import os
import queue
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from conftest import needs_kernels, python, reached
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import threadbench as tb
from threadbench._builtin.models import images
from threadbench._model_knobs.graphs import capture as capturing
from threadbench._model_knobs.graphs import chains
from threadbench._model_knobs.graphs.calls import Kind
from threadbench._workloads.model_jobs import model_jobs
from threadbench.kernels._native import team

pytestmark = needs_kernels()
TUNED = tb.Settings(memory_format="channels_last", conv="winograd", linear="native", fuse=True)


def same(found, expected, tolerance=2e-4):
    """Some gradients are all noise, and that is in proportion to the largest tensor."""
    noise = 1e-6 * max(each.norm() for each in expected if each is not None)
    for mine, stock in zip(found, expected, strict=True):
        assert (mine is None) == (stock is None)
        if stock is not None:
            assert type(mine) is type(stock) and mine.shape == stock.shape
            assert mine.stride() == stock.stride()
            assert (mine - stock).norm() <= tolerance * (stock.norm() + 1) + noise


class Written(nn.Module):
    """Some layers, and a forward pass that is any function of them."""

    def __init__(self, function):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.b = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.point, self.depthwise = nn.Conv2d(8, 8, 1), nn.Conv2d(8, 8, 3, padding=1, groups=8)
        self.norm, self.dense = nn.BatchNorm2d(8), nn.Linear(8, 8)
        for tensor in (self.norm.running_mean, self.norm.running_var, *self.norm.parameters()):
            tensor.data.uniform_(0.5, 1.5)
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.Dropout(0.2))
        self.block.extend([nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU(inplace=True)])
        self.function = function

    def hooked(self, images):
        hook = self.block[0].register_forward_hook(lambda layer, inputs, output: output - 0.1)
        with hook:
            return self.block(images)

    def forward(self, x):
        return self.function(self, x)


def outcome(function, knobs, mode, sizes=(2, 8, 9, 12), compiler=None):
    """Every tensor that the function returns, then every gradient; and the layers reached."""
    module = Written(function).train(mode == "training")
    x = torch.randn(sizes, requires_grad=mode not in ("no_grad", "inference"))
    grad_mode = {"no_grad": torch.no_grad, "inference": torch.inference_mode}.get(mode)
    with tb.use(knobs or tb.Settings()):
        with (grad_mode or torch.enable_grad)():
            outputs = (compiler(module) if compiler else module)(x)
        outputs = [outputs] if isinstance(outputs, torch.Tensor) else list(outputs)
        if not grad_mode:
            sum(each.sin().sum() for each in outputs).backward()
        layers = {knob: reached(knob) for knob in ("conv", "memory_format")}
    gradients = [each.grad for each in (x, *module.parameters())]
    return [
        *outputs,
        *gradients,
        module.norm.running_mean,
        module.norm.running_var,
        torch.rand(2),
    ], layers


MODES = ["no_grad", "inference", "training", "frozen norm"]


def check(function, knobs=TUNED, modes=MODES, **options):
    for mode in modes:
        same(outcome(function, knobs, mode, **options)[0], outcome(function, None, mode)[0])


@pytest.fixture
def always(monkeypatch):
    monkeypatch.setenv("THREADBENCH_CAPTURE", "always")


@pytest.fixture
def unfused(monkeypatch):
    """The kinds of the steps that ran by themselves, after a chain's kernel."""
    kinds, on = [], chains._Step.on
    monkeypatch.setattr(chains._Step, "on", lambda s, x: kinds.append(s.call.kind) or on(s, x))
    return kinds


def skip_sum(m, x):
    y = m.norm(m.a(x))
    y += m.point(x)
    return functional.max_pool2d(y.relu_(), 2)


@pytest.mark.parametrize(
    ("function", "inference", "training"),
    [
        (lambda m, x: m.b(functional.relu(m.a(x))), [], []),
        (lambda m, x: torch.relu(functional.max_pool2d(m.a(x), 2)), [], []),
        (skip_sum, [], [Kind.POOL]),
        (lambda m, x: functional.relu6(m.norm(m.depthwise(x))), [], []),
        (lambda m, x: m.norm(m.a(x)).relu_(), [], []),
        (lambda m, x: (x + m.a(x)).tanh(), [], [Kind.ADD]),
        (lambda m, x: (m.a(x) + x[:1]).relu(), [], [Kind.ADD, Kind.CLAMP]),
    ],
)
def test_what_is_fused_follows_from_the_calls(function, inference, training, always, unfused):
    for mode, expected in (("no_grad", inference), ("training", training)):
        unfused.clear()
        found, layers = outcome(function, TUNED, mode)
        assert layers["memory_format"] and unfused == expected
        same(found, outcome(function, None, mode)[0])


# Each takes the module, the newest tensor, and an earlier one of the same size.
OPERATIONS = {
    "conv": lambda m, y, z: m.a(y),
    "conv of earlier": lambda m, y, z: m.b(z),
    "pointwise": lambda m, y, z: m.point(y),
    "depthwise": lambda m, y, z: m.depthwise(y),
    "norm": lambda m, y, z: m.norm(y),
    "relu": lambda m, y, z: functional.relu(y),
    "relu of earlier": lambda m, y, z: z.relu(),
    "relu_": lambda m, y, z: y.relu_(),
    "hardtanh_": lambda m, y, z: functional.hardtanh(y, -0.5, 0.7, inplace=True),
    "add": lambda m, y, z: z + y,
    "add_": lambda m, y, z: y.add_(z),
    "add_ to earlier": lambda m, y, z: z.add_(y),
    "scale earlier": lambda m, y, z: (z.mul_(0.5), y)[1],
    "pool": lambda m, y, z: functional.max_pool2d(y, 2) if y.size(2) > 2 else y,
    "drop": lambda m, y, z: z,
    "join": lambda m, y, z: torch.cat([y, z], 1)[:, 4:12],
    "gate": lambda m, y, z: y * functional.adaptive_avg_pool2d(z, 1).sigmoid(),
    "resize": lambda m, y, z: functional.interpolate(y, size=(7, 7), mode="bilinear"),
    "dropout": lambda m, y, z: functional.dropout(y, 0.3, m.training),
    "view": lambda m, y, z: y.flatten(2).mT.contiguous().mT.view(y.shape),
    "write through a view": lambda m, y, z: (z[:, 0].mul_(2), y)[1],
    "dense": lambda m, y, z: m.dense(y.permute(0, 2, 3, 1)).permute(0, 3, 1, 2),
    "block": lambda m, y, z: m.block(y),
    "hooked": lambda m, y, z: m.hooked(y),
    "checkpoint": lambda m, y, z: checkpoint(m.block, y, use_reentrant=False),
    "reentrant": lambda m, y, z: checkpoint(m.block, y, use_reentrant=True),
    "second gradient": lambda m, y, z: y + slope_of(m.block(y).square().sum(), y),
}
USUAL = ["conv", "norm", "relu", "relu_", "pool", "add_"]


def slope_of(total, images):
    return torch.autograd.grad(total, images, create_graph=True)[0] if images.requires_grad else 0


def random_program(seed):
    rng = random.Random(seed)
    names = [rng.choice(rng.choice([USUAL, list(OPERATIONS)])) for _ in range(7)]
    program = [(OPERATIONS[name], rng.randrange(4)) for name in names]

    def function(m, x):
        held = [x * 1]
        y = m.a(held[0])
        for operation, choice in program:
            alike = [each for each in held if each.shape == y.shape] or [y]
            if choice == 0:
                held.append(y)
            y = operation(m, y, alike[choice % len(alike)])
        return y, *held

    conv = rng.choice(["winograd", "winograd", "direct", "im2col"])
    linear = "native" if seed % 3 else "onednn"
    knobs = tb.Settings(conv=conv, fuse=seed % 5 > 0, memory_format="channels_last", linear=linear)
    return function, knobs, rng.choice(MODES)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:None of the inputs", "ignore:The .grad attribute")
def test_any_program_of_such_calls(capture):
    """Some are refused by stock, since they change a saved tensor. Some are beyond Dynamo."""
    in_graphs = compared = 0
    for seed in range(int(os.environ.get("PROGRAMS", "40" if capture else "150"))):
        function, knobs, mode = random_program(seed)
        try:
            expected = outcome(function, None, mode)[0]
        except RuntimeError as error:
            assert "inplace" in str(error) or "checkpoint" in str(error).lower()
            continue
        found, layers = outcome(function, knobs, mode)
        same(found, expected, 1e-3)
        assert layers["conv"], seed
        compared += 1
        in_graphs += bool(layers["memory_format"])
    assert compared > 20 and (in_graphs > compared / 2 if capture else not in_graphs)


def test_hooks_see_and_change_the_right_tensors(capture):
    def run(knobs):
        torch.manual_seed(0)
        layers = [nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3), nn.ReLU()]
        net, seen = nn.Sequential(*layers, nn.Conv2d(8, 8, 1), nn.ReLU(), nn.MaxPool2d(2)), []

        def watch_gradient(layer, inputs, output):
            if output.requires_grad:
                output.register_hook(seen.append)

        net[0].register_forward_hook(lambda layer, inputs, output: seen.append(output))
        net[2].register_forward_pre_hook(lambda layer, inputs: seen.append(inputs[0].clone()))
        net[3].register_forward_hook(lambda layer, inputs, output: output - 0.1)
        net[4].register_full_backward_hook(lambda layer, inner, outer: seen.extend(inner + outer))
        net[5].register_forward_hook(watch_gradient)
        model = tb.Model(net, torch.randn(2, 8, 17, 14), torch.sum)
        return [model.forward(knobs), model.step(knobs), *seen, net[0].weight.grad]

    same(run(TUNED), run(None))


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return 2 * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * gradient


def scripted(m, x):
    with warnings.catch_warnings(action="ignore"):
        unit = torch.jit.CompilationUnit("def f(y):\n    return y * y\n")
    return unit.f(m.a(x).relu())


def in_another_thread(m, x):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(lambda y: y.detach() + 1, m.a(x).relu()).result() + x


def written_through_a_view(m, x):
    y = m.a(x)
    y.view(len(y), -1)[:, :50] *= 2
    return y, m.b(y)[:, :4].view(2, -1)


def without_gradient_for_a_while(m, x):
    y = m.a(x)
    with torch.no_grad():
        z = y.relu()
        w = m.b(z)
    return y, z + w.relu()


def penalty(m, x):
    y = functional.max_pool2d(m.b(m.a(x).relu()).relu(), 2)
    y = m.dense(y.mean((2, 3))).square().sum()
    return torch.autograd.grad(y, x, create_graph=True)[0] if x.requires_grad else y


def counted(m, x):
    y = m.a(x)
    with FlopCounterMode(display=False) as counter:
        y = m.b(y.relu())
    return y + counter.get_total_flops() / 1e5


def cast(m, x):
    y = m.a(x)
    with torch.autocast("cpu"):
        assert m.b(y.relu()).dtype == m.dense(y.mean((2, 3))).dtype == torch.bfloat16
    return y


UNUSUAL = {
    "custom function": lambda m, x: Doubled.apply(m.a(x)).relu(),
    "numpy": lambda m, x: x + torch.tensor(m.a(x).relu().detach().numpy()),
    "deepcopy": lambda m, x: x + copy.deepcopy(m.a(x).relu().detach()),
    "checkpoint": lambda m, x: checkpoint(
        lambda y: m.dense(m.b(m.a(y).relu()).mean((2, 3))), x, use_reentrant=False
    ),
    "vmap": lambda m, x: torch.vmap(lambda one: m.a(one[None]).relu())(x),
    "unbatched": lambda m, x: m.a(x[0]).relu(),
    "empty": lambda m, x: m.a(x[:0]).relu(),
    "odd pool": lambda m, x: functional.max_pool2d(m.a(x).relu(), 2, ceil_mode=True),
    "other pool": lambda m, x: functional.max_pool2d(m.a(x).relu(), 2, 1),
    "indices": lambda m, x: functional.max_pool2d(m.a(x), 2, return_indices=True)[0],
    "broadcast": lambda m, x: (m.a(x) + x[:1] + 1).relu(),
    "scaled add": lambda m, x: torch.add(m.a(x), x, alpha=2),
    "computed weight": lambda m, x: torch.conv2d(x, m.a(x).relu()),
    "transposed dense": lambda m, x: torch.addmm(m.dense.bias, x.mean((2, 3)), m.dense.weight),
    "dense on images": lambda m, x: m.dense(m.a(x).permute(0, 2, 3, 1)).relu_(),
    "changed after a clamp": lambda m, x: functional.hardtanh(m.norm(m.a(x))).add_(x),
    "dense on a vector": lambda m, x: m.dense(x[0, :, 0, 0]),
    **{
        each.__name__: each
        for each in (
            scripted, in_another_thread, written_through_a_view, without_gradient_for_a_while,
            penalty, counted, cast,
        )
    },
}  # fmt: skip


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_code_gets_stocks_answers(name, capture):
    check(UNUSUAL[name], modes=["inference", "training"] if capture else MODES)


def test_a_mistake_raises_torchs_own_error_and_leaves_nothing_behind(capture):
    held = queue.SimpleQueue()

    def mistaken(m, x):
        held.put(m.a(x).relu())
        return m.a(x[:, :5])

    with pytest.raises(RuntimeError, match="to have 8 channels, but got 5"):
        outcome(mistaken, TUNED, "no_grad")
    same([held.get()], outcome(lambda m, x: m.a(x).relu(), None, "no_grad")[0][:1])


def test_a_graph_can_be_run_backward_twice(always):
    def twice(knobs):
        module = Written(lambda m, x: functional.max_pool2d(m.b(m.a(x).relu()).relu(), 2))
        with tb.use(knobs):
            loss = module(torch.randn(2, 8, 6, 6)).square().sum()
        return [torch.autograd.grad(loss, module.a.weight, retain_graph=True)[0] for _ in "12"]

    same(twice(TUNED), twice(tb.Settings()))


@pytest.mark.slow
def test_a_built_in_network_in_inference():
    model = images.mobilenet_v2(batch=1)
    same([model.forward(TUNED)], [model.forward()], 1e-5)


def offered(function):
    model = tb.Model(Written(function), torch.randn(2, 8, 6, 6), torch.sum)
    for_any_model = {"memory_format", "compile", "precision"}
    return [set(job.info().knobs) - for_any_model for job in model_jobs(model).values()]


def test_a_knob_is_offered_only_where_it_can_act():
    assert offered(lambda m, x: m.a(x).relu()) == [{"conv", "fuse"}] * 2
    assert offered(lambda m, x: m.dense(x.mean((2, 3)))) == [{"linear", "fuse"}, {"linear"}]


def test_dense_layers_and_their_gradients_run_on_onednn():
    layer = nn.Linear(4096, 2048)  # large enough for the rows to be packed in its place
    model = tb.Model(layer, torch.randn(3, 4096, requires_grad=True), lambda y: y.square().sum())
    expected = [model.step(), layer.weight.grad, layer.bias.grad, model.inputs.grad]
    layer.weight.grad = layer.bias.grad = model.inputs.grad = None
    with torch.profiler.profile() as profile:
        loss = model.step(tb.Settings(linear="onednn"))
    names = [event.name for event in profile.events()]
    assert names.count("mkldnn::_linear_pointwise") == 3
    same([loss, layer.weight.grad, layer.bias.grad, model.inputs.grad], expected)


def test_batched_and_second_gradients_of_the_fused_steps(always):
    def run(knobs):
        module = Written(lambda m, x: m.norm(m.b(functional.max_pool2d(m.a(x).relu(), 2))).relu())
        x = torch.randn(2, 8, 6, 6, requires_grad=True)
        with tb.use(knobs):
            y = module(x)
            assert reached("memory_format") == 2 * (knobs is TUNED)
            rows = torch.randn(3, *y.shape)
            (batched,) = torch.autograd.grad(y, x, rows, retain_graph=True, is_grads_batched=True)
            (slope,) = torch.autograd.grad(y.sin().sum(), x, create_graph=True)
            slope.square().sum().backward()
        return [batched.contiguous(), slope, x.grad, module.b.weight.grad, module.norm.weight.grad]

    same(run(TUNED), run(tb.Settings()), 1e-3)


def test_a_hook_that_is_added_after_the_capture_runs(always):
    module, x, seen = Written(lambda m, x: m.b(m.a(x).relu())), torch.randn(2, 8, 6, 6), []
    with tb.use(TUNED), torch.no_grad():
        module(x)
        assert reached("memory_format") == 2
        with module.a.register_forward_hook(lambda *call: seen.append(call[2])):
            module(x)
        with nn.modules.module.register_module_forward_hook(lambda *call: seen.append(call[2])):
            module(x)
    same(seen[:2], [module.a(x).detach()] * 2)


@pytest.mark.parametrize("change", ["forward", "class", "function", "attribute"])
def test_a_sequential_is_read_anew_on_each_call(change, monkeypatch):
    net, x = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU()), torch.randn(2, 8, 6, 6)
    with tb.use(TUNED), torch.no_grad():
        net(x)
        assert reached("fuse") == 1
        place, name, value = {
            "forward": (net[1], "forward", torch.sin),
            "class": (nn.ReLU, "forward", lambda _, images: images.sin()),
            "function": (functional, "relu", lambda images, inplace: images.view(-1)),
            "attribute": (net[0], "padding", (1, 1)),
        }[change]
        monkeypatch.setattr(place, name, value)
        found = net(x)
    same([found], [net(x).detach()])


def test_a_module_is_captured_only_once_that_will_pay(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(capturing, "perf_counter", lambda: now[0])
    monkeypatch.setattr(capturing.threads, "others_are_waiting", lambda: True)
    in_parts = capturing.sequential.graph_of

    def taking_a_second(*call):
        now[0] += call[0] is module
        return in_parts(*call)

    monkeypatch.setattr(capturing.sequential, "graph_of", taking_a_second)
    module, x = Written(lambda m, x: m.b(m.a(x).relu())), torch.randn(2, 8, 6, 6)
    with tb.use(TUNED), torch.no_grad():
        due = capturing.PAYBACK * capturing.expected_seconds(module)
        while now[0] < due:
            module(x)
        assert reached("conv") == 2 and not reached("memory_format")
        assert {"library": "model", "knob": "fuse", "value": None} in tb.current()
        module(x)
        assert reached("memory_format") == 2
        captured_at = now[0]
        module(x), module(x[:1])  # another size has to earn its own capture
        assert now[0] == captured_at + 1


@pytest.mark.slow
def test_a_capture_waits_for_the_programs_threads_and_not_for_our_own():
    program = """
        import threading, time, torch, threadbench as tb
        class Net(torch.nn.Conv2d):
            def forward(self, x):
                return super().forward(x).relu()
        def is_fused():
            net(torch.ones(1, 8, 9, 9))
            return {"library": "model", "knob": "fuse", "value": True} in tb.current()
        def keep_busy():
            started.append(True)
            while not is_done:
                time.sleep(0.001)
        net, started, is_done = Net(8, 8, 3), [], False
        with tb.use(tb.Settings(fuse=True)):
            (thread := threading.Thread(target=keep_busy)).start()
            while not started:
                time.sleep(0.001)
            print(is_fused())
            is_done = True
            thread.join()
            print(is_fused())
    """
    assert python(program, env={"THREADBENCH_CAPTURE": "early"}).split() == ["False", "True"]


@pytest.mark.slow
def test_a_short_script_does_not_import_dynamo_and_a_wrong_policy_is_refused():
    program = """
        import sys, torch, threadbench as tb
        class Net(torch.nn.Conv2d):
            def forward(self, x):
                return super().forward(x).relu()
        try:
            with tb.use(tb.Settings(fuse=True)):
                torch.nn.Sequential(Net(8, 8, 3), torch.nn.Conv2d(8, 8, 1))(torch.ones(1, 8, 9, 9))
        except ValueError as error:
            print(error)
        print("torch._dynamo" in sys.modules)
    """
    assert python(program) == "False\n"
    assert "did you mean always?" in python(program, env={"THREADBENCH_CAPTURE": "alway"})


def with_backend(module):
    torch.compiler.reset()
    return torch.compile(module, backend="threadbench")


def checkpointed_dropout(m, x):
    return checkpoint(m.block, m.a(x).relu(), use_reentrant=True)


@pytest.mark.parametrize(
    "function",
    [skip_sum, checkpointed_dropout, UNUSUAL["dense on images"], UNUSUAL["custom function"]],
    ids=range(4),
)
@pytest.mark.filterwarnings("ignore")
def test_the_backend_gives_stocks_answers(function):
    check(function, None, ["no_grad", "training"], compiler=with_backend)


def test_the_backend_runs_our_kernels_on_any_batch_and_size_with_no_compiler(monkeypatch):
    ran, run = [], team.run_steps
    monkeypatch.setattr(team, "run_steps", lambda *call: ran.append(call[1]) or run(*call))
    monkeypatch.setenv("PATH", "")
    module = Written(lambda m, x: m.dense(skip_sum(m, x).mean((2, 3)))).eval()
    compiled = with_backend(module)
    for number, sizes in enumerate([(2, 8, 8, 8), (3, 8, 10, 6), (5, 8, 14, 12), (9, 8, 4, 4)]):
        x = torch.randn(sizes)
        with (
            torch.no_grad(),
            torch.compiler.set_stance("fail_on_recompile" if number > 1 else "default"),
        ):
            ran.clear()
            same([compiled(x)], [module(x)])
        assert sum(count > 1 for count in ran) == 1  # any other call checks or packs the filters
    with pytest.raises(Exception, match="did you mean linear"):
        torch.compile(lambda x: x + 1, backend="threadbench", options={"liner": "blas"})(x)


def test_a_torch_that_lacks_a_private_name_runs_as_stock_with_one_warning():
    printed = python("""
        import warnings, torch, threadbench as tb
        del torch._C._conv_determine_backend_memory_format
        net = torch.nn.Sequential(torch.nn.Conv2d(8, 8, 3), torch.nn.ReLU())
        x = torch.randn(2, 8, 9, 9)
        knobs = tb.Settings(conv="winograd", fuse=True)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with tb.use(knobs):
                print(torch.equal(net(x), tb.Model(net, x).forward(knobs)))
                found = net(x)
        print(torch.equal(found, net(x)), len(caught), caught[0].message)
    """)
    assert printed.startswith("True\nTrue 1 ") and "run as stock" in printed
