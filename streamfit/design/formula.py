"""Wilkinson notation. formulaic does the algebra of terms and chooses their coding.

formulaic runs a formula's text as Python, so it never sees the user's: each factor is first
checked here and replaced by a placeholder.
"""

import ast
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

from streamfit.design.binding import Binder
from streamfit.design.sections import sections, wrong
from streamfit.design.syntax import Expression, Tree, columns, function_name, leaf
from streamfit.design.terms import Factor, Numeric, Product, quoted
from streamfit.errors import UsageError
from streamfit.sources.base import WORDED
from streamfit.sources.labels import level_text

MOST_TERMS = 20_000  # of a formula, before categories and splines expand them
MOST_NESTING = 20
_MOST_DEGREE = 50
_SPLINE = ("x", "df", "knots", "degree", "include_intercept", "lower_bound", "upper_bound")


Side = list[str | Expression]  # operators, with an `Expression` for each factor


class Formula(NamedTuple):
    """Checked text."""

    text: str
    targets: list[Expression]
    right: Side  # the exogenous terms
    endogenous: Side
    instruments: Side
    effects: list[list[Expression]]

    def columns(self, *, right: bool = True) -> list[str]:
        items = chain(
            self.targets, self.right * right, self.endogenous, self.instruments, *self.effects
        )
        factors = [item for item in items if isinstance(item, Expression)]
        return [name for f in factors for name in columns(f.tree(_argument(f)))]


def parse(text: str) -> Formula:
    rest, endogenous, instruments, effects = sections(text)
    sides = [_sides(text, f"y ~ {side}")[1] if side else [] for side in (endogenous, instruments)]
    return Formula(text, *_sides(text, rest), sides[0], sides[1], effects)


def _sides(whole: str, text: str) -> tuple[list[Expression], Side]:
    left, _, right = text.partition("~")
    if (targets := _summands(left)) and right.strip() == "1":
        return targets, ["1"]
    if targets and (terms := _summands(right)):
        joined: Side = ["+"] * (2 * len(terms) - 1)
        joined[::2] = terms
        return targets, joined
    return _tokenized(whole, text)


def _summands(text: str) -> list[Expression]:
    """The factors of a plain sum, or none. A sum needs no algebra, nor formulaic's slow import."""
    try:
        whole = Expression(text)
    except UsageError:
        return []
    nodes = [whole.node]
    while isinstance(first := nodes[0], ast.BinOp) and isinstance(first.op, ast.Add):
        nodes[:1] = first.left, first.right
    plain = all(isinstance(node, ast.Name | ast.Call) for node in nodes) and "#" not in text
    return [Expression(whole.name(node)) for node in nodes] if plain else []


def _tokenized(text: str, part: str) -> tuple[list[Expression], Side]:
    from formulaic.errors import FormulaicError
    from formulaic.parser.algos.tokenize import tokenize

    try:
        tokens = [(t.token, t.kind.value if t.kind else "") for t in tokenize(part)]
    except FormulaicError as error:
        raise wrong(text, str(error).splitlines()[0]) from None
    items: list[str | Expression] = []
    for token, kind in tokens:
        if kind == "python":
            items.append(Expression(token))
        elif kind == "name" and token != ".":
            items.append(Expression(quoted(token)))
        elif kind == "operator" and re.fullmatch(r"[-+*:/^~.]+|in", token):
            items += ["%in%"] if token == "in" else re.findall(r"\*\*|.", token)
        elif re.fullmatch(r"[().]|[0-9]{1,3}", token):
            items.append(token)
        else:
            raise wrong(text, f"{token!r} is not allowed here. Put arithmetic inside I(...)")
    if items.count("~") != 1:
        raise wrong(text, "It needs one ~, as in 'price ~ area + age'")
    left, right = items[: items.index("~")], items[items.index("~") + 1 :]
    targets = [item for item in left[::2] if isinstance(item, Expression)]
    if len(left) != 2 * len(targets) - 1 or set(left[1::2]) - {"+"} or not right:
        raise wrong(text, "It needs targets joined by + before the ~, and terms after it")
    for base, power in pairwise(right):
        if power in ("**", "^") and isinstance(base, Expression):
            raise wrong(text, f"A power of one factor is that factor. Write I({base.text}**2)")
    return targets, right


def expand(
    formula: Formula, side: Side, binder: Binder, others: Sequence[str], no_intercept: bool
) -> tuple[bool, list[Product]]:
    """Whether there is an intercept, and the other terms. `others` is what a dot stands for."""
    factors: dict[str, list[Numeric] | Factor] = {}
    placeholders: dict[Any, str] = {}
    variables: dict[str, str] = {}

    def placeholder(item: str | Expression) -> str:
        if item == ".":
            return f"({' + '.join(placeholder(Expression(quoted(n))) for n in others) or '1'})"
        if isinstance(item, str):
            return item
        name = placeholders.setdefault(item.name(), f"v{len(placeholders)}")
        factors[name] = factor = _factor(item, binder)
        plain = isinstance(item.node, ast.Name)
        variables[name] = (
            factor.name if isinstance(factor, Factor) else item.tree()[1] if plain else item.name()
        )
        return name

    text = " ".join(map(placeholder, side))
    if re.fullmatch(r"(1|v\d+)( \+ v\d+)*", text) and not no_intercept:
        return True, [Product([(own, True)], (variables[name],)) for name, own in factors.items()]
    if not _most_terms(iter(text.replace("(", "( ").replace(")", " )").split())) <= MOST_TERMS:
        limits = f"{MOST_TERMS:,} terms or of brackets {MOST_NESTING} deep"
        raise wrong(formula.text, f"It could pass the limit of {limits}. Write it out in part")

    import formulaic
    import pandas as pd

    two = pd.Categorical(["a"], ["a", "b"])
    frame = pd.DataFrame(
        {n: two if isinstance(f, Factor) else [1.0] for n, f in factors.items()} or {"v": [0]}
    )
    try:
        with warnings.catch_warnings(action="ignore"):
            terms = formulaic.Formula(text + " - 1" * no_intercept)
            structure = terms.get_model_matrix(frame, context={}).model_spec.structure
    except (formulaic.errors.FormulaicError, ValueError, TypeError, RecursionError):
        raise wrong(formula.text, "Its operators and brackets do not fit together") from None
    scoped = [term for entry in structure for term in entry.scoped_terms]
    if any(term.scale != 1 for term in scoped):
        raise wrong(formula.text, "A number cannot multiply a term. Write I(2 * x)")
    products = [
        Product(
            [(factors[f.factor.expr], f.reduced) for f in term.factors],
            tuple(variables[f.expr] for f in entry.term.factors if f.expr in variables),
        )
        for entry in structure
        for term in entry.scoped_terms
    ]
    return not all(own.factors for own in products), [own for own in products if own.factors]


def _most_terms(tokens: Iterator[str], depth: int = 0) -> float:
    """An upper bound on the terms up to the closing bracket; infinite past the limit of nesting."""
    total, running, operand, operator = 0.0, 0.0, 1.0, "+"
    for token in tokens:
        if token == ")" or depth > MOST_NESTING:
            break
        if token.isdigit() and operator in ("**", "^"):
            running *= min(operand, MOST_TERMS) ** min(max(int(token) - 1, 0), 50)
        elif token[0] in "v(" or token.isdigit():
            operand = _most_terms(tokens, depth + 1) if token == "(" else 1
            if operator in ("+", "-"):
                total, running = total + running, operand
            else:
                running = running * operand + (running + operand) * (operator != ":")
        else:
            operator = token
    return total + running if depth <= MOST_NESTING else math.inf


def _argument(factor: Expression) -> ast.expr:
    """The expression inside C(), poly() or bs(); otherwise the whole factor."""
    node = factor.node
    special = function_name(node) in ("C", "poly", "bs")
    return node.args[0] if special and isinstance(node, ast.Call) and node.args else node


def column_factor(name: str, binder: Binder) -> list[Numeric] | Factor:
    """A column by itself: categories if it is text, and a block if it is a list."""
    column = binder.schema[name]
    if column.length:
        return [
            Numeric(f"{name}[{at}]", ("column", f"{name}[{at}]")) for at in range(column.length)
        ]
    if column.is_text:
        return Factor(name, ("labels", name), None, by_value=False)
    return [Numeric(name, ("column", name))]


def key(item: Expression | str, binder: Binder) -> Factor:
    """A column, or an expression, whose values are identifiers."""
    tree = ("column", item) if isinstance(item, str) else item.tree(_argument(item))
    if isinstance(item, Expression) and tree[0] != "column":
        return Factor(item.name(), binder.number(tree, item), None, by_value=True)
    column = binder.schema[tree[1]]
    if column.length:
        raise UsageError(f"{tree[1]!r} is a list column, so it cannot name groups. Choose another.")
    coded = column.is_text or column.type == WORDED  # among codes, 12E3 is not 12000
    return Factor(tree[1], ("keys", tree[1]), None, by_value=not coded)


def _factor(factor: Expression, binder: Binder) -> list[Numeric] | Factor:
    node, function = factor.node, function_name(factor.node)
    tree = factor.tree(_argument(factor))
    if not isinstance(node, ast.Call) and tree[0] == "column":
        return column_factor(tree[1], binder)
    if not isinstance(node, ast.Call) or _argument(factor) is node:
        return [Numeric(factor.name(), binder.number(tree, factor))]

    def settings(*names: str) -> dict[str, Any]:
        given = dict(zip(names[1:], node.args[1:], strict=False)) | {
            k.arg or "": k.value for k in node.keywords
        }
        if len(node.args) > len(names) or not set(given) <= set(names[1:]):
            factor.refuse(f"{function}() takes only {', '.join(names)}")
        return {name: factor.constant(value) for name, value in given.items()}

    if function == "C":
        if len(node.args) > 1:
            factor.refuse("the reference level is chosen as in C(x, ref='south')")
        reference = settings("x", "ref").get("ref")
        plain = tree[0] == "column"
        by_value = not (plain and binder.schema[tree[1]].is_text)
        bound = ("labels", tree[1]) if plain else binder.number(tree, factor)
        name = f"C({factor.name(node.args[0])})"
        return Factor(name, bound, None if reference is None else level_text(reference), by_value)
    x = binder.number(tree, factor)
    trees = (
        _powers(factor, x, settings("x", "degree", "raw"))
        if function == "poly"
        else _splines(factor, x, settings(*_SPLINE))
    )
    return [Numeric(f"{factor.name()}[{index}]", basis) for index, basis in trees.items()]


def _degree(factor: Expression, value: Any) -> int:
    if not isinstance(value, int) or not 1 <= value <= _MOST_DEGREE:
        factor.refuse(f"the degree must be a whole number from 1 to {_MOST_DEGREE}")
    return value


def _powers(factor: Expression, x: Tree, settings: dict[str, Any]) -> dict[int, Tree]:
    if not settings.get("raw"):
        factor.refuse("orthogonal polynomials depend on other rows. Write poly(x, 3, raw=True)")
    return {k: ("**", x, leaf(k + 1)) for k in range(_degree(factor, settings.get("degree", 1)))}


def _splines(factor: Expression, x: Tree, settings: dict[str, Any]) -> dict[int, Tree]:
    if "df" in settings or not {"lower_bound", "upper_bound"} <= set(settings):
        factor.refuse(
            "the knots and bounds would depend on other rows. "
            "Write bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)"
        )
    degree = _degree(factor, settings.get("degree", 3))
    inner = settings.get("knots", [])
    knots = [
        settings["lower_bound"],
        *(inner if isinstance(inner, list) else [inner]),
        settings["upper_bound"],
    ]
    if (
        not all(isinstance(k, int | float) for k in knots)
        or knots != sorted(knots)
        or knots[0] == knots[-1]
    ):
        factor.refuse("the knots must be numbers that rise from the lower bound to the upper")
    padded = [float(knot) for knot in knots[:1] * degree + knots + knots[-1:] * degree]
    indices = range(0 if settings.get("include_intercept") else 1, len(padded) - degree - 1)
    return {index: ("spline", index, x, degree, *padded) for index in indices}
