"""Every option, declared once. The command line and the Python keywords both derive from here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, TypeVar

from streamfit.errors import UsageError, suggestion
from streamfit.values import (
    ALPHA,
    COLUMN,
    DELIMITER,
    ENCODING,
    EXPRESSION,
    FLAG,
    LEVEL,
    RATIO,
    SCHEDULER,
    SIZE,
    TEXT,
    ZONE,
    Type,
    choice,
    count,
    path_to,
)

MOST_FOLDS = 100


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


def _option(default: Any, type: Type, group: str, help: str, short: str | None = None) -> Any:
    return field(default=default, metadata={"option": (default, type, group, help, short)})


@dataclass(frozen=True)
class ModelOptions:
    """What is fitted. A saved model keeps these."""

    y: tuple[str, ...] = _option((), COLUMN, "model", "The target. Repeat for several.")
    x: tuple[str, ...] = _option(
        (), COLUMN, "model", "A predictor. Repeat for several. Default: all other numeric columns."
    )
    formula: str | None = _option(
        None, TEXT, "model", "The model, such as 'log(y) ~ x + C(g)'.", "-f"
    )
    where: tuple[str, ...] = _option(
        (), EXPRESSION, "model", "Use the rows where this holds. Repeats."
    )
    no_intercept: bool = _option(False, FLAG, "model", "Fit through the origin.")
    weights: str | None = _option(None, COLUMN, "model", "Precision weights, as in R's lm.")
    frequency: str | None = _option(
        None, COLUMN, "model", "The whole number of rows that each row stands for."
    )
    by: tuple[str, ...] = _option(
        (), COLUMN, "model", "Fit a model for each value of this column. Repeats."
    )
    family: str = _option(
        "gaussian",
        choice("gaussian", "binomial", "poisson", "gamma"),
        "model",
        "A GLM, with a logit link for binomial and a log link for the others.",
    )
    offset: str | None = _option(
        None, COLUMN, "model", "Added to a GLM's linear predictor. May be an expression."
    )
    penalty: str = _option(
        "none",
        choice("none", "ridge", "lasso", "elastic-net"),
        "penalty",
        "On all but the intercept.",
    )
    alpha: float | str | None = _option(
        None, ALPHA, "penalty", "Its strength, as in scikit-learn. Default: cv, to cross-validate."
    )
    l1_ratio: float | None = _option(
        None, RATIO, "penalty", "The lasso's share of an elastic net. Default: 0.5."
    )
    folds: int | None = _option(
        None, count(2, MOST_FOLDS, "K"), "penalty", "The number of folds. Default: 5."
    )
    fold_column: str | None = _option(None, COLUMN, "penalty", "A column with each row's fold.")
    standardize: bool = _option(False, FLAG, "penalty", "Penalise each term in units of its SD.")
    missing: str = _option(
        "drop", choice("drop", "error"), "input", "What a row with a missing value causes."
    )
    timezone: str | None = _option(
        None,
        ZONE,
        "input",
        "The zone of year(), month(), weekday() and hour(). Default: the column's own.",
    )
    vcov: str = _option(
        "iid",
        choice("iid", "HC0", "HC1", "HC2", "HC3"),
        "inference",
        "Classical standard errors, or ones that are robust to unequal variance.",
    )
    cluster: tuple[str, ...] = _option(
        (), COLUMN, "inference", "Cluster the errors by this column. Repeat for multiway."
    )
    level: float = _option(0.95, LEVEL, "inference", "The confidence level of intervals.")
    anova: bool = _option(False, FLAG, "inference", "Test each term of the formula (type II).")
    test: tuple[str, ...] = _option(
        (), TEXT, "inference", "A Wald test, such as 'a = b, c = 0'. Repeats."
    )
    vif: bool = _option(False, FLAG, "inference", "Give each term's variance inflation factor.")
    precision: str = _option(
        "auto",
        choice("auto", "exact"),
        "numerics",
        "'exact' gives the same bits for any chunking or row order, and is slower.",
    )
    collinear: str = _option(
        "drop", choice("drop", "error"), "numerics", "What a term that depends on others causes."
    )
    solver: str = _option(
        "normal",
        choice("normal", "iterative"),
        "numerics",
        "'iterative' takes many passes and little memory, for over 10,000 terms.",
    )
    max_passes: int = _option(
        300,
        count(2, 100_000),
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
        (), TEXT, "input", "Another spelling of a missing value. Repeats."
    )
    delimiter: str | None = _option(None, DELIMITER, "input", "The field separator.")
    decimal: str | None = _option(None, choice(".", ","), "input", "The decimal mark.")
    date_order: str | None = _option(
        None, choice("dmy", "mdy"), "input", "Whether 03/04/2020 has the day or the month first."
    )
    encoding: str | None = _option(None, ENCODING, "input", "The text encoding.")
    no_header: bool = _option(
        False, FLAG, "input", "The file has no header; its columns are x0, x1, ..."
    )


@dataclass(frozen=True)
class RunOptions:
    """How the work is done."""

    threads: int | None = _option(
        None,
        count(1, 1024),
        "running",
        "Threads to use; with --workers, in each. Default: one a core.",
    )
    memory: int | None = _option(
        None,
        SIZE,
        "running",
        "The memory to plan for, such as 2GB. Default: half of the machine's.",
    )
    chunk_rows: int | None = _option(None, count(1), "running", "The most rows to take at a time.")
    workers: int | None = _option(
        None,
        count(1, 1024),
        "running",
        "Start a local dask cluster with this many worker processes.",
    )
    scheduler: Any = _option(
        None, SCHEDULER, "running", "Run on the dask cluster of this scheduler."
    )
    checkpoint: str | None = _option(
        None, path_to("DIR"), "running", "Keep progress in this folder, and resume from it."
    )
    quiet: bool = _option(False, FLAG, "running", "Show no progress and no notes.", "-q")


@dataclass(frozen=True)
class OutputOptions:
    """Where a model goes."""

    output: str | None = _option(
        None, path_to("TABLE"), "output", "Write the coefficients to a .csv or .parquet file.", "-o"
    )
    path: str | None = _option(
        None, path_to("TABLE"), "output", "Write a penalty's path and its errors to such a file."
    )
    effects: str | None = _option(
        None, path_to("TABLE"), "output", "Write the absorbed effects to such a file."
    )
    report: str | None = _option(
        None, path_to("PAGE"), "output", "Write an .html page with the model and its plots."
    )
    save: str | None = _option(None, path_to("MODEL"), "output", "Save the model as a .sfit file.")


@dataclass(frozen=True)
class ScoreOptions:
    """How a model meets new rows."""

    unseen: str = _option(
        "error", choice("error", "null"), "input", "What a level that was not fitted causes."
    )


@dataclass(frozen=True)
class PredictOptions(ScoreOptions):
    """What is written for each row, and where."""

    keep: tuple[str, ...] = _option(
        (), COLUMN, "output", "Copy this input column to the output. Repeats."
    )
    interval: str | None = _option(
        None, choice("confidence", "prediction"), "output", "Add the columns lower and upper."
    )
    level: float | None = _option(
        None, LEVEL, "output", "The interval's confidence level. Default: the model's."
    )
    diagnostics: bool = _option(
        False, FLAG, "output", "Add residual, leverage, std_residual and cooks_distance."
    )
    output: str | None = _option(
        None, path_to("OUT"), "output", "A .csv or .parquet file. Default: standard output.", "-o"
    )


@dataclass(frozen=True)
class ReuseOptions:
    reread: bool = _option(
        False, FLAG, "input", "Read all the model's files again, for what its sums cannot give."
    )


@dataclass(frozen=True)
class UpdateOptions(ReuseOptions):
    remove: tuple[str, ...] = _option(
        (), path_to("DATA"), "input", "Take these files' rows out of the model. Repeats."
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
