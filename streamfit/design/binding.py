"""Expressions checked against a schema, so that every mismatch of types is found before the scan.

Binding turns a text column into ("labels", name), a comparison with one into ("test", operator,
labels, *texts), a date constant into its days, and gives each date part its time zone.
"""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import numpy as np

from streamfit.design.syntax import DATE_PARTS, Expression, Tree, columns, leaf
from streamfit.sources.base import Kind, Schema, days

_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<=", "in": "in"}


def _single(value: float) -> float:
    return float(np.float32(value)) if abs(value) < 1e38 else value


class Binder:
    def __init__(self, schema: Schema, timezone: str | None) -> None:
        self.schema, self._timezone = schema, timezone

    def number(self, tree: Tree, source: Expression) -> Tree:
        bound = self.any(tree, source)
        if bound[0] in ("labels", "text"):
            source.refuse(f"{bound[1]!r} is text where a number is needed")
        return bound

    def any(self, tree: Tree, source: Expression) -> Tree:
        operation, *operands = tree
        if operation in ("number", "text"):
            return tree
        if operation == "column":
            if self.schema[tree[1]].length:
                source.refuse(f"{tree[1]!r} is a list column, which can only be a factor by itself")
            return ("labels", tree[1]) if self._kind(tree) is Kind.TEXT else tree
        if operation == "null":
            return ("null", self.any(tree[1], source))
        if operation in DATE_PARTS:
            if self._kind(tree[1]) is not Kind.DATE:
                source.refuse(f"{operation}() takes a column of dates or timestamps")
            return (operation, tree[1], self._zone(tree[1]))
        if operation in _MIRRORED:
            return self._comparison(operation, operands, source)
        return (operation, *(self.number(operand, source) for operand in operands))

    def _comparison(self, operation: str, operands: list[Tree], source: Expression) -> Tree:
        if operation != "in" and operands[0][0] in ("text", "number"):
            operation, operands = _MIRRORED[operation], operands[::-1]
        subject, *others = operands
        if self._kind(subject) is Kind.TEXT:
            if (
                len(others) == 1
                and self._kind(others[0]) is Kind.TEXT
                and operation in ("==", "!=")
            ):
                same = ("same", ("labels", subject[1]), ("labels", others[0][1]))
                return same if operation == "==" else ("not", same)
            if any(other[0] != "text" for other in others):
                source.refuse(f"{subject[1]!r} is text, so compare it with quoted text")
            return ("test", operation, ("labels", subject[1]), *(other[1] for other in others))
        if self._kind(subject) and self.schema[subject[1]].type in ("float", "float32"):
            # The column's 0.1 is the float32 nearest to 0.1.
            others = [leaf(_single(o[1])) if o[0] == "number" else o for o in others]
        if self._kind(subject) is Kind.DATE:
            if any(other[0] == "-" and not any(columns(other)) for other in others):
                source.refuse("the date needs quotes, as in t > '2020-11-15'")
            others = [self._instant(o[1], subject, source) if o[0] == "text" else o for o in others]
        return (operation, *(self.number(operand, source) for operand in (subject, *others)))

    def _instant(self, text: str, column: Tree, source: Expression) -> Tree:
        try:
            moment: date = datetime.fromisoformat(text)
        except ValueError:
            source.refuse(f"{text!r} is not a date such as '2020-03-31'")
        if isinstance(moment, datetime) and moment.tzinfo is None:
            zone = self._zone(column)
            if zone and zone[0] in "+-":
                moment = datetime.fromisoformat(moment.isoformat() + zone)
            else:
                moment = moment.replace(tzinfo=ZoneInfo(zone) if zone else UTC)
        return leaf(days(moment))

    def _kind(self, tree: Tree) -> Kind | None:
        return self.schema[tree[1]].kind if tree[0] == "column" else None

    def _zone(self, column: Tree) -> str | None:
        """A date without a time has no zone, and never shifts."""
        own = self.schema[column[1]].zone
        return own and (self._timezone or own)
