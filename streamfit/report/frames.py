"""A model's coefficients and absorbed effects as tidy Arrow tables."""

import numpy as np
import pyarrow as pa

from streamfit.models import members
from streamfit.models.result import Absorbed, GroupedResult, Result
from streamfit.report.record import TERM_FIELDS, term_numbers
from streamfit.sources import arrow


def coefficients(result: Result | GroupedResult) -> pa.Table:
    """A row for each term, after columns for its group and, if there are several, its target."""
    design = result.design
    if isinstance(result, Result):
        coef, error = (
            np.array([[getattr(e, n) for e in result.equations]]) for n in ("coef", "std_error")
        )
        df, present = np.array([result.df_tests]), np.ones((1, 1), bool)
    else:
        coef, error, present = result.groups.coef, result.groups.std_error, result.groups.present
        df = members.df_tests(result.groups)
    group, target, term = np.nonzero(np.broadcast_to(present[:, None], coef.shape))
    numbers = term_numbers(coef, error, df[:, None, None], result.options.level)[
        :, group, target, term
    ]
    columns = {
        "target": arrow.take(arrow.from_texts([own.name for own in design.targets]), target),
        "term": arrow.take(arrow.from_texts(design.terms), term),
        **dict(zip(TERM_FIELDS[1:], map(arrow.from_floats, numbers), strict=True)),
    }
    if len(design.targets) == 1:
        del columns["target"]
    if isinstance(result, GroupedResult):
        if result.options.vif:
            columns["vif"] = arrow.from_floats(result.groups.vif[group, term])
        columns["n"] = arrow.from_integers(result.groups.n[group])
        columns["r_squared"] = arrow.from_floats(result.groups.goodness[group, target, 0])
        columns["error"] = arrow.take(_errors(result), group)
        keys = members.key_columns(result).items()
        columns = {
            "group_" * (name in columns) + name: arrow.take(own, group) for name, own in keys
        } | columns
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def _errors(result: GroupedResult) -> pa.Array:
    groups, which = result.groups, members.degenerate(result.groups)
    texts = arrow.from_texts([members.error(result, at) or "" for at in which.tolist()])
    places = np.full(len(groups.n), len(which))
    places[which] = np.arange(len(which))
    return arrow.take(pa.concat_arrays([texts, pa.nulls(1, pa.string())]), places)


def path(result: Result) -> pa.Table:
    """A row for each alpha, with any cross-validated errors, and a column for each term."""
    tables, terms = [], result.design.terms
    for equation in result.equations:
        assert equation.path is not None
        alphas, coef, errors, spread = equation.path
        columns = {
            "target": arrow.take(
                arrow.from_texts([equation.target]), np.zeros(len(alphas), np.int64)
            ),
            "alpha": arrow.from_floats(alphas),
            "chosen": arrow.from_truths(alphas == equation.details["alpha"]),
            "cv_error": arrow.from_floats(errors),
            "cv_std_error": arrow.from_floats(spread),
            "nonzero": arrow.from_integers(
                np.count_nonzero(coef[:, result.design.intercept :], axis=1)
            ),
        }
        names = [*columns, *("term_" * (term in columns) + term for term in terms)]
        tables.append(
            pa.Table.from_arrays([*columns.values(), *map(arrow.from_floats, coef.T)], names)
        )
    table = pa.concat_tables(tables)
    return table if len(result.equations) > 1 else table.drop_columns("target")


def effects(result: Result, absorbed: Absorbed) -> pa.Table:
    """A row for each level. That of an interaction joins its keys with colons."""
    import pyarrow.compute as pc

    tables, colon = [], arrow.from_texts([":"])[0]
    for equation in result.equations:
        for (name, _), effect in zip(result.design.effects, absorbed.effects, strict=True):
            keys = (arrow.cast(own.column(False), pa.string()) for own in effect.index.columns())
            same = np.zeros(len(effect.index), np.int64)
            columns = {
                "target": arrow.take(arrow.from_texts([equation.target]), same),
                "effect": arrow.take(arrow.from_texts([name]), same),
                "level": pc.binary_join_element_wise(*keys, colon),
                "estimate": arrow.from_floats(effect.values[equation.target]),
                "n": arrow.from_integers(effect.rows),
            }
            tables.append(pa.Table.from_arrays(list(columns.values()), list(columns)))
    table = pa.concat_tables(tables)
    return table if len(result.equations) > 1 else table.drop_columns("target")
