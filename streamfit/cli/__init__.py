"""The `streamfit` command."""

import gc
import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn


def run() -> NoReturn:
    """The process around the commands, set up for one short, heavy job."""
    # BLAS is held to one thread anyway, and its idle threads would spin while numpy loads.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    # Imports make many objects and no garbage.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, _terminate)
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError):
            stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        from streamfit.cli.commands import main

        status = main(sys.argv[1:])
        sys.stdout.flush()
    except KeyboardInterrupt as stop:
        print("\nInterrupted.", file=sys.stderr)
        status = 128 + (stop.args[0] if stop.args else signal.SIGINT)
    except BrokenPipeError:
        status = 141  # what a shell reports when the reader has left
    except OSError as error:
        print(f"error: {error.filename or 'standard output'}: {error.strerror}.", file=sys.stderr)
        status = 1
    sys.stderr.flush()
    # Outputs are closed by now. A normal exit would wait for threads that are deep in BLAS.
    os._exit(status)


def _terminate(number: int, _: object) -> NoReturn:
    raise KeyboardInterrupt(number)
