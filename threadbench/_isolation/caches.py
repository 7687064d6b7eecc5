"""Telling caches, which last from one run to the next, from a program's results, which do not."""

from __future__ import annotations

import os
import re
from pathlib import Path

_VARIABLES = (
    *("XDG_CACHE_HOME", "PYTHONPYCACHEPREFIX", "NUMBA_CACHE_DIR", "JAX_COMPILATION_CACHE_DIR"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "SENTENCE_TRANSFORMERS_HOME", "KERAS_HOME"),
    *("TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
    *("CUDA_CACHE_PATH", "CUPY_CACHE_DIR", "NLTK_DATA", "SCIKIT_LEARN_DATA", "TFDS_DATA_DIR"),
)
_IN_HOME = (
    *(".cache", ".keras", ".triton", ".nv", ".cupy", ".torch"),
    *("nltk_data", "scikit_learn_data", "tensorflow_datasets"),
)
# Folders that are caches wherever they lie. The last two are the Hugging Face hub's.
_NAMES = re.compile(r"__pycache__|torchinductor_.*|(models|datasets)--.+")


class Caches:
    """The set of folders that usually hold downloaded models, compiled code and bytecode."""

    def __init__(self, cwd: Path) -> None:
        places = [os.environ[name] for name in _VARIABLES if os.environ.get(name)]
        places += [f"~/{name}" for name in _IN_HOME]
        folders = {Path(os.path.realpath(os.path.expanduser(place))) for place in places}
        # A project that lies inside a cache folder is still a project.
        self._folders = {each for each in folders if not cwd.is_relative_to(each)}
        self._above_cwd = {cwd, *cwd.parents}

    def __contains__(self, folder: Path) -> bool:
        """Whether a folder is the top of a cache."""
        is_named = _NAMES.fullmatch(folder.name) and folder not in self._above_cwd
        return folder in self._folders or bool(is_named)
