"""Where rows come from. Every source offers the interface in `base`."""

import os
from collections.abc import Sequence
from typing import Any

from streamfit import files
from streamfit.errors import UsageError, listed
from streamfit.options import ReadOptions
from streamfit.sources.base import Source


def paths_in(data: Any) -> list[str]:
    """The paths that `data` is; none if it is the rows themselves."""
    items = data if isinstance(data, list | tuple) else [data]
    if not items:
        raise UsageError("The list of inputs is empty. Pass at least one file or frame.")
    named = all(isinstance(item, str | os.PathLike) for item in items)
    return list(map(os.fsdecode, items)) if named else []


def is_lazy(data: Any) -> bool:
    """Whether this is a dask collection, or a pair (X, y) with one."""
    items = data if isinstance(data, tuple) else [data]
    return any(hasattr(type(item), "__dask_graph__") for item in items)


def open_source(data: Any, options: ReadOptions, wanted: Sequence[str]) -> Source:
    """The source for whatever the user passed. `wanted` names help to find a CSV's header."""
    if names := paths_in(data):
        from streamfit.sources.dataset import Dataset

        return Dataset(*files.find(names), listed(names, 3), options, wanted)
    if is_lazy(data):
        from streamfit.sources.collection import Collection

        return Collection(data)
    from streamfit.sources.memory import in_memory

    return in_memory(data)
