"""dask DataFrames and Arrays. A portion is a partition, and dask computes it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamfit.errors import DataError, UsageError
from streamfit.sources.base import WHOLE, Portion, Request, Split
from streamfit.sources.memory import InMemory, as_frame, is_a


class Collection(InMemory):
    lazy = True

    def __init__(self, data: Any) -> None:
        self._members = _members(data)
        examples = list(map(_example, self._members))
        self.schema = as_frame(_unwrapped(examples)).schema
        if isinstance(data, tuple) and len(self._members) == 1:
            self.schema.targets = ["y"]
        self._count = self.size = int(self._members[0].npartitions)

    def portions(self, request: Request) -> Sequence[Portion]:
        return [Portion((), part, self._count) for part in range(self._count)]

    def projected(self, request: Request) -> list[Any]:
        """The frame with only the columns used, so that dask reads no others; or the arrays."""
        if _is_frame(frame := self._members[0]):
            return [frame[[frame.columns[at] for at in self.schema.used(request)]]]
        return self._members

    def partitions(self, request: Request) -> list[list[Any]]:
        """For each member, its partitions as `Delayed`."""
        # Optimising X and y apart would compute what they share twice.
        return [
            own.to_delayed() if _is_frame(own) else list(own.to_delayed(optimize_graph=False).flat)
            for own in self.projected(request)
        ]

    def splits(self, request: Request, portion: Portion) -> Iterator[Split]:
        import dask

        values = dask.compute(*(own[portion.part] for own in self.partitions(request)))
        return partition_splits(request, portion.part, values)


def partition_splits(request: Request, number: int, values: Sequence[Any]) -> Iterator[Split]:
    frame = as_frame(_unwrapped(values))
    frame.name = frame.schema.where = f"partition {number}"
    return frame.splits(request, WHOLE) if frame.rows else iter(())


def _unwrapped(members: Sequence[Any]) -> Any:
    return tuple(members) if len(members) > 1 else members[0]


def _is_frame(data: Any) -> bool:
    return is_a(data, "dask.dataframe", "DataFrame")


def _members(data: Any) -> list[Any]:
    """One frame; or X and perhaps y, as arrays whose blocks hold the same whole rows."""
    x, *rest = data if isinstance(data, tuple) else [data]
    if _is_frame(x) and not rest:
        return [x]
    if _is_frame(x) and len(rest) == 1 and is_a(rest[0], "dask.dataframe", "Series"):
        if "y" in x.columns:
            raise UsageError(
                "X has a column 'y'. Put the target in the frame, and name it with y=."
            )
        return [x.assign(y=rest[0])]
    if not is_a(x, "dask.array", "Array") or len(rest) > 1 or x.ndim not in (1, 2):
        raise UsageError(
            "From dask, streamfit reads a DataFrame, or a pair (X, y) of a DataFrame and a Series "
            "or of two Arrays."
        )
    import dask.array

    arrays = [
        own.rechunk({1: -1}) if own.ndim > 1 else own for own in map(dask.array.asarray, [x, *rest])
    ]
    if rest and not np.isnan(arrays[0].shape[0] + arrays[1].shape[0]):
        if len(arrays[0]) != len(arrays[1]):
            raise DataError(f"X has {len(arrays[0]):,} rows, but y has {len(arrays[1]):,}.")
        arrays[1] = arrays[1].rechunk({0: arrays[0].chunks[0]})
    if len({own.npartitions for own in arrays}) > 1:
        raise DataError("X and y have different chunks. Call compute_chunk_sizes() on both.")
    return arrays


def _example(member: Any) -> Any:
    """Rows of the right types. An empty frame would not show what an object column holds."""
    if _is_frame(member):
        from dask.dataframe.utils import meta_nonempty

        return meta_nonempty(member._meta)
    return np.zeros((0, *member.shape[1:]), member.dtype)
