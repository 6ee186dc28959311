"""The blocks of a summary, as text for a terminal or as HTML."""

import html
import textwrap
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import combining, east_asian_width

from streamfit.errors import printable

WIDTH = 80


class Lines(NamedTuple):
    lines: Sequence[str]

    def text(self) -> str:
        wrapper = textwrap.TextWrapper(WIDTH, subsequent_indent="  ", break_on_hyphens=False)
        return "\n".join(wrapper.fill(printable(line)) for line in self.lines)

    def html(self) -> str:
        return f"<p>{'<br>'.join(map(_escaped, self.lines))}</p>" if self.lines else ""


class Grid(NamedTuple):
    """A table with a heading. A row of one cell is a heading within it."""

    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        """A name that would push the table past 80 columns gets lines of its own."""
        rows = [list(map(printable, row)) for row in self.rows]
        widths = [
            max(_cells(row[at]) for row in rows if at < len(row) > 1) for at in range(len(rows[0]))
        ]
        first = min(widths[0], max(WIDTH - sum(widths[1:]) - 2 * len(widths[1:]), 10))
        lines = []
        for name, *cells in rows:
            if (size := _cells(name)) > first or not cells:
                step = WIDTH if size <= max(len(name), WIDTH) else WIDTH // 2
                lines += [name[at : at + step] for at in range(0, len(name), step)]
            if cells:
                label = name + " " * (first - size) if size <= first else " " * first
                lines.append("  ".join([label, *map(str.rjust, cells, widths[1:])]).rstrip())
        return "\n".join(lines)

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            span = f' colspan="{len(self.rows[0])}"' if len(cells) == 1 else ""
            first = f'<{tag}{span} style="text-align:left">{_escaped(cells[0])}</{tag}>'
            rest = "".join(f"<{tag}>{_escaped(cell)}</{tag}>" for cell in cells[1:])
            return f"<tr>{first}{rest}</tr>"

        body = "".join(row(cells, "td" if cells[1:] else "th") for cells in self.rows[1:])
        return f"<table><thead>{row(self.rows[0], 'th')}</thead><tbody>{body}</tbody></table>"


Block = Lines | Grid


def _cells(text: str) -> int:
    """In a terminal, where East Asian letters take two and accents none."""
    if text.isascii():
        return len(text)
    return sum(1 + (east_asian_width(c) in ("W", "F")) for c in text if not combining(c))


def _escaped(text: str) -> str:
    """A notebook would also typeset what stands between two dollar signs in one element."""
    return html.escape(printable(text)).replace("$", "<span>$</span>")


def as_text(blocks: Iterable[Block]) -> str:
    return "\n\n".join(filter(None, (block.text() for block in blocks)))


def as_html(blocks: Iterable[Block]) -> str:
    return "\n".join(block.html() for block in blocks)
