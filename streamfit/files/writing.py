"""Outputs that appear whole or not at all, and never in place of an input."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import IO

from streamfit import shutdown
from streamfit.errors import DataError, UsageError
from streamfit.files.file import STDIN, is_remote, located, reason


def check_outputs(outputs: Iterable[str | None], inputs: Iterable[str]) -> None:
    """Refuse, before any work is done, an output that cannot be written or would destroy data."""
    wanted = check_distinct(outputs)
    existing = [path for path in wanted if is_remote(path) or os.path.exists(path)]
    for source in inputs if existing else ():
        for path in existing:
            if _same(source, path):
                raise UsageError(
                    f"{wanted[path]} is an input, so it is not overwritten. Use a new name."
                )
    for path, name in wanted.items():
        if not is_remote(path) and path in existing and not os.path.isfile(path):
            raise UsageError(f"{name} is not a regular file. Give a file name for the output.")
        check_place(name)


def check_distinct(outputs: Iterable[str | None]) -> dict[str, str]:
    """Gives each output's name by its place."""
    wanted: dict[str, str] = {}
    for name in filter(None, outputs):
        if (path := real(name)) in wanted:
            raise UsageError(f"{name} is given for two outputs. Give each its own name.")
        wanted[path] = name
    return wanted


def check_place(name: str) -> None:
    """That something of this name can be made."""
    if is_remote(path := real(name)):
        from streamfit.files import remote

        return remote.check_bucket(path)
    folder = os.path.dirname(name.rstrip(os.sep)) or "."
    if not os.path.isdir(os.path.dirname(path)):
        raise UsageError(f"{name}: the folder {folder} does not exist. Create it first.")
    if not os.access(os.path.dirname(path), os.W_OK):
        raise UsageError(f"{name}: the folder {folder} is not writable. Choose another.")


def real(name: str) -> str:
    """One spelling for each place."""
    if is_remote(path := located(name)):
        return path.rstrip("/")
    return os.path.realpath(path)


def _same(source: str, path: str) -> bool:
    if is_remote(source) or is_remote(path):
        return is_remote(source) and real(source) == path
    with suppress(OSError):
        return os.path.samestat(os.fstat(0) if source == STDIN else os.stat(source), os.stat(path))
    return False


def partial_beside(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:50]}.{os.urandom(6).hex()}.partial")


def atomic(name: str) -> AbstractContextManager[IO[bytes]]:
    """A file that appears under this name whole, once the block ends, or not at all."""
    if not is_remote(path := real(name)):
        return _renamed(name, path)
    from streamfit.files import remote

    return remote.atomic(path)


@contextmanager
def _renamed(name: str, target: str) -> Iterator[IO[bytes]]:
    partial = partial_beside(target)
    with writing(name), shutdown.on_signal(lambda: remove(partial)):
        try:
            with shutdown.creating:
                file = open(partial, "xb")  # noqa: SIM115
            with file:
                with suppress(FileNotFoundError):
                    os.chmod(partial, stat.S_IMODE(os.stat(target).st_mode))
                yield file
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, target)
        finally:
            remove(partial)


@contextmanager
def locked(name: str) -> Iterator[None]:
    """Take turns with other processes at this file's folder, where the system has such locks."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            folder = os.open(os.path.dirname(real(name)), os.O_RDONLY)
            stack.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


@contextmanager
def writing(name: str) -> Iterator[None]:
    """Report the system's refusals to write as a `DataError`."""
    try:
        yield
    except OSError as error:
        message = f"{name}: cannot be written: {reason(error)}. Nothing was changed."
        raise DataError(message) from None


def remove(path: str) -> None:
    if is_remote(path):
        from streamfit.files import remote

        return remote.remove(path)
    with suppress(OSError):
        os.unlink(path)


def names_in(folder: str) -> list[str]:
    """Of the files directly in a folder, which need not exist."""
    if not is_remote(folder):
        return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
    from streamfit.files import remote

    return sorted(path.removeprefix(folder).strip("/") for path in remote.below(folder))
