"""A progress bar with rate and time left, on a terminal only."""

import os
import sys
import threading
import time
from typing import Any

_DELAY = 0.4  # seconds; a shorter pass shows nothing, and does not pay for importing tqdm


class Progress:
    def __init__(self, total: int | None, quiet: bool) -> None:
        self._total = total
        self._shown = not quiet and sys.stderr is not None and sys.stderr.isatty()
        self._start, self._done, self._rows = time.monotonic(), 0.0, 0
        self._lock = threading.Lock()
        self._bar: Any = None

    def advance(self, share: float, rows: int) -> None:
        with self._lock:
            self._done += share
            self._rows += rows
            if self._shown and (elapsed := time.monotonic() - self._start) > _DELAY:
                self._draw(elapsed)

    def _draw(self, elapsed: float) -> None:
        from tqdm import tqdm

        rows, rate = (tqdm.format_sizeof(n) for n in (self._rows, self._rows / elapsed))
        text = f"{rows} rows, {rate} rows/s"
        if self._bar is None:
            known = "{percentage:3.0f}% |{bar}| {desc}, {remaining} left"
            self._bar = tqdm(
                desc=text,
                total=self._total,
                initial=self._done,
                bar_format=known if self._total else "{desc}",
                leave=False,
                ncols=(os.get_terminal_size(sys.stderr.fileno()).columns or 80) - 1,
                nrows=24,
                miniters=0,
            )
        self._bar.set_description_str(text, refresh=False)
        self._bar.update(min(self._done, self._total or self._done) - self._bar.n)

    def close(self) -> None:
        with self._lock:
            self._shown = False
            if self._bar is not None:
                self._bar.close()
