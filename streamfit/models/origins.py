"""Where a model's rows came from, recorded so that a file is known again wherever it moves."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from streamfit import files
from streamfit.accumulators.gram import Sums
from streamfit.errors import DataError, hidden
from streamfit.files import File
from streamfit.options import ReadOptions
from streamfit.sources.base import Source
from streamfit.sources.hive import keys_of

_SAMPLE_BYTES = 1 << 17  # from each end
_CHECKSUM_BYTES = 1 << 30  # of local files in one call; further ones are only sampled
_STEP_BYTES = 1 << 20


class Origin(NamedTuple):
    """A file; or, without a size, rows that cannot be read again."""

    path: str
    size: int | None
    modified: int = 0
    version: str = ""  # of a remote file
    sample: str | None = None  # a digest of parts; None until it is needed, and "" if none was had
    checksum: str = ""  # of the whole content, if that was affordable
    exact: bool = False  # whether its rows were summed without rounding
    read: Mapping[str, Any] = {}  # the options that it was read with


def of_file(file: File) -> Origin:
    return Origin(hidden(file.path), file.size, file.modified, file.version if file.remote else "")


def of_rows(sums: object, name: str = "data in memory") -> Origin:
    """They are known by their sums."""
    digest = (
        hashlib.sha256(sums.gram.digits.tobytes()).hexdigest()[:32]
        if isinstance(sums, Sums)
        else ""
    )
    return Origin(name, None, sample=digest)


def of_source(source: Source, read: ReadOptions, sums: object) -> tuple[Origin, ...]:
    chosen = {name: value for name, value in asdict(read).items() if value}
    exact = isinstance(sums, Sums) and not sums.noise.digits.any()
    found = [
        of_file(file)._replace(exact=exact, read=chosen)
        for file in source.files
        if file.size is not None
    ]
    if len(found) < max(len(source.files), 1):
        found.append(of_rows(sums, source.name) if source.files else of_rows(sums))
    return tuple(found)


def identified(origins: Sequence[Origin], known: Iterable[Origin] = ()) -> tuple[Origin, ...]:
    """With digests of the files that are still as they were read.

    A file that may be one of the `known` gets a checksum if that one has.
    """
    sizes, spare, jobs = {origin.size for origin in known if origin.checksum}, _CHECKSUM_BYTES, []
    for origin in origins:
        size, local = origin.size or 0, not files.is_remote(origin.path)
        whole = origin.sample is None and (size in sizes or (local and size <= spare))
        spare -= size * whole
        jobs.append((origin, whole))
    if any(origin.sample is None and files.is_remote(origin.path) for origin in origins):
        from streamfit.files.remote import each

        return tuple(each(_digested, jobs))
    return tuple(map(_digested, jobs))


def _digested(job: tuple[Origin, bool]) -> Origin:
    from isal.isal_zlib import crc32

    (origin, whole), size = job, job[0].size or 0
    if origin.sample is not None:
        return origin
    try:
        file = files.one(origin.path)
        if file is None or of_file(file)[:4] != origin[:4]:
            return origin._replace(sample="")
        with files.reading(file.name), file.open() as handle:
            if size <= 2 * _SAMPLE_BYTES:
                whole, checksum = True, crc32(sample := handle.read(size))
            else:
                checksum = crc32(sample := handle.read(_SAMPLE_BYTES))
                while whole and (data := handle.read(_STEP_BYTES)):
                    checksum = crc32(data, checksum)
                handle.seek(size - _SAMPLE_BYTES)  # where Parquet has its statistics
                sample += handle.read(_SAMPLE_BYTES)
    except DataError:
        return origin._replace(sample="")
    return origin._replace(
        sample=hashlib.sha256(sample).hexdigest()[:32], checksum=f"{checksum:08x}" * whole
    )


def surely_same(one: Origin, other: Origin) -> bool:
    """Of two that look alike. Samples could miss a change, which would also change the time."""
    stamped = one.version == other.version if one.version else one.modified == other.modified
    return stamped or bool(one.checksum and other.checksum)


class Register:
    """Origins, looked up by path and by content."""

    def __init__(self, origins: Sequence[Origin] = ()) -> None:
        self._by_path: dict[str, list[Origin]] = defaultdict(list)
        self._by_sample: dict[str | None, list[Origin]] = defaultdict(list)
        self.add(origins)

    def add(self, origins: Iterable[Origin]) -> None:
        for origin in origins:
            self._by_path[origin.path].append(origin)
            self._by_sample[origin.sample].append(origin)

    def discard(self, origin: Origin) -> None:
        self._by_path[origin.path].remove(origin)
        self._by_sample[origin.sample].remove(origin)

    def at(self, path: str) -> list[Origin]:
        return self._by_path.get(path, [])

    def elsewhere(self, origin: Origin) -> Origin | None:
        """One with this content, perhaps under other hive keys."""
        return next(iter(self._by_sample.get(origin.sample or "?", [])), None)

    def like(self, origin: Origin) -> Origin | None:
        """One that holds the same rows, as far as can be told; first of all at the same path."""
        for other in self.at(origin.path):
            if _alike(origin, other):
                return other
        others = self._by_sample.get(origin.sample, []) if origin.sample else []
        return next((other for other in others if _alike(origin, other)), None)


def _alike(one: Origin, other: Origin) -> bool:
    if not (one.sample and other.sample):
        return one.size is not None and one[:4] == other[:4]
    differ = one.checksum and other.checksum and one.checksum != other.checksum
    same = (one.size, one.sample) == (other.size, other.sample) and not differ
    return same and keys_of(one.path) == keys_of(other.path)  # hive keys are columns too
