"""A zip of one JSON document, `.npy` arrays, and their SHA-256 checksums.

Saved models and checkpoints both use it. Nothing in it is ever executed. Members are stored
uncompressed, so reading one takes no more memory than the file's own size. docs/format.md
describes the layout.
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from streamfit import files
from streamfit.arithmetic import Array
from streamfit.errors import DataError, sized
from streamfit.files import File
from streamfit.storage import codec

VERSION = 2
MOST_JSON_BYTES = 500_000_000
_SURELY_SMALL = 500_000_000
_DOCUMENT, _MANIFEST = "model.json", "manifest.json"


class Contents(NamedTuple):
    version: int
    document: Any
    arrays: dict[str, Array]


def write(path: str, value: Any) -> None:
    arrays: dict[str, Array] = {}
    document = json.dumps(codec.encode(value, arrays), allow_nan=False).encode()
    if len(document) > MOST_JSON_BYTES:
        raise DataError(f"{path} {_too_long(len(document))} Use fewer files or levels.")
    checksums = {}
    with files.atomic(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, data: bytes | memoryview) -> None:
            checksums[name] = hashlib.sha256(data).hexdigest()
            undated = zipfile.ZipInfo(name)  # so that equal models are equal files
            archive.writestr(undated, data)

        add(_DOCUMENT, document)
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.lib.format.write_array(buffer, np.asarray(array, order="C"), (1, 0), False)
            add(f"{name}.npy", buffer.getbuffer())
        manifest = {"format": "streamfit", "version": VERSION, "sha256": dict(checksums)}
        add(_MANIFEST, json.dumps(manifest, indent=1).encode())


@contextmanager
def read(name: str) -> Iterator[Contents]:
    """An error while the caller unpacks the contents also counts as damage."""
    file = files.one(name)
    if file is None or file.size is None:
        cause = "no such file" if file is None else "not a regular file"
        raise DataError(f"{name}: {cause}. Give the .sfit file of a saved model.")
    _check_size(file)
    with files.reading(name):
        handle = io.BytesIO(file.read(0, file.size)) if file.remote else file.open()
    try:
        with handle, zipfile.ZipFile(handle) as archive:
            contents = _unpacked(file, archive)
        yield contents
    except (DataError, MemoryError):
        raise
    except Exception as error:  # damage can surface as any kind of error
        raise DataError(
            f"{name} is damaged, or is not a streamfit model ({error}). "
            "Restore it, or make it again with `streamfit fit --save`."
        ) from None


def _unpacked(file: File, archive: zipfile.ZipFile) -> Contents:
    members = archive.infolist()
    stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    if not stored or sum(member.file_size for member in members) > (file.size or 0):
        raise ValueError("its members are compressed or overlap")
    if (
        size := sum(m.file_size for m in members if m.filename.endswith(".json"))
    ) > MOST_JSON_BYTES:
        raise DataError(f"{file.name} {_too_long(size)} It was not written by streamfit.")
    manifest = json.loads(archive.read(_MANIFEST))
    if manifest["version"] > VERSION:
        raise DataError(
            f"{file.name} has format version {manifest['version']}, and this streamfit "
            f"reads up to {VERSION}. Upgrade streamfit."
        )
    contents = {name: archive.read(name) for name in manifest["sha256"]}
    for name, data in contents.items():
        if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
            raise ValueError(f"{name} fails its checksum")
    document = json.loads(contents.pop(_DOCUMENT))
    arrays = {name.removesuffix(".npy"): _array(data) for name, data in contents.items()}
    return Contents(manifest["version"], document, arrays)


def _too_long(size: int) -> str:
    return f"has {sized(size)} of JSON, past the limit of {sized(MOST_JSON_BYTES)}."


def _check_size(file: File) -> None:
    if (size := file.size or 0) > _SURELY_SMALL:
        import psutil

        if size > (most := psutil.virtual_memory().total // 2):
            raise DataError(
                f"{file.name} has {sized(size)}, and a model may take half of this machine's "
                f"memory, {sized(most)}. Check that it is a model, or use a larger machine."
            )


def _array(data: bytes) -> Array:
    """A view of the bytes, so that a header cannot ask for more memory than there is data."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape)
