"""Where rows come from. Every source offers the interface in `base`."""

import os
from collections.abc import Sequence
from typing import Any

from streamfit.errors import UsageError
from streamfit.options import ReadOptions
from streamfit.sources.base import Source


def open_source(data: Any, options: ReadOptions, wanted: Sequence[str]) -> Source:
    """The source for whatever the user passed. `wanted` names help to find a CSV's header."""
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths:
        raise UsageError("The list of inputs is empty. Pass at least one file or frame.")
    if all(isinstance(path, str | os.PathLike) for path in paths):
        from streamfit.sources.dataset import Dataset

        return Dataset([os.fsdecode(path) for path in paths], options, wanted)
    from streamfit.sources.memory import in_memory

    return in_memory(data)
