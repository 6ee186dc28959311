"""How much memory a pass may use, and so how many threads."""

from typing import NamedTuple

from streamfit import cores
from streamfit.errors import DataError, sized
from streamfit.options import RunOptions

_INTERPRETER_BYTES = 60_000_000
_SURELY_FREE_BYTES = 1_000_000_000


class Need(NamedTuple):
    """The memory of a pass, beside what reading takes."""

    what: str
    shared: int
    each_thread: int
    remedy: str = "write the file in smaller row groups"


def budget(memory: int | None, wanted: int) -> int:
    """The memory to plan for. The machine is not asked about an amount that any has."""
    if memory or wanted < _SURELY_FREE_BYTES:
        return memory or _SURELY_FREE_BYTES
    import psutil

    return int(psutil.virtual_memory().total // 2)


def affordable_threads(need: Need, options: RunOptions) -> int:
    """As many threads as were asked for and fit in memory. Refuses if one does not."""
    wanted, fixed = options.threads or cores.available(), _INTERPRETER_BYTES + need.shared
    memory = budget(options.memory, fixed + wanted * need.each_thread)
    if fixed + need.each_thread > memory:
        limit = "--memory is" if options.memory else "--memory defaults to half of this machine's:"
        raise DataError(
            f"{need.what} would need {sized(fixed + need.each_thread)} of memory, but {limit} "
            f"{sized(memory)}. Raise --memory, choose fewer columns with -x, or {need.remedy}."
        )
    return min(wanted, int((memory - fixed) // max(need.each_thread, 1)))
