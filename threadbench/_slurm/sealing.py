"""Sending a job's work to Slurm without writing its secrets to a file.

submitit saves each job as a pickle. The texts that hold a secret are left out of it, and travel in
the job's environment, as the user's own variables do.
"""

from __future__ import annotations

import contextlib
import io
import json
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import cloudpickle

from threadbench._secrets import hidden, restore, state

_VARIABLE = "THREADBENCH_WITHHELD"


@dataclass(frozen=True)
class _SealedCall:
    """A call pickled without its secrets, which it reads from the environment when it runs."""

    pickled: bytes

    def __call__(self) -> None:
        if _VARIABLE not in os.environ:
            raise SystemExit("*** the job lacks your environment: leave SBATCH_EXPORT unset ***")
        texts, known = json.loads(os.environ.pop(_VARIABLE))
        restore(*known)

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, index: int) -> object:
                return texts[index]

        Unpickler(io.BytesIO(self.pickled)).load()()


def _sealed(call: Callable[[], None], texts: list[str]) -> Callable[[], None]:
    count = len(texts)

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if type(value) is not str or hidden(value) == value:
                return None
            texts.append(value)
            return len(texts) - 1

    file = io.BytesIO()
    Pickler(file).dump(call)
    return _SealedCall(file.getvalue()) if len(texts) > count else call


@contextlib.contextmanager
def without_secrets(calls: Sequence[Callable[[], None]]) -> Iterator[list[Callable[[], None]]]:
    """Yield the calls in a form that can be pickled without their secrets.

    They must be submitted inside the block, while the secrets are in the environment.
    """
    texts: list[str] = []
    sealed = [_sealed(call, texts) for call in calls]
    if texts:
        os.environ[_VARIABLE] = json.dumps([texts, state()])
    try:
        yield sealed
    finally:
        os.environ.pop(_VARIABLE, None)
