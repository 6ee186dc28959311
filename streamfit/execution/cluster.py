"""A connection to a dask cluster whose workers are known to be fit for the work."""

import logging
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager, suppress
from types import ModuleType
from typing import Any

import dask
import distributed

from streamfit import __version__, cores
from streamfit.errors import DataError, StreamfitError, UsageError
from streamfit.options import RunOptions

_CONNECT_SECONDS = 5
_WORKERLESS_SECONDS = 60
_POLL_SECONDS = 1.0


def on_worker(name: str) -> Callable[..., Any]:
    """A function of `worker`, in a form that is sent by value and first checks the version."""
    ours = __version__

    def call(*arguments: Any) -> Any:
        try:
            from streamfit import __version__ as theirs
        except ImportError:
            raise ImportError(f"has no streamfit. Install streamfit {ours} there.") from None
        if theirs != ours:
            raise ImportError(f"has streamfit {theirs}, not {ours}. Install the same on both.")
        from streamfit.execution import worker

        return getattr(worker, name)(*arguments)

    return call


class Cluster:
    def __init__(self, client: Any, quiet: bool) -> None:
        self.client, self._quiet = client, quiet
        with self.explained():
            self.threads = max(sum(client.nthreads().values()), 1)
            found = client.run(on_worker("forget"), on_error="return")
        for address, error in found.items():
            if isinstance(error, ImportError) and str(error).startswith("has "):
                raise DataError(f"The worker {address} {error}")
            if isinstance(error, Exception) and not isinstance(error, OSError):  # not just gone
                raise DataError(
                    f"The worker {address} cannot run streamfit ({error}). Give it the same "
                    "Python and packages as here."
                )

    def wait(self, future: Any) -> None:
        """Until it is done. Raises what it raised, and does not wait for workers for ever."""
        seen, noted = time.monotonic(), self._quiet
        while True:
            with suppress(TimeoutError):
                error = future.exception(timeout=_POLL_SECONDS)
                break
            if self.client.nthreads():
                seen = time.monotonic()
            elif time.monotonic() - seen > _WORKERLESS_SECONDS:
                raise DataError(
                    f"The cluster has had no worker for {_WORKERLESS_SECONDS} s. Start some with "
                    "`dask worker`."
                )
            elif not noted:
                warnings.warn("The cluster has no worker. Waiting for one.", stacklevel=2)
                noted = True
        if error is not None:
            raise error

    @contextmanager
    def explained(self) -> Iterator[None]:
        """Report the cluster's own failures as a `DataError`."""
        try:
            yield
        except StreamfitError as error:
            raise error.with_traceback(None) from None
        except ImportError as error:
            cause = error if str(error).startswith("has ") else f"lacks a package ({error})."
            raise DataError(f"A worker {cause}") from None
        except distributed.KilledWorker:
            raise DataError(
                "The same task was running on several workers when they died. They may lack "
                "memory: give them more, or fewer threads."
            ) from None
        except (OSError, distributed.CancelledError, distributed.client.ClosedClientError) as error:
            if self.client.status == "running" and not isinstance(
                error, distributed.CancelledError
            ):
                raise
            raise DataError(
                "The scheduler was lost, or it cancelled the work. Check that it is running, and "
                "run this again."
            ) from None


@contextmanager
def connected(options: RunOptions) -> Iterator[Cluster]:
    """To the cluster that the options name; or else to dask's default client."""
    with ExitStack() as stack:
        target = options.scheduler
        if options.workers:
            stack.enter_context(_silenced())
            target = stack.enter_context(_local_cluster(options.workers, options.threads))
        elif target is None:
            target = distributed.get_client()
        if not isinstance(target, distributed.Client):
            stack.enter_context(_silenced())
            target = _client(target)
            stack.callback(_close, target)
        yield Cluster(target, options.quiet)


def _client(target: Any) -> Any:
    if isinstance(target, str) and "@" in target:
        raise UsageError("A scheduler's address takes no user or password. Use TLS for that.")
    connecting: Future[Any] = Future()

    def connect() -> None:
        try:
            connecting.set_result(
                distributed.Client(target, timeout=_CONNECT_SECONDS, set_as_default=False)
            )
        except Exception as error:
            connecting.set_exception(error)

    try:
        with warnings.catch_warnings(action="ignore"):
            # dask waits for ever on a port that accepts and says nothing, such as its dashboard's.
            threading.Thread(target=connect, daemon=True).start()
            return connecting.result(_CONNECT_SECONDS + 1)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"--scheduler {target} cannot be used: {error}. It takes an address such as "
            "tcp://host:8786; for tls://, dask's configuration must name the certificates."
        ) from None
    except (OSError, RuntimeError, distributed.comm.core.FatalCommClosedError) as error:
        cause = str(error).rstrip(".") or "the port is open, but may be its dashboard's"
        raise DataError(
            f"No dask scheduler answers at {target} ({cause}). Check the address, "
            "that it is running, and dask's TLS settings."
        ) from None


def _close(client: Any) -> None:
    with suppress(TimeoutError):  # one that lost its scheduler is still trying to reconnect
        client.close(timeout=1)


@contextmanager
def _silenced() -> Iterator[None]:
    """dask logs, with tracebacks, the failures that are reported here in one message."""
    levels = {
        own: own.level for own in map(logging.getLogger, ("distributed", "distributed.client"))
    }
    for logger in levels:
        logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _local_cluster(workers: int, threads: int | None) -> Any:
    # A new process first imports the main script, which may be the very one that asked for it.
    main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
    try:
        with dask.config.set({"distributed.worker.profile.enabled": False}):
            return distributed.LocalCluster(
                n_workers=workers,
                threads_per_worker=threads or max(cores.available() // workers, 1),
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
            )
    finally:
        sys.modules["__main__"] = main
