"""Files taken into a model and out of it. Doing either twice does no harm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from streamfit import files
from streamfit.accumulators.folds import FoldSums
from streamfit.accumulators.gram import Sums
from streamfit.accumulators.grouped import GroupSums
from streamfit.arithmetic.exact import Exact
from streamfit.errors import DataError, UsageError, counted, hidden, listed
from streamfit.execution.runner import Runner
from streamfit.files import File
from streamfit.models import estimation, origins, rereading, reuse
from streamfit.models.linear import PROMISED_DIGITS
from streamfit.models.origins import Origin, Register
from streamfit.models.result import Fitted, Ledger
from streamfit.options import ModelOptions, ReadOptions, parse
from streamfit.sources import open_source, paths_in
from streamfit.sources.base import Source
from streamfit.sources.dataset import Dataset

_NOISE_MARGIN = 1e4  # by which the rows that remain must outweigh the errors left behind


class Update:
    """What is to be read, settled before any of it is."""

    def __init__(
        self, model: Fitted, data: Any, remove: Sequence[str], read: Mapping[str, Any]
    ) -> None:
        self._before, ledger = model
        self._ledger = ledger._replace(origins=origins.identified(ledger.origins))
        self._register, self._notes = Register(self._ledger.origins), list[str]()
        self._wanted = [column.name for column in ledger.design.columns]
        latest, *_ = *(o.read for o in reversed(ledger.origins) if o.size is not None), read
        self._read = parse(ReadOptions, {**latest, **read})
        self._named = Register()  # by `remove`, whether they are still in or not
        self._leaving = [pair for pattern in remove for pair in self._leavers(pattern)]
        self.paths = [file.path for file, _ in self._leaving]
        self._known: dict[str, Origin] = {}
        self.source: Source | None = None
        if data is not None:
            self.source = (
                self._newcomers(names) if (names := paths_in(data)) else self._opened(data)
            )

    def run(self, changes: Mapping[str, Any], runner: Runner, *, reread: bool) -> Fitted:
        options = reuse.changed(self._before.options, changes)
        ledger = self._ledger
        leaving = {id(origin): origin for _, origin in self._leaving}
        known = [origin for origin in ledger.origins if id(origin) not in leaving]
        removed = (*ledger.removed, *leaving.values())
        memory = runner.options.memory
        if reread:
            new = origins.of_source(self.source, self._read, None) if self.source else ()
            result, ledger = rereading.reread(options, [*known, *new], removed, runner)
            return Fitted(result._replace(notes=[*self._notes, *result.notes]), ledger)
        rereading.check_sums_suffice(options, ledger)
        sums: Any = ledger.sums
        if self.source:
            # A group that turned out to need exact sums could not be read again, so all get them.
            own = replace(options, precision="exact") if options.by else options
            salt = len(ledger.origins) + len(ledger.removed)
            more = runner.reduce(
                self.source, estimation.first_pass(ledger.design, own, memory, salt)
            )
            sums += more
            for origin in origins.of_source(self.source, self._read, more):
                digests = self._known.get(origin.path, origin)
                known.append(origin._replace(sample=digests.sample, checksum=digests.checksum))
        if self._leaving:
            sums = self._without_leavers(sums, options, runner)
        ledger = Ledger(
            ledger.design, sums.aligned() if options.by else sums, tuple(known), removed
        )
        model = reuse.solved(self._before, options, ledger, self._notes, memory)
        if self._leaving and model.result.digits < min(PROMISED_DIGITS, self._before.digits):
            raise self._too_costly()
        return model

    def _opened(self, data: Any) -> Source:
        return open_source(data, self._read, self._wanted)

    def _identified(self, found: Sequence[File]) -> Sequence[Origin]:
        """A file that has its recorded size and time need not be opened."""
        fresh = list(map(origins.of_file, found))
        same = [next((k for k in self._register.at(o.path) if k[:4] == o[:4]), o) for o in fresh]
        return origins.identified(same, self._ledger.origins + self._ledger.removed)

    def _newcomers(self, names: Sequence[str]) -> Source | None:
        found, notes = files.find(names)
        self.paths += [file.path for file in found]
        regular = [file for file in found if file.size is not None]
        gone = Register(self._ledger.removed)
        skipped, back = dict[File, str](), list[str]()
        for file, origin in zip(regular, self._identified(regular), strict=True):
            twin = self._register.like(origin)
            here = self._register.at(origin.path)
            if self._named.at(origin.path):
                skipped[file] = ""
            elif twin and twin.path == origin.path and origins.surely_same(twin, origin):
                skipped[file] = file.name
            elif here:
                raise _changed(file, "Fit again, or take the old copy out with --remove")
            elif twin and file.size:
                skipped[file] = f"{file.name} (as {twin.path})"
            else:
                self._known[origin.path] = origin
                back += [file.name] * bool(gone.like(origin))
        self._notes += notes
        if inside := list(filter(None, skipped.values())):
            self._notes.append(f"Already in the model, so skipped: {_files(inside)}.")
        if back:
            self._notes.append(f"Removed earlier, and now taken in again: {_files(back)}.")
        new = [file for file in found if file not in skipped]
        if not any(file.size != 0 for file in new):
            return None
        return Dataset(new, [], listed(names, 3), self._read, self._wanted)

    def _leavers(self, pattern: str) -> list[tuple[File, Origin]]:
        gone, path = Register(self._ledger.removed), hidden(files.located(pattern))
        if files.one(pattern) is None and self._register.at(path):
            raise DataError(
                f"{pattern}: no such file. Its rows are needed to take them out: restore it, or "
                "name a copy of it."
            )
        if files.one(pattern) is None and gone.at(path):
            self._notes.append(f"Removed earlier, so skipped: {pattern}.")
            return []
        found, leaving, skipped = files.find([pattern])[0], [], []
        if any(file.size is None for file in found):
            raise UsageError(f"--remove takes files as they were added, and {pattern} is a pipe.")
        for file, origin in zip(found, self._identified(found), strict=True):
            if self._named.at(origin.path):
                continue
            twin = self._register.like(origin)
            if gone.like(origin) and not (twin and twin.path == origin.path):
                skipped.append(file.name)
            elif twin and origins.surely_same(twin, origin):
                self._register.discard(twin)
                leaving.append((file, twin))
            elif twin and twin.path != origin.path:
                raise DataError(
                    f"{file.name} looks like {twin.path}, which has no checksum to prove it. "
                    "Name that file itself, or fit again."
                )
            elif twin or self._register.at(origin.path):
                raise _changed(file, "Name a copy of it as it was, or fit again")
            elif file.size and (other := self._register.elsewhere(origin)):
                raise DataError(
                    f"{file.name} has the content of {other.path}, but not its hive keys. "
                    "Put it in folders of the same key=value names."
                )
            elif file.size:
                raise DataError(
                    f"{file.name} is not in the model, so it cannot be taken out. "
                    "`streamfit show --sources` lists what is."
                )
            self._named.add([origin])
        if skipped:
            self._notes.append(f"Removed earlier, so skipped: {_files(skipped)}.")
        return leaving

    def _without_leavers(self, before: Any, options: ModelOptions, runner: Runner) -> Any:
        """They are read again as they were then, and summed exactly."""
        sums, exact, rounded = before, replace(options, precision="exact"), []
        reduction = estimation.first_pass(self._ledger.design, exact, runner.options.memory)
        for (read, was_exact), pairs in groupby(self._leaving, lambda p: (p[1].read, p[1].exact)):
            if own := [file for file, _ in pairs if file.size]:
                source = Dataset(own, [], own[0].name, parse(ReadOptions, read), self._wanted)
                part = runner.reduce(source, reduction)
                sums -= part
                rounded += [part] * (not was_exact)
        if sums.tally.n <= 0:
            raise DataError(
                "No row would be left in the model. Add the new files in the same call."
            )
        for name, left in _unkeyed(sums).items():  # the errors of groups follow from their sums
            for part in rounded:
                if (gone := _unkeyed(part).get(name)) is not None:
                    left = replace(
                        left, noise=left.noise + _noise_left(_unkeyed(before)[name], gone, left)
                    )
            sums = replace(sums, folds={**sums.folds, name: left}) if name is not None else left
        if not isinstance(sums, GroupSums) and not _resolved(
            sums.whole() if isinstance(sums, FoldSums) else sums
        ):
            raise self._too_costly()
        return sums

    def _too_costly(self) -> DataError:
        return DataError(
            f"Taking out {listed((file.name for file, _ in self._leaving), 3)} would leave fewer "
            f"than {PROMISED_DIGITS} correct digits, because the rounding errors of those rows "
            "stay in the sums. Fit the remaining files again; with --precision exact, later "
            "removals lose nothing."
        )


def _unkeyed(sums: object) -> Mapping[Any, Sums]:
    """Each fold's sums by its name; or the only ones, under None."""
    return (
        sums.folds if isinstance(sums, FoldSums) else {None: sums} if isinstance(sums, Sums) else {}
    )


def _files(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{counted(len(names), 'file')} ({listed(names, 3)})"


def _changed(file: File, remedy: str) -> DataError:
    return DataError(f"{file.name} has changed since it went into the model. {remedy}.")


def _noise_left(before: Sums, part: Sums, after: Sums) -> Exact:
    """The errors of rows that were summed about their own mean, seen from the mean that remains.

    Each is the relative error of that part's sums, times its squares about the remaining mean.
    """
    first, totals = after.gram[0].fractions(), part.gram[0].fractions()
    if not totals[0]:
        return Exact.zeros(len(first))
    mean = first / first[0]
    squares = part.gram.diagonal().fractions() - 2 * mean * totals + mean**2 * totals[0]
    relative = before.noise[:1].fractions() / (before.gram[0, :1].fractions() * totals[0])
    return Exact.near(relative * squares**2)


def _resolved(sums: Sums) -> bool:
    """Whether the scatter of the rounded columns stands well above their errors."""
    noisy = np.flatnonzero(sums.noise.digits[:, 1:].any(axis=0)) + 1
    if not noisy.size:
        return True
    gram, count = sums.gram[np.ix_(noisy, noisy)], sums.gram[:1, :1]
    scatter = gram * count - sums.gram[noisy, :1] * sums.gram[:1, noisy]
    variance = (sums.noise[None, noisy] * count * count)[0]
    exponent = variance.exponents() // 4
    errors = np.sqrt(variance.floats(-4 * exponent))
    try:
        scaled = np.nan_to_num(scatter.floats(-exponent[:, None] - exponent))
        np.linalg.cholesky(scaled - _NOISE_MARGIN * np.diag(errors))
    except np.linalg.LinAlgError:
        return False
    return True
