"""The text of `--test`, such as 'a = b, 2*c = 1', as linear equations in the coefficients."""

import ast
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from streamfit.arithmetic import Floats
from streamfit.design.syntax import Expression
from streamfit.design.terms import INTERCEPT, Design
from streamfit.errors import UsageError, suggestion

_LEVEL = re.compile(r"\[[^]]*\]")


def restrictions(text: str, terms: Sequence[str]) -> tuple[Floats, Floats]:
    """R and r of R·b = r. An expression without = is set to 0."""
    # Names such as C(g)[T.2] are not expressions, so each is first replaced by its number.
    places = {name: at for at, name in enumerate(terms) if name in text}
    names = "|".join(map(re.escape, sorted(places, key=len, reverse=True))) or "(?!)"
    marked = re.sub(
        rf"`({names})`|(?<![\w.])({names})(?![\w\[(:])", lambda m: f"_{places[m[1] or m[2]]}_", text
    )
    if stray := re.search(r"(?<![\w.])(?!_\d+_\b)[^-+*/=,()\s\d.][^+*/=,\s]*", marked):
        name = re.sub(r"_(\d+)_", lambda m: terms[int(m[1])], stray[0]).strip("`")
        raise UsageError(
            f"In --test {text!r}, {name!r} is no term. {suggestion(name, terms, 'terms')}"
        )
    rows = []
    for equation in marked.split(","):
        try:
            sides = [
                _linear(Expression(side).node, len(terms)) for side in re.split("==?", equation)
            ]
        except (UsageError, ValueError, ArithmeticError, IndexError):
            raise UsageError(
                f"--test {text!r} is not linear equations in the terms, like 'a = 2*b, c = 0'."
            ) from None
        rows += [left - right for left, right in pairwise(sides)] or sides
    matrix = np.array(rows)
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(matrix[:, :-1]) < len(matrix):
        raise UsageError(f"In --test {text!r}, an equation repeats or contradicts others. Drop it.")
    return matrix[:, :-1], -matrix[:, -1]


def check_early(text: str, design: Design) -> None:
    """Before the scan has found the levels, any level will do."""
    numbers = Counter[str]()

    def numbered(level: re.Match[str]) -> str:
        return f"[{numbers.setdefault(level[0], len(numbers))}]"

    if not design.factors:
        restrictions(text, design.terms)
        return
    plain = _LEVEL.sub(numbered, text)
    known = {INTERCEPT} if design.intercept else set()
    for group in design.groups:
        parts = (
            p if isinstance(p, str) else design.factors[group.factors[p]].name + "[]"
            for p in group.label
        )
        pattern = re.escape(_LEVEL.sub("[]", name := ":".join(parts))).replace(r"\[\]", r"\[\d+\]")
        known |= {name, *re.findall(pattern, plain)}
    try:
        restrictions(plain, sorted(known))
    except UsageError as error:
        raise UsageError(str(error).replace(repr(plain), repr(text))) from None


def _linear(node: ast.expr, size: int) -> Floats:
    """The multiple of each coefficient, and last the constant."""
    form = np.zeros(size + 1)
    match node:
        case ast.Constant(int() | float() as value):
            form[-1] = value
            return form
        case ast.Name(name):
            form[:-1][int(name.strip("_"))] = 1
            return form
        case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
            return _linear(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(first, operation, second):
            left, right = _linear(first, size), _linear(second, size)
            if isinstance(operation, ast.Add | ast.Sub):
                return left + right if isinstance(operation, ast.Add) else left - right
            if isinstance(operation, ast.Mult) and not (left[:-1].any() and right[:-1].any()):
                return left * float(right[-1]) if left[:-1].any() else right * float(left[-1])
            if isinstance(operation, ast.Div) and not right[:-1].any():
                return left * (1 / float(right[-1]))
    raise ValueError
