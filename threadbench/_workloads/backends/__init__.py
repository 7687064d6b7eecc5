"""What can run a model besides eager torch. A backend's own module loads only in its worker."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from threadbench._errors import require, unknown
from threadbench._workloads.jobs import Offer

TORCH = "torch"


@dataclass(frozen=True)
class Backend:
    name: str
    home: str  # the module here whose ``job`` function makes its jobs
    extra: str = ""  # the package's optional extra that installs what it ``needs``
    needs: tuple[str, ...] = ()
    trains: bool = True
    on_gpu: bool = False
    keeps: tuple[str, ...] = ()  # those of a model's workload knobs that work on it
    adds: dict[str, tuple[Any, ...]] = field(default_factory=dict)
    ignores: tuple[str, ...] = ()  # the other knobs that cannot act on it
    fixed_pools: bool = False  # its thread counts are set once, as the process starts

    def adapted(self, offer: Offer) -> Offer | None:
        """A torch job as it is on this backend, or None if it cannot run there."""
        if not offer.is_model or not (self.trains or "forward" in offer.phases):
            return None
        kept = {name: each for name, each in offer.knobs.items() if name in self.keeps}
        return replace(
            offer,
            knobs=kept | self.adds,
            on_gpu=self.on_gpu,
            ignores=(*self.ignores, "ranks"),
            backend=self.name,
        )


_TORCH_ONLY = ("blas", "openmp", "numba", "huge_pages")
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
            fixed_pools=True,
        ),
        Backend(
            "tensorflow",
            "tensorflow_job",
            "tensorflow",
            ("tensorflow", "keras"),
            ignores=(*_TORCH_ONLY, "wait"),
            fixed_pools=True,
        ),
    )
}
NAMES = (TORCH, *BACKENDS)


def checked(name: str | None) -> str | None:
    """The name of a backend that is installed, or None for eager torch."""
    if name in (None, TORCH):
        return None
    if name not in BACKENDS:
        raise unknown("backend", name, NAMES)
    require(f"the backend {name}", BACKENDS[name].extra, *BACKENDS[name].needs)
    return name


def adapted(name: str | None, offer: Offer) -> Offer | None:
    return offer if name is None else BACKENDS[name].adapted(offer)
