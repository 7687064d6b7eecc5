"""What can run a model besides eager torch. A backend's own module loads only in its worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from threadbench._errors import require, unknown
from threadbench._settings.catalogue import BESIDE_TORCH
from threadbench._workloads.jobs import Job, JobInfo

TORCH = "torch"


@dataclass(frozen=True)
class Backend:
    """An engine that can run a Model, and which knobs act on it there."""

    name: str
    home: str  # the module here whose ``job`` function makes its jobs
    extra: str = ""  # the package's optional extra that installs what it ``needs``
    needs: tuple[str, ...] = ()
    trains: bool = True
    on_gpu: bool = False
    keeps: tuple[str, ...] = ()  # those of a model's workload knobs that work on it
    adds: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()  # the other knobs that cannot act on it

    def adapted(self, info: JobInfo) -> JobInfo | None:
        """Return a torch job's description for this backend, or None if it cannot run there."""
        if not info.is_model or not (self.trains or "forward" in info.phases):
            return None
        kept = {name: each for name, each in info.knobs.items() if name in self.keeps}
        return replace(
            info,
            knobs=kept | self.adds,
            on_gpu=self.on_gpu,
            ignores=(*self.ignores, "ranks"),
            backend=self.name,
        )


_TORCH_ONLY = (*BESIDE_TORCH, "huge_pages")
BACKENDS = {
    each.name: each
    for each in (
        Backend("torch-compile", "compiled", on_gpu=True, keeps=("memory_format",)),
        Backend(
            "onnxruntime",
            "onnx_job",
            "onnx",
            ("onnx", "onnxruntime", "onnxscript"),
            trains=False,
            on_gpu=True,
            adds={"execution": ("parallel",)},
            ignores=_TORCH_ONLY,
        ),
        Backend(
            "jax",
            "jax_job",
            "jax",
            ("jax", "keras"),
            ignores=(*_TORCH_ONLY, "wait", "inter_op"),
        ),
        Backend(
            "tensorflow",
            "tensorflow_job",
            "tensorflow",
            ("tensorflow", "keras"),
            ignores=(*_TORCH_ONLY, "wait"),
        ),
    )
}
NAMES = (TORCH, *BACKENDS)


def checked(name: str | None) -> str | None:
    """Return the name of a backend after checking that it is installed, or None for eager torch."""
    if name in (None, TORCH):
        return None
    if name not in BACKENDS:
        raise unknown("backend", name, NAMES)
    require(f"the backend {name}", BACKENDS[name].extra, *BACKENDS[name].needs)
    return name


def adapted(name: str | None, info: JobInfo) -> JobInfo | None:
    return info if name is None else BACKENDS[name].adapted(info)


def job_on(name: str, job: Job) -> Job:
    """Convert a job of eager torch to the same job on a backend. This runs in a worker."""
    from threadbench._workloads.model_jobs import ModelJob

    if not isinstance(job, ModelJob):
        return job.on_backend(name)
    home = import_module(f"{__name__}.{BACKENDS[name].home}")
    on_backend: Job = home.job(job.model, job.training)
    return on_backend
