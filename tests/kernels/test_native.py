"""Around the compiled kernels: checks, plans, threads, the build, and doing without them."""

import ctypes
import json
import os
import platform
import shutil
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import psutil
import pytest
import torch
from conftest import TESTS, cli, needs_kernels, python, refused, script, toy
from hypothesis import given
from hypothesis import strategies as st

import threadbench as tb
from threadbench._machine.caches import second_level_share
from threadbench.kernels import _shape, conv, conv_backward_data, conv_backward_filter
from threadbench.kernels._native import convolution, jobs, library, operands, plans, team
from threadbench.kernels._native.operands import Epilogue

VGG19 = [
    (3, 224, 64), (64, 224, 64), (64, 112, 128), (128, 112, 128), (128, 56, 256), (256, 56, 256),
    (256, 28, 512), (512, 28, 512), (512, 14, 512),
]  # fmt: skip
OFF = {library.VARIABLE: "off"}


@pytest.mark.skipif(
    not shutil.which("cc") or platform.machine() not in ("x86_64", "aarch64"),
    reason="needs a C compiler",
)
def test_they_were_built_and_link_to_neither_torch_nor_python_nor_openmp():
    assert library._built(), "install the package again, so that its C is compiled"
    for path in library._built().values():
        lines = subprocess.check_output(["ldd", path], text=True).splitlines()
        linked = " ".join(line.split()[0] for line in lines)
        assert lines and not any(name in linked for name in ("torch", "c10", "python", "omp"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_pythons_structures_are_cs():
    structures = [each for each in vars(jobs).values() if getattr(each, "_fields_", None)]
    claims = [
        f'_Static_assert(offsetof({each.__name__}, {name}) == {getattr(each, name).offset}, "");'
        for each in structures
        for name, _ in each._fields_
    ]
    claims += [
        f'_Static_assert(sizeof({s.__name__}) == {ctypes.sizeof(s)}, "");' for s in structures
    ]
    claims += [
        f'_Static_assert({each.name} == {each}, "");'
        for each in (*jobs.Operation, *jobs.PoolingKind)
    ]
    limits = ("MOST_INSTRUCTIONS", "MOST_OPERANDS", "REGISTERS")
    claims += [f'_Static_assert({name} == {getattr(jobs, name)}, "");' for name in limits]
    source = script("\n".join(["#include <stddef.h>", '#include "kernels.h"', *claims]), "check.c")
    folder = TESTS.parent / "threadbench/kernels/_native/c"
    assert len(structures) > 10
    subprocess.run(["cc", "-fsyntax-only", f"-I{folder}", source], check=True)


def freed():
    tensor = operands.empty_images((1, 8, 6, 6))
    tensor.untyped_storage().resize_(16)
    return tensor


@needs_kernels()
@pytest.mark.parametrize("role", ["x", "weight", "residual", "output"])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda t: t.double(),
        lambda t: t.to("meta"),
        lambda t: t[:, :4].contiguous(memory_format=operands.LAST),
        lambda t: t._neg_view(),
        lambda t: freed(),
    ],
    ids=["dtype", "device", "shape", "negated", "freed"],
)
def test_a_wrong_tensor_never_reaches_c(role, spoil):
    shape = _shape.checked((1, 8, 6, 6), (8, 8, 3, 3), 1, 1, 1, 1)
    given = {name: operands.empty_images(shape.output) for name in ("x", "residual", "output")}
    given["weight"] = operands.empty_images(shape.weight)
    given[role] = spoil(given[role])
    steps = Epilogue(residual=given["residual"])
    with pytest.raises(ValueError, match=r"compiled kernel|freed"):
        convolution.WINOGRAD.forward_task(
            shape, given["x"], given["weight"], steps, given["output"], keep=False
        )


@needs_kernels()
def test_nor_do_wrong_strides_or_a_shape_that_the_kernel_lacks():
    x, weight = torch.ones(1, 8, 6, 6), torch.ones(8, 8, 3, 3)
    with pytest.raises(ValueError, match="strides"):
        shape = _shape.checked((1, 8, 6, 6), (8, 8, 3, 3), 1, 1, 1, 1)
        convolution.WINOGRAD.forward(shape, x, weight, None, torch.empty(shape.output))
    with pytest.raises(ValueError, match="cannot run"):
        shape = _shape.checked((1, 8, 6, 6), (8, 8, 3, 3), 2, 1, 1, 1)
        convolution.WINOGRAD.forward(shape, x, weight, None, operands.empty_images(shape.output))


@needs_kernels()
def test_offsets_beyond_32_bits():
    far = (1 << 32) + 64
    try:
        memory = torch.empty(far + 8 * 36)  # only two pages of it are touched
    except RuntimeError:
        pytest.skip("needs 17 GB of address space")
    x = memory.as_strided((2, 8, 6, 6), (far, 1, 48, 8)).copy_(torch.randn(2, 8, 6, 6))
    weight = torch.randn(8, 8, 3, 3)
    found = conv(x, weight, algorithm="winograd")
    assert torch.allclose(found, torch.conv2d(x.contiguous(), weight), atol=1e-3)


@pytest.mark.parametrize("sizes", [(0, 8, 5, 5), (2, 0, 5, 5), (2, 8, 1, 1)])
def test_empty_and_one_pixel_images(sizes):
    x, weight, bias = torch.randn(sizes), torch.randn(4, sizes[1], 3, 3), torch.randn(4)
    how = {"padding": 1, "algorithm": "winograd"}
    y = conv(x, weight, bias, **how)
    expected = bias.view(4, 1, 1) + torch.einsum("nchw,kc->nkhw", x, weight[..., 1, 1])
    assert y.shape == expected.shape and torch.allclose(y, expected, atol=1e-4)
    assert conv_backward_data(sizes, weight, y, **how).shape == sizes
    d_weight = conv_backward_filter(x, weight.shape, y, **how)
    assert torch.allclose(d_weight[..., 1, 1], torch.einsum("nchw,nkhw->kc", x, y), atol=1e-4)


@pytest.mark.parametrize("sizes", [(16, 64, 6), (8, 16, 6), (4, 16, 5)], ids=library.VARIANTS)
@pytest.mark.parametrize(("channels", "side", "filters"), VGG19[1:])
def test_batch_1_has_pieces_for_64_threads(sizes, channels, side, filters):
    variant, tiles = library.Variant("any", *sizes), plans.TILES
    problem = plans.Problem(1, side, side, channels, filters, 9, variant, 64, 1 << 20)
    usual = plans.convolution(problem, tiles)
    for plan in (
        usual,
        plans.with_kept_filters(problem, usual),
        plans.filter_gradient(problem, tiles),
    ):
        assert plan is None or plan.pieces(problem) >= 64


@needs_kernels()
@given(
    st.sampled_from([1, 8, 256, 100_000]),
    st.sampled_from([1, 14, 224, 4096]),
    st.tuples(*[st.sampled_from([1, 64, 512, 900, 8192])] * 2),
    st.sampled_from([1, 2, 128]),
    st.sampled_from([(convolution.WINOGRAD, 3), (convolution.IM2COL, 3), (convolution.IM2COL, 1)]),
)
def test_scratch_memory_is_within_what_the_docs_say(batch, side, widths, threads, kind):
    """With a team that has no memory, a kernel only says how much it needs."""
    (channels, filters), (kernel, size) = widths, kind
    if kernel is convolution.IM2COL:
        channels = min(channels, plans.LONGEST_PATCH // size**2)
    shape = _shape.checked(
        (batch, channels, side, side), (filters, channels, size, size), 1, 1, 1, 1
    )
    forward = convolution._planned(kernel, shape, operands.LAST, threads, False)[0]
    plan = plans.filter_gradient(
        convolution._problem(shape, shape.output, channels, threads), kernel.tiles
    )
    gradient = jobs.Images(None, None, batch, *shape.output[2:], filters)
    backward = jobs.FilterGradient(
        forward.input, gradient, forward.window, None, None, None, 0, *plan
    )
    for job in (forward, backward):
        empty = jobs.Team(threads=threads, cache=1 << 18, log=1)  # with a log, it opens no region
        steps = bytes(jobs.Step(jobs.KERNELS[type(job)])) + bytes(job)
        assert not library.loaded().run_steps(steps, 1, ctypes.byref(empty))
        assert (
            0 < 4 * (empty.shared_needed + threads * empty.own_needed) <= (72 + 16 * threads) << 20
        )


def test_a_cache_that_a_cluster_of_cores_shares_is_divided_among_them():
    def describe(cpu, size, users, threads):
        folder = Path(f"sys/devices/system/cpu/cpu{cpu}")
        files = {"level": "2", "size": size, "shared_cpu_list": users}
        files = {f"cache/index2/{name}": text for name, text in files.items()}
        for name, text in (files | {"topology/thread_siblings_list": threads}).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    for cpu in range(2):  # one large core with two threads, and a cluster of four small ones
        describe(cpu, "1280K", "0-1", "0-1")
    for cpu in range(2, 6):
        describe(cpu, "2048K", "2-5", str(cpu))
    assert second_level_share(Path(), {0, 1}) == 1280 << 10
    assert second_level_share(Path(), range(6)) == 512 << 10
    assert second_level_share(Path(), {9}) == 1 << 20


@pytest.mark.slow
@needs_kernels()
def test_they_run_on_torchs_threads_and_start_none():
    printed = python("""
        import os, psutil, torch, threadbench as tb
        from threadbench.kernels import conv

        def busy(scope):
            before = {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}
            with scope:
                for _ in range(30):
                    conv(x, weight, algorithm="winograd")
            after = {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}
            assert after.keys() == before.keys()
            used = [after[each] - before[each] for each in after]
            return sum(each > 0.05 * sum(used) for each in used)

        x, weight = torch.randn(8, 128, 56, 56), torch.randn(128, 128, 3, 3)
        with tb.limit(3):
            x.exp()
        busy(tb.limit(intra_op=3))  # other pools' threads spin for a moment once they have started
        print(busy(tb.limit(intra_op=3)), busy(tb.limit(1)), busy(tb.share(4096)))
    """, env={"OMP_WAIT_POLICY": "passive"})  # fmt: skip
    assert printed == "3 1 1\n"


@needs_kernels()
def test_the_gil_is_released(monkeypatch):
    """Nothing else lets go of it here, so the other thread can only run during the kernel."""
    inside, seen, run = False, [], team.run
    asked = threading.Event()

    def watched(task):
        nonlocal inside
        inside = True
        asked.set()
        run(task)
        inside = False

    monkeypatch.setattr(team, "run", watched)
    x, weight = operands.empty_images((16, 128, 56, 56)).fill_(1), torch.ones(128, 128, 3, 3)
    conv(x, weight, algorithm="winograd")  # which gets the scratch memory
    asked.clear()
    other = threading.Thread(target=lambda: (asked.wait(), seen.append(inside)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        other.start()
        conv(x, weight, algorithm="winograd")
        other.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen == [True]


@needs_kernels()
def test_the_same_bits_on_every_call_with_more_threads_than_cores():
    x, weight, gradient = (
        torch.randn(s) for s in ((5, 40, 33, 29), (24, 40, 3, 3), (5, 24, 31, 27))
    )
    with tb.limit(2 * psutil.cpu_count() + 3):
        for call in (
            lambda: conv(x, weight, algorithm="winograd"),
            lambda: conv_backward_data(x.shape, weight, gradient, algorithm="winograd"),
            lambda: conv_backward_filter(x, weight.shape, gradient, algorithm="winograd"),
        ):
            assert len({call().numpy().tobytes() for _ in range(10)}) == 1


def measured(env):
    benchmark = {"name": "net", "target": toy("small_net"), "phase": "forward", "repeats": 1}
    suite = script(json.dumps([benchmark | {"settings": {"conv": "winograd"}}]), "suite.yaml")
    done = cli("run", suite, "--out", "r.json", env=env)
    document = json.loads(Path("r.json").read_text())
    ran = {
        e["value"] for row in document["rows"] for e in row["observed"] if e["knob"] == "kernels"
    }
    assert done.returncode == 0, done.stderr
    return done.stdout, document["environments"]["e1"]["kernels"], ran


@pytest.mark.slow
@needs_kernels()
def test_a_result_says_which_variant_ran():
    last = [n for n in library.VARIANTS if isinstance(library.load(n), library.Library)][-1]
    printed, kernels, ran = measured({library.VARIABLE: last})
    assert kernels == {"variant": last} and ran == {last} and f"{last} kernels" in printed
    assert tb.info()["kernels"] == {"variant": library.loaded().variant.name}
    refused(cli("info", env={library.VARIABLE: "avx3"}), "THREADBENCH_KERNELS", "avx2")


@pytest.mark.slow
def test_without_them_torchs_winograd_runs_and_the_report_says_so():
    printed, kernels, ran = measured(OFF)
    assert "variant" not in kernels and ran == {"oneDNN+torch"}
    assert "compiled kernels are missing" in printed and "unset THREADBENCH_KERNELS" in printed


@pytest.mark.slow
def test_it_installs_without_a_c_compiler_and_says_how_to_get_the_kernels():
    pip = [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "--no-build-isolation"]
    subprocess.run([*pip, TESTS.parent], env=os.environ | {"CC": "/absent/cc"}, check=True)
    (wheel,) = Path().glob("*.whl")
    assert wheel.name.endswith("-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall("site")
    # Without the site module, an editable install's import hook is not there to find the checkout.
    path = os.pathsep.join([os.path.abspath("site"), *filter(None, sys.path)])
    for command in ("info", "doctor"):
        printed = subprocess.check_output(
            [sys.executable, "-S", "-m", "threadbench", command],
            env=os.environ | {"PYTHONPATH": path},
            text=True,
        )
        assert "not built when threadbench was installed" in printed and "install gcc" in printed
