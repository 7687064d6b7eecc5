"""The GPU's paths, against stand-ins for the hardware."""

from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from conftest import cli, refused, toy

import threadbench as tb
from threadbench._builtin.registry import resolve
from threadbench._measure.engine import Engine
from threadbench._measure.messages import MeasureError, Task
from threadbench._measure.rows import rows_of
from threadbench._measure.turns import Side, measure_pair
from threadbench._measure.worker.main import _explain
from threadbench._runtimes.onnx_sessions import SizedSession
from threadbench._runtimes.reading import Reading
from threadbench._workloads.jobs import JobInfo
from threadbench._workloads.placing import on_device


@pytest.mark.parametrize(("makes_tensors", "expected"), [(False, [1, 1, 0, 0]), (True, [1] * 4)])
def test_a_loss_is_called_plainly_once_its_labels_have_moved(makes_tensors, expected):
    labels, modes = torch.zeros(4, dtype=torch.long), []

    def loss(output):
        modes.append(torch._C._len_torch_function_stack())
        weights = torch.ones(3) if makes_tensors else None
        return torch.nn.functional.cross_entropy(output, labels, weights)

    moved = on_device(tb.Model(torch.nn.Linear(2, 3), torch.ones(4, 2), loss), "meta")
    assert all(moved.step().is_meta for _ in expected)
    assert modes == expected


@pytest.mark.parametrize(
    ("message", "status"),
    [
        ("CUDA error: out of memory\nCUDA kernel errors might be reported later", "skipped"),
        ("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", "skipped"),
        ("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED", "skipped"),
        ("Failed to allocate memory for requested buffer of size 822083584", "skipped"),
        ("CUDA error: an illegal memory access was encountered", "failed"),
    ],
)
def test_every_way_of_not_fitting_is_a_skip(message, status):
    assert _explain(RuntimeError(message)).status == status


@pytest.mark.slow
def test_suspended_workers_give_up_their_contexts_when_another_does_not_fit():
    with Engine(resolve(toy("on_small_gpu")), None, None) as engine:
        side = Side("cuda", Task({}, "run", device="cuda"))
        for pair in range(2):
            measure_pair(engine, [side], pair, seed=0)
    assert side.error is None and len(side.measurements) == 2 and Path("was full").exists()

    side.error = MeasureError("skipped", "out of memory")
    (row,) = rows_of([side], "run", "w", JobInfo(("run",)), str)
    assert row.status == "ok" and len(row.samples) == 2


@pytest.mark.parametrize("option", ["0", "1"])
def test_onnx_runtime_says_whether_it_used_tf32(option):
    onnxruntime = pytest.importorskip("onnxruntime")
    sized = SizedSession.__new__(SizedSession)
    vars(sized).update(_knobs={}, _is_parallel=False, _on_cpu=False)
    sized.session = SimpleNamespace(
        get_session_options=onnxruntime.SessionOptions,
        get_provider_options=lambda: {"CUDAExecutionProvider": {"use_tf32": option}},
    )
    assert Reading("onnxruntime", "tf32", option == "1") in sized.observe()


@pytest.mark.slow
def test_tune_and_compare_take_a_device():
    options = {"device": "cuda", "progress": False}
    tuned = tb.tune(
        toy("on_pretend_gpu"),
        trials=1,
        heap="stock",
        huge_pages="stock",
        wait="stock",
        blas="stock",
        intra_op="stock",
        allocator="stock",
        affinity="stock",
        **options,
    )
    assert tuned.rows[0]["device"] == "cuda" and "(TF32)" in str(tuned) and "Pretend" in str(tuned)
    compared = tb.compare(toy("on_pretend_gpu"), b={"blas": 1}, dry_run=True, **options)
    assert compared.to_dict()["environments"]["e1"]["machine"]["gpus"][0]["name"] == "Pretend"
    refused(cli("compare", toy("nap"), "--b", "blas=1", "--device", "cuda"), "parameter named")
    refused(cli("tune", "--device", "cuda", "--dry-run", "--", "true"), "its own device")


@pytest.mark.slow
def test_a_gpu_before_ampere_is_not_said_to_use_tf32(monkeypatch):
    monkeypatch.setenv("CAPABILITY", "7")
    assert "(no TF32)" in str(tb.sweep(toy("on_pretend_gpu"), tune=False, progress=False))
