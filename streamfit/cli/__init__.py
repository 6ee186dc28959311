"""The `streamfit` command."""

import gc
import os
import signal
import sys
import threading
from contextlib import suppress
from typing import NoReturn

from streamfit import shutdown

_GRACE_SECONDS = 10  # for a last checkpoint, which a dying cluster may never send


def run() -> None:
    """The process around the commands, set up for one short, heavy job."""
    # BLAS is held to one thread anyway, and its idle threads would spin while numpy loads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # After a signal, a helper process cleans up for --workers, and need not say so.
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    gc.set_threshold(100_000)  # imports make many objects and no garbage
    sys.stdout = sys.stdout or open(os.devnull, "w")  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    # Python hears a signal only in the main thread, between calls. One BLAS call or one read of
    # a pipe can take long, so the main thread does nothing but listen.
    job = threading.Thread(target=_job)
    job.start()
    while job.is_alive():
        job.join(0.2)


def _job() -> NoReturn:
    status = 1
    try:
        from streamfit.cli.commands import main

        status = main(sys.argv[1:])
        sys.stdout.flush()
    except BrokenPipeError:
        status = 141  # what a shell reports when the reader has left
    except OSError as error:
        status = 1
        print(f"error: {error.filename or 'standard output'}: {error.strerror}.", file=sys.stderr)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(status)  # outputs are closed by now, and tearing down the libraries is slow


def _stop(number: int, _: object) -> NoReturn:
    signal.signal(number, signal.SIG_DFL)  # a second one does not wait
    last = threading.Thread(target=shutdown.last_actions)
    last.start()
    last.join(_GRACE_SECONDS)
    os.write(2, b"\nInterrupted.\n")
    os._exit(128 + number)
