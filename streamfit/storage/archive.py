"""A `.sfit` file: a zip of one JSON document, `.npy` arrays, and their SHA-256 checksums.

Nothing in it is ever executed. Members are stored uncompressed, so reading one takes no more
memory than the file's own size. docs/format.md describes the layout.
"""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from streamfit import files
from streamfit.arithmetic import Array
from streamfit.errors import DataError

VERSION = 1
_DOCUMENT, _MANIFEST = "model.json", "manifest.json"


def write(path: str, document: Any, arrays: Mapping[str, Array]) -> None:
    checksums = {}
    with files.atomic(path) as file, zipfile.ZipFile(file, "w") as archive:

        def add(name: str, data: bytes | memoryview) -> None:
            checksums[name] = hashlib.sha256(data).hexdigest()
            archive.writestr(
                zipfile.ZipInfo(name), data
            )  # undated, so equal models are equal files

        add(_DOCUMENT, json.dumps(document, allow_nan=False).encode())
        for name, array in arrays.items():
            buffer = io.BytesIO()
            np.lib.format.write_array(buffer, np.ascontiguousarray(array), (1, 0), False)
            add(f"{name}.npy", buffer.getbuffer())
        manifest = {"format": "streamfit", "version": VERSION, "sha256": dict(checksums)}
        add(_MANIFEST, json.dumps(manifest, indent=1).encode())


@contextmanager
def read(path: str) -> Iterator[tuple[Any, dict[str, Array]]]:
    """The document and the arrays. An error while the caller unpacks them also counts as damage."""
    with files.reading(path), open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.infolist()
                stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
                if not stored or sum(member.file_size for member in members) > file.seek(0, 2):
                    raise ValueError("its members are compressed or overlap")
                manifest = json.loads(archive.read(_MANIFEST))
                if manifest["version"] > VERSION:
                    raise DataError(
                        f"{path} has format version {manifest['version']}, and this streamfit "
                        f"reads up to {VERSION}. Upgrade streamfit."
                    )
                contents = {name: archive.read(name) for name in manifest["sha256"]}
            for name, data in contents.items():
                if hashlib.sha256(data).hexdigest() != manifest["sha256"][name]:
                    raise ValueError(f"{name} fails its checksum")
            document = json.loads(contents.pop(_DOCUMENT))
            yield document, {n.removesuffix(".npy"): _array(data) for n, data in contents.items()}
        except (DataError, MemoryError):
            raise
        except Exception as error:  # damage can surface as any kind of error
            raise DataError(
                f"{path} is damaged, or is not a streamfit model ({error}). "
                "Restore it, or make it again with `streamfit fit --save`."
            ) from None


def _array(data: bytes) -> Array:
    """A view of the bytes, so that a header cannot ask for more memory than there is data."""
    stream = io.BytesIO(data)
    np.lib.format.read_magic(stream)
    shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
    return np.frombuffer(data, dtype, math.prod(shape), stream.tell()).reshape(shape)
