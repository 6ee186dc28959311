"""A result as the document and arrays of a `.sfit` file, and back."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np

from streamfit import options
from streamfit.accumulators.cells import Cells
from streamfit.accumulators.gram import Sums
from streamfit.arithmetic import Array
from streamfit.arithmetic.exact import Exact
from streamfit.design.block import Tally
from streamfit.design.terms import Design, Factor, Group, Numeric
from streamfit.files import File
from streamfit.inference.goodness import Goodness
from streamfit.models.result import Alias, Equation, Geometry, Provenance, Result, defined
from streamfit.storage import archive

_EXACT = ("gram", "noise", "log_weights")


def save(result: Result, path: str) -> None:
    sums, geometry, origin = result.sums, result.geometry, result.provenance
    document = {
        "options": asdict(result.options),
        "design": asdict(result.design),
        "tally": asdict(sums.tally),
        "low": {name: getattr(sums, name).low for name in _EXACT},
        "levels": sums.cells.levels,
        "cells": [[name, table.low] for name, table in sums.cells.tables],
        "aliased": {alias.term: alias.equals for alias in geometry.aliased},
        "condition_number": geometry.condition_number,
        "equations": [
            {"target": e.target, "digits": e.digits, "goodness": e.goodness._asdict()}
            for e in result.equations
        ],
        "files": [file._asdict() for file in origin.files],
        "notes": origin.notes,
        "passes": origin.passes,
    }
    arrays = {
        **{name: getattr(sums, name).digits for name in _EXACT},
        **{f"cells{at}": table.digits for at, (_, table) in enumerate(sums.cells.tables)},
        "coef": np.array([e.coef for e in result.equations]),
        "std_error": np.array([e.std_error for e in result.equations]),
        "factor": geometry.factor,
        "exponent": geometry.exponent,
    }
    archive.write(path, defined(document), arrays)


def load(path: str) -> Result:
    with archive.read(path) as (document, arrays):
        design = _design(document["design"])
        terms, width = len(design.terms), 1 + len(design.predictors) + len(design.targets)
        aliased = [Alias(term, _floats(equals)) for term, equals in document["aliased"].items()]
        kept = np.array([term not in document["aliased"] for term in design.terms])
        rank, count = int(kept.sum()), len(document["equations"])

        def array(name: str, dtype: type, *shape: int) -> Array:
            found = arrays[name]
            if found.shape[-len(shape) :] != shape or found.ndim != len(shape) + (name in _EXACT):
                raise ValueError(f"{name} has the wrong shape")
            return found.astype(dtype, casting="equiv", copy=False)

        def exact(name: str, *shape: int) -> Exact:
            return Exact(array(name, np.int32, *shape), int(document["low"][name]))

        levels, tables = _tuples(document["levels"]), []
        for at, (name, low) in enumerate(_tuples(document["cells"])):
            digits = arrays[f"cells{at}"]
            shape = (len(digits), *(len(levels[factor]) for factor in name[0]))
            tables.append((name, Exact(array(f"cells{at}", np.int32, *shape), int(low))))
        cells = Cells(levels, tuple(tables))
        tally = Tally(**document["tally"])
        sums = Sums(
            exact("gram", width, width),
            exact("noise", width),
            exact("log_weights", 1),
            tally,
            cells,
        )
        factor, exponent = (
            array("factor", np.float64, rank, rank),
            array("exponent", np.int32, rank),
        )
        geometry = Geometry(kept, factor, exponent, aliased, float(document["condition_number"]))
        coef, std_error = (array(name, np.float64, count, terms) for name in ("coef", "std_error"))
        equations = [
            Equation(e["target"], b, error, Goodness(**_floats(e["goodness"])), int(e["digits"]))
            for e, b, error in zip(document["equations"], coef, std_error, strict=True)
        ]
        files = [File(**file) for file in document["files"]]
        origin = Provenance(files, list(document["notes"]), int(document["passes"]))
        chosen = options.parse(options.ModelOptions, document["options"])
        return Result(chosen, design, sums, geometry, equations, origin)


def _design(stored: dict[str, Any]) -> Design:
    fields = {name: _tuples(value) for name, value in stored.items()}
    kinds = {"predictors": Numeric, "targets": Numeric, "groups": Group, "factors": Factor}
    records = {name: tuple(kind(*item) for item in fields[name]) for name, kind in kinds.items()}
    fields.update(records)
    return Design(**fields)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _floats(values: dict[str, Any]) -> dict[str, float]:
    return {name: math.nan if value is None else float(value) for name, value in values.items()}
