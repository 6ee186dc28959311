"""The parts of a formula beyond its terms: instruments in brackets, and effects after a bar."""

import ast
import re
from itertools import accumulate, pairwise
from typing import NamedTuple

from streamfit.design.syntax import QUOTED, Expression
from streamfit.errors import UsageError


class Sections(NamedTuple):
    rest: str  # the targets, ~, and the exogenous terms
    endogenous: str
    instruments: str
    effects: list[list[Expression]]  # each an interaction of one or more keys


def wrong(text: str, reason: str) -> UsageError:
    return UsageError(f"The formula {text[:80]!r} cannot be read. {reason.rstrip('.')}.")


def sections(text: str) -> Sections:
    main, *after = _split(text, r"\|")
    if any("~" in _outline(part) and "[" not in _outline(part) for part in after):
        raise wrong(text, "Instruments go in brackets, as in 'y ~ x + [price ~ cost + tax] | firm'")
    if after[1:] or any("~" in _outline(part) for part in after):
        raise wrong(text, "It may have one |, with only the effects after it")
    effects = [_keys(text, term) for part in after for term in _split(part, r"\+")]
    outline = _outline(main)
    if "[" not in outline or outline.count("~") < 2:
        return Sections(main, "", "", effects)
    found = re.fullmatch(
        r"([^][~]*~)([^][~]*\+|\s*)\s*\[([^][~]+)~([^][~]+)\]\s*([-+][^][~]*|)", outline
    )
    if not found:
        raise wrong(text, "It may add one [endogenous ~ instruments] to its other terms")
    left, before, endogenous, instruments, behind = (
        main[slice(*found.span(at))] for at in range(1, 6)
    )
    exogenous = (before.strip().removesuffix("+") + " " + behind).strip().removeprefix("+")
    return Sections(f"{left} {exogenous or '1'}", endogenous, instruments, effects)


def _keys(text: str, term: str) -> list[Expression]:
    parts = _split(term, r"[:^]")
    keys = [Expression(part) for part in parts if part.strip()]
    named = all(isinstance(key.node, ast.Name | ast.Attribute | ast.Call) for key in keys)
    if len(keys) < len(parts) or not named:
        raise wrong(
            text,
            "After the |, join columns by + and interact them by ^, as in 'firm + region^year'",
        )
    return keys


def _outline(text: str) -> str:
    """Of the same length, with what is quoted or in round brackets blanked."""
    bare = QUOTED.sub(lambda found: "_" * len(found[0]), text)
    depths = accumulate((c == "(") - (c == ")") for c in bare)
    return "".join("_" if depth > 0 else c for c, depth in zip(bare, depths, strict=True))


def _split(text: str, separator: str) -> list[str]:
    cuts = [-1, *(found.start() for found in re.finditer(separator, _outline(text))), len(text)]
    return [text[start + 1 : stop] for start, stop in pairwise(cuts)]
