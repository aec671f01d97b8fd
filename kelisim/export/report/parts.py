"""What a report is made of. All text here is plain; only that inside a figure is escaped.

The web store keeps reports in this form, so `report.js` must go on drawing every earlier one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

Figure = dict[str, Any]
"""Plotly's `data` and `layout`, as plain values."""
Width = Literal["third", "half", "full"]
"""Of a wide page. A row's last block takes what is left, and a narrow page has one to a row."""


@dataclass(frozen=True)
class Headline:
    label: str
    value: str
    note: str = ""
    tone: Literal["", "good", "bad"] = ""


@dataclass(frozen=True)
class Key:
    """An entry of a legend. A click on it hides the traces whose `legendgroup` is its label."""

    label: str
    colour: str
    glyph: str = "■"


@dataclass(frozen=True)
class Closer:
    """Traces that take the place of a figure's own, once the zoom leaves them room."""

    least_px_per_unit: float
    """Along the x axis."""
    data: list[dict[str, Any]]
    """The `text` of each is one row of positions in `texts`, which keeps the page small."""
    texts: list[str]


@dataclass(frozen=True)
class Chart:
    name: str
    """The same in every report that has this chart."""
    title: str
    figure: Figure
    keys: Sequence[Key] = ()
    note: str = ""
    width: Width = "half"
    least_px: int = 0
    """On a narrower page it scrolls sideways."""
    closer: Closer | None = None


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str
    """For each column `l`, `r`, or `n` for left and never wrapped."""
    note: str = ""
    width: Width = "full"
    folded: bool = False
    """Shown only once its title is clicked."""


@dataclass(frozen=True)
class Section:
    title: str
    charts: Sequence[Chart] = ()
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    title: str
    subtitle: str = ""
    headline: Sequence[Headline] = ()
    warnings: Sequence[str] = ()
    sections: Sequence[Section] = ()

    def to_dict(self) -> dict[str, Any]:
        """As plain values, for `kelisimReport.draw`. What is empty is left out of the sections."""
        whole = _plain(self)
        for section in whole["sections"]:
            section["tables"] = [table for table in section["tables"] if table["rows"]]
        whole["sections"] = [
            each for each in whole["sections"] if each["charts"] or each["tables"] or each["notes"]
        ]
        return dict(whole)


def _plain(value: Any) -> Any:
    """Figures and traces are plain already, and far too large to walk."""
    if isinstance(value, Report | Section | Table | Chart | Closer | Key | Headline):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value)}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
