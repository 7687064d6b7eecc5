"""The set-up that runs inside a started process once the program has imported torch."""

from __future__ import annotations

import os
import re
from typing import Any

from .._runtimes.injection import SURVEY_VARIABLE

_OLDEST_TORCH = (2, 11)


def check_version(torch: Any) -> None:
    version = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2]))
    if version < _OLDEST_TORCH:
        raise RuntimeError(f"the model knobs need torch 2.11, and this is {torch.__version__}")


def start(torch: Any) -> None:
    if SURVEY_VARIABLE in os.environ:
        from .._runtimes.dataloader import loaders

        loaders.folder = os.path.dirname(os.environ["THREADBENCH_REPORTS"])
        loaders.install(torch)
    if "THREADBENCH_MODELS" in os.environ or "THREADBENCH_STEPS" in os.environ:
        check_version(torch)
        _reach_models()


def _reach_models() -> None:
    from .._model_knobs import engine
    from .._model_knobs.knobs import ModelKnobs
    from .._settings.knobs.model import MODELS_VARIABLE
    from .inside import injected_knobs
    from .orders import STEPS_VARIABLE

    if knobs := injected_knobs(MODELS_VARIABLE):
        engine.set_for_process(ModelKnobs(knobs))
    if folder := os.environ.get(STEPS_VARIABLE):
        from .tracker import StepTracker

        StepTracker(folder).install()
