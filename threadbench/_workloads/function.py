"""A Python function as a target, and how a worker process loads it."""

from __future__ import annotations

import hashlib
import importlib.util
import pickle
import sys
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

from threadbench._errors import InputError, shown, unknown
from threadbench._workloads.checkout import Checkout
from threadbench._workloads.target import Target

MAX_PICKLE_BYTES = 2 << 30


@cache
def _import_file(path: Path) -> Any:
    sys.path.insert(0, str(path.parent))  # as `python file.py` does, so that it finds its siblings
    name = path.stem if path.stem not in sys.modules else f"_threadbench_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass(frozen=True)
class Function(Target):
    """A workload or plain function as a target, held by its location or as a pickle."""

    location: str = ""  # file.py:function or module:function
    pickled: bytes | None = field(default=None, repr=False)
    is_built_in: bool = False

    @property
    def source(self) -> str:
        """The file or module that defines the function."""
        return self.location.rpartition(":")[0]

    @property
    def family(self) -> Hashable:
        if not self.location:
            return self
        # Built-in models share no process with operators, as the last model's weights are kept.
        return self.source.rpartition(".")[0] if self.is_built_in else self.source, self.checkout

    @property
    def words(self) -> Sequence[str]:
        return [self.source]

    @property
    def _stem(self) -> str:
        return self.name.rpartition(":")[2]

    def fingerprint(self) -> str | None:
        if not self.source.endswith(".py"):
            return None
        return hashlib.sha256(Path(self.source).read_bytes()).hexdigest()[:16]

    def in_checkout(self, checkout: Checkout) -> Target:
        if self.pickled is not None:
            raise InputError(
                "a function object is the same in both revisions: name it as file.py:function"
            )
        location = checkout.moved(self.source) + self.location.removeprefix(self.source)
        return replace(self, location=location, checkout=checkout)

    def load(self) -> Callable[..., Any]:
        """Import or unpickle the function. This runs the user's code, so only workers call it."""
        loaded: Any
        if self.pickled is not None:
            loaded = pickle.loads(self.pickled)
        else:
            source, _, name = self.location.rpartition(":")
            if not self.is_built_in and not source.endswith(".py"):
                sys.path.insert(0, str(Path.cwd()))
            loaded = _import_file(Path(source)) if source.endswith(".py") else import_module(source)
            for part in name.split("."):
                if not hasattr(loaded, part):
                    functions = [key for key, value in vars(loaded).items() if callable(value)]
                    raise unknown(f"function in {Path(source).name}", part, functions)
                loaded = getattr(loaded, part)
        if not callable(loaded):
            raise InputError(f"{self.name} is a {type(loaded).__name__}, not a function")
        return loaded  # type: ignore[no-any-return]


def named_function(text: str, folder: Path) -> Function | None:
    """Parse ``file.py:function`` or ``module:function``. Return None for text of another form."""
    source, colon, function = text.rpartition(":")
    if not (colon and source and function):
        if text.rstrip(":").endswith(".py"):
            script = text.rstrip(":")
            raise InputError(
                f"{shown(text)} names no function: write {script}:FUNCTION,"
                f" or -- python {script} for the whole program"
            )
        return None
    if not source.endswith(".py"):
        if not all(part.isidentifier() for part in source.split(".")):
            raise InputError(f"{shown(source)} is neither a .py file nor a module's name")
        return Function(text, text)
    path = folder / Path(source).expanduser()
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"cannot read {shown(source)}: {error.strerror}") from None
    return Function(text, f"{path.resolve()}:{function}")


def pickled_function(function: Callable[..., Any]) -> Function:
    import cloudpickle

    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    advice = "create what it needs inside a function marked @tb.workload, which runs in the worker"
    try:
        pickled = cloudpickle.dumps(function)
    except Exception as error:  # pickling runs the objects' own code, which may raise anything
        raise InputError(f"{name} cannot be sent to a worker ({error}): {advice}") from error
    if len(pickled) > MAX_PICKLE_BYTES:
        raise InputError(f"{name} carries over {MAX_PICKLE_BYTES >> 30} GiB of data: {advice}")
    return Function(name, pickled=pickled)
