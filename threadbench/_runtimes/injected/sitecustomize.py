"""Applies torch's inter-op count, which has no variable, and reports settings at exit."""

from __future__ import annotations

import atexit
import os
import sys
import time
from importlib.machinery import PathFinder

_FOLDER = os.path.dirname(__file__)


class _InterOp:
    """An import hook that sets the count as soon as torch has loaded."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> object:
        if name != "torch":
            return None
        specs = (finder.find_spec(name, None) for finder in sys.meta_path if finder is not self)  # type: ignore[comparison-overlap]
        spec = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: object) -> None:
                execute(module)  # type: ignore[arg-type]
                _set_inter_op(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def _set_inter_op(torch: object) -> None:
    count, setter = int(os.environ["THREADBENCH_INTER_OP"]), vars(torch)["set_num_interop_threads"]
    setter(count)

    def keep(asked: int) -> None:  # torch would raise on the program's own call, as a second one
        if asked != count:
            print(f"threadbench: inter_op stays {count}, not {asked}", file=sys.stderr)

    vars(torch)["set_num_interop_threads"] = keep


def _report(folder: str, started: float) -> None:
    try:
        sys.path.insert(0, _FOLDER)
        __import__("_threadbench_probe").report(folder, started)
    except (ImportError, OSError, AttributeError):  # the settings are then shown as unverified
        pass


def _run_the_hidden_one() -> None:
    """This module hides any sitecustomize that the user or their system has."""
    sys.path[:] = [entry for entry in sys.path if entry != _FOLDER]
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if "THREADBENCH_INTER_OP" in os.environ:
        sys.meta_path.insert(0, _InterOp())  # type: ignore[arg-type]
    if "THREADBENCH_REPORTS" in os.environ:
        atexit.register(_report, os.environ["THREADBENCH_REPORTS"], time.time())
    _run_the_hidden_one()
