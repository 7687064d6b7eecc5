"""What to measure, in a form that can be sent to a worker, and how the worker gets at it."""

from __future__ import annotations

import hashlib
import importlib.util
import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._workloads.checkout import Checkout
from threadbench._workloads.registry import BUILT_IN

MAX_PICKLE_BYTES = 2 << 30


@dataclass(frozen=True)
class Target:
    name: str  # as results show it
    location: str | None = None  # file.py:function or module:function
    pickled: bytes | None = field(default=None, repr=False)
    argv: tuple[str, ...] = ()
    checkout: Checkout | None = None  # the git revision that it runs in

    @property
    def source(self) -> str:
        """The file or module that holds it."""
        return (self.location or "").rpartition(":")[0]

    @property
    def family(self) -> Hashable:
        """Targets of one family can share a process, as loading one changes nothing for another."""
        if self.location is None:
            return self
        # Built-in models are apart from the operators, since the last one's weights are kept.
        home = self.source.rpartition(".")[0] if self.name in BUILT_IN else self.source
        return home, self.checkout

    @property
    def short_name(self) -> str:
        """A word for file names."""
        if self.argv:
            scripts = [word for word in self.argv if word.endswith((".py", ".sh"))]
            word = Path((scripts or self.argv)[0]).stem
        else:
            word = self.name.rpartition(":")[2]
        return "".join(c for c in word if c.isalnum() or c in "_-")[:60] or "workload"

    def fingerprint(self) -> str | None:
        """Changes when the user's file does, so that a resumed run does not mix two versions."""
        if not self.source.endswith(".py"):
            return None
        return hashlib.sha256(Path(self.source).read_bytes()).hexdigest()[:16]


def _from_text(text: str, folder: Path) -> Target:
    if text in BUILT_IN:
        return Target(text, BUILT_IN[text])
    source, colon, function = text.rpartition(":")
    if not (colon and source and function):
        if text.rstrip(":").endswith(".py"):
            script = text.rstrip(":")
            raise InputError(
                f"{shown(text)} names no function: write {script}:FUNCTION,"
                f" or -- python {script} for the whole program"
            )
        raise unknown("workload", text, BUILT_IN)
    if not source.endswith(".py"):
        if not all(part.isidentifier() for part in source.split(".")):
            raise InputError(f"{shown(source)} is neither a .py file nor a module's name")
        return Target(text, text)
    path = folder / Path(source).expanduser()
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot read {shown(source)}: {error.strerror}") from None
    return Target(text, f"{path.resolve()}:{function}")


def _from_callable(function: Callable[..., Any]) -> Target:
    import cloudpickle

    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    advice = "create what it needs inside a function marked @tb.workload, which runs in the worker"
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:  # pickling runs the objects' own code, which may raise anything
        raise InputError(f"{name} cannot be sent to a worker ({error}): {advice}") from error
    if len(pickled) > MAX_PICKLE_BYTES:
        raise InputError(f"{name} carries over {MAX_PICKLE_BYTES >> 30} GiB of data: {advice}")
    return Target(name, pickled=pickled)


def resolve(target: str | Callable[..., Any] | Sequence[str], folder: Path = Path()) -> Target:
    """Check what the user named, without importing or running it. A file is in ``folder``."""
    if isinstance(target, str):
        return _from_text(target, folder)
    if callable(target):
        return _from_callable(target)
    if isinstance(target, list | tuple) and target:
        from threadbench._workloads.command import resolve_command

        name, argv = resolve_command([str(word) for word in target])
        return Target(name, argv=argv)
    raise InputError(
        f"{shown(target)} cannot be measured: give a workload's name, a function or a command list"
    )


@cache
def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # as `python file.py` does, so that it finds its siblings
    name = path.stem if path.stem not in sys.modules else f"_threadbench_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load(target: Target) -> Callable[..., Any]:
    """The target's function. This runs the user's code, so only workers call it."""
    found: Any
    if target.pickled is not None:
        found = pickle.loads(target.pickled)
    else:
        source, _, name = (target.location or "").rpartition(":")
        if target.name not in BUILT_IN and not source.endswith(".py"):
            sys.path.insert(0, str(Path.cwd()))
        found = _import_file(Path(source)) if source.endswith(".py") else import_module(source)
        for part in name.split("."):
            if not hasattr(found, part):
                functions = [key for key, value in vars(found).items() if callable(value)]
                raise unknown(f"function in {Path(source).name}", part, functions)
            found = getattr(found, part)
    if not callable(found):
        raise InputError(f"{target.name} is a {type(found).__name__}, not a function")
    return found  # type: ignore[no-any-return]
