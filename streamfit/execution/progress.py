"""Progress: a bar on a terminal, and elsewhere an occasional plain line for a log."""

import os
import sys
import threading
import time
from contextlib import suppress
from typing import Any

_DELAY = 0.4  # seconds; a shorter pass shows nothing, and does not pay for importing tqdm
_FIRST_LINE, _LONGEST_GAP = 5.0, 60.0  # seconds; the gap between lines doubles


class Progress:
    """`done` is the share of the total that an earlier run left finished."""

    def __init__(self, total: int | None, quiet: bool, done: float = 0) -> None:
        self._total, self._before = total, done
        self._shown = not quiet and sys.stderr is not None
        self._terminal = self._shown and sys.stderr.isatty()
        self._start, self._done, self._rows = time.monotonic(), done, 0
        self._due = _DELAY if self._terminal else _FIRST_LINE
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, share: float, rows: int) -> None:
        """Workers do not report their rows, and give 0."""
        with self._lock:
            self._done = min(self._done + share, self._total or 0)
            self._rows += rows
            if self._shown and (elapsed := time.monotonic() - self._start) > self._due:
                (self._draw if self._terminal else self._log)(elapsed)

    def _facts(self, elapsed: float) -> list[str]:
        from tqdm import tqdm

        rows, rate = (tqdm.format_sizeof(n) for n in (self._rows, self._rows / elapsed))
        facts = [f"{rows} rows", f"{rate} rows/s"] if self._rows else []
        if self._total and self._done > self._before:
            left = elapsed * (self._total - self._done) / (self._done - self._before)
            facts.append(f"{tqdm.format_interval(left)} left")
        return facts

    def _log(self, elapsed: float) -> None:
        self._due = elapsed + min(elapsed, _LONGEST_GAP)
        share = [f"{self._done / self._total:.0%} read"] if self._total else []
        with suppress(OSError):  # a full log must not stop the work
            print("progress:", ", ".join(share + self._facts(elapsed)), file=sys.stderr, flush=True)

    def _draw(self, elapsed: float) -> None:
        from tqdm import tqdm

        text = ", ".join(self._facts(elapsed))
        if self._bar is None:
            self._bar = tqdm(
                desc=text,
                total=self._total,
                initial=self._done,
                bar_format="{percentage:3.0f}% |{bar}| {desc}" if self._total else "{desc}",
                leave=False,
                ncols=(os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1,
                nrows=24,
                miniters=0,
            )
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(self._done - self._bar.n)

    def close(self) -> None:
        with self._lock:
            self._shown = False
            if self._bar is not None:
                self._bar.close()
