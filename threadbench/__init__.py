"""Find, prove and apply the fastest CPU settings for numerical Python.

The names in ``__all__`` and in ``threadbench.kernels`` are public. Everything else is private.
Names load on first use, so importing the package loads no numerical library.
"""

from importlib import import_module as _import_module

TYPE_CHECKING = False  # importing typing would double the import time
if TYPE_CHECKING:
    from threadbench._apply.autotune import autotune as autotune
    from threadbench._apply.use import use as use
    from threadbench._scopes.current import current as current
    from threadbench._scopes.parallel import parallel_map as parallel_map
    from threadbench._scopes.parallel import worker_init as worker_init
    from threadbench._scopes.scope import limit as limit
    from threadbench._scopes.share import share as share
    from threadbench._settings.settings import Settings as Settings
    from threadbench._studies.compare.study import compare as compare
    from threadbench._studies.info import info as info
    from threadbench._studies.result import Result as Result
    from threadbench._studies.result import load as load
    from threadbench._studies.sweep.study import sweep as sweep
    from threadbench._studies.tune.study import tune as tune
    from threadbench._workloads.api import Phase as Phase
    from threadbench._workloads.api import workload as workload
    from threadbench._workloads.model import Model as Model
del TYPE_CHECKING

__version__ = "0.2.0"

_HOMES = {
    "Model": "_workloads.model",
    "Phase": "_workloads.api",
    "Result": "_studies.result",
    "Settings": "_settings.settings",
    "autotune": "_apply.autotune",
    "compare": "_studies.compare.study",
    "current": "_scopes.current",
    "info": "_studies.info",
    "limit": "_scopes.scope",
    "load": "_studies.result",
    "parallel_map": "_scopes.parallel",
    "share": "_scopes.share",
    "sweep": "_studies.sweep.study",
    "tune": "_studies.tune.study",
    "use": "_apply.use",
    "worker_init": "_scopes.parallel",
    "workload": "_workloads.api",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'threadbench' has no attribute {name!r}")
    value = globals()[name] = getattr(_import_module(f"threadbench.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
