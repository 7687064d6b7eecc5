"""Models on ONNX Runtime, JAX, TensorFlow and torch.compile, each against the real library."""

import importlib.util
import json
import shutil

import pytest
import torch
from conftest import cli, needs_cpus, python, refused, script, toy

import threadbench as tb
from threadbench._builtin import backends
from threadbench._builtin.backends import agreement


def needs(backend):
    lacking = [m for m in backends.BACKENDS[backend].needs if not importlib.util.find_spec(m)]
    return pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")


def read(row, library):
    return {each["knob"]: each["value"] for each in row["observed"] if each["library"] == library}


def sweep(target, **options):
    return tb.sweep(target, device="cpu", progress=False, **options)


def run(*benchmarks):
    """One process for each row, which a sweep would give five."""
    listed = [{"name": str(at), "repeats": 1} | each for at, each in enumerate(benchmarks)]
    done = cli("run", script(json.dumps(listed), "s.yaml"), "--json")
    assert done.stdout, done.stderr
    return json.loads(done.stdout)["rows"]


@pytest.mark.slow
@needs("onnxruntime")
def test_onnx_runtime_takes_its_knobs_and_its_export_is_cached_and_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = """
        import torch, threadbench as tb
        class Net(torch.nn.Module):
            def forward(self, x, scale):
                return {"out": x.sin() * scale * FACTOR}
        @tb.workload
        def net():
            return tb.Model(Net(), {"x": torch.linspace(1, 2, 8), "scale": 3})
    """
    script(source.replace("FACTOR", "1"))
    knobs = {"intra_op": 3, "inter_op": 4, "execution": "parallel", "wait": "sleep"}
    benchmark = {"target": "script.py:net", "backend": "onnxruntime", "settings": knobs}
    (row,) = run(benchmark)
    assert row["backend"] == "onnxruntime" and read(row, "onnxruntime") == knobs, row["reason"]
    (export,) = tmp_path.glob("threadbench/onnx/*/model.onnx")
    made = export.stat().st_mtime_ns
    assert run(benchmark)[0]["status"] == "ok" and export.stat().st_mtime_ns == made
    script(source.replace("FACTOR", "2"))  # the same key, so only the check can tell
    assert run(benchmark)[0]["status"] == "ok" and export.stat().st_mtime_ns > made


@pytest.mark.slow
@needs("onnxruntime")
def test_backends_are_curves_and_a_mismatch_fails_its_row():
    script("""
        import torch, threadbench as tb
        class Net(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x) + (len(x) > 1 and torch.compiler.is_exporting())
        @tb.workload
        def net(batch: int = 1):
            torch.manual_seed(0)
            return tb.Model(Net(4, 4), torch.ones(batch, 4), torch.sum)
    """)
    result = sweep("script.py:net", batch=[1, 2], backend="torch,onnxruntime", phase="forward")
    rows = {(row["params"]["batch"], row["label"]): row for row in result.rows}
    assert rows[1, "onnxruntime"]["speedup"]["baseline"] == rows[1, "torch"]["id"]
    assert "is off torch's" in rows[2, "onnxruntime"]["reason"]
    assert rows[2, "onnxruntime"]["status"] == "failed" and rows[2, "torch"]["status"] == "ok"


KERAS_BACKENDS = [pytest.param(name, marks=needs(name)) for name in ("jax", "tensorflow")]


@pytest.mark.slow
@pytest.mark.parametrize("backend", KERAS_BACKENDS)
def test_pools_are_really_sized(backend):
    knobs = {"intra_op": 3} | ({"inter_op": 5} if backend == "tensorflow" else {})
    rows = run(
        {"target": "small_cnn", "params": {"batch": 2}, "backend": backend, "settings": knobs}
    )
    assert [row["phase"] for row in rows] == ["forward", "backward", "step"]
    for row in rows:
        assert read(row, backend) == knobs and "compile" in row["metrics"], row["reason"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", KERAS_BACKENDS)
def test_every_translated_layer_gives_torchs_gradients(backend):
    printed = python(
        f"""
        import numpy as np, torch, threadbench as tb
        from torch import nn
        from threadbench._builtin.backends.{backend}_job import job
        from threadbench._builtin.networks import inception, residual
        torch.manual_seed(0)
        module = nn.Sequential(
            *residual._conv(3, 8, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1),
            residual._Sum([*residual._conv(8, 8, 3, groups=8), nn.ReLU6()], []),
            inception._ParallelBranches(
                nn.AvgPool2d(3, 1, 1), nn.Conv2d(8, 4, (1, 3), padding=(0, 1))
            ),
            nn.MaxPool2d((1, 2), 2, ceil_mode=True), nn.AdaptiveAvgPool2d(3), nn.Flatten(),
            nn.Dropout(0), nn.Linear(108, 5),
        )
        model = tb.Model(module, torch.randn(4, 3, 26, 26), lambda y: (y * torch.arange(5)).sum())
        found = job(model, training=True).forward()()
        model.step()
        expected = sorted(float(each.grad.norm()) for each in module.parameters())
        print(np.allclose(sorted(np.linalg.norm(each) for each in found), expected, 1e-3, 1e-4))
        """,
        env={"KERAS_BACKEND": backend, "JAX_PLATFORMS": "cpu"},
    )
    assert printed == "True\n"


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="needs a C++ compiler")
def test_compile_time_is_reported_apart():
    (row,) = run({"target": "mlp", "backend": "torch-compile", "phase": "forward"})
    assert row["status"] == "ok", row["reason"]
    assert row["metrics"]["compile"]["value"] > 10 * row["seconds"]


def test_the_check_is_not_fooled_by_nan_or_shapes():
    one = torch.ones(3)
    agreement.check("it", [one * 1.0001, one / 0], [one, one / 0])
    for wrong in (one * 1.01, one * torch.nan, one[None]):
        with pytest.raises(agreement.Mismatch):
            agreement.check("it", [wrong], [one])


def test_a_missing_backend_gives_its_install_line(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ValueError, match="pip install onnx onnxruntime onnxscript"):
        sweep("mlp", backend="onnxruntime")


def test_what_a_backend_cannot_do_is_refused():
    refused(cli("sweep", "mlp", "--backend", "onnxrutime"), "did you mean onnxruntime?")
    refused(cli("sweep", toy("nap"), "--backend", "torch-compile"), "only a tb.Model")


@pytest.mark.slow
@needs_cpus(2)
def test_tune_searches_inter_op_only_where_work_is_forked():
    eager = cli("tune", "mlp", "--dry-run").stderr
    forked = cli("tune", "branches", "--set", "depth=2", "--dry-run").stderr
    assert "intra_op=" in eager and "inter_op" not in eager and "inter_op=" in forked
