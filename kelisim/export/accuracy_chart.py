"""Predicted against measured."""

import html
import math
import os
from collections.abc import Sequence
from itertools import cycle
from typing import TYPE_CHECKING

from kelisim.export.output import whole_file
from kelisim.studies.measured.errors import Comparison, Errors, grouped

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000")
_SYMBOLS = ("circle", "diamond", "square")
_COLUMNS, _PANEL_PIXELS = 3, 400
_BAND = 1.1
_UNITS = {"_s": "s", "_gib": "GiB", "_w": "W"}


def accuracy_figure(comparisons: Sequence[Comparison]) -> "Figure":
    """A log-log panel for each set of values, with a colour for each device."""
    from plotly.subplots import make_subplots

    sets = grouped(comparisons, "set")
    sets = {name: own for name, own in sets.items() if any(each.predicted for each in own)}
    columns = max(1, min(_COLUMNS, len(sets)))
    rows = max(1, math.ceil(len(sets) / columns))
    titles = [
        f"{name}<br><sub>mean error {Errors.of(own).mean:.1%}</sub>" for name, own in sets.items()
    ]
    figure = make_subplots(rows, columns, subplot_titles=titles, vertical_spacing=0.32 / rows)
    styles = cycle(
        {"color": colour, "symbol": symbol} for symbol in _SYMBOLS for colour in _COLOURS
    )
    markers = dict(zip(sorted({each.device for each in comparisons}), styles, strict=False))
    for index, own in enumerate(sets.values()):
        place = {"row": index // columns + 1, "col": index % columns + 1}
        _add_panel(figure, [each for each in own if each.predicted], markers, place)
    figure.update_layout(
        template="plotly_white",
        height=_PANEL_PIXELS * rows + 120,
        title="Predicted against measured; the band is 10% either way",
        margin_t=140,
        legend_title_text="device",
    )
    return figure


def _add_panel(
    figure: "Figure",
    comparisons: list[Comparison],
    markers: dict[str, dict[str, str]],
    place: dict[str, int],
) -> None:
    low, high = (edge(each.measured for each in comparisons) for edge in (min, max))
    low, high = low / 1.5, high * 1.5
    figure.add_scatter(
        x=[low, high, high, low],
        y=[low * _BAND, high * _BAND, high / _BAND, low / _BAND],
        fill="toself",
        fillcolor="rgba(120, 120, 120, 0.3)",
        mode="none",
        showlegend=False,
        hoverinfo="skip",
        **place,
    )
    for device, own in sorted(grouped(comparisons, "device").items()):
        figure.add_scatter(
            x=[each.measured for each in own],
            y=[each.predicted for each in own],
            text=[html.escape(f"{each.id} ({each.source}): {each.error:+.1%}") for each in own],
            mode="markers",
            marker=markers[device] | {"size": 5, "opacity": 0.75},
            name=html.escape(device),
            legendgroup=device,
            showlegend=not any(trace.legendgroup == device for trace in figure.data),
            hoverinfo="text",
            **place,
        )
    unit = next(unit for ending, unit in _UNITS.items() if comparisons[0].metric.endswith(ending))
    figure.update_xaxes(
        type="log", title_text=f"measured, {unit}", dtick=1, exponentformat="SI", **place
    )
    figure.update_yaxes(
        type="log", title_text=f"predicted, {unit}", dtick=1, exponentformat="SI", **place
    )


def write_chart(comparisons: Sequence[Comparison], path: str | os.PathLike[str]) -> None:
    page = accuracy_figure(comparisons).to_html(include_plotlyjs=True, div_id="accuracy")
    with whole_file(path) as file:
        file.write(page.encode())
