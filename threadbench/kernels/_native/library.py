"""Finding and loading the build of the C kernels for this CPU's instruction set.

This module needs neither torch nor NumPy.
"""

from __future__ import annotations

import ctypes
import os
import platform
import sys
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..._errors import unknown

VARIABLE = "THREADBENCH_KERNELS"
OFF = "off"
_FOLDER_VARIABLE = "THREADBENCH_LIBRARIES"
_ARCHITECTURES = ("x86_64", "AMD64", "aarch64", "arm64")
_REINSTALL = (
    "install gcc or clang, then repeat the pip install"
    " with --force-reinstall --no-deps --no-cache-dir"
)


VARIANTS = ("avx512", "avx2", "neon")  # the fastest first


@dataclass(frozen=True)
class Variant:
    """An instruction set that the C kernels are built for, with its micro-kernel's sizes."""

    name: str
    lanes: int
    panel: int  # the columns of the register block
    rows: int


class Library:
    """The loaded shared library of the C kernels for one instruction set."""

    def __init__(self, name: str, functions: ctypes.CDLL) -> None:
        self.variant = Variant(name, *(ctypes.c_int64 * 3).in_dll(functions, "BLOCK_SIZES"))
        self.run_steps, self.packed_size = functions.run_steps, functions.packed_size
        self.run_steps.argtypes = ctypes.c_void_p, ctypes.c_int64, ctypes.c_void_p
        self.run_steps.restype = self.packed_size.restype = ctypes.c_int64
        functions.cpu_multiplies.argtypes = (ctypes.c_int64,)
        # The 16-bit types, numbered as in c/kernels.h, for which the CPU has its own products.
        self.multiplied_types = {kind for kind in (1, 2) if functions.cpu_multiplies(kind)}


@dataclass(frozen=True)
class KernelsUnavailable:
    """Why no compiled kernels run, and what would change that, if anything would."""

    reason: str
    remedy: str | None = None


def _built() -> dict[str, Path]:
    # An editable install has the libraries in one of the package's folders, and this in another.
    # The copy of the package that is loaded inside a program has only this one, and is told.
    is_injected = not __package__.startswith("threadbench.")
    told = [os.environ[_FOLDER_VARIABLE]] if is_injected and _FOLDER_VARIABLE in os.environ else []
    folders = [*told, *sys.modules[__package__].__path__]
    paths = ((name, Path(folder, f"lib{name}.so")) for name in VARIANTS for folder in folders)
    return {name: path for name, path in paths if path.is_file()}


def whereabouts() -> dict[str, str]:
    """Return the environment variable that gives the folder of the compiled kernels.

    The copy of this package that is loaded inside a user's program needs it to find them.
    """
    built = next(iter(_built().values()), None)
    return {_FOLDER_VARIABLE: str(built.parent)} if built else {}


def load(name: str) -> Library | KernelsUnavailable:
    """Load one variant, whatever ``THREADBENCH_KERNELS`` says, or return why it cannot run."""
    if name not in _built():
        return KernelsUnavailable(f"there is no {name} variant in this installation")
    try:
        functions = ctypes.CDLL(str(_built()[name]))
    except OSError as error:
        return KernelsUnavailable(f"they do not load: {error}", _REINSTALL)
    if not functions.cpu_runs_this():
        return KernelsUnavailable(f"this CPU does not have {name}")
    return Library(name, functions)


@cache
def chosen() -> Library | KernelsUnavailable:
    """Load the variant that ``THREADBENCH_KERNELS`` names, or else the fastest that can run.

    The result, which may be the reason that none runs, holds for the life of the process.
    """
    name = os.environ.get(VARIABLE, "").strip().lower()
    if name and name not in (*VARIANTS, OFF):
        raise unknown(f"{VARIABLE} value", name, (*VARIANTS, OFF))
    if name == OFF:
        return KernelsUnavailable(f"{VARIABLE} is {OFF}", f"unset {VARIABLE}")
    if not _built() and platform.machine() not in _ARCHITECTURES:
        return KernelsUnavailable(f"there are none for {platform.machine()}")
    if not _built():
        return KernelsUnavailable("they were not built when threadbench was installed", _REINSTALL)
    if name:
        forced = load(name)
        if isinstance(forced, KernelsUnavailable):
            return KernelsUnavailable(
                f"{VARIABLE} is {name}, but {forced.reason}", f"unset {VARIABLE}"
            )
        return forced
    outcomes = [load(name) for name in _built()]
    return next((each for each in outcomes if isinstance(each, Library)), outcomes[-1])


def is_available() -> bool:
    return isinstance(chosen(), Library)


def what_ran(engines: Collection[str]) -> str:
    """Return a name for the convolution engines that ran.

    If the compiled kernels are in ``engines``, it is the name of their instruction set.
    """
    return loaded().variant.name if "compiled" in engines else "+".join(sorted(engines))


def loaded() -> Library:
    library = chosen()
    if isinstance(library, KernelsUnavailable):
        raise RuntimeError(f"the compiled kernels cannot run: {library.reason}")
    return library
