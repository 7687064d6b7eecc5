"""The environment variables that apply knobs to a new process."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from threadbench._errors import InputError
from threadbench._machine.budget import allowed_cpus
from threadbench._settings.settings import Settings

_FIXED: dict[tuple[str, object], dict[str, str]] = {
    # GOMP_SPINCOUNT and KMP_BLOCKTIME overrule the policy, so a user's values must be replaced.
    ("wait", "sleep"): {
        "OMP_WAIT_POLICY": "PASSIVE",
        "GOMP_SPINCOUNT": "0",
        "KMP_BLOCKTIME": "0",
        "OPENBLAS_THREAD_TIMEOUT": "4",
    },
    ("wait", "spin"): {
        "OMP_WAIT_POLICY": "ACTIVE",
        "GOMP_SPINCOUNT": "infinite",
        "KMP_BLOCKTIME": "infinite",
        "OPENBLAS_THREAD_TIMEOUT": "30",
    },
    ("heap", "keep"): {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)},
    ("heap", "return"): {"MALLOC_MMAP_MAX_": "65536", "MALLOC_TRIM_THRESHOLD_": str(2**17)},
    ("huge_pages", True): {"THP_MEM_ALLOC_ENABLE": "1"},
    ("huge_pages", False): {"THP_MEM_ALLOC_ENABLE": "0"},
}
_RELEVANT = re.compile(
    r"(?!KMP_DUPLICATE_LIB_OK)"  # importing threadpoolctl sets this one
    r"(G?OMP|KMP|MKL|OPENBLAS|GOTO|BLIS|VECLIB|MALLOC|TCMALLOC|THP_MEM|DNNL|ONEDNN)_\w+"
    r"|(NUMBA|NUMEXPR)_\w*THREAD\w*|LD_PRELOAD|GLIBC_TUNABLES|ATEN_CPU_CAPABILITY"
    r"|PJRT_NPROC|TF_NUM_INT(RA|ER)OP_THREADS|TF_ENABLE_ONEDNN_OPTS"
)
_ALLOCATOR_FILES = {"jemalloc": ("jemalloc",), "tcmalloc": ("tcmalloc_minimal", "tcmalloc")}


def relevant(environ: Mapping[str, str]) -> dict[str, str]:
    """The thread and allocator variables. No other variable is ever stored or shown."""
    return {name: environ[name] for name in sorted(environ) if _RELEVANT.fullmatch(name)}


@cache
def allocator_library(name: str) -> str | None:
    """What to preload for an allocator, if it is installed."""
    import ctypes.util

    if sys.platform == "linux":
        for stem in _ALLOCATOR_FILES[name]:
            for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
                for path in sorted(Path(prefix, "lib").glob(f"lib{stem}.so*")):
                    return str(path)
            if found := ctypes.util.find_library(stem):
                return found
    return None


def startup_variables(settings: Settings, environ: Mapping[str, str]) -> dict[str, str]:
    """What to add to ``environ`` for the start-up knobs. ``inter_op`` has no variable."""
    found = {}
    for (knob, value), variables in _FIXED.items():
        if getattr(settings, knob) == value:
            found.update(variables)
    if settings.allocator:
        library = allocator_library(settings.allocator)
        if library is None:
            package = "libjemalloc2" if settings.allocator == "jemalloc" else "libtcmalloc-minimal4"
            raise InputError(f"{settings.allocator} is not installed: on Debian it is {package}")
        found["LD_PRELOAD"] = f"{library} {environ.get('LD_PRELOAD', '')}".strip()
    return found


def backend_variables(settings: Settings, libraries: Collection[str]) -> dict[str, str]:
    """The variables that size the pools of JAX and TensorFlow, if those are among ``libraries``."""
    counts = (
        ("jax", "PJRT_NPROC", settings.intra_op),
        ("tensorflow", "TF_NUM_INTRAOP_THREADS", settings.intra_op),
        ("tensorflow", "TF_NUM_INTEROP_THREADS", settings.inter_op),
    )
    return {name: str(count) for library, name, count in counts if count and library in libraries}


def thread_variables(
    settings: Settings, environ: Mapping[str, str], libraries: Collection[str]
) -> dict[str, str]:
    """What to add to ``environ`` for the thread counts of a program that loads ``libraries``."""
    found: dict[str, object] = {}
    torch = "torch" in libraries
    if openmp := settings.intra_op or settings.openmp:
        found["OMP_NUM_THREADS"] = openmp
        # These follow OMP_NUM_THREADS unless they have a variable of their own.
        inherited = environ.get("OMP_NUM_THREADS", "")
        stock = int(inherited) if inherited.isdecimal() else len(allowed_cpus())
        for library, name in (("openblas", "OPENBLAS_NUM_THREADS"), ("blis", "BLIS_NUM_THREADS")):
            if name not in environ and any(library in loaded for loaded in libraries):
                found[name] = stock
    if settings.blas:
        found["OPENBLAS_NUM_THREADS"] = settings.blas
        if "blis" in libraries:
            found["BLIS_NUM_THREADS"] = settings.blas
        if "mkl" in libraries and not torch:
            found["MKL_NUM_THREADS"] = settings.blas
        if sys.platform == "darwin":
            found["VECLIB_MAXIMUM_THREADS"] = settings.blas
    if settings.intra_op:
        found["MKL_NUM_THREADS"] = settings.intra_op  # torch takes its count from this one first
    found |= backend_variables(settings, libraries)
    if settings.numba:
        found["NUMBA_NUM_THREADS"] = settings.numba
    return {name: str(value) for name, value in found.items()}
