"""joblib's workers, which scikit-learn's ``n_jobs`` starts too."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from .._machine.budget import cpu_budget
from .injection import THREADS_VARIABLE, with_injection
from .patching import Variable, intercept
from .pool import Pool, SharedPool
from .runtime import COUNT, Runtime, number_in

_VARIABLE = "LOKY_MAX_CPU_COUNT"


class JoblibPool(SharedPool):
    """joblib's workers, whose count is what ``n_jobs=-1`` resolves to.

    Worker processes divide the caller's threads among them.
    """

    library = knob = "joblib"
    # The scopes, which are above this layer, say how many threads the caller has in all.
    threads_in_all: Callable[[], int | None] = staticmethod(lambda: None)

    def __init__(self, joblib: Any) -> None:
        super().__init__()
        self._joblib = joblib
        self.version = joblib.__version__
        self._variable = Variable(_VARIABLE)
        self._has_asked_for_all = False
        intercept(joblib.Parallel, "__call__", self._call)
        intercept(joblib.parallel.LokyBackend, "_prepare_worker_env", self._worker_variables)

    def _call(self, call: Callable[..., Any], parallel: Any, *args: Any, **kwargs: Any) -> Any:
        self._has_asked_for_all |= parallel.n_jobs < 0
        self.note_own_count(parallel.n_jobs, "`n_jobs` in favour of -1")
        return call(parallel, *args, **kwargs)

    def _worker_variables(self, prepare: Callable[..., Any], backend: Any, n_jobs: int) -> Any:
        """Return the variables that limit each loky worker to its share of the threads.

        loky itself would pass on the parent's counts undivided, and knows only OpenMP and BLAS.
        """
        variables = prepare(backend, n_jobs)
        if not self.claims or backend.inner_max_num_threads:
            return variables
        each = max(1, (self.threads_in_all() or cpu_budget().count) // n_jobs)
        for name in backend.MAX_NUM_THREADS_VARS:
            variables[name] = str(min(each, number_in(os.environ, name) or each))
        injection = with_injection({"PYTHONPATH": os.environ.get("PYTHONPATH", "")})
        return {**variables, **injection, THREADS_VARIABLE: str(each), _VARIABLE: str(each)}

    def get(self) -> int:
        return int(self._joblib.cpu_count())

    def set(self, count: int) -> None:
        """Do nothing: ``settle`` sets the count through LOKY_MAX_CPU_COUNT."""

    def remember(self) -> None:
        """Do nothing: the ``Variable`` keeps its own original value."""

    def settle(self) -> None:
        self._variable.override(self.limit)

    def violation(self, wanted: int) -> str | None:
        return None

    def is_unused(self) -> bool:
        return not self._has_asked_for_all


class Joblib(Runtime):
    """The joblib runtime, which reads its variable at each call."""

    name = knob = package = "joblib"
    knob_help = "Workers of joblib, where n_jobs is -1"
    is_outer = needs_code = True

    count_variables = {_VARIABLE: knob}
    syntax = {_VARIABLE: COUNT}

    def in_package(self, module: Any) -> Pool | None:
        return JoblibPool(module) if hasattr(module, "cpu_count") else None
