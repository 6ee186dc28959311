"""What must still happen when a signal ends the process, which runs no `finally` clause."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_actions: dict[object, Callable[[], object]] = {}
# Held while something is made that an action undoes, and from the signal onwards.
creating = threading.RLock()


@contextmanager
def on_signal(action: Callable[[], object]) -> Iterator[None]:
    _actions[key := object()] = action
    try:
        yield
    finally:
        del _actions[key]


def last_actions() -> None:
    """Run the pending actions, oldest first. The caller then ends the process."""
    creating.acquire(timeout=0.2)
    for action in list(_actions.values()):
        with suppress(Exception):
            action()
