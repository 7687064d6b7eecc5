"""The samplers that a user can choose."""

from __future__ import annotations

from typing import TYPE_CHECKING

from threadbench._errors import InputError, shown, unknown

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

DEFAULT = "threadbench"
_OPTUNAS = {"tpe": "TPESampler", "gp": "GPSampler", "random": "RandomSampler"}


def checked(given: str | BaseSampler) -> str | BaseSampler:
    """Validate a sampler, and return its name in lower case or the user's own optuna sampler."""
    if isinstance(given, str):
        if given.lower() not in (DEFAULT, *_OPTUNAS):
            raise unknown("sampler", given, [DEFAULT, *_OPTUNAS])
        return given.lower()
    from optuna.samplers import BaseSampler

    if not isinstance(given, BaseSampler):
        raise InputError(
            f"sampler {shown(given)} is neither a name nor an instance of an optuna sampler"
        )
    return given


def of_optuna(given: str | BaseSampler, seed: int) -> BaseSampler:
    import optuna

    return getattr(optuna.samplers, _OPTUNAS[given])(seed=seed) if isinstance(given, str) else given
