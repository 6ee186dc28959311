"""Every option, declared once. The command line and the Python keywords both derive from here."""

import codecs
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, TypeVar

from streamfit.errors import UsageError, suggestion


class Type(NamedTuple):
    """How a value, typed or given from Python, is checked. `parse` raises if it is wrong."""

    metavar: str
    expected: str
    parse: Callable[[Any], Any]
    choices: tuple[str, ...] = ()


class Option(NamedTuple):
    name: str
    default: Any
    type: Type
    group: str
    help: str
    short: str | None

    @property
    def flag(self) -> str:
        return flag(self.name)

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    def parse(self, value: Any, name: str | None = None) -> Any:
        try:
            if not self.repeats:
                return self.type.parse(value)
            several = not isinstance(value, str) and hasattr(value, "__iter__")
            return tuple(map(self.type.parse, value if several else [value]))
        except (TypeError, ValueError, LookupError, OverflowError, OSError):
            message = f"{name or self.flag} takes {self.type.expected}, not {value!r}."
            raise UsageError(message) from None


def flag(name: str) -> str:
    return f"-{name}" if len(name) == 1 else "--" + name.replace("_", "-")


def _checked(value: Any, valid: object) -> Any:
    if not valid:
        raise ValueError(value)
    return value


def _choice(*choices: str) -> Type:
    expected = " or ".join(map(repr, choices))
    spelled = {choice.lower(): choice for choice in choices}
    return Type("|".join(choices), expected, lambda value: spelled[str(value).lower()], choices)


def _text(value: Any) -> str:
    return str(_checked(value, isinstance(value, str | int | float)))


def _count(value: Any, most: int, least: int = 1) -> int:
    number = int(value) if isinstance(value, str) else operator.index(value)
    return int(_checked(number, least <= number <= most))


def _alpha(value: Any) -> float | str:
    return "cv" if str(value).lower() == "cv" else float(_checked(value, 0 < float(value) < 1e300))


def _size(value: Any) -> int:
    match = re.fullmatch(r"([\d.e+]+) *([kmgt]?)(i?)b?", str(value).strip().lower())
    number, prefix, binary = _checked(match, match).groups()
    size = int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))
    return int(_checked(size, size > 0))


def _delimiter(value: Any) -> str:
    text = {"tab": "\t", "\\t": "\t", "space": " "}.get(value, value)
    return str(_checked(text, len(text) == 1 and text.isascii() and text not in '"\r\n\0'))


def _encoding(value: Any) -> str:
    "".encode(value)  # refuses codecs that are not text encodings
    return codecs.lookup(value).name


def _zone(value: Any) -> str:
    from zoneinfo import ZoneInfo

    return ZoneInfo(value).key


MOST_FOLDS = 100
PATH = "a path"
FLAG = Type("", "True or False", lambda value: bool(_checked(value, value in (True, False))))
_COLUMN = Type("COL", "a column name", _text)
_LEVEL = Type("P", "a number between 0 and 1", lambda v: _checked(float(v), 0 < float(v) < 1))
_SEVERAL = Type("N", "a whole number from 1 to 1024", lambda value: _count(value, 1024))


def _scheduler(value: Any) -> Any:
    known = hasattr(value, "submit") or hasattr(value, "scheduler_address")  # a client, a cluster
    return _checked(value, (value and isinstance(value, str)) or known)


def _path(metavar: str) -> Type:
    return Type(metavar, PATH, lambda value: _checked(os.fsdecode(value), os.fsdecode(value)))


def _option(default: Any, type: Type, group: str, help: str, short: str | None = None) -> Any:
    return field(default=default, metadata={"option": (default, type, group, help, short)})


@dataclass(frozen=True)
class ModelOptions:
    """What is fitted. A saved model keeps these."""

    y: tuple[str, ...] = _option((), _COLUMN, "model", "The target. Repeat for several.")
    x: tuple[str, ...] = _option(
        (), _COLUMN, "model", "A predictor. Repeat for several. Default: all other numeric columns."
    )
    formula: str | None = _option(
        None, Type("TEXT", "text", _text), "model", "The model, such as 'log(y) ~ x + C(g)'.", "-f"
    )
    where: tuple[str, ...] = _option(
        (), Type("EXPR", "text", _text), "model", "Use the rows where this holds. Repeats."
    )
    no_intercept: bool = _option(False, FLAG, "model", "Fit through the origin.")
    weights: str | None = _option(None, _COLUMN, "model", "Precision weights, as in R's lm.")
    frequency: str | None = _option(
        None, _COLUMN, "model", "The whole number of rows that each row stands for."
    )
    by: tuple[str, ...] = _option(
        (), _COLUMN, "model", "Fit a model for each value of this column. Repeats."
    )
    family: str = _option(
        "gaussian",
        _choice("gaussian", "binomial", "poisson", "gamma"),
        "model",
        "A GLM, with a logit link for binomial and a log link for the others.",
    )
    offset: str | None = _option(
        None, _COLUMN, "model", "Added to a GLM's linear predictor. May be an expression."
    )
    penalty: str = _option(
        "none",
        _choice("none", "ridge", "lasso", "elastic-net"),
        "penalty",
        "On all but the intercept.",
    )
    alpha: float | str | None = _option(
        None,
        Type("cv|NUMBER", "'cv' or a number above 0", _alpha),
        "penalty",
        "Its strength, as in scikit-learn. Default: cv, to cross-validate.",
    )
    l1_ratio: float | None = _option(
        None,
        Type("R", "a number above 0, up to 1", lambda v: _checked(float(v), 0 < float(v) <= 1)),
        "penalty",
        "The lasso's share of an elastic net. Default: 0.5.",
    )
    folds: int | None = _option(
        None,
        Type("K", f"a whole number from 2 to {MOST_FOLDS}", lambda v: _count(v, MOST_FOLDS, 2)),
        "penalty",
        "The number of folds. Default: 5.",
    )
    fold_column: str | None = _option(None, _COLUMN, "penalty", "A column with each row's fold.")
    standardize: bool = _option(False, FLAG, "penalty", "Penalise each term in units of its SD.")
    missing: str = _option(
        "drop", _choice("drop", "error"), "input", "What a row with a missing value causes."
    )
    timezone: str | None = _option(
        None,
        Type("ZONE", "a zone such as 'Europe/Paris'", _zone),
        "input",
        "The zone of year(), month(), weekday() and hour(). Default: the column's own.",
    )
    vcov: str = _option(
        "iid",
        _choice("iid", "HC0", "HC1", "HC2", "HC3"),
        "inference",
        "Classical standard errors, or ones that are robust to unequal variance.",
    )
    cluster: tuple[str, ...] = _option(
        (), _COLUMN, "inference", "Cluster the errors by this column. Repeat for multiway."
    )
    level: float = _option(0.95, _LEVEL, "inference", "The confidence level of intervals.")
    anova: bool = _option(False, FLAG, "inference", "Test each term of the formula (type II).")
    test: tuple[str, ...] = _option(
        (),
        Type("TEXT", "text", _text),
        "inference",
        "A Wald test, such as 'a = b, c = 0'. Repeats.",
    )
    vif: bool = _option(False, FLAG, "inference", "Give each term's variance inflation factor.")
    precision: str = _option(
        "auto",
        _choice("auto", "exact"),
        "numerics",
        "'exact' gives the same bits for any chunking or row order, and is slower.",
    )
    collinear: str = _option(
        "drop", _choice("drop", "error"), "numerics", "What a term that depends on others causes."
    )
    solver: str = _option(
        "normal",
        _choice("normal", "iterative"),
        "numerics",
        "'iterative' takes many passes and little memory, for over 10,000 terms.",
    )
    max_passes: int = _option(
        300,
        Type("N", "a whole number from 2 to 100,000", lambda value: _count(value, 100_000, 2)),
        "numerics",
        "For a GLM or the iterative solver, the passes after which it fails.",
    )

    @property
    def cross_validated(self) -> bool:
        return self.penalty != "none" and self.alpha in (None, "cv")

    @property
    def robust(self) -> bool:
        return self.vcov != "iid" or bool(self.cluster)


@dataclass(frozen=True)
class ReadOptions:
    """How text files are read, where the file itself does not settle it."""

    na_value: tuple[str, ...] = _option(
        (), Type("TEXT", "text", _text), "input", "Another spelling of a missing value. Repeats."
    )
    delimiter: str | None = _option(
        None, Type("CHAR", "one character or 'tab'", _delimiter), "input", "The field separator."
    )
    decimal: str | None = _option(None, _choice(".", ","), "input", "The decimal mark.")
    date_order: str | None = _option(
        None, _choice("dmy", "mdy"), "input", "Whether 03/04/2020 has the day or the month first."
    )
    encoding: str | None = _option(
        None, Type("NAME", "an encoding such as 'cp1252'", _encoding), "input", "The text encoding."
    )
    no_header: bool = _option(
        False, FLAG, "input", "The file has no header; its columns are x0, x1, ..."
    )


@dataclass(frozen=True)
class RunOptions:
    """How the work is done."""

    threads: int | None = _option(
        None, _SEVERAL, "running", "Threads to use; with --workers, in each. Default: one a core."
    )
    memory: int | None = _option(
        None,
        Type("SIZE", "a size such as '500MB' or '8GiB'", _size),
        "running",
        "The memory to plan for, such as 2GB. Default: half of the machine's.",
    )
    chunk_rows: int | None = _option(
        None,
        Type("N", "a positive whole number", lambda value: _count(value, 2**63)),
        "running",
        "The most rows to take at a time.",
    )
    workers: int | None = _option(
        None, _SEVERAL, "running", "Start a local dask cluster with this many worker processes."
    )
    scheduler: Any = _option(
        None,
        Type("ADDRESS", "an address or a dask Client", _scheduler),
        "running",
        "Run on the dask cluster of this scheduler.",
    )
    checkpoint: str | None = _option(
        None, _path("DIR"), "running", "Keep progress in this folder, and resume from it."
    )
    quiet: bool = _option(False, FLAG, "running", "Show no progress and no notes.", "-q")


@dataclass(frozen=True)
class OutputOptions:
    """Where a model goes."""

    output: str | None = _option(
        None, _path("TABLE"), "output", "Write the coefficients to a .csv or .parquet file.", "-o"
    )
    path: str | None = _option(
        None, _path("TABLE"), "output", "Write a penalty's path and its errors to such a file."
    )
    effects: str | None = _option(
        None, _path("TABLE"), "output", "Write the absorbed effects to such a file."
    )
    report: str | None = _option(
        None, _path("PAGE"), "output", "Write an .html page with the model and its plots."
    )
    save: str | None = _option(None, _path("MODEL"), "output", "Save the model as a .sfit file.")


@dataclass(frozen=True)
class ScoreOptions:
    """How a model meets new rows."""

    unseen: str = _option(
        "error", _choice("error", "null"), "input", "What a level that was not fitted causes."
    )


@dataclass(frozen=True)
class PredictOptions(ScoreOptions):
    """What is written for each row, and where."""

    keep: tuple[str, ...] = _option(
        (), _COLUMN, "output", "Copy this input column to the output. Repeats."
    )
    interval: str | None = _option(
        None, _choice("confidence", "prediction"), "output", "Add the columns lower and upper."
    )
    level: float | None = _option(
        None, _LEVEL, "output", "The interval's confidence level. Default: the model's."
    )
    diagnostics: bool = _option(
        False, FLAG, "output", "Add residual, leverage, std_residual and cooks_distance."
    )
    output: str | None = _option(
        None, _path("OUT"), "output", "A .csv or .parquet file. Default: standard output.", "-o"
    )


@dataclass(frozen=True)
class ReuseOptions:
    reread: bool = _option(
        False, FLAG, "input", "Read all the model's files again, for what its sums cannot give."
    )


@dataclass(frozen=True)
class UpdateOptions(ReuseOptions):
    remove: tuple[str, ...] = _option(
        (), _path("DATA"), "input", "Take these files' rows out of the model. Repeats."
    )


# Of a model's options, those that made its sums, and those that choose its terms from them.
# The others can change whenever the sums are solved again.
SUMMING = ("where", "weights", "frequency", "missing", "timezone", "precision", "by")
TERMS = ("y", "x", "formula", "no_intercept")
REPORTING = ("level", "anova", "test", "vif")  # these need only the result

T = TypeVar("T")


@cache
def _declared(cls: Any) -> list[Option]:
    return [Option(f.name, *f.metadata["option"]) for f in fields(cls)]


def declared(*classes: Any) -> list[Option]:
    return [option for cls in classes for option in _declared(cls)]


def check_names(values: Mapping[str, Any], *classes: type[Any], fixed: Sequence[str] = ()) -> None:
    """Refuse a name that none of the classes declares, or that a saved model has `fixed`."""
    known = [option.name for option in declared(*classes)]
    for name in values:
        if name in fixed and values[name] is not None:
            remedy = "Use refit" if name in TERMS else "Fit it again from the data"
            raise UsageError(f"{flag(name)} of a saved model cannot change here. {remedy}.")
        if name not in known:
            raise UsageError(f"There is no option {name!r}. {suggestion(name, known, 'options')}")


def given(cls: type[Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one class, picked from `values` and checked. None stands for not given."""
    own = (option for option in declared(cls) if values.get(option.name) is not None)
    return {option.name: option.parse(values[option.name]) for option in own}


def parse(cls: type[T], values: Mapping[str, Any]) -> T:
    return cls(**given(cls, values))
