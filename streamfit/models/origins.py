"""Where a model's rows came from, recorded so that a file is known again wherever it moves."""

import hashlib
import re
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

_SAMPLES, _SAMPLE_BYTES = 8, 1 << 16
_CHECKSUM_BYTES = 1 << 30  # in one call; further files are only sampled
_STEP_BYTES = 1 << 20
_MD5 = re.compile(r"[0-9a-f]{32}(-\d+)?")  # an ETag that is a digest of the content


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
    version = file.version if file.remote else ""
    known = version if _MD5.fullmatch(version) else ""
    return Origin(hidden(file.path), file.size, file.modified, version, known or None, known)


def of_rows(sums: Sums, name: str = "data in memory") -> Origin:
    return Origin(name, None, sample=hashlib.sha256(sums.gram.digits.tobytes()).hexdigest()[:32])


def of_source(source: Source, read: ReadOptions, sums: Sums) -> tuple[Origin, ...]:
    chosen = {name: value for name, value in asdict(read).items() if value}
    how: dict[str, Any] = {"exact": not sums.noise.digits.any(), "read": chosen}
    found = [of_file(file)._replace(**how) for file in source.files if file.size is not None]
    if not found or not source.repeatable:
        found.append(of_rows(sums, source.name) if source.files else of_rows(sums))
    return tuple(found)


def identified(origins: Iterable[Origin], known: Iterable[Origin] = ()) -> tuple[Origin, ...]:
    """With digests of the files that are still as they were read.

    A file that may be one of the `known` gets a checksum if that one has.
    """
    sizes, spare, found = {origin.size for origin in known if origin.checksum}, _CHECKSUM_BYTES, []
    for origin in origins:
        if origin.sample is None:
            size = origin.size or 0
            origin = _digested(origin, whole=size in sizes or size <= spare)
            spare -= size * bool(origin.checksum)
        found.append(origin)
    return tuple(found)


def _digested(origin: Origin, *, whole: bool) -> Origin:
    from isal.isal_zlib import crc32

    size, sample, checksum = origin.size or 0, hashlib.sha256(), 0
    step = max((size - _SAMPLE_BYTES) // (_SAMPLES - 1), _SAMPLE_BYTES)
    try:
        file = files.one(origin.path)
        if file is None or of_file(file)[:4] != origin[:4]:
            return origin._replace(sample="")
        with files.reading(file.name), file.open() as handle:
            for stop in range(size, 0, -step):  # from the end, where Parquet has its statistics
                start = handle.seek(max(stop - _SAMPLE_BYTES, 0))
                sample.update(handle.read(stop - start))
            handle.seek(0)
            while whole and not file.remote and (data := handle.read(_STEP_BYTES)):
                checksum = crc32(data, checksum)
    except DataError:
        return origin._replace(sample="")
    text = f"{checksum:08x}" if whole and not file.remote else ""
    return origin._replace(sample=sample.hexdigest()[:32], checksum=text)


def surely_same(one: Origin, other: Origin) -> bool:
    """Of two that look alike. Samples could miss a change, which would also change the time."""
    return bool(one.checksum and other.checksum) or one[2:4] == other[2:4]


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
