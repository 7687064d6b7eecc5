"""The start-up hook that loads threadbench into each Python with this folder on its PYTHONPATH.

That Python may be another version, with another threadbench or none. So the package is loaded from
here under a private name, and neither it nor anything that it depends on is put on the path.
"""

from __future__ import annotations

import atexit
import os
import sys
import time
from importlib import import_module
from importlib.machinery import PathFinder

TYPE_CHECKING = False  # importing typing would delay every program
if TYPE_CHECKING:
    from typing import Any

_FOLDER = os.path.dirname(__file__)
_PRIVATE_NAME = "_threadbench"
_FOR_TORCH = [f"THREADBENCH_{each}" for each in ("MODELS", "STEPS", "SURVEY")]


def _ours(name: str) -> Any:
    if _PRIVATE_NAME not in sys.modules:
        package = sys.modules[_PRIVATE_NAME] = type(sys)(_PRIVATE_NAME)
        package.__path__ = [os.path.dirname(os.path.dirname(_FOLDER))]
    return import_module(f"{_PRIVATE_NAME}.{name}")


def _inside() -> Any:
    return _ours("_launch.inside")


def _with_torch(torch: Any) -> None:
    try:
        _ours("_launch.with_torch").start(torch)
    except Exception as error:  # noqa: BLE001  (the program's import must not fail)
        if asked := os.environ.get("THREADBENCH_MODELS"):
            sys.stderr.write(f"threadbench: {asked} was not applied: {error}\n")


def _apply() -> None:
    try:
        _inside().start(_inside().injected_knobs())
    except (ImportError, SyntaxError, TypeError) as error:
        asked = os.environ["THREADBENCH_APPLY"]
        sys.stderr.write(f"threadbench: {asked} was not applied in this Python: {error}\n")


def _report(started: float) -> None:
    ended = time.time()
    try:
        _inside().write_report(started, ended)
    except Exception:  # noqa: BLE001  (the settings are then shown as unverified)
        return


def _run_the_hidden_one() -> None:
    """Run the sitecustomize of the user or the system, if there is one, which this file hides."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


def _start() -> None:
    if "THREADBENCH_FORKS" in os.environ:
        os.register_at_fork(before=lambda: _ours("_runtimes.forks").end_idle_workers())
    if "THREADBENCH_AGENTS" in os.environ:
        _ours("_launch.agent").start()
    if "THREADBENCH_OPENMP" in os.environ:
        _ours("_runtimes.followers").install()
    if "THREADBENCH_APPLY" in os.environ:
        _apply()
    if "THREADBENCH_THREADS" in os.environ:
        _inside().hold_threads()
    for name in os.environ.get("THREADBENCH_SURVEY", "").split():
        _ours("_runtimes.imports").when_imported(name, lambda _: _inside().find_pools())
    if "THREADBENCH_SAMPLES" in os.environ:
        _ours("_runtimes.imports").when_imported(
            "threadpoolctl", lambda module: _ours("_launch.sampler").note_registered(module)
        )
        for name in ("torch", "numpy", "joblib"):
            _ours("_runtimes.imports").when_imported(
                name, lambda _: _ours("_launch.sampler").start()
            )
    if any(name in os.environ for name in _FOR_TORCH):
        _ours("_runtimes.imports").when_imported("torch", _with_torch)
    if "THREADBENCH_REPORTS" in os.environ:
        atexit.register(_report, time.time())


def _say_what_is_left_out() -> None:
    names = ("THREADBENCH_APPLY", "THREADBENCH_MODELS")
    asked = [os.environ[name] for name in names if name in os.environ]
    if asked or "THREADBENCH_THREADS" in os.environ:
        lost = f", and {' '.join(asked)} was not applied" if asked else ""
        sys.stderr.write(f"threadbench: only variables act on a Python before 3.10{lost}\n")


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 10):  # noqa: UP036  (this file runs in any Python)
        _start()
    else:
        _say_what_is_left_out()
    _run_the_hidden_one()
