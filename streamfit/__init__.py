"""Regression on data larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamfit.errors import DataError, RankError, StreamfitError, UsageError

if TYPE_CHECKING:
    from streamfit.api.accumulator import Accumulator
    from streamfit.api.fitting import fit
    from streamfit.api.inspection import inspect
    from streamfit.api.jobs import run
    from streamfit.api.merging import merge
    from streamfit.api.model import Model, load

__version__ = "0.2.0"
__all__ = [
    "Accumulator",
    "DataError",
    "Model",
    "RankError",
    "StreamfitError",
    "UsageError",
    "fit",
    "inspect",
    "load",
    "merge",
    "run",
]

# These load numpy and pyarrow, which `streamfit --help` should not wait for.
_LAZY = {
    "Accumulator": "accumulator",
    "Model": "model",
    "fit": "fitting",
    "inspect": "inspection",
    "load": "model",
    "merge": "merging",
    "run": "jobs",
}


def __getattr__(name: str) -> Any:
    if name == "sklearn":
        return import_module("streamfit.sklearn")
    if name not in _LAZY:
        raise AttributeError(f"module 'streamfit' has no attribute {name!r}")
    return getattr(import_module(f"streamfit.api.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return __all__
