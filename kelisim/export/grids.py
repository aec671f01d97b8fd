"""The shapes that terminal output takes. Every cell is text, never markup."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rich.box import Box
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

_BAR_CELLS = 30
_RULED_HEAD = Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)


class Grid(NamedTuple):
    """A table's cells, for the terminal or a report: the arguments of `table`."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str


def heading(text: str) -> Text:
    return Text(text, style="bold")


def pairs(rows: Iterable[tuple[str, str]]) -> Table:
    """Labels with their values."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in rows:
        grid.add_row(Text(label), Text(value))
    return grid


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], align: str) -> Padding:
    """`align` has an `l` or an `r` for each column."""
    grid = Table(box=_RULED_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, side in zip(columns, align, strict=True):
        right = side == "r"
        grid.add_column(
            Text(name),
            justify="right" if right else "left",
            no_wrap=right or (name == columns[0] and align.endswith("l")),
            overflow="fold",
        )
    for row in rows:
        grid.add_row(*map(Text, row))
    return Padding(grid, (1, 0, 0, 0), expand=False)


def bar(share: float) -> str:
    return "#" * round(_BAR_CELLS * share)
