"""Fill the gaps in N-way arrays with a low-rank Tucker model, at sizes beyond memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dtucker.errors import InputError, RunError, Stopped
from dtucker.report import Phase, Progress, Report, StopReason
from dtucker.version import __version__

if TYPE_CHECKING:
    from dtucker.api import complete, evaluate, fit, interrupted, load, plan
    from dtucker.evaluation import Evaluation
    from dtucker.jobs.memory_plan import Plan
    from dtucker.model import Model

__all__ = [
    "Evaluation",
    "InputError",
    "Model",
    "Phase",
    "Plan",
    "Progress",
    "Report",
    "RunError",
    "StopReason",
    "Stopped",
    "__version__",
    "complete",
    "evaluate",
    "fit",
    "interrupted",
    "load",
    "plan",
]


def __getattr__(name: str) -> Any:
    """Import the engine on first use, so that `dtucker --help` need not wait for Numba and Dask."""
    if name not in __all__:
        raise AttributeError(f"module 'dtucker' has no attribute {name!r}")
    return getattr(import_module("dtucker.api"), name)


def __dir__() -> list[str]:
    return __all__
