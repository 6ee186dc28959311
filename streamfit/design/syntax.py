"""The expression language of formulas and `--where`, parsed into trees of plain tuples.

Python's parser reads the text, and nothing is ever executed. A tree is (operation, *operands),
with the leaves ("column", name), ("number", value) and ("text", value).
"""

import ast
import re
from collections.abc import Iterator
from typing import Any, NoReturn

from streamfit.errors import UsageError

Tree = tuple[Any, ...]

FUNCTIONS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")
DATE_PARTS = ("year", "month", "weekday", "hour")
MOST_CHARACTERS, MOST_DEPTH = 10_000, 100

_OPERATORS: dict[type, str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.Pow: "**",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.And: "and",
    ast.Or: "or",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_REFUSED_OPERATORS: dict[type, str] = {
    ast.BitAnd: "& is not allowed. Write `and`",
    ast.BitOr: "| is not allowed. Write `or`",
    ast.Invert: "~ is not allowed. Write `not`",
    ast.BitXor: "^ is not a power. Write **",
}
_ROW_WISE = {
    **dict.fromkeys(
        ("scale", "center", "standardize", "mean", "std", "median", "min", "max", "sum", "var"),
        "Write the numbers in, as in I((x - 50) / 10)",
    ),
    **dict.fromkeys(
        ("lag", "shift", "diff", "cumsum", "rank"), "Store it as a column before fitting"
    ),
    **dict.fromkeys(("cr", "cs", "cc", "ns"), "Write bs(x, knots=[...], lower_bound=..., ...)"),
}
QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_STAND_IN = re.compile(r"_q_([0-9a-f]*)_q_")


class Expression:
    """One piece of the user's text."""

    def __init__(self, text: str) -> None:
        self.text = text
        if len(text) > MOST_CHARACTERS:
            self.refuse(f"it is longer than the limit of {MOST_CHARACTERS:,} characters")
        plain = QUOTED.sub(lambda m: m[1] or f"_q_{m[2].encode(errors='replace').hex()}_q_", text)
        try:
            self.node = ast.parse(plain.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self.refuse(
                "it is not an expression. Use ==, quotes for dates, and `backticks` for names"
            )
        level: list[ast.AST] = [self.node]
        for _ in range(MOST_DEPTH):
            level = [child for node in level for child in ast.iter_child_nodes(node)]
        if level:
            self.refuse(f"it is nested deeper than the limit of {MOST_DEPTH}")

    def refuse(self, reason: str) -> NoReturn:
        raise UsageError(f"In {self.text[:80]!r}, {reason}.")

    def name(self, node: ast.expr | None = None) -> str:
        """The text in Python's standard spacing, as formulaic names a term."""
        return _STAND_IN.sub(
            lambda m: f"`{bytes.fromhex(m[1]).decode()}`", ast.unparse(node or self.node)
        )

    def constant(self, node: ast.expr) -> Any:
        """A number, text or truth value, or a list of them."""
        if isinstance(node, ast.List | ast.Tuple | ast.Set):
            return [self.constant(item) for item in node.elts]
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            if isinstance(value := self.constant(node.operand), int | float):
                return -value
        elif isinstance(node, ast.Constant):
            value = node.value
            if isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e308):
                return value
        self.refuse(f"{self.name(node)} must be a plain number or text")

    def tree(self, node: ast.expr | None = None) -> Tree:
        match node := node or self.node:
            case ast.Constant() | ast.UnaryOp(ast.USub(), ast.Constant()):
                if isinstance(value := self.constant(node), int) and abs(value) >= 2**53:
                    self.refuse(f"{value} is past 2^53, where float64 cannot tell integers apart")
                return leaf(value)
            case ast.Name() | ast.Attribute() if name := _dotted(node):
                return ("column", _STAND_IN.sub(lambda m: bytes.fromhex(m[1]).decode(), name))
            case ast.BinOp(op=op) | ast.UnaryOp(op=op) if type(op) in _REFUSED_OPERATORS:
                self.refuse(_REFUSED_OPERATORS[type(op)])
            case ast.UnaryOp(ast.Not(), operand):
                return ("not", self.tree(operand))
            case ast.UnaryOp(op, operand):
                return ("*", leaf(-1 if isinstance(op, ast.USub) else 1), self.tree(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return (_OPERATORS[type(op)], self.tree(left), self.tree(right))
            case ast.BoolOp(op, values):
                return (_OPERATORS[type(op)], *map(self.tree, values))
            case ast.Compare(left, ops, rights):
                links = list(map(self._comparison, [left, *rights], ops, rights))
                return links[0] if len(links) == 1 else ("and", *links)
            case ast.Call():
                return self._call(node)
        self.refuse(f"{self.name(node)} is not allowed")

    def _comparison(self, left: ast.expr, op: ast.cmpop, right: ast.expr) -> Tree:
        if type(op) in _OPERATORS:
            return (_OPERATORS[type(op)], self.tree(left), self.tree(right))
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple | ast.Set):
            test = ("in", self.tree(left), *map(self.tree, right.elts))
        elif isinstance(op, ast.Is | ast.IsNot) and getattr(right, "value", 0) is None:
            test = ("null", self.tree(left))
        else:
            self.refuse("`in` takes a list such as ['a', 'b'], and `is` takes None")
        return ("not", test) if isinstance(op, ast.NotIn | ast.IsNot) else test

    def _call(self, node: ast.Call) -> Tree:
        name = function_name(node)
        if (last := getattr(node.func, "attr", name)) in _ROW_WISE:
            self.refuse(
                f"{last}() depends on other rows, which a stream cannot see. {_ROW_WISE[last]}"
            )
        if name == "offset":
            self.refuse("an offset is no term. Pass it with --offset")
        if name in ("C", "poly", "bs"):
            self.refuse(f"{name}() must be a whole factor of a formula's right side")
        if name not in (*FUNCTIONS, *DATE_PARTS, "I"):
            allowed = ", ".join(("I", "C", "poly", "bs", *FUNCTIONS, *DATE_PARTS))
            self.refuse(f"{self.name(node.func)}() is not allowed. The functions are {allowed}")
        if len(node.args) != 1 or node.keywords:
            self.refuse(f"{name}() takes one argument")
        return self.tree(node.args[0]) if name == "I" else (name, self.tree(node.args[0]))


def leaf(value: float | str) -> Tree:
    return ("text", value) if isinstance(value, str) else ("number", float(value))


def function_name(node: ast.expr) -> str:
    """Of a call, without `np.`; empty for anything else."""
    return _dotted(node.func).removeprefix("np.") if isinstance(node, ast.Call) else ""


def _dotted(node: ast.expr) -> str:
    if isinstance(node, ast.Attribute):
        return f"{owner}.{node.attr}" if (owner := _dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def columns(tree: Tree, leaves: tuple[str, ...] = ("column", "labels", "keys")) -> Iterator[str]:
    """The names at a tree's leaves."""
    if tree[0] in leaves:
        yield tree[1]
    for operand in tree[1:]:
        if isinstance(operand, tuple):
            yield from columns(operand, leaves)
