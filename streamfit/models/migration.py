"""The documents of earlier format versions, rewritten as those of the present one."""

import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamfit.arithmetic import Array
from streamfit.design.syntax import DATE_PARTS
from streamfit.sources.base import UNRECORDED


def upgraded(version: int, document: Any, arrays: dict[str, Array]) -> Any:
    """Adds to `arrays` what the new document needs."""
    return _from_1(document, arrays) if version == 1 else document


def _from_1(old: Any, arrays: dict[str, Array]) -> Any:
    design, tally = dict(old["design"]), dict(old["tally"])
    design["columns"] = _columns(design)
    records = {
        "predictors": ("name", "tree"),
        "targets": ("name", "tree"),
        "groups": ("dense", "factors", "reduced", "label"),
        "factors": ("name", "tree", "reference", "by_value"),
    }
    for name, fields in records.items():
        design[name] = [dict(zip(fields, item, strict=True)) for item in design[name]]
    for group in design["groups"]:
        names = (
            design["factors"][group["factors"][p]]["name"] if isinstance(p, int) else p
            for p in group["label"]
        )
        group["variables"] = [re.sub(r"\[\d+\]$", "", name) for name in names]
    rounding = tally.pop("rounding")
    for name, size in (("single", 2.0**-22), ("half", 2.0**-9)):
        tally[name] = {column: 1 << 62 for column, own in rounding.items() if own == size}

    equations = []
    for at, equation in enumerate(old["equations"]):
        own = {name: f"{name}{at}" for name in ("coef", "std_error")}
        arrays |= {member: arrays[name][at] for name, member in own.items()}
        equations.append(equation | own | {"goodness": _floats(equation["goodness"])})
    arrays["kept"] = ~np.isnan(arrays["coef"][0])
    geometry = {
        **{name: name for name in ("kept", "factor", "exponent")},
        "aliased": [{"term": k, "equals": _floats(v)} for k, v in old["aliased"].items()],
        "condition_number": old["condition_number"] or "inf",
    }
    tables = [
        [key, {"digits": f"cells{at}", "low": low}] for at, (key, low) in enumerate(old["cells"])
    ]
    sums = {name: {"digits": name, "low": low} for name, low in old["low"].items()}
    sums |= {"tally": tally, "cells": {"levels": old["levels"], "tables": tables}}
    # Paths were stored as typed, so they are taken from the present folder.
    origins = [
        f | {"path": os.path.abspath(f["path"]) if f["size"] else f["path"], "sample": ""}
        for f in old["files"]
    ]
    result = {name: old[name] for name in ("options", "notes", "passes")}
    result |= {"design": design, "tally": tally, "geometry": geometry, "equations": equations}
    ledger = {"design": design | {"levels": []}, "sums": sums, "origins": origins}
    return {"result": result, "ledger": ledger}


def _floats(values: dict[str, Any]) -> dict[str, Any]:
    return {name: "nan" if value is None else value for name, value in values.items()}


def _columns(design: Any) -> list[Any]:
    """Version 1 did not record the columns' types, so their kinds are told from their use."""
    entries = {f"{name}[{at}]" for name, length in design["vectors"] for at in range(length)}
    found = {name: {"length": length} for name, length in design["vectors"]}
    found |= {name: {} for name in (design["weights"], design["frequency"]) if name}
    numeric = [tree[1] for _, tree, _, by_value in design["factors"] if by_value]
    trees = [item[1] for name in ("predictors", "targets", "factors") for item in design[name]]
    for node in _nodes([*trees, design["where"]]):
        if node[0] in DATE_PARTS and node[1][0] == "column":
            found[node[1][1]] = {"kind": "date", "zone": node[2]}
        elif node[0] in ("column", "labels") and node[1] not in entries:
            text = node[0] == "labels" and node[1] not in numeric
            found.setdefault(node[1], {"kind": "text"} if text else {})
    return [
        {"name": name, "kind": "number", "type": UNRECORDED} | own for name, own in found.items()
    ]


def _nodes(items: list[Any]) -> Iterator[list[Any]]:
    for item in items:
        if isinstance(item, list):
            yield item
            yield from _nodes(item)
