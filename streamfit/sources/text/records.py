"""Where the records of a CSV end, given that a quoted field may hold line breaks.

Under Arrow's rules, a run of quotes of even length never changes whether we are inside a field.
An odd run at the start of a field flips that state, and an odd run anywhere else leaves us
outside: it closes a field, or it is the inch mark in `5" pipe`. So the state at any point
follows from the nearest such run before it, and a file can be cut without reading all of it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamfit.arithmetic import Array

MOST_ROW_BYTES = 8_000_000
_NEAR = 4096
Read = Callable[[int, int], bytes]


class Syntax(NamedTuple):
    delimiter: bytes
    newline: bytes  # the last byte of a line end

    def ends(self, data: bytes, *, anchored: bool = True) -> Array:
        """The offsets just past the line ends that are surely outside quotes.

        `anchored` says that `data` starts at a record.
        """
        breaks = np.flatnonzero(np.frombuffer(data, np.uint8) == self.newline[0])
        runs, outside = self._states(data, anchored)
        return np.asarray(breaks[outside[np.searchsorted(runs, breaks)]] + 1)

    def unclosed(self, data: bytes) -> int | None:
        """The offset of the quote that is still open at the end of whole records, if one is."""
        runs, outside = self._states(data, anchored=True)
        return None if outside[-1] else int(runs[-1])

    def last_end(self, data: bytes) -> int:
        """Of the records in `data`, which starts at one; 0 if none is complete."""
        if b'"' not in data:
            return data.rfind(self.newline) + 1
        for start in (max(len(data) - _NEAR, 0), 0):
            if (ends := self.ends(data[start:], anchored=not start)).size:
                return start + int(ends[-1])
        return 0

    def next_start(self, read: Read, first: int, target: int) -> int | None:
        """The start of the first record after `target`, given that of the file's first record.

        None if the file ends before it, or the row is too long.
        """
        start = self._start_before(read, first, target)
        for reach in (_NEAR, 1 << 18, MOST_ROW_BYTES):
            ends = start + self.ends(read(start, target + reach))
            if (ends := ends[ends > target]).size:
                return int(ends[0])
        return None

    def _start_before(self, read: Read, first: int, target: int) -> int:
        """The start of a record at or soon before `target`."""
        for reach in (_NEAR, MOST_ROW_BYTES):
            start = max(first, target - reach)
            data = read(start, target)
            if start == first:
                return first + self.last_end(data)
            if reach == MOST_ROW_BYTES and not self._states(data.strip(b'"'), True)[0].size:
                # No field is that long, so none is open.
                return start + data.rfind(self.newline) + 1
            if (ends := self.ends(data, anchored=False)).size:
                return start + int(ends[-1])
        # Every quote nearby could either open or close a field, so follow them from the top.
        while length := self.last_end(read(first, min(first + MOST_ROW_BYTES, target))):
            first += length
        return max(first, target - MOST_ROW_BYTES)

    def _states(self, data: bytes, anchored: bool) -> tuple[Array, Array]:
        """The odd runs of quotes; and before, between and after them, whether surely outside."""
        if b'"' not in data:
            return np.empty(0, np.intp), np.array([anchored])
        codes = np.frombuffer(data, np.uint8)
        quotes = np.flatnonzero(codes == ord('"'))
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        runs = quotes[firsts[np.diff(firsts, append=len(quotes)) % 2 == 1]]
        before = codes[runs - 1]
        flips = (before == self.delimiter[0]) | (before == 10) | (before == 13) | (runs == 0)
        number = np.arange(1, len(runs) + 1)
        last_reset = np.maximum.accumulate(np.where(flips, 0, number))
        outside = ((number - last_reset) % 2 == 0) & (anchored | (last_reset > 0))
        return runs, np.concatenate([[anchored], outside])
