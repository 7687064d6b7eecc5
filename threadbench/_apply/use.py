"""``use``: a profile as a scope in this process."""

from __future__ import annotations

import os
import warnings

from threadbench._apply.fitting import fitted
from threadbench._launch.inside import injected_knobs
from threadbench._launch.models import WithModels
from threadbench._records import profile as profiles
from threadbench._records.files import StrPath
from threadbench._runtimes.pool import warn_once
from threadbench._settings.catalogue import KNOBS, MODEL_KNOBS, POOL_KNOBS
from threadbench._settings.knob import Knob
from threadbench._settings.settings import Settings, values
from threadbench._settings.values import Params, Value


def _in_effect(knob: Knob, value: Value) -> bool:
    """Whether this process started with a knob's value, as read back or else by its variables."""
    if knob.is_injected and injected_knobs().get(knob.name) == value:
        return True
    read = {each.value for each in knob.read_back()}
    if read and None not in read:
        return read == {value}
    return not knob.is_injected and knob.variables(value, {}).items() <= os.environ.items()


class Applied(WithModels):
    """The scope that ``use`` returns.

    ``settings`` has all of the profile's knobs, and ``params`` has the user's own parameters.
    """

    def __init__(self, settings: Settings, params: Params) -> None:
        super().__init__(settings, is_watched=True)
        self.settings = settings
        self.params = params


def use(profile: StrPath | Settings = profiles.DEFAULT_PATH) -> Applied:
    """Apply a tuned profile, or a ``Settings``, in a ``with`` block or a decorated function.

    The model knobs act on every torch model that is called meanwhile. A start-up knob that this
    process was not started with, or a knob that splits a batch, gives a warning with the line that
    would apply it.

    Args:
        profile: The path of a profile, or a ``Settings``. The default is ``threadbench.toml`` in
            the current folder. A profile from another machine or CPU budget warns, and its counts
            are cut to the budget.

    Returns:
        A context manager and decorator. Its ``settings`` has the knobs, and its ``params`` has the
        values that the profile holds for your own parameters.

    Example:
        >>> import threadbench as tb
        >>> import numpy as np
        >>> with tb.use(tb.Settings(blas=1)) as profile:
        ...     print(profile.settings, float(np.ones(4) @ np.ones(4)))
        Settings(blas=1) 4.0
    """
    params: Params = {}
    if isinstance(profile, Settings):
        settings = profile
    else:
        read = profiles.read(profile)
        settings, notes = fitted(read)
        params = dict(read.params)
        for note in notes:
            warnings.warn(f"threadbench: {note}", RuntimeWarning, stacklevel=2)
    for name, value in values(settings, "start-up", "workload", "scaling").items():
        knob = KNOBS[name]
        is_scoped = name in MODEL_KNOBS or name in POOL_KNOBS
        if not is_scoped and not (knob.kind == "start-up" and _in_effect(knob, value)):
            warn_once(knob.not_applied(value))
    return Applied(settings, params)
