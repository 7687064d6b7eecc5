"""The list of every runtime, and the queries that span all of them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from functools import lru_cache
from importlib import import_module
from typing import Any

from .._machine import topology
from .._machine.budget import allowed_cpus
from .registered import Registered
from .runtime import Runtime

# Each entry is a module of this package and its class. If two runtimes match one library file or
# want one variable, the earlier entry wins.
_LISTED = (
    "torch.Torch",
    "openblas.OpenBlas",
    "blis.Blis",
    "mkl.Mkl",
    "flexiblas.FlexiBlas",
    "openmp.OpenMp",
    "numba.Numba",
    "onnxruntime.OnnxRuntime",
    "openvino.OpenVino",
    "opencv.OpenCv",
    "numexpr.NumExpr",
    "arrow.Arrow",
    "polars.Polars",
    "duckdb.DuckDb",
    "rayon.Rayon",
    "joblib.Joblib",
    "dask.Dask",
    "scipy.SciPy",
    "lightgbm.LightGbm",
    "xgboost.XgBoost",
    "numba.Tbb",
    "jax.Jax",
    "tensorflow.TensorFlow",
    "others.Accelerate",
)


def one_of(listed: str, package: str | None) -> Any:
    """Import the class that a catalogue lists as ``module.Class``, and return an instance of it."""
    file, name = listed.split(".")
    return getattr(import_module(f".{file}", package), name)()


REGISTERED = Registered()
RUNTIMES: tuple[Runtime, ...] = (*(one_of(each, __package__) for each in _LISTED), REGISTERED)


def runtime_of(library: str) -> Runtime:
    """Return the runtime of the pool named ``library``, or a blank ``Runtime`` if none knows it."""
    return next((each for each in (REGISTERED, *RUNTIMES) if each.has(library)), Runtime())


@lru_cache(maxsize=4096)
def pool_in(path: str) -> str | None:
    """Return the name of the pool whose threads start in a file, or None.

    Only the path is needed, so this works for another process's threads too.
    """
    for runtime in RUNTIMES:
        if runtime.threads_file and re.search(runtime.threads_file, path):
            return runtime.pool_name(path)
    return None


def count_variables(
    counts: Mapping[str, int], environ: Mapping[str, str], libraries: Collection[str]
) -> dict[str, str]:
    """Return the variables that give these thread counts to a program that loads ``libraries``."""
    variables: dict[str, int] = {}
    for runtime in RUNTIMES:
        for name, knob in runtime.count_variables.items():
            if knob in counts and runtime.takes_variables(libraries):
                variables.setdefault(name, min(counts[knob], runtime.most_threads))
    for runtime in RUNTIMES:  # one pool's count must not change another's
        if runtime.follows in variables and runtime.is_among(libraries):
            inherited = environ.get(runtime.follows, "")
            usual = runtime.stock_threads or len(allowed_cpus())
            stock = int(inherited) if inherited.isdecimal() else usual
            for name in runtime.count_variables.keys() - environ.keys():
                variables.setdefault(name, min(stock, runtime.most_threads))
    return {name: str(count) for name, count in variables.items()}


def beyond_cores(counts: Mapping[str, Any], libraries: Collection[str]) -> dict[str, str]:
    """The variables without which a count above the physical cores would not take effect."""
    cores = len(topology.cores_within(topology.local_cores(), allowed_cpus()))
    variables: dict[str, str] = {}
    for runtime in RUNTIMES:
        if counts.get(runtime.knob, 0) > cores and runtime.is_among(libraries):
            variables.update(runtime.beyond_cores)
    return variables
